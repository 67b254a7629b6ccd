package runner

import (
	"context"
	"slices"
	"time"

	"github.com/evenpace/evenpace/internal/engine"
	"github.com/evenpace/evenpace/internal/infer"
	"github.com/evenpace/evenpace/internal/serving/sched"
)

// ticket links a job in the scheduler with the attempt that waits for it.
type ticket struct {
	job      *sched.Job
	prompt   *rendered
	generate chan *sched.Step // gets the step that makes the real call
	stop     context.CancelCauseFunc

	// What was done for the job so far. Runner.mu guards these.
	begun            bool
	restore, prefill time.Duration
	leastCached      int // of any slice
	restoreFailed    bool
	sharedPrompt     bool // answers were generated beside a slice

	answerTokens []int32 // that its slot holds after the prompt, where known
}

// schedule queues a prompt, waits while its slices are prefilled, and streams the answer.
func (r *Runner) schedule(ctx context.Context, task *Task, p *rendered, isolation Isolation) (engine.Outcome, error) {
	job := r.newJob(ctx, task, p, isolation)
	if job.MaxAnswer <= 0 {
		task.answer.held = task.answer.openCalls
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

	t := &ticket{job: job, prompt: p, generate: make(chan *sched.Step, 1), leastCached: p.size()}
	outcome, err := r.runJob(ctx, task, p, t)
	if job.Resumed {
		r.rememberAnswer(task, slices.Concat(p.tokens, t.answerTokens))
		return outcome, err
	}
	r.mu.Lock()
	leastCached, restoreFailed := t.leastCached, t.restoreFailed
	record.PromptShared = t.sharedPrompt || p.hasImages
	r.mu.Unlock()
	record.PromptTokens = max(outcome.PromptTokens, len(p.tokens))
	record.CachedTokens = min(leastCached, outcome.CachedTokens)
	if (err == nil || isPause(err)) && task.spent > 0 && !task.probe {
		r.explainMiss(ctx, task, p, min(leastCached, outcome.CachedTokens), restoreFailed, t.answerTokens)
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
		ImagesEnd:   imagesEnd(p.tokens),
		Seeded:      task.segment() > 0,
		MaxAnswer:   min(r.info.Window-p.size(), task.wanted()),
		Preemptible: p.preemptible(task) && !task.lostWork && !task.probe,
		Resumed:     task.answer.begun(),
		Answered:    p.answered,
	}
	if segment := task.segment(); segment > 0 && p.preemptible(task) {
		job.MaxAnswer = min(job.MaxAnswer, segment)
	}
	if p.hasImages && p.extraTokens > 0 {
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
	defer func() {
		blame := r.leave(t)
		if lost := asLost(err); lost != nil {
			err = engineLost(lost.Err, blame)
		}
	}()

	step, err := r.awaitLastSlice(ctx, task.Stopwatch, t)
	if err != nil {
		return outcome, err
	}
	return r.decode(ctx, task, p, t, step)
}

// awaitLastSlice submits a job, and returns the step that makes its real call.
func (r *Runner) awaitLastSlice(ctx context.Context, stopwatch *Stopwatch, t *ticket) (step *sched.Step, err error) {
	submitted := time.Now()
	r.update(func() {
		r.tickets[t.job] = t
		r.sched.Submit(t.job, submitted)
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
	stopwatch.lacked(shortages[t.job.Lacked])
	return step, err
}

// leave takes a job out of the scheduler, and returns its blame should the engine be lost.
func (r *Runner) leave(t *ticket) (blame Blame) {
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
		r.sched.Leave(t.job, t.answerTokens, time.Now())
	})
	return blame
}
