package pool

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/evenpace/evenpace/internal/catalog"
	"github.com/evenpace/evenpace/internal/engine/install"
	"github.com/evenpace/evenpace/internal/infer"
	"github.com/evenpace/evenpace/internal/runner"
	"github.com/evenpace/evenpace/internal/timing"
)

var errStopping = &infer.Error{Kind: infer.Busy, Message: "the server is stopping; send the request again when it is back", RetryAfter: 5 * time.Second}

// waiter is a request that waits for its model to be ready.
type waiter struct {
	model catalog.Model // as the request resolved it
	build install.Build
	since time.Time
	done  chan struct{}
	// Set before done is closed.
	runner *runner.Runner
	err    error
	load   time.Duration
	reason timing.Reason
}

// lease keeps an engine resident until it is released.
type lease struct {
	entry  *entry
	runner *runner.Runner
}

// acquire waits until a model is ready, and adds that time to record. A request
// that is being retried has its place already, whatever the length of the queue.
func (p *Pool) acquire(ctx context.Context, model catalog.Model, record *timing.Record, retry bool) (lease, error) {
	w := &waiter{model: model, since: time.Now(), done: make(chan struct{})}
	build, capacity, err := p.builds.get(ctx, model)
	if err != nil {
		return lease{}, err
	}
	w.build = build
	var e *entry
	p.update(func() {
		if len(p.capacity) == 0 || !model.External {
			p.capacity = capacity
		}
		e = p.entryLocked(model)
		e.waiting = append(e.waiting, w)
		if !retry && p.queuedLocked() > p.Settings.MaxQueue {
			e.waiting = e.waiting[:len(e.waiting)-1]
			w.fail(&infer.Error{Kind: infer.Busy, Message: "server busy, please try again: the queue is full", RetryAfter: time.Second})
		}
	})
	record.Model, record.AskedModel = e.status.Name, ""
	if model.Name != e.status.Name {
		record.AskedModel = model.Name
	}
	p.await(ctx, e, w)
	waited := time.Since(w.since)
	record.Load += min(w.load, waited)
	record.Queue += max(waited-w.load, 0)
	record.LoadReason = cmp.Or(w.reason, record.LoadReason)
	return lease{e, w.runner}, w.err
}

// await returns once a waiter has its lease or its error.
func (p *Pool) await(ctx context.Context, e *entry, w *waiter) {
	select {
	case <-w.done:
	case <-ctx.Done():
		p.update(func() {
			e.waiting = slices.DeleteFunc(e.waiting, func(other *waiter) bool { return other == w })
			if w.runner == nil && w.err == nil {
				w.err = ctx.Err()
				if e.resident() && e.runner == nil {
					w.load, w.reason = time.Since(e.status.Since), e.loadReason()
				}
			}
		})
	}
}

func (p *Pool) release(l lease, keepAlive *time.Duration) {
	p.update(func() {
		e := l.entry
		e.active--
		e.used, e.keepAlive = time.Now(), cmp.Or(keepAlive, e.keepAlive)
		e.served = e.served || l.runner.Loss() == nil
	})
}

// entryLocked returns the entry that serves a model, adding one if need be.
func (p *Pool) entryLocked(model catalog.Model) *entry {
	if e := p.findLocked(model); e != nil {
		return e
	}
	e := &entry{model: model, status: infer.ModelStatus{Name: model.Name}}
	e.become(infer.Cold, "")
	p.entries[model.Name] = e
	return e
}

// findLocked lets a model that only gives resident weights another system
// prompt, template or parameters run on their engine. A plain copy gets its own.
func (p *Pool) findLocked(model catalog.Model) *entry {
	own := p.entries[model.Name]
	if model.External || own != nil && own.resident() {
		return own
	}
	for _, e := range p.entries {
		staying := e.leaving == "" || e.reload || e.wanted() || e.leaving == timing.Crash || e.leaving == timing.Stall
		if e.resident() && staying && e.model.FilesDigest == model.FilesDigest && e.model.Digest != model.Digest {
			return e
		}
	}
	return own
}

// queuedLocked counts the requests for which there is no slot.
func (p *Pool) queuedLocked() int {
	queued := 0
	for _, e := range p.entries {
		queued += max(e.active+len(e.waiting)-cmp.Or(e.plan.Slots, p.slots()), 0)
	}
	return queued
}

func (w *waiter) fail(err error) {
	w.err = err
	close(w.done)
}

// runs reports whether a request is for the weights that this entry has, or is about to load.
func (e *entry) runs(w *waiter) bool { return w.model.FilesDigest == e.model.FilesDigest }

// wanted reports whether the oldest waiting request is for those weights.
func (e *entry) wanted() bool { return len(e.waiting) > 0 && e.runs(e.waiting[0]) }

// takeWaiting removes the requests for those weights from the queue. Others
// remain where the name was replaced: an answer stays on the weights that began it.
func (e *entry) takeWaiting() (taken []*waiter) {
	var rest []*waiter
	for _, w := range e.waiting {
		if e.runs(w) {
			taken = append(taken, w)
		} else {
			rest = append(rest, w)
		}
	}
	e.waiting = rest
	return taken
}

// grant gives a lease to every request that waits for the running engine.
func (e *entry) grant() {
	for _, w := range e.takeWaiting() {
		if !slices.Contains(e.status.Names(), w.model.Name) {
			e.status.SharedWith = append(e.status.SharedWith, w.model.Name)
		}
		w.runner = e.runner
		e.active++
		close(w.done)
	}
}

func (e *entry) refuse(reason func(*waiter) error) {
	for _, w := range e.takeWaiting() {
		w.fail(reason(w))
	}
	e.reload = false
}

func (e *entry) loadReason() timing.Reason { return cmp.Or(e.lastStop, timing.FirstUse) }
