package prompt

import (
	"fmt"
	"regexp"
	"regexp/syntax"
	"slices"
	"strings"
	"unicode"
)

const longestPattern = 2000

var (
	// simplePattern is one that every build reads as it was meant. The engine
	// matches it against a string's JSON, so it must not allow a quote.
	simplePattern = regexp.MustCompile(`^\^(?:[\w @/:,=#-]|\\\.|\[[\w @/:,=#.+-]+\]|\((?:\?:)?|[)|*+?]|\{\d+(?:,\d*)?\})+\$$`)
	twoRepeats    = regexp.MustCompile(`[*+?}][*+?{]|\(\?[^:]`)
	// unicodeEscape is ECMAScript's, which Go spells another way.
	unicodeEscape = regexp.MustCompile(`\\u([[:xdigit:]]{4})`)
)

// mendPattern deals with the engine's knowing only some of regular expressions.
// Faced with the rest, it fails, hangs, or allows any string.
func (m *mender) mendPattern(p *place) {
	pattern, ok := as[string](p.get("pattern"))
	if !ok {
		m.giveUp(p, "pattern", "it is not a string")
		return
	}
	spelled, ok := spellOut(pattern)
	switch {
	case !ok:
		m.giveUp(p, "pattern", "it knows no lookaround, back reference, word boundary, or repetition of what may be empty")
	case m.strict:
		m.replace(p, "pattern", spelled)
		m.refuseLengths(p, pattern)
	case !simplePattern.MatchString(pattern) || twoRepeats.MatchString(pattern):
		m.giveUp(p, "pattern", "") // spelled out, it would tell the model less
	}
}

// refuseLengths gives up lengths beside a pattern, unless it implies them.
func (m *mender) refuseLengths(p *place, pattern string) {
	const reason = "it stands beside a pattern; put the count into that"
	least, _ := as[int](p.get("minLength"))
	if tree, err := syntax.Parse(pattern, syntax.Perl); least > 1 || least == 1 && (err != nil || mayBeEmpty(tree)) {
		m.giveUp(p, "minLength", reason)
	}
	m.giveUp(p, "maxLength", reason)
}

// spellOut writes a pattern with nothing but classes, groups and repetitions,
// anchored, and as it matches the JSON of a string.
func spellOut(pattern string) (string, bool) {
	if len(pattern) > longestPattern {
		return "", false
	}
	tree, err := syntax.Parse(unicodeEscape.ReplaceAllString(pattern, `\x{$1}`), syntax.Perl)
	if err != nil {
		return "", false
	}
	s := speller{ok: true}
	text := s.spell(tree, true, true)
	return "^" + text + "$", s.ok && s.repeats <= longestRepeat/2
}

type speller struct {
	ok      bool
	repeats int
}

var anyCharacter = class([]rune{0, '\n' - 1, '\n' + 1, unicode.MaxRune})

// spell writes a part of a pattern. Where first or last is set, it is at that
// end, so that any text may stand there unless it is an anchor.
func (s *speller) spell(r *syntax.Regexp, first, last bool) string {
	var parts []string
	switch r.Op {
	case syntax.OpBeginText:
		s.ok = s.ok && first
		return padded("", false, last)
	case syntax.OpEndText:
		s.ok = s.ok && last
		return padded("", first, false)
	case syntax.OpCapture:
		return s.spell(r.Sub[0], first, last)
	case syntax.OpConcat:
		for i, sub := range r.Sub {
			parts = append(parts, s.spell(sub, first && i == 0, last && i == len(r.Sub)-1))
		}
		return strings.Join(parts, "")
	case syntax.OpAlternate:
		for _, sub := range r.Sub {
			parts = append(parts, s.spell(sub, first, last))
		}
		return "(" + strings.Join(parts, "|") + ")"
	}
	return padded(s.atom(r), first, last)
}

func padded(text string, before, after bool) string {
	if before {
		text = anyCharacter + "*" + text
	}
	if after {
		text += anyCharacter + "*"
	}
	return text
}

func (s *speller) atom(r *syntax.Regexp) string {
	switch r.Op {
	case syntax.OpEmptyMatch:
		return ""
	case syntax.OpLiteral:
		var text strings.Builder
		for _, letter := range r.Rune {
			ranges := []rune{letter, letter}
			if r.Flags&syntax.FoldCase != 0 {
				other := unicode.SimpleFold(letter)
				ranges = append(ranges, other, other)
			}
			text.WriteString(s.class(ranges))
		}
		return text.String()
	case syntax.OpCharClass:
		return s.class(r.Rune)
	case syntax.OpAnyChar, syntax.OpAnyCharNotNL:
		return anyCharacter
	case syntax.OpQuest:
		return "(" + s.spell(r.Sub[0], false, false) + ")?"
	case syntax.OpStar, syntax.OpPlus, syntax.OpRepeat:
		s.ok = s.ok && !mayBeEmpty(r.Sub[0])
		s.repeats += max(r.Min, r.Max)
		times := map[syntax.Op]string{syntax.OpStar: "*", syntax.OpPlus: "+"}[r.Op]
		if r.Op == syntax.OpRepeat {
			times = strings.Replace(fmt.Sprintf("{%d,%d}", r.Min, r.Max), "-1", "", 1)
		}
		return "(" + s.spell(r.Sub[0], false, false) + ")" + times
	}
	s.ok = false
	return ""
}

func (s *speller) class(ranges []rune) string {
	text := class(ranges)
	s.ok = s.ok && text != "()"
	return text
}

// class writes ranges of characters as JSON has them: some only as escapes.
func class(ranges []rune) string {
	escaped := []struct{ character, letter rune }{{'\t', 't'}, {'\n', 'n'}, {'\r', 'r'}, {'"', '"'}, {'\\', '\\'}}
	unescaped := [][2]rune{{' ', '!'}, {'#', '['}, {']', unicode.MaxRune}}
	var plain, letters strings.Builder
	for pair := range slices.Chunk(ranges, 2) {
		for _, allowed := range unescaped {
			if from, to := max(pair[0], allowed[0]), min(pair[1], allowed[1]); from <= to {
				fmt.Fprintf(&plain, `\U%08X-\U%08X`, from, to)
			}
		}
		for _, escape := range escaped {
			if pair[0] <= escape.character && escape.character <= pair[1] {
				fmt.Fprintf(&letters, `\x%02X`, escape.letter)
			}
		}
	}
	var choices []string
	if plain.Len() > 0 {
		choices = append(choices, "["+plain.String()+"]")
	}
	if letters.Len() > 0 {
		choices = append(choices, `[\x5C][`+letters.String()+"]")
	}
	return "(" + strings.Join(choices, "|") + ")"
}

func mayBeEmpty(r *syntax.Regexp) bool {
	switch r.Op {
	case syntax.OpLiteral, syntax.OpCharClass, syntax.OpAnyChar, syntax.OpAnyCharNotNL:
		return false
	case syntax.OpRepeat:
		return r.Min == 0 || mayBeEmpty(r.Sub[0])
	case syntax.OpAlternate, syntax.OpCapture, syntax.OpPlus:
		return slices.ContainsFunc(r.Sub, mayBeEmpty)
	case syntax.OpConcat:
		return !slices.ContainsFunc(r.Sub, func(sub *syntax.Regexp) bool { return !mayBeEmpty(sub) })
	}
	return true
}
