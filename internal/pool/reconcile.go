package pool

import (
	"cmp"
	"slices"
	"time"

	"github.com/evenpace/evenpace/internal/infer"
	"github.com/evenpace/evenpace/internal/timing"
)

// reconcileLocked starts whatever should follow from the pool's state, and sets
// the timer for the next thing that will follow from time alone.
func (p *Pool) reconcileLocked() {
	now := time.Now()
	wake := now.Add(time.Hour)
	due := func(at time.Time) bool {
		if at.After(now) && at.Before(wake) {
			wake = at
		}
		return !at.IsZero() && !at.After(now)
	}

	var wanted []*entry
	for _, e := range p.entries {
		p.tendLocked(e, due)
		if !e.resident() && (len(e.waiting) > 0 || e.reload) {
			wanted = append(wanted, e)
		}
	}
	// In order of arrival, so that small models cannot keep a large one out.
	slices.SortFunc(wanted, func(a, b *entry) int { return a.wantedSince().Compare(b.wantedSince()) })
	blocked := false
	for _, e := range wanted {
		if !blocked || p.unmanaged(e) {
			blocked = !p.bringInLocked(e, due) || blocked
		}
	}
	for _, e := range p.entries {
		if e.leaving != "" && e.runner != nil && e.active == 0 && !e.stopping {
			e.stopping = true
			p.changing.Go(func() { p.stop(e) })
		}
	}
	p.timer.Reset(wake.Sub(now))
}

// tendLocked lets requests in to a ready model, or sees that it must go.
func (p *Pool) tendLocked(e *entry, due func(time.Time) bool) {
	if p.open.Err() != nil {
		for _, w := range e.waiting {
			w.fail(errStopping)
		}
		e.waiting, e.reload = nil, false
		e.leave(timing.Shutdown)
	}
	if e.runner == nil || e.stopping {
		return
	}
	switch loss := e.runner.Loss(); {
	case loss != nil && loss.Silence > 0:
		e.leaving = timing.Stall
	case loss != nil:
		e.leaving = timing.Crash
	case len(e.waiting) > 0 && !e.wanted():
		e.leave(timing.Changed)
	case e.leaving == "" && len(e.waiting) > 0:
		e.grant()
		p.tendLocked(e, due) // requests for other weights may remain
	case e.active == 0 && due(p.expiry(e)):
		e.leave(timing.Idle)
	}
}

func (e *entry) wantedSince() time.Time {
	if e.reload {
		return time.Time{} // it is only taking back its own room
	}
	return e.waiting[0].since
}

// bringInLocked starts a model's load, or refuses it, or works towards making
// room for it. It reports false in the last case.
func (p *Pool) bringInLocked(e *entry, due func(time.Time) bool) bool {
	if len(e.waiting) > 0 {
		if !e.wanted() {
			e.ceiling = 0
		}
		e.model, e.build = e.waiting[0].model, e.waiting[0].build
	}
	capacity := p.capacityLocked()
	plan, err := p.plan(e, capacity)
	if err != nil {
		e.status.Error = err.Error()
		e.become(infer.Failed, e.loadReason())
		e.refuse(func(*waiter) error { return err })
		return len(e.waiting) == 0 || p.bringInLocked(e, due)
	}
	var occupants []occupant
	var entries []*entry
	for _, other := range p.entries {
		if other.resident() && !p.unmanaged(other) && !p.unmanaged(e) {
			occupants, entries = append(occupants, p.occupant(other)), append(entries, other)
		}
	}
	victims, holds := makeRoom(plan.demand, p.availableLocked(capacity), occupants, p.Settings.MaxLoadedModels)
	if len(victims) == 0 {
		if plan.holds = holds; holds == nil {
			// Other programs hold the memory, and we have nothing more to give up.
			plan.holds = plan.place(capacity)
		}
		p.startLocked(e, plan)
		return true
	}
	for _, i := range victims {
		if victim := entries[i]; due(evictionTime(victim, e)) {
			victim.leave(timing.Evicted)
		}
	}
	return false
}

func (p *Pool) occupant(e *entry) occupant {
	return occupant{
		holds: e.plan.holds, leaving: e.leaving != "", busy: e.active > 0 || e.runner == nil,
		pinned: p.expiry(e).IsZero(), idle: time.Since(e.used), loadTime: e.loadTime,
	}
}

// evictionTime is when a victim must make way. Swapping at every request would
// spend most of the time on loads, so a model that is in use keeps its place
// for several loads' worth, and waits a moment for its client's next request.
func evictionTime(victim, wanting *entry) time.Time {
	since := wanting.wantedSince()
	if since.IsZero() {
		return victim.status.Since
	}
	swap := victim.loadTime + cmp.Or(wanting.loadTime, victim.loadTime)
	longest := later(since, victim.status.Since).Add(min(max(3*swap, 3*time.Second), time.Minute))
	switch {
	case victim.runner == nil:
		return time.Time{} // its load ends in another look
	case victim.active > 0:
		return longest
	case victim.used.Before(since):
		return since
	}
	if linger := victim.used.Add(min(max(swap/4, 100*time.Millisecond), 2*time.Second)); linger.Before(longest) {
		return linger
	}
	return longest
}

func later(a, b time.Time) time.Time {
	if a.After(b) {
		return a
	}
	return b
}
