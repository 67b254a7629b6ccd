// Package runner drives one running engine. It turns requests into prompts,
// carries out the scheduler's steps, and notices when the engine dies or
// freezes. It makes one attempt at a request and never starts or stops an
// engine: where it cannot go on, it returns an Interruption.
package runner

import (
	"context"
	"errors"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/evenpace/evenpace/internal/engine"
	"github.com/evenpace/evenpace/internal/models/catalog"
	"github.com/evenpace/evenpace/internal/serving/promptcache"
	"github.com/evenpace/evenpace/internal/serving/sched"
)

// History is what a model's runners hand on from one engine to the next.
type History struct {
	Speeds  sched.Speeds
	prompts []pastPrompt
}

// Config describes a Runner.
type Config struct {
	Engine        engine.Engine
	Model         catalog.Model
	MaxWindow     int                // the largest window that another engine could have
	WindowSetting int                // max_context_length, to name in a refusal
	Cache         *promptcache.Cache // nil turns saving off
	History       *History           // the runner's own until it is closed
	Log           *slog.Logger
}

// Runner serves requests on one engine. Its methods are safe for concurrent use.
type Runner struct {
	Config
	info    engine.Info
	slotted engine.Slotted // nil where the engine schedules itself
	store   *store         // nil where nothing is saved

	// alive ends, with a *Loss as its cause, when the engine is lost.
	alive    context.Context
	lose     context.CancelCauseFunc
	silence  silence
	activity activity

	// These keep the calls that the scheduler does not see from crowding out its own.
	lookups, lookupsAlone, batches semaphore
	// rendering counts the tasks being rendered and tokenized, or that were when the engine was lost.
	rendering      atomic.Int32
	newline        atomic.Pointer[[]int32] // its tokens
	steps, watcher sync.WaitGroup

	mu            sync.Mutex
	sched         *sched.Scheduler
	tickets       map[*sched.Job]*ticket
	wake          *time.Timer
	closing       bool
	lostInCompany bool           // it had several jobs when it was lost
	systemLengths map[uint64]int // in tokens, by a hash of a system prompt's text
	imageTokens   map[uint64]int // by a hash of the image
}

// Open takes charge of an engine that is ready.
func Open(config Config) *Runner {
	r := &Runner{
		Config:        config,
		info:          config.Engine.Info(),
		lookups:       make(semaphore, 4),
		lookupsAlone:  make(semaphore, 1),
		batches:       make(semaphore, 1),
		tickets:       map[*sched.Job]*ticket{},
		systemLengths: map[uint64]int{},
		imageTokens:   map[uint64]int{},
	}
	r.alive, r.lose = context.WithCancelCause(context.Background())
	r.slotted, _ = config.Engine.(engine.Slotted)

	policy := sched.Config{
		Slots: r.info.Slots, Pool: r.info.KVTokens, SavesCheckpoints: r.info.SavesCheckpoints,
		Pad: r.info.GPULayers == 0, Speeds: &config.History.Speeds,
	}
	if config.Model.Header.Attention != catalog.FullAttention {
		policy.Rewind = sched.ToCheckpoint
	}
	if config.Cache != nil && r.info.Layout != "" {
		r.store = newStore(config.Cache, config.Model, r.info)
		policy.Store = r.store
	}
	r.sched = sched.New(policy)
	r.wake = time.AfterFunc(time.Hour, func() { r.update(func() {}) })
	r.watcher.Go(r.watch)
	return r
}

// Drain interrupts every attempt that can go on with the next engine, and all that come later.
func (r *Runner) Drain() { r.update(r.sched.Drain) }

// Close saves the conversations worth keeping, if the engine still works. Call
// it once every request has returned. The engine is left running.
func (r *Runner) Close() {
	r.update(func() { r.closing = true })
	r.steps.Wait()
	r.wake.Stop()
	for _, step := range r.sched.Unsaved() {
		if r.alive.Err() == nil {
			_, _ = r.perform(step, nil) // a failed save is logged
		}
	}
	r.lose(nil)
	r.watcher.Wait()
}

// Lost is closed when the engine is lost, or the runner closed.
func (r *Runner) Lost() <-chan struct{} { return r.alive.Done() }

// Loss returns how the engine was lost, or nil.
func (r *Runner) Loss() *Loss {
	loss, _ := errors.AsType[*Loss](context.Cause(r.alive))
	return loss
}

// Load is a snapshot of a runner's work.
type Load struct {
	Waiting, KVUsed int
	Stalled         bool
}

// Load returns the current load.
func (r *Runner) Load() Load {
	r.mu.Lock()
	defer r.mu.Unlock()
	load := r.sched.Load()
	return Load{Waiting: load.Waiting, KVUsed: load.Tokens, Stalled: r.silence.overdue()}
}
