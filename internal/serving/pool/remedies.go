package pool

import (
	"context"
	"fmt"

	"github.com/evenpace/evenpace/internal/models/catalog"
	"github.com/evenpace/evenpace/internal/observe/timing"
)

// Borrow leases a model that is ready to generate, and never loads one. End the
// lease with ReleaseUnused.
func (p *Pool) Borrow(name string) (*Lease, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	e := p.entries[name]
	if e == nil || e.runner == nil || e.leaving != "" || !e.model.Can(catalog.Completion) {
		return nil, fmt.Errorf("%s is not ready to generate", name)
	}
	e.leases++
	return &Lease{Runner: e.runner, pool: p, entry: e}, nil
}

// Recycle replaces a model's engine, keeping its conversations and answers.
// It returns once the new one is ready.
func (p *Pool) Recycle(ctx context.Context, name string, reason timing.Reason) error {
	var e *entry
	var w *waiter
	p.update(func() {
		e = p.entries[name]
		if e != nil && e.resident() && !e.unmanaged() {
			e.leave(reason)
			w = newWaiter(Need{Model: e.model}, e.launcher)
			e.waiting = append(e.waiting, w)
		}
	})
	if w == nil {
		return fmt.Errorf("%s has no engine of ours to replace", name)
	}
	lease, err := p.await(ctx, e, w)
	if err == nil {
		lease.ReleaseUnused()
	}
	return err
}

// SetThreads has a model's engine use n threads, or the normal count for zero.
func (p *Pool) SetThreads(ctx context.Context, name string, n int) error {
	restart := false
	p.update(func() {
		if e := p.entries[name]; e != nil {
			restart = e.resident() && e.threads != n && !e.launcher.Needs().SelfSized
			e.threads = n
		}
	})
	if !restart {
		return nil
	}
	return p.Recycle(ctx, name, timing.Threads)
}
