package sched

import (
	"slices"
	"time"

	"github.com/evenpace/evenpace/internal/infer"
)

const (
	// The engine makes a checkpoint this far before the end of each call, and
	// may make another a batch earlier. The latest few survive.
	checkpointLead  = 4
	engineBatch     = 512
	checkpointsKept = 3
	unsafeEndsKept  = 32
)

// slot is what we believe one of the engine's slots to hold. The engine
// compares tokens itself, so a wrong belief costs time, not correctness; but
// the tenant must be right.
type slot struct {
	id                int
	job               *Job
	lastUsed          time.Time
	busyTimeAtRelease time.Duration // the scheduler's busyTime at lastUsed

	tenant         string
	tokens         []int32 // the prompt as far as it was prefilled, then the answer
	prompt         int     // the prompt's length, once it is whole
	question       int     // how much of tokens the client sent: a paused answer's prompt has more
	held           int     // tokens in the pool: the prompt's, its images' and the answer's
	neighbours     int     // the most that other slots held while it was filled
	restoredLength int     // tokens that came from a file
	checkpoints    []int   // where there should be one
	unsafeEnds     []int   // where there may be one; see safeLength
	hasExtraTokens bool    // it holds tokens that only the engine knows
	saveTried      bool    // since it last changed
	invalid        bool    // its state is unknown, so it must be erased
}

// reuse is how much of a job's prompt the slot should supply.
func (s *slot) reuse(job *Job, rewind Rewind) int {
	if s.mustErase(job) {
		return 0
	}
	common := infer.CommonPrefix(s.tokens, job.reusable())
	if rewind == Anywhere || common >= s.held {
		return common
	}
	for _, at := range slices.Backward(s.checkpoints) {
		if at <= common {
			return at
		}
	}
	return 0
}

// mustErase reports whether the engine could reuse something that it must not.
func (s *slot) mustErase(job *Job) bool {
	return s.invalid || s.held > 0 && s.tenant != job.Tenant
}

// stablePrefix is the part of the conversation that its next turn begins with.
func (s *slot) stablePrefix() []int32 {
	if s.prompt > 0 {
		return s.tokens[:max(s.prompt-infer.TurnMargin, 0)]
	}
	return s.tokens
}

// continuedBy reports whether a job that keeps that many tokens of the slot is
// its conversation's next turn, or its last one again. A short prompt that only
// resembles it would throw its answer away.
func (s *slot) continuedBy(job *Job, kept int) bool {
	if s.prompt == 0 {
		return kept >= len(s.tokens)
	}
	if kept < s.question-infer.TurnMargin {
		return false
	}
	return kept >= s.question || len(job.Tokens) > s.question+infer.TurnMargin || s.held-kept < minSaved
}

// safeLength returns how much of tokens a slot with checkpoints can be sent.
// Build 9222 aborts on a prompt that ends exactly where the slot's state or one
// of its checkpoints does, since it then has to step back by one token.
func (s *slot) safeLength(tokens []int32) int {
	common := infer.CommonPrefix(s.tokens, tokens)
	n := len(tokens)
	for n > 0 && common >= min(n, len(s.tokens)) && (n == s.held || slices.Contains(s.unsafeEnds, n)) {
		n--
	}
	return n
}

// hold notes that the slot is being filled with tokens, a prefix of the job's.
func (s *slot) hold(job *Job, tokens []int32) {
	common := infer.CommonPrefix(s.tokens, tokens)
	overwritten := func(at int) bool { return at > common }
	checkpoint := len(tokens) - checkpointLead

	s.unsafeEnds = slices.DeleteFunc(s.unsafeEnds, overwritten)
	for _, at := range []int{s.held, checkpoint, checkpoint - engineBatch} {
		if at < len(tokens) {
			s.unsafeEnds = append(lastOf(s.unsafeEnds, unsafeEndsKept), at)
		}
	}
	s.checkpoints = append(slices.DeleteFunc(s.checkpoints, overwritten), max(checkpoint, 0))
	s.checkpoints = lastOf(s.checkpoints, checkpointsKept)

	s.tenant = job.Tenant
	s.tokens = tokens
	s.prompt = 0
	if len(tokens) == len(job.Tokens) {
		s.prompt = len(tokens)
	}
	s.question = min(len(tokens), job.question())
	s.held = len(tokens) + job.ExtraTokens
	s.hasExtraTokens = job.ExtraTokens > 0
	s.saveTried = false
}

func lastOf(positions []int, n int) []int { return positions[max(len(positions)-n, 0):] }

func (s *slot) saved(step *Step, failed bool) {
	switch {
	case step.Trim && failed:
		s.invalidate()
	case step.Trim:
		s.hold(&Job{Tenant: s.tenant}, step.Tokens)
	}
	s.saveTried = true
}

func (s *slot) restored(tenant string, saved Saved) {
	s.empty()
	s.tenant = tenant
	s.tokens = saved.Tokens
	s.held = saved.Length
	s.restoredLength = saved.Length
	if saved.Checkpoint > 0 {
		s.checkpoints = []int{saved.Checkpoint}
	}
	s.saveTried = true
}

// invalidate gives up on what the slot holds. It still takes room until it is erased.
func (s *slot) invalidate() {
	held := s.held
	s.empty()
	s.held = held
	s.invalid = true
}

func (s *slot) empty() { *s = slot{id: s.id, job: s.job, lastUsed: s.lastUsed} }
