package logread

import (
	"bytes"
	"time"
)

// Only a server's own stamps are read, never a wrapper's, so that a log gives
// the same findings however it was saved. Zones are ignored because Ollama's
// access lines have none: every stamp is the server's wall clock.

// lookBack is how far before its phrase an entry's stamp may begin.
const lookBack = 160

// yearless stands in for the year that vLLM leaves out. It has a 29 February.
const yearless = 2000

// matchDigits reads the numbers at the start of a text that has a layout such as
// "00:00:00", in which a zero stands for a digit and a space for any byte.
func matchDigits(text []byte, shape string) (numbers [7]int, ok bool) {
	if len(text) < len(shape) {
		return numbers, false
	}
	n := 0
	for i := range len(shape) {
		switch b := text[i]; {
		case shape[i] == '0' && isDigit(b):
			numbers[n] = numbers[n]*10 + int(b-'0')
		case shape[i] == ' ' || shape[i] == b:
			n++
		default:
			return numbers, false
		}
	}
	return numbers, true
}

// date is zero for a damaged stamp, which could stretch a chart over centuries.
func date(year, month, day, hour, minute, second int) time.Time {
	if t := time.Date(year, time.Month(month), day, hour, minute, second, 0, time.UTC); dated(t) {
		return t
	}
	return time.Time{}
}

// slogStamp reads the "time=2026-01-02T03:04:05.678" that begins Ollama's entries.
func slogStamp(h *hit) time.Time {
	before := h.before(lookBack)
	at := bytes.LastIndex(before, []byte("time="))
	if at < 0 {
		return time.Time{}
	}
	n, ok := matchDigits(before[at+len("time="):], "0000-00-00T00:00:00.000")
	if !ok {
		return time.Time{}
	}
	return date(n[0], n[1], n[2], n[3], n[4], n[5]).Add(time.Duration(n[6]) * time.Millisecond)
}

// capturedStamp reads a date and a time from a phrase's first six numbers.
func capturedStamp(h *hit) time.Time {
	return date(h.int(0), h.int(1), h.int(2), h.int(3), h.int(4), h.int(5))
}

// uptimeStamp reads llama-server's "3.39.282.637 I": minutes, seconds,
// milliseconds and microseconds since it started, added to the zero time.
func uptimeStamp(h *hit) time.Time {
	const shape = ".00.000.000"
	before := h.before(80)
	for end := len(before); ; {
		end = bytes.LastIndexByte(before[:end], '.')
		if end < len(".00.000")+1 {
			return time.Time{}
		}
		start := end - len(".00.000")
		n, ok := matchDigits(before[start:], shape)
		if !ok {
			continue
		}
		first := start
		for first > 0 && start-first < 6 && isDigit(before[first-1]) {
			first--
		}
		minutes := time.Duration(parseNumber(before[first:start])) * time.Minute
		return time.Time{}.Add(minutes + time.Duration(n[1]*1e6+n[2]*1e3+n[3])*time.Microsecond)
	}
}

// vllmStamp reads the "01-02 03:04:05" after the level in vLLM's entries.
func vllmStamp(h *hit) time.Time {
	const shape = "00-00 00:00:00"
	before := h.before(lookBack)
	for end := len(before); ; {
		end = bytes.LastIndexByte(before[:end], '-')
		if end < 2 {
			return time.Time{}
		}
		if n, ok := matchDigits(before[end-2:], shape); ok {
			return date(yearless, n[0], n[1], n[2], n[3], n[4])
		}
	}
}

// dated reports whether a time is a likely date, from 1970 to 2100, and not an uptime.
func dated(t time.Time) bool { return t.Unix() > 0 && t.Unix() < 4_102_444_800 }

// goDuration reads a duration as Go prints it. A unit that it does not know is
// the "µs" that a code page has mangled.
func goDuration(text []byte) (time.Duration, bool) {
	if len(text) == 0 || !isDigit(text[0]) {
		return 0, false
	}
	seconds := 0.0
	for len(text) > 0 && isDigit(text[0]) {
		end := numberEnd(text, 0)
		value := parseNumber(text[:end])
		unit := text[end:]
		switch {
		case len(unit) == 0:
			return 0, false
		case bytes.HasPrefix(unit, []byte("ms")):
			value /= 1e3
		case unit[0] == 'h':
			value *= 3600
		case unit[0] == 'm':
			value *= 60
		case unit[0] == 'n':
			value /= 1e9
		case unit[0] != 's':
			value /= 1e6
		}
		seconds += value
		text = unit[1:]
	}
	return duration(seconds), true
}

// duration converts seconds, within a range in which sums cannot overflow.
func duration(seconds float64) time.Duration {
	const year = 365 * 24 * 3600
	return time.Duration(max(0, min(seconds, year))*float64(time.Second) + 0.5)
}
