package pool

import (
	"cmp"
	"context"
	"math/bits"
	"slices"
	"time"

	"github.com/evenpace/evenpace/internal/engine"
	"github.com/evenpace/evenpace/internal/infer"
	"github.com/evenpace/evenpace/internal/models/catalog"
	"github.com/evenpace/evenpace/internal/observe/timing"
	"github.com/evenpace/evenpace/internal/serving/runner"
)

var errQueueFull = &infer.Error{Kind: infer.Busy, Message: "server busy, please try again: the queue is full", RetryAfter: time.Second}

// Lease keeps an engine resident until it is released.
type Lease struct {
	Runner *runner.Runner
	pool   *Pool
	entry  *entry
}

// Wait is what a request waited for before it got its lease, or its error.
type Wait struct {
	Engine     string // the name of the model whose engine it got
	Queue      time.Duration
	Load       time.Duration
	LoadReason timing.Reason
}

// Acquire waits until an engine with exactly this model's weights is ready.
// A request that is resumed has its place already, however long the queue is.
func (p *Pool) Acquire(ctx context.Context, model catalog.Model, resumed bool) (*Lease, Wait, error) {
	began := time.Now()
	launcher, err := p.Backend(model).Launcher(ctx, model)
	if err != nil {
		return nil, Wait{Engine: model.Name}, err
	}
	w := newWaiter(model, launcher)
	var e *entry
	p.update(func() {
		// The devices as the engine lists them are better than a guess at them.
		if needs := launcher.Needs(); len(p.gpus) == 0 || !needs.SelfSized {
			p.gpus = needs.GPUs
		}
		e = p.entryLocked(model, launcher)
		e.waiting = append(e.waiting, w)
		if !resumed && p.queuedLocked() > p.Settings.MaxQueue {
			e.waiting = e.waiting[:len(e.waiting)-1]
			w.fail(errQueueFull)
		}
	})
	lease, err := p.await(ctx, e, w)
	waited := time.Since(began)
	load := min(w.load, waited)
	return lease, Wait{Engine: e.status.Name, Queue: waited - load, Load: load, LoadReason: w.loadReason}, err
}

// await returns once a waiter has its lease or its error.
func (p *Pool) await(ctx context.Context, e *entry, w *waiter) (*Lease, error) {
	select {
	case <-w.done:
	case <-ctx.Done():
		p.update(func() { e.abandon(w, ctx.Err()) })
	}
	if w.err != nil {
		return nil, w.err
	}
	return &Lease{Runner: w.runner, pool: p, entry: e}, nil
}

// Release ends a lease that counts as a use of the model. keepAlive, unless it
// is nil, is how long the model then stays resident.
func (l *Lease) Release(keepAlive *time.Duration) {
	l.pool.update(func() {
		e := l.entry
		e.leases--
		e.lastUsed = time.Now()
		e.keepAlive = cmp.Or(keepAlive, e.keepAlive)
		if l.Runner.Loss() == nil {
			e.served = true
		}
	})
}

// ReleaseUnused ends a lease without keeping the model out of standby any longer.
func (l *Lease) ReleaseUnused() {
	l.pool.update(func() { l.entry.leases-- })
}

// Grow has the model start again with a window of at least that many tokens,
// once its leases are released. It goes up in doublings, so that a growing chat
// seldom causes a restart.
func (l *Lease) Grow(tokens int) {
	l.pool.update(func() {
		e := l.entry
		e.saved.window = max(e.saved.window, 1<<bits.Len(uint(tokens-1)))
		e.leave(timing.Grown)
		e.reload = e.leaving == timing.Grown
	})
}

// entryLocked returns the entry that serves a model, adding one if need be.
func (p *Pool) entryLocked(model catalog.Model, launcher engine.Launcher) *entry {
	if e := p.findLocked(model); e != nil {
		return e
	}
	e := &entry{model: model, launcher: launcher, status: infer.ModelStatus{Name: model.Name}}
	e.become(infer.Cold, "")
	p.entries[model.Name] = e
	return e
}

// findLocked lets a model that only gives resident weights another system
// prompt, template or parameters run on their engine. A plain copy gets its own.
func (p *Pool) findLocked(model catalog.Model) *entry {
	own := p.entries[model.Name]
	if own != nil && own.resident() {
		return own
	}
	for _, e := range p.entries {
		derived := e.model.FilesDigest == model.FilesDigest && e.model.Digest != model.Digest
		if derived && e.staysResident() {
			return e
		}
	}
	return own
}

// staysResident reports whether these weights are in memory, and will be again
// if their engine is about to be replaced.
func (e *entry) staysResident() bool {
	replaced := e.leaving == timing.Crash || e.leaving == timing.Stall || e.reload || e.firstWaiterMatches()
	return e.resident() && (e.leaving == "" || replaced)
}

// queuedLocked counts the requests for which there is no slot.
func (p *Pool) queuedLocked() int {
	queued := 0
	for _, e := range p.entries {
		slots := cmp.Or(e.plan.Slots, p.slots())
		queued += max(e.leases+len(e.waiting)-slots, 0)
	}
	return queued
}

// waiter is a request that waits for its model to be ready.
type waiter struct {
	model    catalog.Model // as the request resolved it
	launcher engine.Launcher
	since    time.Time
	done     chan struct{}

	// These are set before done is closed.
	runner     *runner.Runner
	err        error
	load       time.Duration
	loadReason timing.Reason
}

func newWaiter(model catalog.Model, launcher engine.Launcher) *waiter {
	return &waiter{model: model, launcher: launcher, since: time.Now(), done: make(chan struct{})}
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

// matches reports whether a request is for the weights that this entry has. It
// is not if the name was replaced: an answer stays on the weights that began it.
func (e *entry) matches(w *waiter) bool { return w.model.FilesDigest == e.model.FilesDigest }

func (e *entry) firstWaiterMatches() bool { return len(e.waiting) > 0 && e.matches(e.waiting[0]) }

// takeMatching removes the requests for this entry's weights from its queue.
func (e *entry) takeMatching() []*waiter {
	var taken, rest []*waiter
	for _, w := range e.waiting {
		if e.matches(w) {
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
	for _, w := range e.takeMatching() {
		if name := w.model.Name; name != e.status.Name && !slices.Contains(e.sharedWith, name) {
			e.sharedWith = append(e.sharedWith, name)
		}
		e.leases++
		w.runner = e.runner
		close(w.done)
	}
}

// refuse fails every request that waits for weights which cannot be loaded.
func (e *entry) refuse(reason func(asked catalog.Model) error) {
	for _, w := range e.takeMatching() {
		w.fail(reason(w.model))
	}
	e.reload = false
}
