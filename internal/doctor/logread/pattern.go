package logread

import (
	"bytes"
	"slices"
	"strings"
)

// pattern is a phrase of a log, written as it is printed:
//
//	%d  a number       %w  a word
//	*   anything, up to the next literal
//
// A space, a quote or a bar stands for any run of them, or none. That is what
// makes a phrase survive padding, wrapping, escaping and Markdown tables.
type pattern []step

type step struct {
	kind stepKind
	text string // as written
}

type stepKind uint8

const (
	literalStep stepKind = iota
	gapStep
	numberStep
	wordStep
	skipStep
)

const (
	maxCaptures = 10
	maxSkip     = 200
	maxWord     = 400
	gapMarks    = ` "'|`
)

func compile(source string) pattern {
	var p pattern
	for source != "" {
		s := step{kind: literalStep, text: source}
		switch rest := strings.TrimLeft(source, gapMarks); {
		case rest != source:
			s = step{gapStep, source[:len(source)-len(rest)]}
		case strings.HasPrefix(source, "%d"):
			s = step{numberStep, "%d"}
		case strings.HasPrefix(source, "%w"):
			s = step{wordStep, "%w"}
		case source[0] == '*':
			s = step{skipStep, "*"}
		default:
			if end := strings.IndexAny(source[1:], gapMarks+"%*"); end >= 0 {
				s.text = source[:end+1]
			}
		}
		p = append(p, s)
		source = source[len(s.text):]
	}
	return p
}

// match is a place where a pattern fits.
type match struct {
	pattern    pattern
	text       []byte
	start, end int
	captures   [maxCaptures]struct{ start, end int32 }
}

// matchAt tries the pattern at one place. It never backtracks.
func (p pattern) matchAt(text []byte, at int, m *match) bool {
	start := at
	captured := 0
	for i := range p {
		s := &p[i]
		from := at
		switch s.kind {
		case literalStep:
			at += len(s.text)
			if at > len(text) || text[at-1] != s.text[len(s.text)-1] ||
				len(s.text) > 1 && string(text[from:at]) != s.text {
				return false
			}
			continue
		case gapStep:
			at = gapEnd(text, at)
			continue
		case skipStep:
			ahead := bytes.Index(text[at:min(len(text), at+maxSkip)], []byte(p[i+1].text))
			if ahead < 0 {
				return false
			}
			at += ahead
			continue
		case numberStep:
			at = numberEnd(text, at)
		case wordStep:
			at = wordEnd(text, at)
		}
		if at == from {
			return false
		}
		m.captures[captured].start = int32(from)
		m.captures[captured].end = int32(at)
		captured++
	}
	m.pattern = p
	m.text = text
	m.start = start
	m.end = at
	return true
}

// find gives the first match in a short text.
func (p pattern) find(text []byte) (m match, ok bool) {
	for at := 0; ; at++ {
		ahead := bytes.Index(text[at:], []byte(p[0].text))
		if ahead < 0 {
			return m, false
		}
		at += ahead
		if p.matchAt(text, at, &m) {
			return m, true
		}
	}
}

// intIn is the first number that the pattern captures in a text, or zero.
func (p pattern) intIn(text []byte) int {
	if m, ok := p.find(text); ok {
		return m.int(0)
	}
	return 0
}

// wordIn is the first word that the pattern captures in a text, or nothing.
func (p pattern) wordIn(text []byte) string {
	if m, ok := p.find(text); ok {
		return string(m.word(0))
	}
	return ""
}

func (m *match) word(i int) []byte { return m.text[m.captures[i].start:m.captures[i].end] }

// float and int read a quantity, which in a damaged log is zero rather than negative.
func (m *match) float(i int) float64 { return max(0, parseNumber(m.word(i))) }

func (m *match) int(i int) int {
	n := 0
	for at, b := range m.word(i) {
		if !isDigit(b) || at == 9 {
			return int(min(m.float(i), 1<<31-1))
		}
		n = n*10 + int(b-'0')
	}
	return n
}

// excerpt writes the phrase again from the pattern and what it captured.
// Nothing that a pattern skips can get into it.
func (m *match) excerpt() string {
	out := make([]byte, 0, 160)
	captured := 0
	quoted := false
	for _, s := range m.pattern {
		switch s.kind {
		case gapStep:
			if s.text == `" ` && !quoted { // the phrase began within quotes
				out = slices.Insert(out, 0, '"')
			}
			out = append(out, s.text...)
			quoted = quoted || strings.Contains(s.text, `"`)
		case literalStep:
			out = append(out, s.text...)
		case skipStep:
			out = append(out, "… "...)
		case numberStep, wordStep:
			out = appendSafe(out, m.word(captured))
			captured++
		}
	}
	return string(out)
}

// appendSafe appends the last part of a path, which leaves out a home folder,
// cut to a length and to characters that are safe to show anywhere.
func appendSafe(out, word []byte) []byte {
	const longest = 64
	for i := len(word) - 1; i >= 0; i-- {
		if word[i] == '/' || word[i] == '\\' {
			word = word[i+1:]
			break
		}
	}
	for _, b := range word[:min(len(word), longest)] {
		if isNameByte(b) || b == ':' || b == ',' || b == '+' || b == ' ' {
			out = append(out, b)
		}
	}
	return out
}

func safeName(word []byte) string {
	return strings.Trim(string(appendSafe(nil, word)), " ,:")
}

var gapBytes = byteSet(gapMarks + "\t\r\n\\`\x00")

func byteSet(members string) (set [256]bool) {
	for _, b := range []byte(members) {
		set[b] = true
	}
	return set
}

// Editors and web pages put these in place of spaces and quotes.
var wideGaps = [][]byte{[]byte("\u00a0"), []byte("“"), []byte("”"), []byte("‘"), []byte("’"), []byte("&quot;"), []byte("&#34;")}

func wideGapAt(text []byte, at int) int {
	if b := text[at]; b == 0xc2 || b == 0xe2 || b == '&' {
		for _, gap := range wideGaps {
			if bytes.HasPrefix(text[at:], gap) {
				return len(gap)
			}
		}
	}
	return 0
}

func gapEnd(text []byte, at int) int {
	for at < len(text) {
		switch b := text[at]; {
		case gapBytes[b]:
			at++
		case b < 0xc2 && b != '&':
			return at
		default:
			width := wideGapAt(text, at)
			if width == 0 {
				return at
			}
			at += width
		}
	}
	return at
}

// wordEnd stops at a gap, but for the backslashes of a Windows path.
func wordEnd(text []byte, at int) int {
	start := at
	limit := min(len(text), at+maxWord)
	for at < limit && (!gapBytes[text[at]] || text[at] == '\\') && wideGapAt(text, at) == 0 {
		at++
	}
	for at > start && text[at-1] == '\\' {
		at--
	}
	return at
}

func digitsEnd(text []byte, at int) int {
	for at < len(text) && isDigit(text[at]) {
		at++
	}
	return at
}

// numberEnd takes in "-1", "2.5", "100,000" and the "2,50" of some locales.
func numberEnd(text []byte, at int) int {
	digits := at
	if at < len(text) && text[at] == '-' {
		digits++
	}
	end := digitsEnd(text, digits)
	if end == digits {
		return at
	}
	for end+1 < len(text) && text[end] == ',' && isDigit(text[end+1]) {
		end = digitsEnd(text, end+1)
	}
	if end+1 < len(text) && text[end] == '.' && isDigit(text[end+1]) {
		end = digitsEnd(text, end+1)
	}
	return end
}

func parseNumber(text []byte) float64 {
	value := 0.0
	scale := 1.0
	fraction := false
	for i, b := range text[:min(len(text), 40)] {
		switch {
		case isDigit(b):
			value = value*10 + float64(b-'0')
			if fraction {
				scale *= 10
			}
		case b == '-':
			scale = -scale
		default: // a comma before three digits only groups them
			fraction = fraction || b == '.' || digitsEnd(text, i+1) != i+4
		}
	}
	return value / scale
}

func isDigit(b byte) bool  { return b-'0' <= 9 }
func isLetter(b byte) bool { return b|0x20-'a' < 26 }
func isNameByte(b byte) bool {
	return isDigit(b) || isLetter(b) || b == '-' || b == '_' || b == '.'
}
