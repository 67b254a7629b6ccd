package runner

import (
	"strings"
	"time"

	"github.com/evenpace/evenpace/internal/catalog"
	"github.com/evenpace/evenpace/internal/infer"
	"github.com/evenpace/evenpace/internal/prompt"
	"github.com/evenpace/evenpace/internal/timing"
)

// Task is one request for an answer. It outlives an engine, so that the next
// runner can retry it, or continue it where it stopped.
type Task struct {
	Model   catalog.Model  // as it was asked for: its template may differ from the runner's
	Request *infer.Request // prepared
	Record  *timing.Record
	Emit    func(infer.Event) // must not block
	// Alone keeps other requests off the engine, to see whether this one kills it.
	Alone bool
	// Suspect is set when the engine was lost while it worked on this task, and
	// Solitary if it then worked on no other.
	Suspect, Solitary bool

	first  *shaped         // the prompt that the answer began from
	parser *prompt.Parser  // for an answer to a Go template
	text   strings.Builder // the answer so far, before parsing
	// structured is true once the engine's own parser has found reasoning or a
	// tool call. The text that it took them from is lost to us.
	structured   bool
	toolCalls    bool
	emitted      bool
	droppedTurns int // that the client has yet to be told of
	loop         loopDetector
	lastToken    time.Time
	retries      int           // the record's, at the last token
	together     time.Duration // the answer's time, times the answers being generated
}

// CanRetry reports whether running the task again gives the client a whole answer.
func (t *Task) CanRetry() bool { return !t.started() || t.first.plain && !t.structured }

// LastProgress is when the task last made a token, or zero.
func (t *Task) LastProgress() time.Time { return t.lastToken }

func (t *Task) started() bool { return t.emitted || t.text.Len() > 0 }

func (t *Task) bounded() bool {
	asked := t.Request.Options.MaxTokens
	return asked != nil && *asked > 0
}

// limit is the most tokens that a bounded task still wants, and otherwise zero.
func (t *Task) limit() int {
	if !t.bounded() {
		return 0
	}
	return *t.Request.Options.MaxTokens - t.Record.AnswerTokens
}

// take passes a piece of the answer on to the client.
func (t *Task) take(event infer.Event) {
	t.text.WriteString(event.Text)
	t.loop.add(event.Text + event.Reasoning)
	t.structured = t.structured || event.Reasoning != "" || len(event.ToolCalls) > 0
	if t.parser != nil {
		logprobs := event.Logprobs
		event = t.parser.Feed(event.Text)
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
	t.reportDroppedTurns()
	t.emitted, t.toolCalls = true, t.toolCalls || len(event.ToolCalls) > 0
	t.Emit(event)
}

func (t *Task) reportDroppedTurns() {
	if t.droppedTurns > 0 {
		t.Emit(infer.Event{DroppedTurns: t.droppedTurns})
		t.droppedTurns = 0
	}
}
