package pool

import (
	"cmp"
	"slices"
	"time"

	"github.com/evenpace/evenpace/internal/engine"
	"github.com/evenpace/evenpace/internal/models/catalog"
	"github.com/evenpace/evenpace/internal/observe/timing"
	"github.com/evenpace/evenpace/internal/serving/placement"
	"github.com/evenpace/evenpace/internal/serving/runner"
)

// waiter is a request that waits for its model to be ready.
type waiter struct {
	Need
	launcher engine.Launcher
	since    time.Time
	done     chan struct{}

	// These are set before done is closed.
	runner     *runner.Runner
	err        error
	load       time.Duration
	loadReason timing.Reason
}

func newWaiter(need Need, launcher engine.Launcher) *waiter {
	return &waiter{Need: need, launcher: launcher, since: time.Now(), done: make(chan struct{})}
}

func (w *waiter) fail(err error) {
	w.err = err
	close(w.done)
}

// abandon takes a waiter out of the queue, unless it has just had its answer.
func (e *entry) abandon(w *waiter, cause error) {
	at := slices.Index(e.waiting, w)
	if at < 0 {
		return
	}
	e.waiting = slices.Delete(e.waiting, at, at+1)
	if e.resident() && e.runner == nil {
		w.load = time.Since(e.status.Since)
		w.loadReason = e.loadReason()
	}
	w.fail(cause)
}

// grant gives a lease to every request that waits for the running engine.
func (e *entry) grant() {
	for _, w := range e.waiting {
		if name := w.Model.Name; name != e.model.Name && !slices.Contains(e.sharedWith, name) {
			e.sharedWith = append(e.sharedWith, name)
		}
		e.leases++
		w.runner = e.runner
		close(w.done)
	}
	e.waiting = nil
}

// refuse fails every request that waits for weights which cannot be loaded. The next starts afresh.
func (e *entry) refuse(reason func(asked catalog.Model) error) {
	for _, w := range e.waiting {
		w.fail(reason(w.Model))
	}
	e.waiting = nil
	e.reload = false
	e.retreat = retreat{}
	e.growTo = 0
}

// queuedLocked counts the requests for which there is no slot.
func (p *Pool) queuedLocked() int {
	queued := 0
	for _, e := range p.entries {
		slots := cmp.Or(e.plan.Slots, e.model.Settings.Parallel, p.Settings.Parallel, placement.DefaultSlots)
		queued += max(e.leases+len(e.waiting)-slots, 0)
	}
	return queued
}
