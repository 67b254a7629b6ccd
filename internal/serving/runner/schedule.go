package runner

import (
	"context"
	"errors"
	"time"

	"github.com/evenpace/evenpace/internal/engine"
	"github.com/evenpace/evenpace/internal/infer"
	"github.com/evenpace/evenpace/internal/models/catalog"
	"github.com/evenpace/evenpace/internal/serving/sched"
)

// ticket links a job in the scheduler with the attempt that waits for it.
type ticket struct {
	job      *sched.Job
	generate chan *sched.Step // gets the step that makes the real call
	stop     context.CancelCauseFunc

	// What was done for the job so far. Runner.mu guards these.
	begun            bool
	restore, prefill time.Duration
	leastCached      int // of any slice
	restoreFailed    bool
}

// schedule queues a prompt, waits while its slices are prefilled, and streams the answer.
func (r *Runner) schedule(ctx context.Context, task *Task, p *rendered, isolation Isolation) (engine.Outcome, error) {
	job := r.newJob(ctx, task, p, isolation)
	if job.MaxAnswer <= 0 {
		return engine.Outcome{Finish: infer.FinishLength}, nil
	}
	record := &task.Stopwatch.Record
	if !job.Resumed {
		task.answer.prompt = p
		record.PromptTokens = len(p.tokens)
		record.CutTokens = p.cutTokens
		record.Notes = p.job.Request.Rewrites
	}
	if r.store != nil {
		r.store.cache.Refresh()
	}

	t := &ticket{job: job, generate: make(chan *sched.Step, 1), leastCached: p.size()}
	outcome, err := r.runJob(ctx, task, p, t)
	if job.Resumed {
		return outcome, err
	}
	r.mu.Lock()
	leastCached, restoreFailed := t.leastCached, t.restoreFailed
	r.mu.Unlock()
	record.PromptTokens = max(outcome.PromptTokens, len(p.tokens))
	cached := min(leastCached, outcome.CachedTokens)
	record.CachedTokens = cached
	if err == nil && !task.probe {
		r.explainMiss(ctx, task, p, cached, restoreFailed)
	}
	return outcome, err
}

func (r *Runner) newJob(ctx context.Context, task *Task, p *rendered, isolation Isolation) *sched.Job {
	req := task.Request
	job := &sched.Job{
		Tenant:      req.Tenant,
		Tokens:      p.tokens,
		ExtraTokens: p.extraTokens,
		System:      r.systemTokens(ctx, p),
		MaxAnswer:   r.info.Window - p.size(),
		Preemptible: p.preemptible(task),
		Resumed:     task.answer.begun(),
	}
	if task.bounded() {
		job.MaxAnswer = min(job.MaxAnswer, task.remaining())
	} else if numCtx := contextLimit(req); numCtx > 0 {
		job.MaxAnswer = min(job.MaxAnswer, numCtx-task.answer.tokens)
	}
	if req.HasImages() {
		job.MinReserve = r.info.Window
	}
	switch {
	case isolation == RunAlone:
		job.Sharing = sched.Exclusive
	case task.probe:
		job.Sharing = sched.WhenIdle
	}
	return job
}

// runJob is a job's time in the scheduler. However that ends, its slot is freed.
func (r *Runner) runJob(ctx context.Context, task *Task, p *rendered, t *ticket) (outcome engine.Outcome, err error) {
	ctx, t.stop = context.WithCancelCause(ctx)
	defer t.stop(nil)
	var answerTokens []int32
	defer func() {
		blame := r.leave(t, answerTokens)
		if lost := asLost(err); lost != nil {
			err = engineLost(lost.Err, blame)
		}
	}()

	step, err := r.awaitLastSlice(ctx, task.Stopwatch, t)
	if err != nil {
		return outcome, err
	}
	textBefore := task.answer.text.Len()
	outcome, err = r.generate(ctx, task, p, step)
	if errors.Is(err, context.Canceled) {
		return outcome, context.Cause(ctx)
	}
	if err == nil && !task.probe && !task.answer.parsedByEngine {
		answerTokens = r.tokenizeAnswer(ctx, task.answer.text.String()[textBefore:])
	}
	return outcome, err
}

// awaitLastSlice submits a job, and returns the step that makes its real call.
func (r *Runner) awaitLastSlice(ctx context.Context, stopwatch *Stopwatch, t *ticket) (step *sched.Step, err error) {
	submitted := time.Now()
	r.update(func() {
		r.tickets[t.job] = t
		r.sched.Submit(t.job)
	})
	select {
	case step = <-t.generate:
	case <-ctx.Done():
		err = context.Cause(ctx)
	case <-r.alive.Done():
		err = engineLost(context.Cause(r.alive), Bystander)
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	stopwatch.prepared(max(time.Since(submitted)-t.restore-t.prefill, 0), t.restore, t.prefill)
	return step, err
}

// generate makes the real call, and keeps the scheduler informed of it.
func (r *Runner) generate(ctx context.Context, task *Task, p *rendered, step *sched.Step) (engine.Outcome, error) {
	task.Stopwatch.Record.OtherTokens = step.Others
	job := p.job
	job.Slot = step.Slot
	job.MaxTokens = step.Job.MaxAnswer
	job.Endless = task.probe
	// With nothing for the engine's chat parser to find, it is spared rendering
	// and tokenizing again, and parsing the whole answer anew at every token.
	if p.continuable && !p.raw() && !task.Model.Can(catalog.Thinking) {
		job.Request = withTokens(job.Request, p.tokens)
	}
	outcome, err := r.stream(ctx, task, job, step.Expected, func(tokens, cached int) {
		r.update(func() {
			r.sched.Done(step, sched.Result{Cached: cached}, time.Now()) // counts only the first time
			r.sched.Progress(step.Job, tokens)
		})
	})
	if err != nil && ctx.Err() == nil {
		r.update(func() { r.sched.Done(step, sched.Result{Failed: true}, time.Now()) })
	}
	return outcome, err
}

// leave takes a job out of the scheduler, and returns its blame should the engine be lost.
func (r *Runner) leave(t *ticket, answerTokens []int32) (blame Blame) {
	r.update(func() {
		alone := r.sched.Load().Running == 1 && !r.lostInCompany && r.rendering.Load() == 0
		if !alone && r.alive.Err() != nil {
			r.lostInCompany = true // or the last of them to leave would seem to have been alone
		}
		switch {
		case !t.begun:
			blame = Bystander
		case alone:
			blame = Alone
		default:
			blame = InCompany
		}
		delete(r.tickets, t.job)
		r.sched.Leave(t.job, answerTokens, time.Now())
	})
	return blame
}
