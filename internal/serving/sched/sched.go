// Package sched decides which request gets which slot and the engine's next
// turn, and keeps the count of tokens in the KV pool. It is pure policy: events
// come in through its methods and Steps come out of Next, with no I/O,
// goroutine or clock.
//
// An engine has one thread that prefills prompts, saves and restores, and
// answers advance only between its batches. So one Step runs at a time, and
// each is short.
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
	// SavesCheckpoints is true where a saved slot keeps its checkpoints.
	SavesCheckpoints bool
	// Pad allows prefilling cached tokens again to fill a batch: CPU attention
	// has a much faster kernel for batches of minSlice and more.
	Pad    bool
	Store  Store // nil where conversations are not saved
	Speeds *Speeds
}

// Store is the index of saved conversations.
type Store interface {
	// Longest returns the tenant's saved conversation that supplies the most of
	// tokens, and how many. With none, that is zero.
	Longest(tenant string, tokens []int32) (Saved, int)
	// Cost is how long saving that many tokens and restoring them takes, and
	// whether there is a budget left to write them.
	Cost(tokens int) (time.Duration, bool)
	// HasSpareBudget reports whether saves that could be done without are allowed.
	HasSpareBudget() bool
}

// Saved is a saved conversation.
type Saved struct {
	ID         string
	Tokens     []int32
	Length     int // what the file holds, which may be more
	Checkpoint int // as in the Step that saved it
}

// Scheduler is the state of one engine. It is not safe for concurrent use.
type Scheduler struct {
	Config
	slots    []*slot
	waiting  []*Job // oldest first
	running  []*Job // those with a slot, oldest first
	inFlight []*Step
	// current has the engine from the first step that prepares its slot until
	// its first slice, so that no other job comes in between.
	current *Job

	draining bool
	lastTurn time.Time // when a long answer last gave its slot to another

	lastSlice   time.Duration // how long it took
	lastStepEnd time.Time
	// busyTime is for how long there have been running jobs, up to lastTick.
	busyTime time.Duration
	lastTick time.Time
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
func (s *Scheduler) Submit(job *Job, now time.Time) {
	job.cached = s.knownPrefix(job)
	job.since = now
	s.waiting = append(s.waiting, job)
}

// Drain has every job preempted as soon as it can be, for an engine that must stop.
func (s *Scheduler) Drain() { s.draining = true }

// Next returns a step to start now, or nil. Call it until nil after every
// event. With nil, a time that is not zero is when to ask again.
func (s *Scheduler) Next(now time.Time) (*Step, time.Time) {
	s.tick(now)
	if step := s.preemptStep(now); step != nil {
		return step, time.Time{}
	}
	if slices.ContainsFunc(s.inFlight, func(step *Step) bool { return step.Kind != Generate }) {
		return nil, time.Time{}
	}
	var wake time.Time
	step := s.evictStep()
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
	s.inFlight = append(s.inFlight, step)
	for _, other := range s.inFlight {
		other.batched = len(s.inFlight) > 1
	}
	job := step.Job
	if step.Kind == Save && s.current != nil && s.current.toRestore != nil {
		step.Keep = s.current.toRestore.ID
	}
	if job == nil {
		return
	}
	s.current = job
	if step.Kind != Prefill && step.Kind != Generate {
		return
	}
	if len(step.Tokens) > job.cached {
		s.endTurn(job)
	}
	if job.phase != prefilling {
		job.since = now
	}
	job.phase = prefilling
	if step.Kind == Generate {
		job.phase = lastSlice
	}
	job.slot.hold(job, step.Tokens)
	s.noteNeighbours(job.slot)
}

// Done reports the end of a step.
func (s *Scheduler) Done(step *Step, result Result, now time.Time) {
	at := slices.Index(s.inFlight, step)
	if at < 0 {
		return
	}
	s.inFlight = slices.Delete(s.inFlight, at, at+1)
	s.lastStepEnd = now
	slot := s.slots[step.Slot]
	job := step.Job
	switch {
	case step.Kind == Save:
		slot.saved(step, result.Failed)
	case result.Failed:
		slot.invalidate()
		if step.Kind == Erase {
			slot.held = 0 // or making room would try the same slot for ever
		}
		if job != nil {
			job.cached = 0
			job.toRestore = nil
		}
		if step.Kind == Restore {
			s.tryNextSaved(job)
		}
	case step.Kind == Erase:
		slot.empty()
	case step.Kind == Restore:
		slot.restored(job.Tenant, step.Saved)
		s.noteNeighbours(slot)
		job.toRestore = nil
	default:
		s.prefilled(step, result.Cached, now)
	}
	if job != nil && job.left {
		s.release(job, now)
	}
}

func (s *Scheduler) prefilled(step *Step, cached int, now time.Time) {
	job := step.Job
	took := now.Sub(step.began)
	if !step.batched && job.onlyTextLeft() {
		s.Speeds.observePrefill(cached, len(step.Tokens)-cached, took)
	}
	if step.Kind == Generate {
		job.phase = decoding
		job.since = now
		return
	}
	if len(step.Tokens) <= job.cached {
		job.padded = true
	}
	job.cached = len(step.Tokens)
	s.lastSlice = took
}

// Progress reports how many tokens a job has generated, and whether its answer
// is now inside a tool call.
func (s *Scheduler) Progress(job *Job, tokens int, inCall bool) {
	job.inCall = inCall
	job.generated = tokens
	job.reserved = max(job.reserved, min(job.size()+tokens+headroom, job.maxSize()))
	job.slot.held = job.size() + max(tokens-1, 0) // the last token is sampled, not stored
	s.noteNeighbours(job.slot)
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
	// A short one can come again, and see safeLength for what that would do.
	if s.Rewind == ToCheckpoint && job.phase == lastSlice && len(job.Tokens) < minSaved {
		job.slot.invalidate()
	}
	if job.ExtraTokens == 0 && job.generated > 0 && len(answer) > 0 {
		job.slot.tokens = slices.Concat(job.Tokens, answer[:min(len(answer), job.generated-1)])
	}
	s.inFlight = slices.DeleteFunc(s.inFlight, func(step *Step) bool { return step.Job == job && step.Kind == Generate })
	if !slices.ContainsFunc(s.inFlight, func(step *Step) bool { return step.Job == job }) {
		s.release(job, now)
	}
}

func (s *Scheduler) release(job *Job, now time.Time) {
	s.tick(now)
	job.slot.job = nil
	job.slot.lastUsed = now
	job.slot.busyTimeAtRelease = s.busyTime
	s.running = slices.DeleteFunc(s.running, func(other *Job) bool { return other == job })
	if s.current == job {
		s.current = nil
	}
}

func (s *Scheduler) tick(now time.Time) {
	if len(s.running) > 0 {
		s.busyTime += now.Sub(s.lastTick)
	}
	s.lastTick = now
}

// Batched reports whether the step shared the engine with another prompt.
func (step *Step) Batched() bool { return step.batched }

// Load is a snapshot of an engine's work.
type Load struct {
	Waiting, Running int
	Tokens           int  // held or reserved by running jobs
	Busy             bool // a step is under way
}

// Load returns the current load.
func (s *Scheduler) Load() Load {
	return Load{Waiting: len(s.waiting), Running: len(s.running), Tokens: s.committed(), Busy: len(s.inFlight) > 0}
}
