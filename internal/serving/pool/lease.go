package pool

import (
	"cmp"
	"context"
	"time"

	"github.com/evenpace/evenpace/internal/infer"
	"github.com/evenpace/evenpace/internal/models/catalog"
	"github.com/evenpace/evenpace/internal/observe/timing"
	"github.com/evenpace/evenpace/internal/serving/placement"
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

// Need is what a request needs of an engine.
type Need struct {
	Model catalog.Model // as the request resolved it
	// Tokens is about how large a window it takes. It only sizes an engine that
	// has yet to start, and may be zero.
	Tokens int
	// Resumed is true for a request that has had its place in the queue already.
	Resumed bool
}

// Acquire waits until an engine with exactly the model's weights is ready.
func (p *Pool) Acquire(ctx context.Context, need Need) (*Lease, Wait, error) {
	began := time.Now()
	wait := Wait{Engine: need.Model.Name}
	launcher, err := p.Backend(need.Model).Launcher(ctx, need.Model)
	if err != nil {
		return nil, wait, err
	}
	w := newWaiter(need, launcher)
	var e *entry
	p.update(func() {
		e = p.entryLocked(need, launcher)
		wait.Engine = e.status.Name
		e.waiting = append(e.waiting, w)
		if !need.Resumed && p.queuedLocked() > p.Settings.MaxQueue {
			e.waiting = e.waiting[:len(e.waiting)-1]
			w.fail(errQueueFull)
		}
	})
	lease, err := p.await(ctx, e, w)
	waited := time.Since(began)
	wait.Load = min(w.load, waited)
	wait.Queue = waited - wait.Load
	wait.LoadReason = w.loadReason
	return lease, wait, err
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

// Used notes that the request needed a window of that many tokens. Only one that
// was served counts as recent work: an abandoned prompt keeps no window large.
func (l *Lease) Used(tokens int, served bool) {
	l.pool.update(func() {
		e := l.entry
		if placement.WindowFor(tokens) >= e.plan.Window {
			e.windowUsed = time.Now()
		}
		if served && tokens > 0 {
			e.saved.recent.add(tokens, time.Now())
		}
	})
}

// Grow has the model start again with a window of at least that many tokens.
func (l *Lease) Grow(tokens int) {
	l.pool.update(func() {
		e := l.entry
		e.growTo = max(e.growTo, tokens)
		e.leave(timing.Grown)
		e.reload = e.leaving == timing.Grown
	})
}
