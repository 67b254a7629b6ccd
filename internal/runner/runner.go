// Package runner drives one running engine. It turns requests into prompts,
// carries out the scheduler's steps, and notices when the engine dies or
// freezes. It never starts or stops an engine: it asks for that with an error.
package runner

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/evenpace/evenpace/internal/catalog"
	"github.com/evenpace/evenpace/internal/engine"
	"github.com/evenpace/evenpace/internal/promptcache"
	"github.com/evenpace/evenpace/internal/sched"
)

// GrowError asks for an engine with a larger window. The task can then be run again.
type GrowError struct{ Tokens int }

func (e *GrowError) Error() string { return fmt.Sprintf("a window of %d tokens is needed", e.Tokens) }

// Loss says how an engine was lost. It is an engine.ErrLost.
type Loss struct {
	At      time.Time
	Silence time.Duration // for a stall, how long nothing moved; zero for a crash
	Cause   error
}

func (l *Loss) Error() string { return l.Cause.Error() }
func (l *Loss) Unwrap() error { return engine.ErrLost }

// Memory is what a model's runners hand on from one engine to the next.
type Memory struct {
	Speeds  sched.Speeds
	prompts []pastPrompt
}

// Config describes a Runner.
type Config struct {
	Engine engine.Engine
	Model  catalog.Model
	// MaxWindow is the largest window that a GrowError could get.
	MaxWindow int
	Rewind    sched.Rewind
	Cache     *promptcache.Cache // nil turns saving off
	Memory    *Memory            // the runner's own until it is closed
	Log       *slog.Logger
}

// Runner serves requests on one engine. Its methods are safe for concurrent use.
type Runner struct {
	Config
	info    engine.Info
	slotted engine.Slotted // nil where the engine schedules itself
	shelf   *shelf         // nil where nothing is saved

	// alive ends, with a *Loss as its cause, when the engine is lost.
	alive context.Context
	lose  context.CancelCauseFunc
	pulse pulse
	meter meter
	// lookups and batches keep the calls that the scheduler does not see from
	// crowding out its own.
	lookups, retried, batches line
	fitting                   atomic.Int32            // tasks being rendered and tokenized, or that were when it was lost
	newline                   atomic.Pointer[[]int32] // its tokens
	steps, watcher            sync.WaitGroup

	mu      sync.Mutex
	sched   *sched.Scheduler
	turns   map[*sched.Job]*turn
	wake    *time.Timer
	closing bool
	crowded bool           // it had several jobs when it was lost
	systems map[uint64]int // system prompts' lengths in tokens, by a hash of their text
}

// Open takes charge of an engine that is ready.
func Open(config Config) *Runner {
	r := &Runner{
		Config: config, info: config.Engine.Info(),
		lookups: make(line, 4), retried: make(line, 1), batches: make(line, 1),
		turns: map[*sched.Job]*turn{}, systems: map[uint64]int{},
	}
	r.alive, r.lose = context.WithCancelCause(context.Background())
	r.slotted, _ = config.Engine.(engine.Slotted)
	policy := sched.Config{
		Slots: r.info.Slots, Pool: r.info.KVTokens, Rewind: config.Rewind,
		Pad: r.info.GPULayers == 0, Speeds: &config.Memory.Speeds,
	}
	if config.Cache != nil && r.info.Layout != "" {
		r.shelf = newShelf(config.Cache, config.Model, r.info.Layout, config.Rewind)
		policy.Store = r.shelf
	}
	r.sched = sched.New(policy)
	r.wake = time.AfterFunc(time.Hour, func() { r.update(func() {}) })
	r.watcher.Go(r.watch)
	return r
}

// Close saves the conversations worth keeping, if the engine still works. Call
// it once every request has returned. The engine is left running.
func (r *Runner) Close() {
	r.update(func() { r.closing = true })
	r.steps.Wait()
	r.wake.Stop()
	for _, step := range r.sched.Unsaved() {
		if r.alive.Err() == nil {
			_, _ = r.perform(step)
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
	return Load{Waiting: load.Waiting, KVUsed: load.Tokens, Stalled: r.pulse.overdue()}
}

// call runs a call to the engine under the eye of the stall watch, and ends it
// when the engine is lost. expected is about how long a sign of progress
// should take; zero is unknown.
func (r *Runner) call(ctx context.Context, expected time.Duration, do func(context.Context) error) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(r.alive, cancel)()
	defer r.pulse.expect(expected)()
	err := do(ctx)
	if errors.Is(err, engine.ErrLost) {
		r.confirmLoss(err)
	}
	if loss := r.Loss(); err != nil && loss != nil {
		return loss
	}
	return err
}

// confirmLoss waits a moment for the process to end, since it knows the cause
// better than a broken connection does. One that lives on is not lost: another
// engine's server may drop a single stream.
func (r *Runner) confirmLoss(broken error) {
	ctx, cancel := context.WithTimeout(r.alive, pulseWait)
	defer cancel()
	if _, err := r.Engine.Pulse(ctx); err == nil {
		r.Log.Warn("a call to the engine broke off, though the engine lives", "model", r.Model.Name, "error", broken)
		return
	}
	if r.Engine.Done() != nil {
		select {
		case <-r.alive.Done():
		case <-time.After(time.Second):
		}
	}
	r.lose(&Loss{At: time.Now(), Cause: broken})
}

// lookup makes a call that needs no slot, such as tokenizing, on that many bytes.
func lookup[T any](ctx context.Context, r *Runner, bytes int, do func(context.Context) (T, error)) (result T, err error) {
	err = r.call(ctx, time.Duration(1+bytes)*time.Microsecond, func(ctx context.Context) error {
		result, err = do(ctx)
		return err
	})
	return result, err
}

// line limits how many callers do something at once.
type line chan struct{}

// inLine runs do in its turn, and adds the wait for that to waited.
func inLine[T any](ctx context.Context, l line, waited *time.Duration, do func() (T, error)) (result T, err error) {
	asked := time.Now()
	select {
	case l <- struct{}{}:
		defer func() { <-l }()
	case <-ctx.Done():
	}
	if *waited += time.Since(asked); ctx.Err() != nil {
		return result, ctx.Err()
	}
	return do()
}
