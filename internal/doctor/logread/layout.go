package logread

import (
	"bytes"
	"cmp"
	"regexp"
	"unicode/utf8"
)

// layout is how a log was saved, as its beginning shows.
type layout struct {
	newline     byte
	prefix      prefixCutter // nil if lines don't name their service
	width       int          // at which a console broke the lines; zero if none did
	newestFirst bool
}

// prefixCutter splits a line into the name of the service that wrote it and
// what it wrote. The name is nil for a line without the prefix.
type prefixCutter func(text []byte) (service, rest []byte)

func layoutOf(head []byte) layout {
	l := layout{newline: '\n'}
	if bytes.Count(head, []byte("\r")) > 1 && bytes.Count(head, []byte("\n")) <= 1 {
		l.newline = '\r'
	}
	var raw, plain [][]byte
	for text := range bytes.SplitSeq(head, []byte{l.newline}) {
		text = bytes.TrimRight(text, "\r")
		if len(text) > 0 {
			raw = append(raw, text)
			plain = append(plain, stripCell(stripQuoting(stripEscapes(text, new([]byte)))))
		}
	}
	l.prefix = commonPrefix(plain)
	l.width = wrapWidth(raw)
	l.newestFirst = newestFirst(plain)
	return l
}

// commonPrefix picks the wrapper that a good share of the lines have. A stray
// line that only looks wrapped must not be taken for another service.
func commonPrefix(lines [][]byte) prefixCutter {
	for _, cut := range []prefixCutter{cutPod, cutCompose, cutJournal} {
		found := 0
		for _, text := range lines {
			if service, _ := cut(text); service != nil {
				found++
			}
		}
		if found*4 > len(lines) {
			return cut
		}
	}
	return nil
}

const maxPrefix = 160

// cutPod cuts kubectl's "[pod/ollama-0/main] ".
func cutPod(text []byte) (service, rest []byte) {
	if bytes.HasPrefix(text, []byte("[pod/")) {
		if end := bytes.IndexByte(text, ']'); end > 0 {
			return text[:end], text[min(end+2, len(text)):]
		}
	}
	return nil, text
}

// cutCompose cuts "ollama-1  | ", which may follow a date and a time.
func cutCompose(text []byte) (service, rest []byte) {
	bar := bytes.IndexByte(text[:min(len(text), maxPrefix)], '|')
	if bar < 2 || text[bar-1] != ' ' {
		return nil, text
	}
	service = bytes.TrimRight(text[:bar], " ")
	for len(service) > 0 && isDigit(service[0]) {
		_, service, _ = bytes.Cut(service, []byte(" "))
	}
	for _, b := range service {
		if !isNameByte(b) {
			return nil, text
		}
	}
	if len(service) == 0 {
		return nil, text
	}
	return service, text[min(bar+2, len(text)):]
}

// cutJournal cuts "Jan 02 03:04:05 host ollama[123]: ", whatever the date's
// form. The number is left out of the name, as it changes at each restart.
func cutJournal(text []byte) (service, rest []byte) {
	head := text[:min(len(text), maxPrefix)]
	end := bytes.Index(head, []byte("]:"))
	open := bytes.LastIndexByte(head[:max(0, end)], '[')
	if open < 1 || open+1 == end || digitsEnd(text, open+1) != end {
		return nil, text
	}
	service = text[bytes.LastIndexByte(text[:open], ' ')+1 : open]
	if len(service) == 0 {
		return nil, text
	}
	return service, text[min(end+3, len(text)):]
}

// wrapWidth finds the width of a console that broke long lines: several lines
// are just that long, none is longer, and what follows them begins differently.
func wrapWidth(lines [][]byte) int {
	const narrowest, widest = 60, 400
	width := 0
	full := 0
	continued := 0
	for i, text := range lines {
		n := utf8.RuneCount(text)
		if n > width {
			width = n
			full = 0
			continued = 0
		}
		if n == width && i+1 < len(lines) {
			full++
			if !beginAlike(text, lines[i+1]) && (i+2 == len(lines) || !endAlike(text)) {
				continued++
			}
		}
	}
	if width < narrowest || width > widest || full < 2 || continued*2 <= full {
		return 0
	}
	return width
}

func beginAlike(a, b []byte) bool {
	for i := range min(4, len(a), len(b)) {
		if a[i] != b[i] && (!isDigit(a[i]) || !isDigit(b[i])) {
			return false
		}
	}
	return true
}

// endAlike reports whether a line ends as the rows of a table or a JSON value
// do, which are of one length without having been broken.
func endAlike(text []byte) bool {
	return bytes.IndexByte([]byte("|+}"), text[len(text)-1]) >= 0
}

// counters are what rises through a log, the most telling first. A line is
// searched only if it has the counter's sign.
var counters = []struct {
	sign  string
	value *regexp.Regexp
}{
	{"time=", regexp.MustCompile(`time=(\d{4})-(\d\d)-(\d\d)T(\d\d):(\d\d):(\d\d\.\d*)`)},
	{"[GIN]", regexp.MustCompile(`\[GIN\] (\d{4})/(\d\d)/(\d\d) - (\d\d):(\d\d):(\d\d)`)},
	{"]: ", regexp.MustCompile(`^\S+ +(\d\d?) (\d\d):(\d\d):(\d\d)`)},
	{"-", regexp.MustCompile(`-(\d\d)[ T](\d\d):(\d\d):(\d\d)`)},
	{" I s", regexp.MustCompile(`\b(\d+)\.(\d\d)\.(\d{3})\.(\d{3}) I `)},
	{"| task ", regexp.MustCompile(`\| task (\d+) \|`)},
}

func newestFirst(lines [][]byte) bool {
	const fewest, enough = 2, 20
	for _, counter := range counters {
		var last [][]byte
		rises, falls := 0, 0
		for _, text := range lines {
			text = text[:min(len(text), 2*maxPrefix)]
			if !bytes.Contains(text, []byte(counter.sign)) {
				continue
			}
			now := counter.value.FindSubmatch(text)
			if now == nil {
				continue
			}
			order := 0
			for i := 1; i < len(last) && order == 0; i++ {
				order = cmp.Or(cmp.Compare(len(now[i]), len(last[i])), bytes.Compare(now[i], last[i]))
			}
			rises += max(order, 0)
			falls -= min(order, 0)
			last = now
			if rises+falls == enough {
				break
			}
		}
		if rises+falls >= fewest {
			return falls > 2*rises
		}
	}
	return false
}
