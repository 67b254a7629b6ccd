package runner

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/evenpace/evenpace/internal/catalog"
	"github.com/evenpace/evenpace/internal/engine"
	"github.com/evenpace/evenpace/internal/infer"
	"github.com/evenpace/evenpace/internal/sched"
	"github.com/evenpace/evenpace/internal/timing"
)

// Generate runs a task to its end. After a *GrowError, or an engine.ErrLost if
// the task CanRetry, another runner can take it up.
func (r *Runner) Generate(ctx context.Context, task *Task) (infer.Result, error) {
	task.Record.Setup = r.info.Setup
	if !task.started() {
		task.Record.AnswerTokens, task.droppedTurns = 0, 0
	}
	if r.slotted == nil {
		return r.passThrough(ctx, task)
	}
	for {
		s, err := r.fitInTurn(ctx, task)
		if err != nil {
			return infer.Result{}, err
		}
		outcome, err := r.schedule(ctx, task, s)
		if errors.Is(err, errPaused) {
			continue
		}
		// Only the engine knows how large images are.
		if refused, ok := errors.AsType[*infer.Error](err); ok && refused.Kind == infer.TooLong {
			err = cmp.Or(r.grow(refused.Tokens+answerRoom), err)
		}
		if err != nil {
			return infer.Result{}, err
		}
		// The window ended an answer that was asked to be longer.
		if outcome.Finish == infer.FinishLength && outcome.AnswerTokens > 0 && task.limit() > 0 &&
			task.started() && task.CanRetry() && r.info.Window < r.MaxWindow {
			continue
		}
		return r.finish(ctx, task, outcome)
	}
}

// passThrough hands a task to an engine that schedules itself.
func (r *Runner) passThrough(ctx context.Context, task *Task) (infer.Result, error) {
	task.first = &shaped{}
	job := engine.Job{Request: task.Request, MaxTokens: task.limit()}
	outcome, err := r.stream(ctx, task, job, 0, func(int, int) {})
	task.Suspect, task.Solitary = true, true
	if err != nil {
		return infer.Result{}, err
	}
	task.Record.PromptTokens, task.Record.CachedTokens = outcome.PromptTokens, outcome.CachedTokens
	return r.finish(ctx, task, outcome)
}

// schedule waits for the prompt to be read, and makes the real call.
func (r *Runner) schedule(ctx context.Context, task *Task, s *shaped) (outcome engine.Outcome, err error) {
	resumed, said, record := task.started(), task.text.Len(), task.Record
	job := r.newJob(ctx, task, s)
	if job.MaxAnswer <= 0 {
		return engine.Outcome{Finish: infer.FinishLength}, nil
	}
	if !resumed {
		task.first, task.parser = s, s.parser
		record.PromptTokens, record.CutTokens = len(s.tokens), s.cut
		record.Notes = s.job.Request.Rewrites
	}
	if r.shelf != nil {
		r.shelf.cache.Refresh()
	}

	ctx, end := context.WithCancelCause(ctx)
	defer end(nil)
	turn := &turn{job: job, answer: make(chan *sched.Step, 1), end: end, prepared: preparation{cached: job.ExtraTokens + len(job.Tokens)}}
	submitted := time.Now()
	r.update(func() {
		r.turns[job] = turn
		r.sched.Submit(job)
	})

	var called time.Time
	select {
	case step := <-turn.answer:
		called = time.Now()
		outcome, err = r.answer(ctx, task, s, turn, step)
	case <-ctx.Done():
		called, err = time.Now(), ctx.Err()
	case <-r.alive.Done():
		called, err = time.Now(), context.Cause(r.alive)
	}
	if errors.Is(err, context.Canceled) {
		err = context.Cause(ctx)
	}

	var answer []int32
	if err == nil {
		answer = r.answerTokens(ctx, task, said)
	}
	var prepared preparation
	r.update(func() {
		prepared = turn.prepared
		task.Suspect, task.Solitary = prepared.began, r.sched.Load().Running == 1 && !r.crowded && r.fitting.Load() == 0
		r.crowded = r.crowded || r.alive.Err() != nil && !task.Solitary
		delete(r.turns, job)
		r.sched.Leave(job, answer, time.Now())
	})
	if resumed {
		return outcome, err
	}
	record.Queue += max(called.Sub(submitted)-prepared.moving-prepared.reading, 0)
	record.Restore += prepared.moving
	record.Prompt += prepared.reading
	record.PromptTokens = max(outcome.PromptTokens, record.PromptTokens)
	record.CachedTokens = min(prepared.cached, outcome.CachedTokens)
	if err == nil && !record.Probe {
		r.explainMiss(ctx, task, s, prepared.restoreFailed)
	}
	return outcome, err
}

func (r *Runner) newJob(ctx context.Context, task *Task, s *shaped) *sched.Job {
	req := task.Request
	job := &sched.Job{
		Tenant: req.Tenant, Tokens: s.tokens, ExtraTokens: s.unseen, System: r.systemTokens(ctx, s),
		MaxAnswer: r.info.Window - s.size(), Resumed: task.started(),
	}
	switch {
	case task.Alone:
		job.Sharing = sched.Exclusive
	case task.Record.Probe:
		job.Sharing = sched.WhenIdle
	}
	if task.bounded() {
		job.MaxAnswer = min(job.MaxAnswer, task.limit())
	} else if asked := req.Options.ContextLimit; asked != nil && *asked > 1 {
		job.MaxAnswer = min(job.MaxAnswer, *asked-task.Record.AnswerTokens)
	}
	if job.Preemptible = s.pausable(task); req.HasImages() {
		job.MinReserve = r.info.Window
	}
	return job
}

// answer makes the real call, and keeps the scheduler informed of it.
func (r *Runner) answer(ctx context.Context, task *Task, s *shaped, turn *turn, step *sched.Step) (engine.Outcome, error) {
	job := s.job
	task.Record.OtherTokens = step.Others
	// With nothing for the engine's chat parser to find, it is spared rendering
	// and tokenizing again, and parsing the whole answer anew at every token.
	if s.plain && !s.raw() && !task.Model.Can(catalog.Thinking) {
		job.Request = withTokens(job.Request, s.tokens)
	}
	job.Slot, job.MaxTokens, job.Endless = step.Slot, turn.job.MaxAnswer, task.Record.Probe
	outcome, err := r.stream(ctx, task, job, step.Expected, func(tokens, cached int) {
		r.update(func() {
			r.sched.Done(step, sched.Result{Cached: cached}, time.Now()) // counts only the first time
			r.sched.Progress(turn.job, tokens)
		})
	})
	if err != nil && ctx.Err() == nil {
		r.update(func() { r.sched.Done(step, sched.Result{Failed: true}, time.Now()) })
	}
	if errors.Is(context.Cause(ctx), errPaused) && !task.CanRetry() {
		return outcome, infer.Errorf(infer.Interrupted, "the engine ran out of room for this answer; send the request again")
	}
	return outcome, err
}

func (r *Runner) finish(ctx context.Context, task *Task, outcome engine.Outcome) (infer.Result, error) {
	record, result := task.Record, infer.Result{Finish: outcome.Finish, StopWord: outcome.StopWord}
	if task.parser != nil {
		task.send(task.parser.Close())
	}
	task.reportDroppedTurns()
	if task.toolCalls && result.Finish == infer.FinishStop {
		result.Finish = infer.FinishToolCalls
	}
	switch {
	case task.loop.looping && !task.bounded() && result.Finish == infer.FinishLength:
		record.Outcome = timing.Repeating
	case result.Finish == infer.FinishLength:
		record.Outcome = timing.Limited
	default:
		record.Outcome = timing.Completed
	}
	if tokens := record.AnswerTokens - 1 - record.SharedTokens; tokens >= 2 && record.Concurrency < 1.1 {
		r.mu.Lock()
		r.Memory.Speeds.ObserveAnswer(record.PromptTokens+tokens/2, tokens, record.Answer-record.Shared)
		r.mu.Unlock()
	}
	if task.Request.WantContext && r.slotted != nil {
		// The answer is whole, so losing the engine now must not fail it.
		result.Context, _ = r.context(ctx, task)
	}
	return result, nil
}

// context is the prompt and the answer as tokens, for Ollama's clients to send back.
func (r *Runner) context(ctx context.Context, task *Task) (tokens []int32, err error) {
	text := task.first.text
	if text == "" {
		if text, err = r.detokenize(ctx, task.first.tokens); err != nil {
			return nil, err
		}
	}
	return r.tokenize(ctx, text+task.text.String(), false)
}
