package runner

import (
	"cmp"
	"context"
	"sync/atomic"
	"time"

	"github.com/evenpace/evenpace/internal/engine"
	"github.com/evenpace/evenpace/internal/infer"
	"github.com/evenpace/evenpace/internal/models/catalog"
	"github.com/evenpace/evenpace/internal/serving/sched"
)

// minTranscript is the shortest finished answer whose tokens are worth waiting
// for the engine's next free moment to learn.
const minTranscript = 32

// decode makes a job's real call, and keeps the scheduler informed of it. Where
// the answer is interrupted, it leaves it ready to be continued.
func (r *Runner) decode(ctx context.Context, task *Task, p *rendered, t *ticket, step *sched.Step) (engine.Outcome, error) {
	a := &task.answer
	task.Stopwatch.Record.OtherTokens = step.Others
	s := r.newStream(task, p, step)
	a.holdsAll = task.Request.Unstreamed && !p.preemptible(task)
	parsed := s.job.Request.Completion == nil
	beside := r.activity.answering()
	var decoding atomic.Bool
	s.progress = func(tokens, cached int) {
		r.update(func() {
			if !decoding.Swap(true) {
				r.sched.Done(step, sched.Result{Cached: cached}, time.Now())
				t.sharedPrompt = t.sharedPrompt || beside || step.Batched()
			}
			r.sched.Progress(step.Job, tokens, a.inCall())
		})
	}

	// What follows a pause must not be cancelled by it.
	after := context.WithoutCancel(ctx)
	var output string
	var generated int // by the engine's count, which may be ahead of the stream
	textBefore, tokensBefore := a.text.Len(), a.tokens
	outcome, err := r.follow(ctx, s, func(cause error) {
		if parsed && isPause(cause) && decoding.Load() {
			output, generated = r.transcript(after, step.Slot)
		}
	})
	if err != nil && !isPause(err) && ctx.Err() == nil {
		r.update(func() { r.sched.Done(step, sched.Result{Failed: true}, time.Now()) })
	}

	ended := err == nil && !task.runaway()
	if ended {
		generated = a.tokens - tokensBefore
	}
	if ended && outcome.Finish == infer.FinishLength && s.goesOn && a.continuable() {
		err = r.goOn(task, p, step.Job)
	}
	switch {
	case parsed && ended && (err != nil || s.generated >= minTranscript):
		output, _ = r.transcript(after, step.Slot)
	case !parsed && a.holdsAll:
		output = a.heldText()
	case !parsed || ended && !a.parsedByEngine:
		output = a.text.String()[textBefore:]
	}
	var tokens []int32
	if (err == nil || isPause(err)) && !task.probe {
		tokens, _ = r.tokenizeAnswer(after, output) // without them, the slot is only used less well
	}
	// A cancelled call runs on for a few tokens, which only full attention can take back.
	if ended || r.sched.Rewind == sched.Anywhere {
		t.answerTokens = tokens
	}

	switch {
	case err == nil || s.generated == 0:
	case len(tokens) > 0 && r.keepCall(after, a, p, output):
		a.tokens = tokensBefore + cmp.Or(generated, len(tokens))
	case isPause(err) || asLost(err) != nil:
		task.rewind(isPause(err))
	}
	return outcome, err
}

func (r *Runner) newStream(task *Task, p *rendered, step *sched.Step) *stream {
	job := p.job
	job.Slot = step.Slot
	job.MaxTokens = step.Job.MaxAnswer
	job.Endless = task.probe
	// With nothing for the engine's chat parser to find, it is spared rendering
	// and tokenizing again, and parsing the whole answer anew at every token.
	if p.continuesAsText && !p.raw() && !task.Model.Can(catalog.Thinking) {
		job.Request = withTokens(job.Request, p.tokens)
	}
	fillsWindow := p.size()+job.MaxTokens >= r.info.Window
	goesOn := job.MaxTokens < task.wanted() && (!fillsWindow || r.info.Window < r.MaxWindow)
	return &stream{task: task, job: job, expected: step.Expected, goesOn: goesOn}
}

// goOn is the interruption of an answer that has filled the window, or a segment.
func (r *Runner) goOn(task *Task, p *rendered, job *sched.Job) error {
	if p.size()+job.MaxAnswer < r.info.Window {
		return paused("")
	}
	return r.needWindow(r.info.Window + max(min(task.wanted(), answerRoom), 1))
}

// transcript is empty where the engine does not have it.
func (r *Runner) transcript(ctx context.Context, slot int) (text string, tokens int) {
	_ = r.call(ctx, 0, func(ctx context.Context) (err error) {
		text, tokens, err = r.slotted.Transcript(ctx, slot)
		return err
	})
	return text, tokens
}
