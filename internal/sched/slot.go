package sched

import (
	"slices"
	"time"

	"github.com/evenpace/evenpace/internal/infer"
)

const (
	// The engine keeps a checkpoint this far before the end of each call, and
	// the latest few survive.
	checkpointLead  = 4
	checkpointsKept = 3
	engineBatch     = 512
	edgesKept       = 32
)

// slot is what we believe one of the engine's slots to hold. The engine
// compares tokens itself, so a wrong belief costs time, not correctness; but
// the tenant must be right.
type slot struct {
	id     int
	job    *Job
	used   time.Time
	worked time.Duration // the scheduler's, at that time

	tenant      string
	tokens      []int32 // the prompt as far as it was read, then the answer
	prompt      int     // its length, once it is whole
	held        int     // tokens in the pool: the prompt's, its images' and the answer's
	beside      int     // the most that other slots held while it was filled
	floor       int     // tokens that came from a file
	checkpoints []int   // where there should be one
	edges       []int   // where there may be one
	opaque      bool    // it holds tokens that we cannot see
	offered     bool    // to the shelf, since it last changed
	spoiled     bool    // its state is unknown, so it must be erased
}

// reuse is how much of a job's prompt the slot should supply. The engine
// always reads the last token itself.
func (s *slot) reuse(job *Job, rewind Rewind) int {
	if s.mustErase(job) {
		return 0
	}
	common := infer.CommonPrefix(s.tokens, job.stem())
	if rewind == ToCheckpoint && common < s.held {
		for _, at := range slices.Backward(s.checkpoints) {
			if at <= common {
				return at
			}
		}
		return 0
	}
	return common
}

// mustErase reports whether the engine could reuse something that it must not.
func (s *slot) mustErase(job *Job) bool {
	return s.spoiled || s.held > 0 && s.tenant != job.Tenant
}

// keepable is the part of the conversation that its next turn begins with.
func (s *slot) keepable() []int32 {
	if s.prompt > 0 {
		return s.tokens[:max(s.prompt-infer.TurnMargin, 0)]
	}
	return s.tokens
}

// continuedBy reports whether a job that keeps surviving tokens of the slot is
// its conversation's next turn, or its last one again. A short prompt that only
// resembles it would throw its answer away.
func (s *slot) continuedBy(job *Job, surviving int) bool {
	return surviving >= len(s.keepable()) &&
		(surviving >= s.prompt || len(job.Tokens) > s.prompt+infer.TurnMargin || s.held-surviving < minSaved)
}

// safeLength returns how much of tokens a recurrent slot can be sent. Some
// builds abort on a prompt that ends exactly where the slot's state or one of
// its checkpoints does, since they then have to step back by one token.
func (s *slot) safeLength(tokens []int32) int {
	n, common := len(tokens), infer.CommonPrefix(s.tokens, tokens)
	for n > 0 && common >= min(n, len(s.tokens)) && (n == s.held || slices.Contains(s.edges, n)) {
		n--
	}
	return n
}

func (s *slot) hold(job *Job, tokens []int32) {
	common := infer.CommonPrefix(s.tokens, tokens)
	s.edges = slices.DeleteFunc(s.edges, func(at int) bool { return at > common })
	for _, at := range []int{s.held, len(tokens) - checkpointLead, len(tokens) - checkpointLead - engineBatch} {
		if at < len(tokens) {
			s.edges = append(s.edges[max(len(s.edges)-edgesKept, 0):], at)
		}
	}
	s.checkpoints = append(slices.DeleteFunc(s.checkpoints, func(at int) bool { return at > common }), max(len(tokens)-checkpointLead, 0))
	s.checkpoints = s.checkpoints[max(len(s.checkpoints)-checkpointsKept, 0):]
	if s.tenant, s.tokens, s.prompt = job.Tenant, tokens, 0; len(tokens) == len(job.Tokens) {
		s.prompt = len(tokens)
	}
	s.held, s.opaque = len(tokens)+job.Unseen, job.Unseen > 0
	s.offered = false
}

func (s *slot) saved(step *Step, failed bool) {
	switch {
	case step.Trim && failed:
		s.spoil(false)
	case step.Trim:
		s.hold(&Job{Tenant: s.tenant}, step.Tokens)
	}
	s.offered = true
}

func (s *slot) restored(tenant string, saved Saved) {
	s.empty()
	s.tenant, s.tokens, s.held, s.floor = tenant, saved.Tokens, saved.Length, saved.Length
	s.offered = true
}

// spoil gives up on what the slot holds. Where even erasing failed, its tokens
// no longer count, so that making room does not try the same slot for ever.
func (s *slot) spoil(erasing bool) {
	held := s.held
	s.empty()
	if s.spoiled = true; !erasing {
		s.held = held
	}
}

func (s *slot) empty() { *s = slot{id: s.id, job: s.job, used: s.used} }
