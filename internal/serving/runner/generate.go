package runner

import (
	"cmp"
	"context"
	"errors"
	"strings"

	"github.com/evenpace/evenpace/internal/engine"
	"github.com/evenpace/evenpace/internal/infer"
	"github.com/evenpace/evenpace/internal/observe/timing"
)

// Generate makes one attempt at a task. It returns the answer's result, an
// *Interruption, or an error for the client.
func (r *Runner) Generate(ctx context.Context, task *Task, isolation Isolation) (infer.Result, error) {
	task.Stopwatch.Record.Setup = r.info.Setup
	if !task.answer.begun() {
		task.answer = answer{} // tokens that the client never saw do not count
	}
	generate := r.generateInSlot
	if r.slotted == nil {
		generate = r.passThrough
	}
	outcome, err := generate(ctx, task, isolation)
	task.Stopwatch.Record.AnswerTokens = task.answer.tokens
	if stopped, ok := errors.AsType[*Interruption](err); ok {
		own := *stopped // a failed step may have been for several tasks
		own.Unresumable = !task.answer.continuable()
		task.Stopwatch.lacked(own.reason)
		err = &own
	}
	if err != nil {
		return infer.Result{}, err
	}
	return r.finish(ctx, task, outcome), nil
}

// maxOverflows is how often the KV pool may run out under one answer. It should
// never, but an engine can get ahead of our count where it streams nothing.
const maxOverflows = 5

func (r *Runner) generateInSlot(ctx context.Context, task *Task, isolation Isolation) (outcome engine.Outcome, err error) {
	spent := task.spent
	p, err := r.nextPrompt(ctx, task, isolation)
	if err == nil {
		outcome, err = r.schedule(ctx, task, p, isolation)
	}
	refused, isRefusal := errors.AsType[*infer.Error](err)
	switch {
	case errors.Is(err, engine.ErrPoolFull) && task.overflows < maxOverflows:
		task.overflows++
		task.rewind(true)
		return outcome, paused(timing.KVPool)
	case !isRefusal:
	case refused.Kind == infer.TooLong && p != nil: // it has images whose size we could only guess
		return outcome, cmp.Or(r.needWindow(refused.Tokens+answerRoom), err)
	case task.spent == spent && task.tryAnotherWay():
		return outcome, paused("")
	case task.answer.begun() && refused.Kind == infer.Invalid: // not the client's fault
		return outcome, infer.Errorf(infer.Interrupted, "the engine could not continue the paused answer: %v; send the request again", err)
	}
	return outcome, err
}

// passThrough hands a task to an engine that schedules itself.
func (r *Runner) passThrough(ctx context.Context, task *Task, _ Isolation) (engine.Outcome, error) {
	task.answer.prompt = &rendered{}
	task.answer.holdsAll = task.Request.Unstreamed
	if len(task.Request.Context) > 0 {
		return engine.Outcome{}, infer.Invalidf("context", "this model's engine does not take context; send the earlier turns to /api/chat instead")
	}
	job := engine.Job{Request: task.Request}
	if task.bounded() {
		job.MaxTokens = task.wanted()
	}
	outcome, err := r.follow(ctx, &stream{task: task, job: job}, func(error) {})
	if err == nil {
		record := &task.Stopwatch.Record
		record.PromptTokens, record.CachedTokens = outcome.PromptTokens, outcome.CachedTokens
	}
	return outcome, err
}

// finish sends what was held back, and says how the answer ended.
func (r *Runner) finish(ctx context.Context, task *Task, outcome engine.Outcome) infer.Result {
	task.flush()
	result := infer.Result{Finish: outcome.Finish, StopWord: outcome.StopWord}
	if task.answer.hasToolCalls && result.Finish == infer.FinishStop {
		result.Finish = infer.FinishToolCalls
	}
	switch record := &task.Stopwatch.Record; {
	case task.runaway():
		record.Outcome = timing.Repeating
	case result.Finish == infer.FinishLength:
		record.Outcome = timing.Limited
	default:
		record.Outcome = timing.Completed
	}
	if r.slotted == nil || task.answer.prompt == nil {
		return result
	}
	if tokens, took := task.Stopwatch.soloDecode(); tokens >= 2 {
		r.update(func() { r.History.Speeds.ObserveAnswer(task.answer.prompt.size()+tokens/2, tokens, took) })
	}
	if task.Request.WantContext {
		// The answer is whole, so losing the engine now must not fail it.
		result.Context, _ = r.context(ctx, &task.answer)
	}
	return result
}

// context is the prompt and the answer as tokens, for Ollama's clients to send back.
func (r *Runner) context(ctx context.Context, a *answer) (tokens []int32, err error) {
	text := a.prompt.text
	if a.prompt.hasImages {
		text = strings.ReplaceAll(text, r.info.ImageMarker, "")
	}
	if text == "" {
		text, err = r.detokenize(ctx, a.prompt.tokens)
	}
	if err != nil {
		return nil, err
	}
	return r.tokenize(ctx, text+a.text.String(), false)
}

// Probe times a fixed short answer.
func (r *Runner) Probe(ctx context.Context, stopwatch *Stopwatch) error {
	const text, tokens = "Count from 1 to 100.", 32
	req := &infer.Request{Options: infer.Options{Temperature: new(0.0), MaxTokens: new(tokens)}}
	if r.slotted != nil {
		req.Completion = &infer.Completion{Text: text}
	} else { // not every engine takes a raw prompt
		req.Messages = []infer.Message{{Role: infer.User, Content: text}}
	}
	task := &Task{Model: r.Model, Request: req, Stopwatch: stopwatch, Emit: func(infer.Event) {}, probe: true}
	_, err := r.Generate(ctx, task, Shared)
	return err
}
