// Package timing is the vocabulary of measurement: a Record for each request
// and an Event for what happens to an engine. The server's own history, other
// servers' logs and profile runs all become these values. They hold counts and
// times, never a prompt or an answer.
package timing

import "time"

// Outcome is how a request ended.
type Outcome string

// The outcomes. A log may not show one, which leaves it empty.
const (
	Completed Outcome = "completed" // the model stopped by itself, or at a stop word
	Limited   Outcome = "limited"   // it reached its token limit or the window
	Repeating Outcome = "repeating" // stopped because it only repeated itself
	Cancelled Outcome = "cancelled" // the client left
	Rejected  Outcome = "rejected"  // refused: bad input, too long, or a full queue
	Failed    Outcome = "failed"
)

// Miss is why tokens that had been read before were read again.
type Miss string

// The reasons for reading again.
const (
	MissDiverged  Miss = "diverged"  // the prompt differs from the previous turn
	MissTruncated Miss = "truncated" // old turns were dropped, which moved the prefix
	MissNoRewind  Miss = "no-rewind" // this kind of model cannot go back to that point
	MissUnusable  Miss = "unusable"  // the saved conversation was damaged or refused
	MissNotKept   Miss = "not-kept"  // the conversation lost its slot or engine without being saved
	MissImages    Miss = "images"    // this engine build cannot save a prompt with images
	MissRewritten Miss = "rewritten" // the last answer came back in another form than it was generated
)

// Record is one request. A zero field is unknown or did not apply.
type Record struct {
	ID string
	// Model names the engine. AskedModel is the name in the request, where that is
	// another model with the same weights.
	Model, AskedModel string
	Route             string
	// Setup names the weights, engine build and placement. Speeds compare only
	// within one Setup.
	Setup string
	Start time.Time

	// Total runs from arrival to the last token. The phases after it follow one
	// another, and what they leave of Total is our own overhead.
	Total    time.Duration
	Queue    time.Duration // waiting for memory, a slot, or a turn between slices
	Load     time.Duration // waiting for the engine to start
	Restore  time.Duration // saving the slot's last conversation and restoring this one
	Prompt   time.Duration // reading the prompt
	Answer   time.Duration // from the first token to the last
	Recovery time.Duration // lost to an engine that died or froze

	FirstToken time.Duration // from arrival

	// NormalPrompt and NormalAnswer are what Prompt and Answer should have taken,
	// at this depth and concurrency, by what was known before this request.
	NormalPrompt, NormalAnswer time.Duration

	PromptTokens int // the whole prompt, cached ones included: the answer's starting depth
	CachedTokens int
	CutTokens    int // dropped to make the prompt fit
	AnswerTokens int

	// Concurrency is the mean number of answers being generated during this
	// one, itself included.
	Concurrency float64
	// Shared is the part of Answer during which the engine also read another
	// prompt or saved a conversation, and SharedTokens what arrived meanwhile.
	Shared       time.Duration
	SharedTokens int
	Speculative  bool
	// OtherTokens is what the other slots held, or had left as a gap, when the
	// answer began. Attention steps over them, so a fuller KV pool is slower even when they are idle.
	OtherTokens int

	// RereadTokens is what an earlier turn had read that this one read again,
	// and Miss the reason. For MissDiverged, DivergedAt is the first token that
	// differs, and DivergedIn the role of the message that holds it.
	RereadTokens int
	Miss         Miss
	DivergedAt   int
	DivergedIn   string

	// Paused is the part of Queue during which the answer stood still, and
	// PauseReason the cause of its longest pause. QueueReason is that of the rest.
	Paused                   time.Duration
	PauseReason, QueueReason Reason
	// PromptShared is true where the prompt was read beside other prompts or
	// answers, or had images, so that its time says nothing of the engine's health.
	PromptShared bool

	// LoadReason is why the engine had to start, where Load is above zero.
	LoadReason Reason
	Retries    int
	// Notes names what the server changed or ignored, as infer.Request.Rewrites
	// does. "unknown-model:" and a name is what a refused request asked for.
	Notes   []string
	Outcome Outcome
	Probe   bool // the watchdog's own request

	Logged LoggedRecord
}

// Sink receives measurements as they are made. Its methods must not block.
type Sink interface {
	Record(Record)
	Event(Event)
}
