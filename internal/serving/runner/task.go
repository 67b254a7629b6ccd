package runner

import (
	"strings"

	"github.com/evenpace/evenpace/internal/infer"
	"github.com/evenpace/evenpace/internal/models/catalog"
	"github.com/evenpace/evenpace/internal/serving/prompt"
)

// Task is one request for an answer, with the answer so far. It outlives an
// attempt, so that the next can continue where the last one stopped.
type Task struct {
	Model     catalog.Model  // as it was asked for: its template may differ from the runner's
	Request   *infer.Request // prepared
	Stopwatch *Stopwatch
	Emit      func(infer.Event) // must not block

	probe  bool // the watchdog's own request
	answer answer
}

// answer is what a task has generated, over all of its attempts.
type answer struct {
	prompt *rendered       // that it began from
	text   strings.Builder // before a Go template's parser has seen it
	tokens int

	// parsedByEngine is true once the engine has found reasoning or a tool call.
	// The text that it took them from is lost to us.
	parsedByEngine bool
	hasToolCalls   bool
	sent           bool // the client has some of it
	repetition     repetition
}

// begun reports whether there is anything to continue.
func (a *answer) begun() bool { return a.sent || a.text.Len() > 0 }

// resumable reports whether another attempt would give the client a whole answer.
func (a *answer) resumable() bool {
	return !a.begun() || a.prompt.continuable && !a.parsedByEngine
}

// bounded reports whether the request limits the answer's length.
func (t *Task) bounded() bool {
	asked := t.Request.Options.MaxTokens
	return asked != nil && *asked > 0
}

// remaining is the most tokens that a bounded task still wants, and otherwise zero.
func (t *Task) remaining() int {
	if !t.bounded() {
		return 0
	}
	return *t.Request.Options.MaxTokens - t.answer.tokens
}

// runaway reports whether an answer without a limit only repeats itself.
func (t *Task) runaway() bool { return t.answer.repetition.found && !t.bounded() }

func (t *Task) parser() *prompt.Parser {
	if t.answer.prompt == nil {
		return nil
	}
	return t.answer.prompt.parser
}

// take adds a piece from the engine to the answer, and passes it on to the client.
func (t *Task) take(event infer.Event) {
	a := &t.answer
	a.text.WriteString(event.Text)
	a.repetition.add(event.Text + event.Reasoning)
	if event.Reasoning != "" || len(event.ToolCalls) > 0 {
		a.parsedByEngine = true
	}
	if parser := t.parser(); parser != nil {
		logprobs := event.Logprobs
		event = parser.Feed(event.Text)
		event.Logprobs = logprobs
	}
	t.send(event)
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
