package logread

import (
	"cmp"
	"math/bits"
	"slices"

	"github.com/evenpace/evenpace/internal/observe/timing"
)

const (
	// maxKept is the most requests that a log's servers keep between them, in
	// each of their lists.
	maxKept = 1 << 15
	// Values are kept in runs, so that requests that overlapped stay together.
	runLength = 32
)

// sample keeps every value until it is full, and then an even share: one run
// in two, then one in four. The choice is by a hash, so that it cannot fall in
// step with a pattern in the log.
type sample[T any] struct {
	kept  []ranked[T]
	level int // one in 2^level is kept
	seen  uint64
}

type ranked[T any] struct {
	value T
	rank  int
}

// nextRank is the highest level at which the next value would be kept.
func (s *sample[T]) nextRank() int {
	x := s.seen / runLength * 0x9e3779b97f4a7c15
	return bits.LeadingZeros64((x ^ x>>32) * 0xd6e8feb86659fd93)
}

func (s *sample[T]) wantsNext() bool { return s.nextRank() >= s.level }

func (s *sample[T]) add(value *T, limit int) {
	if s.wantsNext() {
		s.kept = append(s.kept, ranked[T]{*value, s.nextRank()})
	}
	s.seen++
	for len(s.kept) > max(limit, 8*runLength) {
		s.level++
		s.kept = slices.DeleteFunc(s.kept, func(r ranked[T]) bool { return r.rank < s.level })
	}
}

// values gives what was kept, with weights that add up to what was seen.
func (s *sample[T]) values(weight func(*T) *timing.Weight) []T {
	var values []T
	values = slices.Grow(values, len(s.kept))
	for i, r := range s.kept {
		values = append(values, r.value)
		if s.level > 0 {
			n := uint64(len(s.kept))
			i := uint64(i)
			*weight(&values[i]) = timing.Weight(s.seen*(i+1)/n - s.seen*i/n)
		}
	}
	s.kept = nil
	return values
}

// recorder collects one server's history in bounded memory.
type recorder struct {
	timing.History
	limit *int // shared with the log's other servers

	records, access sample[timing.Record]
	intervals       sample[timing.Interval]
	// Each kind and reason has its own sample, so that a flood of one cannot
	// crowd out a single crash.
	events map[string]*sample[timing.Event]
	order  int
}

func (r *recorder) nextOrder() int {
	r.order++
	return r.order
}

func (r *recorder) addEvent(e timing.Event) {
	key := string(e.Kind) + string(e.Reason)
	if r.events[key] == nil {
		if r.events == nil {
			r.events = map[string]*sample[timing.Event]{}
		}
		r.events[key] = &sample[timing.Event]{}
	}
	e.Logged.Order = r.nextOrder()
	r.events[key].add(&e, *r.limit/16)
}

func (r *recorder) history(server timing.Server, polls polls) timing.History {
	history := r.History
	history.Server = server
	history.Polls = polls.count
	history.FirstPoll = polls.first
	recordWeight := func(r *timing.Record) *timing.Weight { return &r.Logged.Weight }
	history.Records = r.records.values(recordWeight)
	history.Access = r.access.values(recordWeight)
	history.Intervals = r.intervals.values(func(i *timing.Interval) *timing.Weight { return &i.Weight })

	for _, s := range r.events {
		history.Events = append(history.Events, s.values(func(e *timing.Event) *timing.Weight { return &e.Logged.Weight })...)
	}
	slices.SortFunc(history.Events, func(a, b timing.Event) int { return cmp.Compare(a.Logged.Order, b.Logged.Order) })
	return history
}

// eventAt is an event that one hit shows.
func eventAt(kind timing.Kind, h *hit) timing.Event {
	e := timing.Event{Kind: kind, Logged: timing.LoggedEvent{Line: h.line, Text: h.excerpt()}}
	if dated(h.at) {
		e.At = h.at
	}
	return e
}
