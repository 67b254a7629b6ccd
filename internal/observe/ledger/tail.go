package ledger

import "slices"

// tail holds the last Recent values, and counts those not yet in the file.
// It is both the write queue and what the server answers questions from.
type tail[T any] struct {
	ring    []T
	added   int // since the start
	written int // how many of those are in the file, or were lost
	lost    int
}

func (t *tail[T]) add(v T) {
	if len(t.ring) < Recent {
		t.ring = append(t.ring, v)
	} else {
		t.ring[t.added%Recent] = v
	}
	t.added++
}

// last copies the last n values, oldest first.
func (t *tail[T]) last(n int) []T {
	n = min(n, len(t.ring))
	values := slices.Grow([]T(nil), n)
	for i := t.added - n; i < t.added; i++ {
		values = append(values, t.ring[i%Recent])
	}
	return values
}

// unwritten copies what the file lacks. Call done, under the same lock as the
// other methods, once it is there.
func (t *tail[T]) unwritten() (values []T, done func()) {
	values = t.last(t.added - t.written)
	mark := t.added
	t.lost += mark - len(values) - t.written
	t.written = mark - len(values)
	return values, func() { t.written = mark }
}

// load fills an empty tail with values from the file.
func (t *tail[T]) load(values []T) {
	for _, v := range values {
		t.add(v)
	}
	t.written = t.added
}
