// Package pool decides which models are resident. It alone starts and stops
// engines, and lends their runners to requests.
//
// All of its state is under one lock. Whatever changes that state calls
// reconcileLocked, which starts the loads and unloads that should follow. Each
// of those runs in a goroutine, outside the lock, and reconciles again when it ends.
package pool

import (
	"cmp"
	"context"
	"log/slog"
	"slices"
	"sync"
	"time"

	"github.com/evenpace/evenpace/internal/config"
	"github.com/evenpace/evenpace/internal/engine"
	"github.com/evenpace/evenpace/internal/infer"
	"github.com/evenpace/evenpace/internal/models/catalog"
	"github.com/evenpace/evenpace/internal/observe/timing"
	"github.com/evenpace/evenpace/internal/serving/promptcache"
)

// ErrStopping is what a request gets once the pool is closing.
var ErrStopping = &infer.Error{Kind: infer.Busy, Message: "the server is stopping; send the request again when it is back", RetryAfter: 5 * time.Second}

// Config describes a Pool.
type Config struct {
	Settings config.Settings
	Backend  func(catalog.Model) engine.Backend // the kind of engine that runs a model
	Cache    *promptcache.Cache                 // nil turns saving off
	Sink     timing.Sink
	Log      *slog.Logger
}

// Pool holds every model that has been asked for.
type Pool struct {
	Config
	open       context.Context // ends when Close begins
	opened     time.Time
	beginClose context.CancelFunc
	background sync.WaitGroup // loads, unloads, and the watch on each engine

	mu      sync.Mutex
	entries map[string]*entry // by status.Name
	gpus    gpuReading
	timer   *time.Timer
}

// Open returns an empty pool.
func Open(config Config) *Pool {
	p := &Pool{Config: config, opened: time.Now(), entries: map[string]*entry{}}
	p.open, p.beginClose = context.WithCancel(context.Background())
	p.timer = time.AfterFunc(time.Hour, p.reconcile)
	return p
}

// Close waits for the leases to be released, saves conversations and stops every engine.
func (p *Pool) Close() {
	p.update(p.beginClose)
	p.background.Wait()
	p.timer.Stop()
	for _, e := range p.entries {
		if e.asleep != nil {
			e.asleep.Stop()
		}
	}
}

// Lifetime ends when Close begins. Whoever holds a lease should then give it back.
func (p *Pool) Lifetime() context.Context { return p.open }

// update changes the pool's state, and starts what follows from the change.
func (p *Pool) update(change func()) {
	p.mu.Lock()
	defer p.mu.Unlock()
	change()
	p.reconcileLocked()
}

func (p *Pool) reconcile() { p.update(func() {}) }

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
