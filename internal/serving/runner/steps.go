package runner

import (
	"context"
	"time"

	"github.com/evenpace/evenpace/internal/serving/sched"
)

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
		r.startLocked(step)
	}
}

func (r *Runner) startLocked(step *sched.Step) {
	t := r.tickets[step.Job] // nil for a step that only makes room
	if t != nil {
		t.begun = true
	}
	switch step.Kind {
	case sched.Generate:
		t.generate <- step
	case sched.Preempt:
		t.stop(preempted())
	default:
		r.steps.Go(func() { r.runStep(step, t) })
	}
}

// runStep runs a step to its end even if its request has left. It is short, and
// what the slot holds then stays known.
func (r *Runner) runStep(step *sched.Step, t *ticket) {
	began := time.Now()
	cached, err := r.perform(step)
	r.update(func() {
		r.sched.Done(step, sched.Result{Failed: err != nil, Cached: cached}, time.Now())
		if t == nil {
			return
		}
		if step.Kind == sched.Prefill {
			t.prefill += time.Since(began)
			t.leastCached = min(t.leastCached, cached)
		} else {
			t.restore += time.Since(began)
		}
		// After a failed save or restore, the prompt is simply prefilled.
		switch {
		case err == nil, step.Kind == sched.Save:
		case step.Kind == sched.Restore:
			t.restoreFailed = true
		default:
			t.stop(err)
			r.sched.Leave(step.Job, nil, time.Now())
		}
	})
}

// perform has the engine carry out a step, and returns how many tokens it reused.
func (r *Runner) perform(step *sched.Step) (cached int, err error) {
	defer r.activity.beginPrefill()()
	defer r.silence.reset()
	defer func() {
		if cause := recover(); cause != nil {
			err = Bug(r.Log, cause)
		}
	}()
	err = r.call(r.alive, step.Expected, func(ctx context.Context) error {
		if step.Kind == sched.Prefill || step.Trim {
			outcome, err := r.slotted.Prefill(ctx, step.Slot, step.Tokens, r.silence.reset)
			cached = outcome.CachedTokens
			if err != nil {
				return err
			}
		}
		switch step.Kind {
		case sched.Save:
			return r.store.save(ctx, r.slotted, step)
		case sched.Restore:
			return r.store.restore(ctx, r.slotted, step)
		case sched.Erase:
			return r.slotted.Erase(ctx, step.Slot)
		}
		return nil
	})
	if err != nil && r.alive.Err() == nil && step.Kind == sched.Save {
		r.Log.Warn("a conversation could not be saved, and will be read again", "model", r.Model.Name, "error", err)
	}
	return cached, err
}
