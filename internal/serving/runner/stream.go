package runner

import (
	"cmp"
	"context"
	"time"

	"github.com/evenpace/evenpace/internal/engine"
	"github.com/evenpace/evenpace/internal/infer"
)

// stream is one call to the engine for a task's answer.
type stream struct {
	task     *Task
	job      engine.Job
	expected time.Duration // until the first token; zero is unknown
	// goesOn is true where job.MaxTokens only ends this attempt, not the answer.
	goesOn   bool
	progress func(tokens, cached int) // may be nil

	generated int
}

// follow passes a stream's answer on as fast as it comes, and times it. Once
// ctx ends it takes nothing more, but it hangs up only after beforeHangUp.
func (r *Runner) follow(ctx context.Context, s *stream, beforeHangUp func(cause error)) (outcome engine.Outcome, err error) {
	task := s.task
	ctx, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	call, hangUp := context.WithCancel(context.WithoutCancel(ctx))
	defer hangUp()
	stopWatching := context.AfterFunc(ctx, func() {
		defer hangUp()
		beforeHangUp(context.Cause(ctx))
	})
	defer func() {
		if !stopWatching() {
			<-call.Done()
		}
	}()

	began := time.Now()
	endPrefill := r.activity.beginPrefill()
	defer func() {
		endPrefill()
		if s.generated > 0 {
			r.activity.addStreams(-1)
		} else {
			task.Stopwatch.prepared(0, 0, time.Since(began))
		}
	}()

	onProgress := func(step engine.Progress) {
		r.silence.reset()
		if ctx.Err() != nil {
			return
		}
		more := max(step.Tokens-s.generated, 0)
		switch {
		case more == 0:
		case s.generated == 0:
			endPrefill()
			r.activity.addStreams(+1)
			task.Stopwatch.firstToken(time.Since(began))
		default:
			task.Stopwatch.nextTokens(more, &r.activity)
		}
		s.generated += more
		task.spent += more
		task.answer.tokens += more
		if !step.AtLimit || !s.goesOn || !task.answer.continuable() {
			task.take(step.Event)
		}
		if more > 0 && s.progress != nil {
			s.progress(s.generated, step.CachedTokens)
		}
		if task.runaway() {
			stop(nil)
		} else if task.endThought() {
			stop(paused(""))
		}
	}
	err = r.call(call, s.expected, func(call context.Context) (err error) {
		outcome, err = r.Engine.Generate(call, s.job, onProgress)
		return err
	})
	err = cmp.Or(context.Cause(ctx), err) // the stream's end may have come, but its tail was dropped

	if outcome.Speculative {
		task.Stopwatch.Record.Speculative = true
	}
	if task.runaway() {
		outcome.Finish = infer.FinishLength
		err = nil
	}
	if err == nil && outcome.AnswerTokens > 0 && !task.runaway() {
		task.answer.tokens += outcome.AnswerTokens - s.generated // the engine's own count is the true one
	}
	return outcome, err
}
