package runner

import (
	"math"

	"github.com/evenpace/evenpace/internal/infer"
	"github.com/evenpace/evenpace/internal/models/catalog"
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
	// spent counts every token that was generated, even one that a pause has lost.
	spent int
	// lostWork is true once a pause has lost a tool call. It is not paused for
	// others again, or the call might never end.
	lostWork  bool
	overflows int // of the KV pool, under it
}

// ExpectedTokens guesses at the window that a task needs to start, for a model
// that is not loaded and so cannot count. Guessing too low costs a second load.
func (t *Task) ExpectedTokens() int {
	const bytesPerToken = 3
	req := t.Request
	bytes := 0
	for _, text := range promptTexts(req) {
		bytes += len(text)
	}
	if bytes/usualTokenBytes > t.Model.Header.TrainedContext && !req.DropTurns && !req.Truncate {
		return 0 // it will be refused
	}
	tokens := bytes/bytesPerToken + len(req.Context)
	if req.Completion != nil {
		tokens += len(req.Completion.Tokens)
	}
	for _, message := range req.Messages {
		tokens += tokensPerImage * len(message.Images)
	}
	if numCtx := contextLimit(req); numCtx > 0 {
		tokens = min(tokens, numCtx)
	}
	return tokens + t.room(tokens)
}

// Tokens is the size of the prompt and the answer so far.
func (t *Task) Tokens() int {
	if t.answer.prompt == nil {
		return 0
	}
	return t.answer.prompt.size() + t.answer.tokens
}

// ReasoningTokens is how many of the answer's tokens it took to think.
func (t *Task) ReasoningTokens() int { return min(t.answer.reasoningTokens, t.answer.tokens) }

// bounded reports whether the request limits the answer's length.
func (t *Task) bounded() bool {
	asked := t.Request.Options.MaxTokens
	return asked != nil && *asked > 0
}

// wanted is the most tokens that the answer may still get.
func (t *Task) wanted() int {
	if t.bounded() {
		return *t.Request.Options.MaxTokens - t.answer.tokens
	}
	if numCtx := contextLimit(t.Request); numCtx > 0 {
		return numCtx - t.answer.tokens
	}
	return math.MaxInt32
}

// room is how much of the window must be free after a prompt of that many
// tokens, for an attempt to be worth starting.
func (t *Task) room(prompt int) int {
	return min(max(min(answerRoom, prompt/3+1), t.segment()), t.wanted())
}

// segment is the length of a seeded answer's next attempt, and otherwise zero.
// The engine starts its random numbers anew when it continues an answer. So a
// seeded one always stops at the same places, and the window grows only there.
func (t *Task) segment() int {
	options := t.Request.Options
	greedy := options.Temperature != nil && *options.Temperature == 0
	if options.Seed == nil || *options.Seed < 0 || greedy {
		return 0
	}
	return max(answerRoom, t.spent)
}

// runaway reports whether an answer without a limit only repeats itself.
func (t *Task) runaway() bool { return t.answer.repetition.found && !t.bounded() }
