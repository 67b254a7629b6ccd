// Package pool decides which models are resident. It alone starts and stops
// engines, and it is the infer.Service behind every route.
//
// All of its state is under one lock. Whatever changes that state calls
// reconcileLocked, which starts the loads and stops that should follow; each
// of those runs in a goroutine and reconciles again when it ends.
package pool

import (
	"cmp"
	"context"
	"log/slog"
	"slices"
	"sync"
	"time"

	"github.com/evenpace/evenpace/internal/catalog"
	"github.com/evenpace/evenpace/internal/config"
	"github.com/evenpace/evenpace/internal/engine"
	"github.com/evenpace/evenpace/internal/engine/install"
	"github.com/evenpace/evenpace/internal/infer"
	"github.com/evenpace/evenpace/internal/promptcache"
	"github.com/evenpace/evenpace/internal/runner"
	"github.com/evenpace/evenpace/internal/timing"
)

// Config describes a Pool.
type Config struct {
	Settings config.Settings
	Catalog  *catalog.Catalog
	Cache    *promptcache.Cache // nil turns saving off
	Sink     timing.Sink
	Log      *slog.Logger
}

// Pool holds every model that has been asked for.
type Pool struct {
	Config
	open     context.Context // ends when Close begins
	shut     context.CancelFunc
	builds   *builds
	changing sync.WaitGroup // loads, stops, and the watch on each engine

	mu       sync.Mutex
	entries  map[string]*entry
	capacity memory // of each GPU
	timer    *time.Timer
}

// entry is one model's life in the pool.
type entry struct {
	model  catalog.Model // whose weights are resident, or were last
	build  install.Build
	status infer.ModelStatus // Name, State, Since, History, Starts and Error

	waiting []*waiter // oldest first
	active  int       // leases
	used    time.Time // when a lease last ended
	// keepAlive is the last that a request asked for during this stay.
	keepAlive *time.Duration

	// These describe the current stay in memory.
	plan     plan
	engine   engine.Engine
	runner   *runner.Runner
	served   bool
	leaving  timing.Reason // once set, it takes no new requests
	stopping bool
	gone     chan struct{} // closed when the stay ends

	// These carry over from one stay to the next.
	lastStop timing.Reason
	reload   bool          // load it again though nobody waits
	asleep   engine.Engine // an external engine in standby
	loadTime time.Duration
	threads  int // the watchdog's choice; zero is the normal count
	ceiling  int // a window larger than this failed to load; zero if none has
	measured demand
	habits   *habits
}

// Open returns an empty pool.
func Open(config Config) *Pool {
	p := &Pool{Config: config, entries: map[string]*entry{}, capacity: memory{}}
	p.open, p.shut = context.WithCancel(context.Background())
	p.builds = &builds{ctx: p.open, settings: config.Settings, log: config.Log}
	p.timer = time.AfterFunc(time.Hour, func() { p.update(func() {}) })
	return p
}

// Close ends the requests still under way with an error, saves conversations
// and stops every engine.
func (p *Pool) Close() {
	p.update(p.shut)
	p.changing.Wait()
	p.builds.wait()
	p.timer.Stop()
	for _, e := range p.entries {
		if e.asleep != nil {
			e.asleep.Stop()
		}
	}
}

func (p *Pool) update(change func()) {
	p.mu.Lock()
	defer p.mu.Unlock()
	change()
	p.reconcileLocked()
}

// Status describes every model used since the server started, by name.
func (p *Pool) Status() []infer.ModelStatus {
	p.mu.Lock()
	defer p.mu.Unlock()
	list := make([]infer.ModelStatus, 0, len(p.entries))
	for _, e := range p.entries {
		list = append(list, p.statusLocked(e))
	}
	slices.SortFunc(list, func(a, b infer.ModelStatus) int { return cmp.Compare(a.Name, b.Name) })
	return list
}

func (p *Pool) statusLocked(e *entry) infer.ModelStatus {
	status := e.status
	status.SharedWith = slices.Clone(status.SharedWith)
	status.History, status.Waiting, status.Unmanaged = slices.Clone(status.History), len(e.waiting), p.unmanaged(e)
	for place, bytes := range e.plan.holds {
		if place == ram {
			status.RAMBytes = bytes
		} else {
			status.VRAMBytes += bytes
		}
	}
	if e.runner == nil {
		return status
	}
	info, load := e.engine.Info(), e.runner.Load()
	status.PID, status.Threads, status.Layers, status.GPULayers = info.PID, info.Threads, info.Layers, info.GPULayers
	status.Window, status.Slots, status.KVTokens = info.Window, info.Slots, info.KVTokens
	status.Running, status.Waiting = max(e.active-load.Waiting, 0), status.Waiting+load.Waiting
	status.KVUsed, status.Stalled = load.KVUsed, load.Stalled || e.leaving == timing.Stall
	if status.ExpiresAt = p.expiry(e); e.active > 0 && !status.ExpiresAt.IsZero() {
		status.ExpiresAt = status.ExpiresAt.Add(time.Since(e.used))
	}
	return status
}

// unmanaged reports whether a model's engine is at a URL, and so not ours.
func (p *Pool) unmanaged(e *entry) bool {
	return e.model.External && p.Settings.Models[e.model.ExternalKey].URL != ""
}

// expiry is when an idle model goes to standby. Zero is never.
func (p *Pool) expiry(e *entry) time.Time {
	keep := *cmp.Or(e.keepAlive, &p.Settings.KeepAlive)
	if keep < 0 || p.unmanaged(e) {
		return time.Time{}
	}
	return e.used.Add(keep)
}

func (e *entry) become(state infer.State, reason timing.Reason) {
	const transitionsKept = 64
	status := &e.status
	status.State, status.Since = state, time.Now()
	status.History = append(status.History, infer.Transition{State: state, At: status.Since, Reason: string(reason)})
	status.History = slices.Delete(status.History, 0, max(len(status.History)-transitionsKept, 0))
}

func (e *entry) resident() bool { return e.status.State.Resident() }

// leave has a resident model stop once its running requests are done.
func (e *entry) leave(reason timing.Reason) {
	if e.resident() && e.leaving == "" {
		e.leaving = reason
	}
}
