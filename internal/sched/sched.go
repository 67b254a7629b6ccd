// Package sched decides which request gets which slot and the engine's next
// turn, and keeps the count of tokens in the KV pool. It is pure policy: events
// come in through its methods and Steps come out of Next, with no I/O,
// goroutine or clock.
//
// An engine has one thread that reads prompts, saves and restores, and answers
// advance only between its batches. So one Step runs at a time, and each is short.
package sched

import (
	"slices"
	"time"
)

// Rewind is how far back an engine can take a slot.
type Rewind int

// The kinds of rewinding.
const (
	Anywhere     Rewind = iota // full attention
	ToCheckpoint               // sliding-window or recurrent state: only to where a recent call ended
)

// Config describes one engine.
type Config struct {
	Slots  int
	Pool   int // tokens that all slots share
	Rewind Rewind
	// Pad allows reading cached tokens again to fill a batch: CPU attention has
	// a much faster kernel for batches of minSlice and more.
	Pad    bool
	Shelf  Shelf // nil where conversations are not saved
	Speeds *Speeds
}

// Shelf is the index of saved conversations.
type Shelf interface {
	// Longest returns the tenant's saved conversation that supplies the most of
	// tokens, and how many. With none, that is zero.
	Longest(tenant string, tokens []int32) (Saved, int)
	// Cost is how long saving that many tokens and restoring them takes, and
	// whether there is a budget left to write them.
	Cost(tokens int) (time.Duration, bool)
	// Roomy reports whether there is budget for saves that could be done without.
	Roomy() bool
}

// Saved is a conversation on the shelf.
type Saved struct {
	ID     string
	Tokens []int32
	Length int // what the file holds, which may be more
}

// Job is a request for an answer.
type Job struct {
	Tenant    string
	Tokens    []int32
	MaxAnswer int // with the prompt, at most the pool
	// System is the length of the prefix that other conversations may share.
	System int
	// Unseen is how many tokens the engine may add, as for images. Such a job is
	// not sliced or saved.
	Unseen int
	// Reserve is the least room to set aside, where Unseen is only a guess.
	Reserve int
	// Pausable means that the answer can be stopped and continued later.
	Pausable bool
	// Resumed is true for the continuation of an answer, which goes first.
	Resumed bool
	// Alone keeps every other job off the engine while this one runs.
	Alone bool
	// Shy waits for a moment when it can run Alone, but not for long.
	Shy bool

	phase  phase
	slot   *slot
	from   int    // tokens of the prompt that the slot is expected to supply
	source *Saved // to be restored first
	passed int    // turns that went to others since its own
	claim  int    // tokens set aside for it in the pool
	made   int    // tokens of the answer so far
	padded bool
	tidied bool
	left   bool
}

type phase int

const (
	waiting   phase = iota
	moving          // has a slot, which still holds the last conversation
	ready           // waits for others to join its batch
	reading         // between slices
	starting        // the real call has been made
	answering       // its first token has come
	pausing
)

// Kind is what a Step asks of the engine.
type Kind int

// The kinds of step. Each but Pause is answered by Done.
const (
	Save    Kind = iota + 1 // write Slot, which holds Tokens, to the shelf
	Erase                   // empty Slot
	Restore                 // fill Slot from Saved
	Read                    // make Slot hold exactly Tokens
	Answer                  // make the real call; it is Done at its first token
	Pause                   // end Job's call; it Leaves, and comes back as a new job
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
	// Trim, on a Save, asks to Read Tokens first: the slot holds more, and such
	// a file could not be rewound.
	Trim bool
	// Others, on an Answer, is how many cells of the pool attention steps over in vain.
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
	Cached int // Read and Answer: tokens that the engine reused
}

// Scheduler is the state of one engine. It is not safe for concurrent use.
type Scheduler struct {
	Config
	slots   []*slot
	waiting []*Job // oldest first
	running []*Job // those with a slot, oldest first
	busy    []*Step
	// holder keeps the engine from the first step of a move to its first read.
	holder *Job

	lastSlice time.Duration
	freeSince time.Time
	worked    time.Duration // for how long there have been running jobs, up to seen
	seen      time.Time
}

// New returns a scheduler whose slots are empty.
func New(config Config) *Scheduler {
	s := &Scheduler{Config: config}
	for id := range config.Slots {
		s.slots = append(s.slots, &slot{id: id})
	}
	return s
}

// Submit queues a job.
func (s *Scheduler) Submit(job *Job) {
	job.from = s.knownPrefix(job)
	if job.Resumed {
		job.passed = maxOvertakes
		s.waiting = slices.Insert(s.waiting, 0, job)
		return
	}
	s.waiting = append(s.waiting, job)
}

// Next returns a step to start now, or nil. Call it until nil after every
// event. With nil, a time that is not zero is when to ask again.
func (s *Scheduler) Next(now time.Time) (*Step, time.Time) {
	s.advance(now)
	if job := s.overflow(); job != nil {
		job.phase = pausing
		return &Step{Kind: Pause, Slot: job.slot.id, Job: job}, time.Time{}
	}
	if slices.ContainsFunc(s.busy, func(step *Step) bool { return step.Kind != Answer }) {
		return nil, time.Time{}
	}
	step, wake := s.makeRoom(), time.Time{}
	if step == nil {
		step, wake = s.nextTurn(now)
	}
	if step == nil || !s.fitsBatch(step) {
		return nil, wake
	}
	s.begin(step, now)
	return step, time.Time{}
}

func (s *Scheduler) begin(step *Step, now time.Time) {
	step.began = now
	s.busy = append(s.busy, step)
	for _, other := range s.busy {
		other.batched = len(s.busy) > 1
	}
	job := step.Job
	if job == nil {
		return
	}
	s.holder = job
	if step.Kind == Read || step.Kind == Answer {
		if len(step.Tokens) > job.from {
			s.endTurn(job)
		}
		if job.phase = reading; step.Kind == Answer {
			job.phase = starting
		}
		job.slot.hold(job, step.Tokens)
		job.slot.beside = max(job.slot.beside, s.others(job.slot))
	}
}

// Done reports the end of a step.
func (s *Scheduler) Done(step *Step, result Result, now time.Time) {
	at := slices.Index(s.busy, step)
	if at < 0 {
		return
	}
	s.busy, s.freeSince = slices.Delete(s.busy, at, at+1), now
	slot, job := s.slots[step.Slot], step.Job
	switch {
	case step.Kind == Save:
		slot.saved(step, result.Failed)
	case result.Failed:
		slot.spoil(step.Kind == Erase)
		if job != nil {
			job.from, job.source = 0, nil
		}
	case step.Kind == Erase:
		slot.empty()
	case step.Kind == Restore:
		slot.restored(job.Tenant, step.Saved)
		job.source, slot.beside = nil, s.others(slot)
	default:
		s.didRead(step, result.Cached, now.Sub(step.began))
	}
	if job != nil && job.left {
		s.release(job, now)
	}
}

func (s *Scheduler) didRead(step *Step, cached int, took time.Duration) {
	job := step.Job
	if !step.batched && job.Unseen == 0 {
		s.Speeds.observeRead(cached, len(step.Tokens)-cached, took)
	}
	if step.Kind == Answer {
		job.phase = answering
		return
	}
	job.padded = job.padded || len(step.Tokens) <= job.from
	job.from, s.lastSlice = len(step.Tokens), took
}

// Progress reports how many tokens a job's answer has so far.
func (s *Scheduler) Progress(job *Job, tokens int) {
	job.made = tokens
	job.claim = max(job.claim, min(job.size()+tokens+headroom, job.most()))
	job.slot.held = job.size() + max(tokens-1, 0) // the last token is sampled, not stored
	job.slot.beside = max(job.slot.beside, s.others(job.slot))
}

// Leave takes a job out, finished or not. answer is what it generated, where
// that is known and the conversation's next prompt may repeat it.
func (s *Scheduler) Leave(job *Job, answer []int32, now time.Time) {
	if job.left {
		return
	}
	job.left = true
	if job.phase == waiting {
		s.waiting = slices.DeleteFunc(s.waiting, func(other *Job) bool { return other == job })
		return
	}
	// The engine may never have seen this call, and still hold the prompt before.
	// A short one can come again, which a recurrent slot must not be sent.
	if s.Rewind == ToCheckpoint && job.phase == starting && len(job.Tokens) < minSaved {
		job.slot.spoil(false)
	}
	if job.Unseen == 0 && job.made > 0 && len(answer) > 0 {
		job.slot.tokens = slices.Concat(job.Tokens, answer[:min(len(answer), job.made-1)])
	}
	s.busy = slices.DeleteFunc(s.busy, func(step *Step) bool { return step.Job == job && step.Kind == Answer })
	if !slices.ContainsFunc(s.busy, func(step *Step) bool { return step.Job == job }) {
		s.release(job, now)
	}
}

func (s *Scheduler) release(job *Job, now time.Time) {
	s.advance(now)
	job.slot.job, job.slot.used, job.slot.worked = nil, now, s.worked
	s.running = slices.DeleteFunc(s.running, func(other *Job) bool { return other == job })
	if s.holder == job {
		s.holder = nil
	}
}

func (s *Scheduler) advance(now time.Time) {
	if len(s.running) > 0 {
		s.worked += now.Sub(s.seen)
	}
	s.seen = now
}

// Load is a snapshot of an engine's work.
type Load struct {
	Waiting, Running int
	Tokens           int  // held or set aside by running jobs
	Busy             bool // a step is under way
}

// Load returns the current load.
func (s *Scheduler) Load() Load {
	return Load{Waiting: len(s.waiting), Running: len(s.running), Tokens: s.promised(), Busy: len(s.busy) > 0}
}
