package logread

import (
	"bufio"
	"bytes"
	"errors"
	"io"
	"slices"
	"unicode/utf8"
)

// line is a line of the input without its wrappers, or a piece of a long one.
// Its slices are valid only during the call that receives it.
type line struct {
	text       []byte
	number     int
	service    []byte // the container, pod or unit that wrote it, if the wrapper says
	raw        []byte // still escaped, if it is JSON
	unfinished bool   // the next line continues it without a break
}

// maxReversed is the size of the largest newest-first log, which has to be held whole.
const maxReversed = 64 << 20

// ErrReversed is for a newest-first log that is too large to turn round.
var ErrReversed = errors.New("its newest line comes first and it is over 64 MB; " +
	"save it oldest first, or pass it through tac")

// unwrap passes on the lines of a log, oldest first.
func unwrap(in *input, emit func(line)) error {
	u := unwrapper{layout: layoutOf(in.head()), emit: emit}
	if u.newestFirst {
		return u.readBackwards(in)
	}
	for number := 1; ; {
		text, err := in.ReadSlice(u.newline)
		partial := errors.Is(err, bufio.ErrBufferFull)
		if len(text) > 0 {
			u.line(text, number, partial)
		}
		switch {
		case err == nil:
			number++
		case errors.Is(err, io.EOF):
			return nil
		case !partial:
			return err
		}
	}
}

type unwrapper struct {
	layout
	emit func(line)

	inLine, inJSON          bool // within a line that comes in pieces
	unescaped, withoutCodes []byte
}

func (u *unwrapper) readBackwards(in io.Reader) error {
	all, err := io.ReadAll(io.LimitReader(in, maxReversed+1))
	if len(all) > maxReversed {
		return ErrReversed
	}
	for number := bytes.Count(all, []byte{u.newline}) + 1; number > 0; number-- {
		start := bytes.LastIndexByte(all, u.newline) + 1
		pieces := all[start:]
		for piece := range slices.Chunk(pieces, headSize) {
			pieces = pieces[len(piece):]
			u.line(piece, number, len(pieces) > 0)
		}
		all = all[:max(0, start-1)]
	}
	return err
}

func (u *unwrapper) line(text []byte, number int, partial bool) {
	for n := len(text); n > 0 && (text[n-1] == '\n' || text[n-1] == '\r'); n-- {
		text = text[:n-1]
	}
	l := line{number: number, raw: text, unfinished: partial}
	if u.width > 0 && len(text) >= u.width && utf8.RuneCount(text) == u.width {
		l.unfinished = true
	}
	text = stripEscapes(text, &u.withoutCodes)
	if !u.inLine {
		text = stripQuoting(text)
		if u.prefix != nil {
			if service, rest := u.prefix(stripCell(text)); service != nil {
				l.service = service
				text = rest
			}
		}
		cell := stripCell(text)
		u.inJSON = bytes.HasPrefix(cell, []byte(`{"`)) || bytes.HasPrefix(cell, []byte(`{ "`))
		l.raw = text
	}
	if u.inJSON && bytes.IndexByte(text, '\\') >= 0 {
		u.unescaped = appendUnescaped(u.unescaped[:0], text)
		text = stripEscapes(u.unescaped, &u.unescaped)
	}
	l.text = text
	u.inLine = partial
	u.emit(l)
}

const escape = 0x1b

// stripEscapes removes terminal codes, writing to buffer if there are any. The
// buffer may be the text itself.
func stripEscapes(text []byte, buffer *[]byte) []byte {
	at := bytes.IndexByte(text, escape)
	if at < 0 {
		return text
	}
	out := (*buffer)[:0]
	for ; at >= 0; at = bytes.IndexByte(text, escape) {
		out = append(out, text[:at]...)
		text = text[at+1:]
		if len(text) > 0 && text[0] == '[' {
			end := 1
			for end < len(text) && text[end] >= '0' && text[end] <= '?' {
				end++
			}
			text = text[min(end+1, len(text)):]
		}
	}
	out = append(out, text...)
	*buffer = out
	return out
}

// stripQuoting removes the marks of a quotation in Markdown or mail.
func stripQuoting(text []byte) []byte {
	for len(text) > 0 && text[0] == '>' {
		text = bytes.TrimPrefix(text[1:], []byte(" "))
	}
	return text
}

// stripCell removes the bar that opens a row of a Markdown table.
func stripCell(text []byte) []byte { return bytes.TrimPrefix(text, []byte("| ")) }

// appendUnescaped undoes JSON's escapes in place of parsing it, which serves
// Docker, journald and Loki alike whatever they call the message's field.
func appendUnescaped(out, text []byte) []byte {
	for {
		at := bytes.IndexByte(text, '\\')
		if at < 0 || at == len(text)-1 {
			return append(out, text...)
		}
		out = append(out, text[:at]...)
		code := text[at+1]
		text = text[at+2:]
		switch code {
		case 'n', 'r':
			out = append(out, '\n')
		case 't':
			out = append(out, ' ')
		case 'u':
			var r rune
			for _, digit := range text[:min(4, len(text))] {
				r = r<<4 | rune(digit&15+digit>>6*9)
			}
			out = utf8.AppendRune(out, r)
			text = text[min(4, len(text)):]
		default:
			out = append(out, code)
		}
	}
}
