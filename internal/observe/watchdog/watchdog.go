// Package watchdog notices that a model has become slower than it used to be,
// finds out why, and replaces its engine where that could help.
//
// One goroutine learns from the records, and another probes and acts, one model
// at a time, so that neither holds up a request.
package watchdog

import (
	"context"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/evenpace/evenpace/internal/infer"
	"github.com/evenpace/evenpace/internal/observe/diagnose"
	"github.com/evenpace/evenpace/internal/observe/pace"
	"github.com/evenpace/evenpace/internal/observe/timing"
)

// Pool is what the watchdog may do to a model. Recycle and SetThreads replace
// the engine between requests, and return once the new one is ready.
type Pool interface {
	Status() []infer.ModelStatus
	// Probe runs a fixed short generation on a resident model.
	Probe(ctx context.Context, model string) (timing.Record, error)
	Recycle(ctx context.Context, model string, reason timing.Reason) error
	// SetThreads takes zero for the normal count.
	SetThreads(ctx context.Context, model string, n int) error
}

// Config is what a Watchdog needs.
type Config struct {
	Home string // normal speeds are kept in a folder of it
	Pool Pool
	Log  *slog.Logger
	// Act allows probes and restarts. Without it the watchdog only reports.
	Act bool
}

// Pace is a model's speed against its normal.
type Pace struct {
	Model string `json:"model"`
	// Learning is true until enough requests have been compared with a normal.
	Learning bool `json:"learning"`
	// Slowdown is the latest requests' time over normal, at like depth and
	// concurrency: 1 is normal, 2 twice as slow, 0 unknown. Low and High bound it.
	Slowdown float64 `json:"slowdown"`
	Low      float64 `json:"low"`
	High     float64 `json:"high"`
	Drifted  bool    `json:"drifted"`
}

const (
	backlog   = 4096            // measurements waiting to be learned from
	tickEvery = 2 * time.Second // how often outside load is looked at, while it lasts
	saveEvery = 15 * time.Second
)

// Watchdog is a timing.Sink. Its methods are safe for concurrent use.
type Watchdog struct {
	pool    Pool
	log     *slog.Logger
	act     bool
	machine machine
	store   store

	inbox   chan func()
	wake    chan struct{}
	cancel  context.CancelFunc
	running sync.WaitGroup

	mu      sync.Mutex
	models  map[string]*model
	normals map[string]*normal // by setup
}

// Open starts a watchdog. It cannot fail: a normal that can't be read or
// written is logged, and learned again.
func Open(cfg Config) *Watchdog { return open(cfg, thisMachine{}) }

func open(cfg Config, m machine) *Watchdog {
	if cfg.Log == nil {
		cfg.Log = slog.New(slog.DiscardHandler)
	}
	ctx, cancel := context.WithCancel(context.Background())
	w := &Watchdog{
		pool: cfg.Pool, log: cfg.Log, act: cfg.Act, machine: m, store: newStore(cfg.Home),
		inbox: make(chan func(), backlog), wake: make(chan struct{}, 1), cancel: cancel,
		models: map[string]*model{}, normals: map[string]*normal{},
	}
	w.running.Go(func() { w.learn(ctx) })
	w.running.Go(func() { w.checkLoop(ctx) })
	return w
}

// Close stops the watchdog and saves what it has learned.
func (w *Watchdog) Close() error {
	w.cancel()
	w.running.Wait()
	return w.save()
}

// Record takes in a finished request.
func (w *Watchdog) Record(r timing.Record) {
	if !r.Probe && r.Setup != "" {
		w.post(func() { w.recordLocked(r) })
	}
}

// Event takes in something that happened to an engine.
func (w *Watchdog) Event(e timing.Event) { w.post(func() { w.eventLocked(e) }) }

func (w *Watchdog) post(update func()) {
	select {
	case w.inbox <- update:
	default: // a request never waits for the watchdog
	}
}

// Findings lists what is wrong now, and what was put right in the last hour.
func (w *Watchdog) Findings() []diagnose.Finding {
	w.mu.Lock()
	defer w.mu.Unlock()
	findings := []diagnose.Finding{}
	for _, name := range slices.Sorted(maps.Keys(w.models)) {
		findings = append(findings, w.models[name].findings()...)
	}
	diagnose.Rank(findings)
	return findings
}

// Paces lists every model that has answered a request, by name.
func (w *Watchdog) Paces() []Pace {
	w.mu.Lock()
	defer w.mu.Unlock()
	paces := []Pace{}
	for _, name := range slices.Sorted(maps.Keys(w.models)) {
		if m := w.models[name]; m.normal != nil {
			level := m.level()
			paces = append(paces, Pace{
				Model: name, Learning: !level.Settled, Drifted: level.Drifted,
				Slowdown: level.Ratio, Low: level.Low, High: level.High,
			})
		}
	}
	return paces
}

// Expect gives the times that a request like this one takes at normal speed.
// They are zero until its setup has a normal.
func (w *Watchdog) Expect(r timing.Record) pace.Expected {
	if r.Setup == "" {
		return pace.Expected{}
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.normalLocked(w.models[r.Model].setup(r)).Expect(r)
}

func (w *Watchdog) learn(ctx context.Context) {
	w.store.prune()
	saves := time.NewTicker(saveEvery)
	defer saves.Stop()
	for {
		select {
		case update := <-w.inbox:
			w.locked(update)
		case <-saves.C:
			if err := w.save(); err != nil {
				w.log.Warn("normal speeds are not being saved", "error", err)
			}
		case <-ctx.Done():
			for range len(w.inbox) {
				w.locked(<-w.inbox)
			}
			return
		}
	}
}

func (w *Watchdog) checkLoop(ctx context.Context) {
	ticks := time.NewTicker(tickEvery)
	defer ticks.Stop()
	for {
		select {
		case <-w.wake:
		case <-ticks.C:
		case <-ctx.Done():
			return
		}
		var models []*model
		w.locked(func() { models = slices.Collect(maps.Values(w.models)) })
		for _, m := range models {
			if ctx.Err() == nil {
				w.check(ctx, m)
			}
		}
	}
}

func (w *Watchdog) wakeCheckLoop() {
	select {
	case w.wake <- struct{}{}:
	default:
	}
}

func (w *Watchdog) locked(f func()) {
	w.mu.Lock()
	defer w.mu.Unlock()
	f()
}
