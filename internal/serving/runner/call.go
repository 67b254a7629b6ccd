package runner

import (
	"context"
	"errors"
	"time"

	"github.com/evenpace/evenpace/internal/engine"
)

// call makes a call to the engine under the watch for stalls, and ends it when
// the engine is lost. expected is about how long a sign of progress should
// take; zero is unknown.
func (r *Runner) call(ctx context.Context, expected time.Duration, do func(context.Context) error) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(r.alive, cancel)()
	defer r.silence.expect(expected)()

	err := do(ctx)
	broken := errors.Is(err, engine.ErrLost)
	if broken {
		r.confirmLoss(err)
	}
	if loss := r.Loss(); err != nil && loss != nil {
		return engineLost(loss, Alone)
	}
	if broken {
		return engineLost(err, Alone)
	}
	return err
}

// confirmLoss waits a moment for the process to end, since it knows the cause
// better than a broken connection does. One that lives on is not lost: another
// engine's server may drop a single stream.
func (r *Runner) confirmLoss(broken error) {
	ctx, cancel := context.WithTimeout(r.alive, pingWait)
	defer cancel()
	if _, err := r.Engine.Ping(ctx); err == nil {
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

// semaphore limits how many callers do something at once.
type semaphore chan struct{}

// acquire returns how long it waited. Unless it fails, release must follow.
func (s semaphore) acquire(ctx context.Context) (time.Duration, error) {
	began := time.Now()
	select {
	case s <- struct{}{}:
		return time.Since(began), nil
	case <-ctx.Done():
		return time.Since(began), ctx.Err()
	}
}

func (s semaphore) release() { <-s }
