package runner

import (
	"context"
	"errors"
	"time"

	"github.com/evenpace/evenpace/internal/sched"
)

// errPaused ends a call whose answer will be continued when there is room.
var errPaused = errors.New("paused for want of room")

// turn links a job in the scheduler with the request that waits for it.
type turn struct {
	job      *sched.Job
	answer   chan *sched.Step // gets the step that makes the real call
	end      context.CancelCauseFunc
	prepared preparation // guarded by Runner.mu
}

// preparation is what was done for a job before its real call.
type preparation struct {
	moving, reading time.Duration
	cached          int // the least that any step reused
	began           bool
	restoreFailed   bool
}

// update changes the scheduler's state, and starts the steps that follow from it.
func (r *Runner) update(change func()) {
	r.mu.Lock()
	defer r.mu.Unlock()
	change()
	for !r.closing && r.alive.Err() == nil {
		step, wake := r.sched.Next(time.Now())
		if step == nil {
			if !wake.IsZero() {
				r.wake.Reset(time.Until(wake))
			}
			return
		}
		turn := r.turns[step.Job]
		if turn != nil {
			turn.prepared.began = true
		}
		switch step.Kind {
		case sched.Generate:
			turn.answer <- step
		case sched.Preempt:
			turn.end(errPaused)
		default:
			r.steps.Go(func() { r.carryOut(step, turn) })
		}
	}
}

// carryOut runs a step to its end even if its request has left. It is short,
// and what the slot holds then stays known.
func (r *Runner) carryOut(step *sched.Step, turn *turn) {
	began := time.Now()
	cached, err := r.perform(step)
	r.update(func() {
		r.sched.Done(step, sched.Result{Failed: err != nil, Cached: cached}, time.Now())
		if turn == nil {
			return
		}
		switch prepared := &turn.prepared; step.Kind {
		case sched.Prefill:
			prepared.reading += time.Since(began)
			prepared.cached = min(prepared.cached, cached)
		default:
			prepared.moving += time.Since(began)
			prepared.restoreFailed = prepared.restoreFailed || err != nil && step.Kind == sched.Restore
		}
		// A failed save or restore costs only a re-read.
		if err != nil && (step.Kind == sched.Prefill || step.Kind == sched.Erase) {
			turn.end(err)
			r.sched.Leave(step.Job, nil, time.Now())
		}
	})
}

func (r *Runner) perform(step *sched.Step) (cached int, err error) {
	defer r.meter.read()()
	defer r.pulse.beat()
	err = r.call(r.alive, step.Expected, func(ctx context.Context) error {
		if step.Kind == sched.Prefill || step.Trim {
			outcome, err := r.slotted.Read(ctx, step.Slot, step.Tokens, r.pulse.beat)
			if cached = outcome.CachedTokens; err != nil || !step.Trim {
				return err
			}
		}
		switch step.Kind {
		case sched.Save:
			return r.shelf.save(ctx, r.slotted, step)
		case sched.Restore:
			return r.shelf.restore(ctx, r.slotted, step)
		}
		return r.slotted.Erase(ctx, step.Slot)
	})
	if err != nil && r.alive.Err() == nil && step.Kind == sched.Save {
		r.Log.Warn("a conversation could not be saved, and will be read again", "model", r.Model.Name, "error", err)
	}
	return cached, err
}
