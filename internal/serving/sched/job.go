package sched

import "time"

// Job is one attempt at an answer. One that is preempted comes back as a new job.
type Job struct {
	Tenant    string
	Tokens    []int32
	MaxAnswer int // with the prompt, at most the pool
	// System is the length of the prefix that other conversations may share.
	System int
	// ImagesEnd is where the last image ends in Tokens, or zero. A slice cannot end before that.
	ImagesEnd int
	// ExtraTokens is how many tokens the engine may add that we cannot know. Such
	// a job is not sliced or saved.
	ExtraTokens int
	// MinReserve is the least room to reserve, where ExtraTokens is only a guess.
	MinReserve int
	// Preemptible means that the answer can be stopped and continued later.
	Preemptible bool
	// Resumed is true for the continuation of an answer, and Answered is how many
	// of Tokens are that answer so far.
	Resumed  bool
	Answered int
	// Seeded asks for the same arithmetic each time, since rounding can tip a random draw.
	Seeded  bool
	Sharing Sharing

	// Lacked is what it last had to wait for. The scheduler sets it.
	Lacked Shortage

	since          time.Time // when it was queued, began to prefill, or made its first token
	inCall         bool      // its answer is inside a tool call
	restoresFailed int
	phase          phase
	slot           *slot
	cached         int    // tokens of the prompt that the slot is expected to supply
	toRestore      *Saved // before the first slice
	skipped        int    // turns that went to others since its own
	reserved       int    // tokens kept free for it in the pool
	generated      int    // tokens of the answer so far
	exclusive      bool   // it was admitted to an engine that it keeps to itself
	padded         bool   // it has stepped back to fill a batch
	compacted      bool   // moving it to the start of the pool has been dealt with
	left           bool
}

// Sharing is whether a job may run beside others.
type Sharing int

// The kinds of sharing.
const (
	Shared    Sharing = iota
	Exclusive         // no other job runs while it does
	// WhenIdle waits for a moment when it can run exclusively, but not for long.
	WhenIdle
)

// Shortage is why a job must wait, or is preempted.
type Shortage int

// The shortages.
const (
	NoShortage Shortage = iota
	NoSlot
	NoRoom     // in the KV pool
	Unpausable // answers that cannot be paused hold the slots or the room
	NotAlone   // it, or a running job, needs the engine to itself
	Draining   // the engine is about to stop
)

type phase int

const (
	waiting    phase = iota
	admitted         // has a slot, which still holds the last conversation
	batching         // waits for others to join its batch
	prefilling       // between slices
	lastSlice        // its Generate step has begun
	decoding         // its first token has come
	preempted
)

func (j *Job) size() int { return len(j.Tokens) + j.ExtraTokens }

// onlyTextLeft reports whether prefilling it takes the time that its tokens suggest.
func (j *Job) onlyTextLeft() bool { return j.ExtraTokens == 0 && j.cached >= j.ImagesEnd }

// question is the length of the prompt that the client sent.
func (j *Job) question() int { return len(j.Tokens) - j.Answered }

// uncached is how much of the prompt is still to be prefilled.
func (j *Job) uncached() int { return j.size() - j.cached }

// reusable is the prompt without its last token, which the engine always computes anew.
func (j *Job) reusable() []int32 { return j.Tokens[:len(j.Tokens)-1] }

// Kind is what a Step asks of the engine.
type Kind int

// The kinds of step. Each but Preempt is answered by Done.
const (
	Save     Kind = iota + 1 // write Slot, which holds Tokens, to the store
	Erase                    // empty Slot
	Restore                  // fill Slot from Saved
	Prefill                  // make Slot hold exactly Tokens
	Generate                 // prefill the last slice and answer; it is Done at the first token
	Preempt                  // end Job's call; it then Leaves
)

// Step is one piece of work for the engine.
type Step struct {
	Kind   Kind
	Slot   int
	Job    *Job // whom it serves; nil when it only makes room
	Tenant string
	Tokens []int32
	Prompt int // on a Save, how many of Tokens came before the answer
	Saved  Saved
	// Why is the reason for a Preempt.
	Why Shortage
	// Keep, on a Save, names a saved conversation that it must not replace,
	// since a job is about to restore it.
	Keep string
	// Checkpoint, on a Save of state that cannot be rewound freely, is how far
	// back the file can still go. Zero is not at all.
	Checkpoint int
	// Trim, on a Save, asks to Prefill Tokens first: the slot holds more, and
	// such a file could not be rewound.
	Trim bool
	// Others, on a Generate, is how many cells of the pool attention steps over in vain.
	Others int
	// Shared, on a Save, marks a system prompt.
	Shared bool
	// Expected is about how long it should take; zero is unknown.
	Expected time.Duration

	began   time.Time
	batched bool // it shared the engine with another prompt
}

// Result is how a Step went.
type Result struct {
	Failed bool
	Cached int // Prefill and Generate: tokens that the engine reused
}
