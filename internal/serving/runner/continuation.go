package runner

import (
	"cmp"
	"context"
	"slices"
	"strings"

	"github.com/evenpace/evenpace/internal/infer"
)

// A paused answer goes on in one of two ways. Plain text is added to its prompt.
// Anything else becomes the last message of its chat, which the engine continues
// with its parser and grammar where they stood.

// lostTokensAllowed is more than the markup that a pause may lose between events.
const lostTokensAllowed = 64

// continuable reports whether another attempt would give the client a whole answer.
func (a *answer) continuable() bool {
	if a.formatFrom > 0 {
		return a.text.Len() == a.formatFrom
	}
	return !a.begun() || a.prompt.continuesAsChat || a.prompt.continuesAsText && !a.parsedByEngine
}

// goesOnAsText prefers that way where it is known to be right: it is cheaper.
func (t *Task) goesOnAsText() bool {
	p := t.answer.prompt
	return !p.continuesAsChat || p.plainText(t) && !t.answer.parsedByEngine
}

// rewind takes an interrupted answer back to what the client has. A tool call
// that was under way is then begun again.
func (t *Task) rewind(paused bool) {
	a := &t.answer
	if paused && (a.inCall() || a.tokens-a.keptTokens > lostTokensAllowed) {
		t.lostWork = true
	}
	if a.inCall() || a.holdsAll {
		a.repetition = repetition{}
	}
	a.tokens = a.keptTokens
	a.held = nil
	a.open = nil
	a.openCalls = nil
}

// tryAnotherWay follows the engine's refusal to continue an answer, and reports
// whether there is a form of it left to try.
func (t *Task) tryAnotherWay() bool {
	a := &t.answer
	switch {
	case a.open != nil:
		t.rewind(true)
	case t.Request.Format != nil && a.text.Len() > 0 && !a.fenced:
		a.fenced = true
	default:
		return false
	}
	return true
}

// keepCall has an answer that was paused inside a tool call go on from there,
// if its template allows. p is the attempt's prompt, and transcript its output.
func (r *Runner) keepCall(ctx context.Context, a *answer, p *rendered, transcript string) bool {
	if transcript == "" || !a.inCall() {
		return false
	}
	open, ok := r.asOpenMessage(ctx, p, transcript)
	if ok {
		a.open = &open
		if len(a.held) > 0 {
			a.openCalls = a.held
		}
		a.held = nil // the engine sends it again
		a.repetition = repetition{}
	}
	return ok
}

// asOpenMessage finds the last message that makes the engine's prompt p followed
// by the transcript. The engine puts a message's reasoning or content after the
// template's own opening, and parses the two together. So either field may hold
// the markup of a call, and reasoning may hold the tag that closes it.
func (r *Runner) asOpenMessage(ctx context.Context, p *rendered, transcript string) (infer.Message, bool) {
	req := p.job.Request
	if _, open := splitOpen(req.Messages); open.Content != "" {
		open.Content += transcript
		return open, true
	} else if open.Reasoning != "" {
		open.Reasoning += transcript
		return open, true
	}
	const probe = "\uE000" // a character for private use, which no template writes
	for _, open := range []func(string) infer.Message{
		func(text string) infer.Message { return infer.Message{Role: infer.Assistant, Reasoning: text} },
		func(text string) infer.Message { return infer.Message{Role: infer.Assistant, Content: text} },
	} {
		text, err := r.renderOnce(ctx, withOpen(req, open(probe)))
		opening, found := strings.CutSuffix(text, probe)
		if err != nil || !found {
			continue
		}
		// The model may have left out white space that the template has.
		for _, opening := range []string{opening, strings.TrimRight(opening, " \n")} {
			if rest, ok := strings.CutPrefix(p.text+transcript, opening); ok {
				return open(rest), true
			}
		}
	}
	return infer.Message{}, false
}

// splitOpen takes off a last message that the model is to continue. open is empty without one.
func splitOpen(messages []infer.Message) (before []infer.Message, open infer.Message) {
	last := len(messages) - 1
	if last < 0 || messages[last].Role != infer.Assistant || len(messages[last].ToolCalls) > 0 {
		return messages, infer.Message{Role: infer.Assistant}
	}
	return messages[:last], messages[last]
}

func withOpen(req *infer.Request, open infer.Message) *infer.Request {
	continued := *req
	before, _ := splitOpen(req.Messages)
	continued.Messages = append(slices.Clip(before), open)
	return &continued
}

// continuation is the prompt that goes on from a task's answer so far.
func (r *Runner) continuation(ctx context.Context, task *Task) (*rendered, error) {
	a := &task.answer
	p := *a.prompt
	p.job.Request = new(*p.job.Request)
	var err error
	if task.goesOnAsText() {
		err = r.continueText(ctx, &p, a.text.String())
	} else {
		err = r.continueChat(ctx, &p, a)
	}
	if a.formatFrom > 0 {
		p.job.Request.Format = p.laterFormat
		p.continuesAsText = false
	}
	p.answered = max(len(p.tokens)-len(a.prompt.tokens), 0)

	options := &p.job.Request.Options
	if task.segment() > 0 {
		options.Seed = new(*options.Seed + a.tokens) // or it would draw the same numbers again
	}
	// The engine counts the reasoning so far itself. It misses a budget that is
	// passed already, as by a line break that the template adds.
	if budget := options.ThinkingBudget; budget != nil && *budget >= 0 && a.text.Len() == 0 && a.open == nil {
		options.ThinkingBudget = new(max(*budget, a.tokens+2))
	}
	return &p, err
}

func (r *Runner) continueText(ctx context.Context, p *rendered, said string) (err error) {
	req := p.job.Request
	if p.text == "" {
		answer, err := r.tokenizeAnswer(ctx, said)
		p.tokens = slices.Concat(p.tokens, answer)
		req.Completion = &infer.Completion{Tokens: p.tokens}
		return err
	}
	p.text += said
	err = r.tokenizeRendered(ctx, p)
	if p.exact() {
		req.Completion = &infer.Completion{Tokens: p.tokens}
	} else {
		req.Completion = &infer.Completion{Text: req.Completion.Text + said, Suffix: req.Completion.Suffix}
	}
	return err
}

func (r *Runner) continueChat(ctx context.Context, p *rendered, a *answer) (err error) {
	_, said := splitOpen(p.job.Request.Messages) // the client may have begun the answer
	said.Reasoning += a.reasoning.String()
	said.Content += a.text.String()
	p.job.Said = &said
	open := *cmp.Or(a.open, &said)
	if a.fenced && a.open == nil {
		open.Content = "```json\n" + open.Content
	}
	p.job.Request = withOpen(p.job.Request, open)
	if a.open != nil {
		// The grammar for calls starts only when the engine sees one being opened,
		// unless a call is required.
		if p.job.Request.Format == nil {
			p.job.Request.ToolChoice.Mode = infer.ToolsRequired
		}
	}
	p.text, err = r.renderOnce(ctx, p.job.Request)
	if err != nil {
		return err
	}
	return r.tokenizeRendered(ctx, p)
}
