package pool

import (
	"context"
	"fmt"
	"time"

	"github.com/evenpace/evenpace/internal/catalog"
	"github.com/evenpace/evenpace/internal/timing"
)

// Probe times a fixed short answer on a model that is ready. It does not count
// as a use, so it keeps no model out of standby.
func (p *Pool) Probe(ctx context.Context, name string) (timing.Record, error) {
	record := timing.Record{Model: name, Start: time.Now(), Probe: true}
	var held lease
	p.update(func() {
		if e := p.entries[name]; e != nil && e.runner != nil && e.leaving == "" && e.model.Can(catalog.Completion) {
			e.active++
			held = lease{e, e.runner}
		}
	})
	if held.entry == nil {
		return record, fmt.Errorf("%s is not ready to generate", name)
	}
	defer p.update(func() { held.entry.active-- })
	err := held.runner.Probe(ctx, &record)
	p.report(&record, err)
	return record, err
}

// Recycle replaces a model's engine between requests, keeping its conversations.
// It returns once the new one is ready.
func (p *Pool) Recycle(ctx context.Context, name string, reason timing.Reason) error {
	w := &waiter{since: time.Now(), done: make(chan struct{})}
	var e *entry
	p.update(func() {
		if e = p.entries[name]; e == nil || !e.resident() || p.unmanaged(e) {
			w.fail(fmt.Errorf("%s has no engine of ours to replace", name))
			return
		}
		w.model, w.build = e.model, e.build
		e.leave(reason)
		e.waiting = append(e.waiting, w)
	})
	if p.await(ctx, e, w); w.runner != nil {
		p.update(func() { e.active-- })
	}
	return w.err
}

// SetThreads has a model's engine use n threads, or the normal count for zero.
func (p *Pool) SetThreads(ctx context.Context, name string, n int) error {
	restart := false
	p.update(func() {
		if e := p.entries[name]; e != nil {
			restart, e.threads = e.resident() && e.threads != n && !e.model.External, n
		}
	})
	if !restart {
		return nil
	}
	return p.Recycle(ctx, name, timing.Threads)
}
