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
	// call holds the events from the start of a tool call until the answer ends.
	// A client cannot take half a call back, and a crash would leave it with one.
	call []infer.Event
	// open is the answer as a message to continue, where that has more than text
	// and reasoning: a part of a tool call.
	open *infer.Message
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

func (a *answer) inCall() bool { return len(a.call) > 0 || a.open != nil }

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
	if a.prompt.continuesAsChat && (len(a.call) > 0 || len(event.ToolCalls) > 0) {
		a.call = append(a.call, event)
		return
	}
	a.text.WriteString(event.Text)
	a.reasoning.WriteString(event.Reasoning)
	a.keptTokens = a.tokens
	if parser := a.parser(); parser != nil {
		logprobs := event.Logprobs
		event = parser.Feed(event.Text)
		event.Logprobs = logprobs
	}
	if event.Reasoning != "" {
		a.reasoningTokens = a.tokens
	}
	t.send(event)
}

// flush sends what was held back, once the answer has ended.
func (t *Task) flush() {
	for _, event := range t.answer.call {
		t.send(event)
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
