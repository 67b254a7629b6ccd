package runner

import (
	"strings"

	"github.com/evenpace/evenpace/internal/infer"
	"github.com/evenpace/evenpace/internal/serving/prompt"
)

// answer is what a task has generated, over all of its attempts.
type answer struct {
	prompt *rendered // that it began from
	// text and reasoning are what the engine gave and the client has. Under a Go
	// template, text is all of it, before our own parser has seen it.
	text, reasoning strings.Builder
	// held has the events that wait for the answer's end, since an interruption
	// would take them back: those from the start of a tool call, or with holdsAll
	// every one.
	held     []infer.Event
	holdsAll bool
	// formatFrom is where in text a laterFormat begins to bind. Zero is not yet.
	formatFrom int
	// open is the answer as a message to continue, where that has more than text
	// and reasoning: a part of a tool call.
	open *infer.Message
	// openCalls is what was held when open was made, in case there is no room to go on.
	openCalls []infer.Event
	// fenced is true where the template's grammar puts a format in a Markdown
	// fence, which the engine's parser leaves out of the text.
	fenced bool

	tokens          int
	keptTokens      int // of those, the ones that made text and reasoning
	reasoningTokens int

	// parsedByEngine is true once the engine has found reasoning or a tool call,
	// so that text alone does not continue the prompt.
	parsedByEngine bool
	hasToolCalls   bool
	sent           bool // the client has some of it
	repetition     repetition
}

// begun reports whether there is anything to continue.
func (a *answer) begun() bool { return a.sent || a.text.Len() > 0 || a.open != nil }

func (a *answer) inCall() bool { return len(a.held) > 0 && !a.holdsAll || a.open != nil }

func (a *answer) heldText() string {
	var text strings.Builder
	for _, event := range a.held {
		text.WriteString(event.Text)
	}
	return text.String()
}

func (a *answer) parser() *prompt.Parser {
	if a.prompt == nil {
		return nil
	}
	return a.prompt.parser
}

// take adds a piece from the engine to the answer, and passes it on to the client.
func (t *Task) take(event infer.Event) {
	a := &t.answer
	if event.Empty() {
		return
	}
	a.repetition.add(event.Text + event.Reasoning)
	for _, call := range event.ToolCalls {
		a.repetition.add(call.Arguments)
	}
	if event.Reasoning != "" || len(event.ToolCalls) > 0 {
		a.parsedByEngine = true
	}
	if event.Reasoning != "" {
		a.reasoningTokens = a.tokens
	}
	if a.holdsAll || a.prompt.continuesAsChat && (len(a.held) > 0 || len(event.ToolCalls) > 0) {
		a.held = append(a.held, event)
		return
	}
	t.keep(event)
}

// keep makes a piece part of the answer for good.
func (t *Task) keep(event infer.Event) {
	a := &t.answer
	a.text.WriteString(event.Text)
	a.reasoning.WriteString(event.Reasoning)
	a.keptTokens = a.tokens
	if parser := a.parser(); parser != nil {
		logprobs := event.Logprobs
		event = parser.Feed(event.Text)
		event.Logprobs = logprobs
		if event.Reasoning != "" {
			a.reasoningTokens = a.tokens
		}
	}
	t.send(event)
}

// flush sends what was held back, once the answer has ended.
func (t *Task) flush() {
	for _, event := range t.answer.held {
		t.keep(event)
	}
	if parser := t.answer.parser(); parser != nil {
		t.send(parser.Close())
	}
	t.announce()
}

func (t *Task) send(event infer.Event) {
	if event.Empty() {
		return
	}
	for i := range event.Logprobs {
		top := event.Logprobs[i].Top // the engine gives none unless asked for at least one
		event.Logprobs[i].Top = top[:min(len(top), t.Request.TopLogprobs)]
	}
	if len(event.ToolCalls) > 0 {
		t.answer.hasToolCalls = true
	}
	t.announce()
	t.Emit(event)
}

// announce tells the client, once and before all else, of turns that were dropped.
func (t *Task) announce() {
	a := &t.answer
	if !a.sent && a.prompt != nil && a.prompt.droppedTurns > 0 {
		t.Emit(infer.Event{DroppedTurns: a.prompt.droppedTurns})
	}
	a.sent = true
}

// endThought closes reasoning that has spent its budget, and notes where a
// laterFormat starts. It reports whether the answer now needs a new call to the
// engine. Under a Jinja template, the engine does both by itself.
func (t *Task) endThought() bool {
	a := &t.answer
	parser := a.parser()
	if parser == nil {
		return false
	}
	budget := t.Request.Options.ThinkingBudget
	overBudget := budget != nil && *budget >= 0 && a.tokens >= *budget && parser.ThoughtEnd() != ""
	if overBudget {
		t.keep(infer.Event{Text: parser.ThoughtEnd()})
	}
	if a.prompt.laterFormat == nil || a.formatFrom > 0 || parser.ThoughtEnd() != "" {
		return overBudget
	}
	thought := strings.TrimRight(a.text.String(), " \n")
	a.text.Reset()
	a.text.WriteString(thought + a.prompt.afterThought)
	a.formatFrom = a.text.Len()
	return true
}
