package logread

import (
	"slices"
	"time"
)

// overlaps works out which tasks shared an engine. Where the log has no clock
// it makes one from the order of the lines: a task begins at the last moment
// known, and its end moves the clock on. Idle time is lost, and overlaps stay.
type overlaps struct {
	clock time.Duration
	held  []*task // finished, and waiting to learn of the tasks that ran beside them
	given int     // how many of those have been passed on
}

// heldTasks is how many later tasks one waits for on an engine that is never idle.
const heldTasks = 32

// clockAt moves the clock to a stamp, if there is one.
func (o *overlaps) clockAt(stamp time.Time) time.Duration {
	if !stamp.IsZero() && !dated(stamp) {
		o.clock = stamp.Sub(time.Time{})
	}
	return o.clock
}

func (o *overlaps) end(t *task, stamp time.Time) {
	o.clockAt(stamp)
	if stamp.IsZero() {
		o.clock = max(o.clock, t.from+t.Total)
	}
	t.from = o.clock - t.Total
	t.to = o.clock
}

// hold takes a finished task, and returns the held ones that no later task can
// overlap. The slice is valid until the next call.
func (o *overlaps) hold(t *task, idle bool) []*task {
	if o.given > heldTasks {
		o.held = slices.Delete(o.held, 0, o.given-heldTasks)
		o.given = heldTasks
	}
	for _, other := range o.held {
		if other.to > t.from {
			share(t, other)
			share(other, t)
		}
	}
	t.Concurrency++
	o.held = append(o.held, t)
	if idle {
		return o.drain()
	}
	first := o.given
	o.given = max(first, len(o.held)-heldTasks)
	return o.held[first:o.given]
}

func (o *overlaps) drain() []*task {
	rest := o.held[o.given:]
	o.held = o.held[:0]
	o.given = 0
	return rest
}

// share adds to a task's record what another did during its answer.
func share(t, other *task) {
	if t.Answer <= 0 {
		return
	}
	during := func(from, to time.Duration) time.Duration {
		return max(0, min(t.to, to)-max(t.to-t.Answer, from))
	}
	t.Concurrency += float64(during(other.from, other.to)) / float64(t.Answer)
	t.Logged.BesidePrompts = min(t.Answer, t.Logged.BesidePrompts+during(other.from, other.from+other.Prompt))
}
