package infer

import (
	"slices"
	"time"
)

// Event is one step of a streamed answer. Several fields may be set at once.
type Event struct {
	Text      string
	Reasoning string
	ToolCalls []ToolCallDelta
	Logprobs  []Logprob
	// DroppedTurns is how many messages were left out to make the prompt fit.
	// It comes in an event of its own, before any other.
	DroppedTurns int
}

// Empty reports whether the event says nothing.
func (e Event) Empty() bool {
	return e.Text == "" && e.Reasoning == "" && len(e.ToolCalls) == 0 && len(e.Logprobs) == 0
}

// Join returns one event that says what e and then next do.
func (e Event) Join(next Event) Event {
	return Event{
		Text: e.Text + next.Text, Reasoning: e.Reasoning + next.Reasoning,
		ToolCalls: slices.Concat(e.ToolCalls, next.ToolCalls), Logprobs: slices.Concat(e.Logprobs, next.Logprobs),
	}
}

// ToolCallDelta is a piece of a tool call. The first piece of each Index has
// its ID and Name; the Arguments of all pieces join to JSON text.
type ToolCallDelta struct {
	Index int
	ToolCall
}

// Logprob is the log-probability of one generated token.
type Logprob struct {
	Token   string
	Bytes   []byte
	Logprob float64
	Top     []Logprob
}

// Finish is why an answer ended.
type Finish string

// The ways an answer ends without an error.
const (
	FinishStop      Finish = "stop"
	FinishLength    Finish = "length"
	FinishToolCalls Finish = "tool_calls"
	FinishFiltered  Finish = "content_filter"
)

// Usage is what a request cost.
type Usage struct {
	PromptTokens int // cached ones included
	CachedTokens int
	AnswerTokens int
	// ReasoningTokens is how many of AnswerTokens it took to think.
	ReasoningTokens int

	Total, Load, Prompt, Answer time.Duration
}

// Result closes a complete answer.
type Result struct {
	Usage
	Finish   Finish
	StopWord string  // the stop sequence that ended it, where known
	Context  []int32 // prompt and answer as tokens, if the request asked
}

// Embeddings holds one vector per input, in order.
type Embeddings struct {
	Usage
	Vectors [][]float32
}

// Ranking holds one score per document, in order. Higher is more relevant.
type Ranking struct {
	Usage
	Scores []float64
}
