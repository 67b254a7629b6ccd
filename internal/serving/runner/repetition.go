package runner

import "bytes"

// An answer only repeats itself when its last repeatSpan bytes are one piece,
// at least minRepeats times over. Tables and lists differ from row to row.
const (
	repeatSpan = 4096
	minRepeats = 4
)

// repetition watches the end of an answer for that.
type repetition struct {
	tail      []byte
	unchecked int // bytes since the last look
	found     bool
}

func (r *repetition) add(text string) {
	r.tail = append(r.tail, text...)
	r.unchecked += len(text)
	if r.unchecked < repeatSpan/16 || len(r.tail) < repeatSpan {
		return
	}
	r.tail = append(r.tail[:0], r.tail[len(r.tail)-repeatSpan:]...)
	r.unchecked = 0
	for period := 1; period <= repeatSpan/minRepeats && !r.found; period++ {
		r.found = bytes.Equal(r.tail[period:], r.tail[:repeatSpan-period])
	}
}
