package runner

import (
	"cmp"
	"context"
	"time"

	"github.com/evenpace/evenpace/internal/engine"
	"github.com/evenpace/evenpace/internal/infer"
)

// stream follows one call to the engine. It passes the answer on as fast as it
// comes, times it, and calls progress with the count of its tokens so far.
func (r *Runner) stream(ctx context.Context, task *Task, job engine.Job, expected time.Duration, progress func(tokens, cached int)) (outcome engine.Outcome, err error) {
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	began := time.Now()
	generated := 0
	endPrefill := r.activity.beginPrefill()
	defer func() {
		endPrefill()
		if generated > 0 {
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
		if more := step.Tokens - generated; more > 0 {
			if generated == 0 {
				endPrefill()
				r.activity.addStreams(+1)
				task.Stopwatch.firstToken(time.Since(began))
			} else {
				task.Stopwatch.nextTokens(more, &r.activity)
			}
			generated += more
			task.answer.tokens += more
			progress(generated, step.CachedTokens)
		}
		task.take(step.Event)
		if task.runaway() {
			stop()
		}
	}
	err = r.call(ctx, expected, func(ctx context.Context) (err error) {
		outcome, err = r.Engine.Generate(ctx, job, onProgress)
		return cmp.Or(ctx.Err(), err) // the stream's end may have come, but its tail was dropped
	})

	if outcome.Speculative {
		task.Stopwatch.Record.Speculative = true
	}
	if task.runaway() {
		outcome.Finish = infer.FinishLength
		err = nil
	}
	if err == nil && outcome.AnswerTokens > 0 {
		task.answer.tokens += outcome.AnswerTokens - generated // the engine's own count is the true one
	}
	return outcome, err
}
