package pool

import (
	"cmp"
	"slices"
	"time"

	"github.com/evenpace/evenpace/internal/infer"
	"github.com/evenpace/evenpace/internal/models/catalog"
	"github.com/evenpace/evenpace/internal/observe/timing"
)

// alarm finds the earliest of the times that have not come yet.
type alarm struct{ now, next time.Time }

// due reports whether a time has come. Zero is never.
func (a *alarm) due(at time.Time) bool {
	if at.After(a.now) && at.Before(a.next) {
		a.next = at
	}
	return !at.IsZero() && !at.After(a.now)
}

// reconcileLocked starts whatever should follow from the pool's state, and sets
// the timer for the next thing that will follow from time alone.
func (p *Pool) reconcileLocked() {
	now := time.Now()
	clock := &alarm{now: now, next: now.Add(time.Hour)}

	var wanted []*entry
	for _, e := range p.entries {
		if p.open.Err() != nil {
			e.shutDown()
		}
		if e.runner != nil && !e.unloading {
			p.reconcileReadyLocked(e, clock)
		}
		if !e.resident() && (len(e.waiting) > 0 || e.reload && !e.replaced) {
			wanted = append(wanted, e)
		}
	}
	// In order of arrival, so that small models cannot keep a large one out.
	slices.SortFunc(wanted, func(a, b *entry) int { return a.wantedSince().Compare(b.wantedSince()) })
	blocked := false
	for _, e := range wanted {
		if (!blocked || e.unmanaged()) && !p.tryLoadLocked(e, clock) {
			blocked = true
		}
	}
	for _, e := range p.entries {
		switch {
		case e.replaced && !e.resident() && len(e.waiting) == 0:
			delete(p.entries, e.status.Name)
		case e.leaving == "" || e.runner == nil || e.unloading:
		case e.leases > 0:
			e.runner.Drain()
		default:
			p.beginUnloadLocked(e)
		}
	}
	p.timer.Reset(clock.next.Sub(now))
}

func (e *entry) shutDown() {
	for _, w := range e.waiting {
		w.fail(ErrStopping)
	}
	e.waiting = nil
	e.reload = false
	e.leave(timing.Shutdown)
}

// reconcileReadyLocked lets requests in to a ready model, or sees that it must go.
func (p *Pool) reconcileReadyLocked(e *entry, clock *alarm) {
	if loss := e.runner.Loss(); loss != nil {
		e.leaving = timing.Crash
		if loss.Silence > 0 {
			e.leaving = timing.Stall
		}
	}
	if e.leaving != "" {
		return
	}
	e.grant()
	switch {
	case e.leases > 0:
	case e.replaced:
		e.leave(timing.Changed)
	case clock.due(p.expiry(e)):
		e.leave(timing.Idle)
	case clock.due(e.shrinkTime()) && p.wouldShrinkLocked(e):
		e.leave(timing.Shrunk)
		e.reload = true
	}
}

func (e *entry) wantedSince() time.Time {
	if e.reload {
		return time.Time{} // it is only taking back its own room
	}
	return e.waiting[0].since
}

// tryLoadLocked starts a model's load, or refuses it, or works towards making
// room for it. It reports false in the last case.
func (p *Pool) tryLoadLocked(e *entry, clock *alarm) bool {
	// A model that only shares this engine does not take the entry over.
	if len(e.waiting) > 0 && e.waiting[0].Model.Name == e.model.Name {
		e.model = e.waiting[0].Model
		e.launcher = e.waiting[0].launcher
	}
	if !p.gpusReadLocked(e) {
		return false
	}
	proposed, err := p.proposeLocked(e)
	if err != nil {
		e.status.Error = err.Error()
		e.become(infer.Failed, e.loadReason())
		e.refuse(func(catalog.Model) error { return err })
		return true
	}
	for _, victim := range proposed.victims {
		if !victim.resident() {
			p.stopAsleepLocked(victim)
		} else if clock.due(evictionTime(victim, e)) {
			victim.leave(timing.Evicted)
		}
	}
	if len(proposed.victims) > 0 {
		return false
	}
	p.beginLoadLocked(e, proposed)
	return true
}

// evictionTime is when a victim must make way. Swapping at every request would
// spend most of the time on loads, so a model that is in use keeps its place
// for several loads' worth, and waits a moment for its client's next request.
func evictionTime(victim, wanted *entry) time.Time {
	since := wanted.wantedSince()
	if since.IsZero() {
		return victim.status.Since
	}
	swap := victim.loadTime + cmp.Or(wanted.loadTime, victim.loadTime)
	contested := slices.MaxFunc([]time.Time{since, victim.status.Since}, time.Time.Compare)
	turn := min(max(3*swap, 3*time.Second), time.Minute)
	if !slices.ContainsFunc(wanted.waiting, func(w *waiter) bool { return !w.Resumed }) {
		turn *= 3 // nobody waits for a first token
	}
	latest := contested.Add(turn)
	switch {
	case victim.runner == nil:
		return time.Time{} // the end of its load reconciles again
	case victim.leases > 0:
		return latest
	case victim.lastUsed.Before(since):
		return since
	}
	linger := victim.lastUsed.Add(min(max(swap/4, 100*time.Millisecond), 2*time.Second))
	return slices.MinFunc([]time.Time{linger, latest}, time.Time.Compare)
}
