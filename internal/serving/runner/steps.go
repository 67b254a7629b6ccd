package runner

import (
	"context"
	"time"

	"github.com/evenpace/evenpace/internal/engine"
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
	if t != nil && step.Kind != sched.Preempt {
		t.begun = true
	}
	switch step.Kind {
	case sched.Generate:
		t.generate <- step
	case sched.Preempt:
		t.stop(preempted(step.Why))
	default:
		r.steps.Go(func() { r.runStep(step, t) })
	}
}

// runStep runs a step to its end even if its request has left. It is short, and
// what the slot holds then stays known.
func (r *Runner) runStep(step *sched.Step, t *ticket) {
	began := time.Now()
	cached, err := r.perform(step, t)
	r.update(func() {
		r.sched.Done(step, sched.Result{Failed: err != nil, Cached: cached}, time.Now())
		if t == nil {
			return
		}
		if step.Kind == sched.Prefill {
			t.prefill += time.Since(began)
			t.sharedPrompt = t.sharedPrompt || r.activity.answering()
			t.leastCached = min(t.leastCached, cached)
		} else {
			t.restore += time.Since(began)
		}
		// After a failed save or restore, the scheduler finds another way.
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
func (r *Runner) perform(step *sched.Step, t *ticket) (cached int, err error) {
	defer r.activity.beginPrefill()()
	defer r.silence.reset()
	defer func() {
		if cause := recover(); cause != nil {
			err = Bug(r.Log, cause)
		}
	}()
	err = r.call(r.alive, step.Expected, func(ctx context.Context) error {
		if step.Kind == sched.Prefill || step.Trim {
			outcome, err := r.prefill(ctx, step, t)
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
	switch {
	case err == nil || r.alive.Err() != nil:
	case step.Kind == sched.Save:
		r.Log.Warn("a conversation could not be saved, and will be read again", "model", r.Model.Name, "error", err)
	case step.Kind == sched.Restore:
		r.Log.Warn("a saved conversation could not be restored, and was deleted", "model", r.Model.Name, "error", err)
	}
	return cached, err
}

func (r *Runner) prefill(ctx context.Context, step *sched.Step, t *ticket) (engine.Outcome, error) {
	if imagesEnd(step.Tokens) == 0 {
		return r.slotted.Prefill(ctx, step.Slot, step.Tokens, r.silence.reset)
	}
	text, images, err := r.textUpTo(ctx, t.prompt, len(step.Tokens))
	if err != nil {
		return engine.Outcome{}, err
	}
	return r.slotted.PrefillImages(ctx, step.Slot, text, images, r.silence.reset)
}
