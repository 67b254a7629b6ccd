package sched

import (
	"slices"
	"time"
)

// Short work goes first, within bounds that let everything finish.
const (
	maxSkips          = 4  // turns that a half-prefilled prompt lets pass
	maxOvertakes      = 16 // later arrivals that may be admitted before a waiting job
	whenIdleOvertakes = 2  // after which a WhenIdle job stops waiting for an idle engine
	slicesTogether    = 2
	maxPrefilling     = 2 // half-prefilled prompts, so that slots remain for short ones

	// After a slice, answers get the engine to themselves for a share of its
	// time: more for a young answer, which may be about to end.
	youngAnswer = 32
	youngShare  = 1.0
	streamShare = 0.25
)

// nextTurn returns the next step of the job whose turn it is.
func (s *Scheduler) nextTurn(now time.Time) (*Step, time.Time) {
	job := s.current
	if job == nil {
		job = s.choose()
	}
	if job == nil {
		return nil, time.Time{}
	}
	if job.phase == waiting {
		s.admit(job, now)
		s.current = job
		if step := s.evictStep(); step != nil {
			return step, time.Time{}
		}
	}
	if job.phase == admitted {
		if step := s.prepareStep(job); step != nil {
			return step, time.Time{}
		}
	}
	canWait := job.phase == prefilling && job != s.current && job.skipped < maxSkips
	if wake := s.decodeTurnEnds(); canWait && now.Before(wake) {
		return nil, wake
	}
	step := s.sliceStep(job)
	// Saves and restores cannot overlap a batch, so those of all who could share
	// this one are done first.
	if job.phase == admitted && step.Kind == Generate && len(s.inFlight) == 0 {
		if next := s.chooseWaiting(false); next != nil && s.fitsOneSlice(next) && s.fitTogether(job, next) {
			job.phase = batching
			s.current = next
			return s.nextTurn(now)
		}
	}
	return step, time.Time{}
}

// choose picks the job with the least left to prefill, unless one is overdue.
func (s *Scheduler) choose() *Job {
	var shortest, overdue *Job
	for _, job := range s.running {
		if job.phase == batching {
			return job
		}
		if job.phase != prefilling {
			continue
		}
		shortest = shorter(shortest, job)
		if job.skipped >= maxSkips && (overdue == nil || job.skipped > overdue.skipped) {
			overdue = job
		}
	}
	if overdue != nil {
		return overdue
	}
	next := s.chooseWaiting(s.takesLongPrompt())
	if next != nil && next.overdue() {
		return next
	}
	return shorter(shortest, next)
}

// takesLongPrompt reports whether another prompt of several slices may be admitted.
func (s *Scheduler) takesLongPrompt() bool {
	inPrefill := 0
	for _, job := range s.running {
		if job.phase == prefilling {
			inPrefill++
		}
	}
	return inPrefill < min(maxPrefilling, max(s.Slots-1, 1))
}

// overdue reports whether a waiting job may be overtaken no more.
func (j *Job) overdue() bool { return j.skipped >= maxOvertakes }

// chooseWaiting picks the job to admit next.
func (s *Scheduler) chooseWaiting(mayBeLong bool) *Job {
	return s.chooseAmongWaiting(mayBeLong, func(job *Job) bool {
		lacks := s.lacks(job, s.running)
		if lacks != NoShortage {
			job.Lacked = lacks
		}
		return lacks == NoShortage
	})
}

// chooseAmongWaiting picks the new job with the least to prefill. Paused answers
// come in the order of the queue, after short new jobs. Once the oldest job is
// overdue, no other is picked.
func (s *Scheduler) chooseAmongWaiting(mayBeLong bool, eligible func(*Job) bool) *Job {
	var fresh, paused *Job
	pausedIsOlder := false
	for i, job := range s.waiting {
		if i == 0 && job.overdue() {
			if eligible(job) {
				return job
			}
			return nil
		}
		switch {
		case !eligible(job) || !mayBeLong && !s.fitsOneSlice(job):
		case !job.Resumed:
			fresh = shorter(fresh, job)
		case paused == nil:
			paused = job
			pausedIsOlder = fresh == nil
		}
	}
	if fresh == nil || pausedIsOlder && !s.fitsOneSlice(fresh) {
		return paused
	}
	return fresh
}

// shorter prefers a, and takes nil for no job.
func shorter(a, b *Job) *Job {
	if a == nil || b != nil && b.uncached() < a.uncached() {
		return b
	}
	return a
}

// lacks returns what keeps a job from running beside others.
func (s *Scheduler) lacks(job *Job, others []*Job) Shortage {
	wantsIdleEngine := job.Sharing == Exclusive || job.Sharing == WhenIdle && job.skipped < whenIdleOvertakes
	hasSlot := len(others) < s.Slots
	switch {
	case len(others) == 0:
		return NoShortage
	case wantsIdleEngine || others[0].exclusive:
		return NotAlone
	case hasSlot && committed(others)+job.commitment() <= s.Pool:
		return NoShortage
	case !slices.ContainsFunc(others, func(other *Job) bool { return other.Preemptible }):
		return Unpausable
	case hasSlot:
		return NoRoom
	}
	return NoSlot
}

// endTurn ages the jobs that did not get this turn.
func (s *Scheduler) endTurn(job *Job) {
	for _, other := range s.running {
		other.skipped++
	}
	job.skipped = 0
	s.current = nil
}

// decodeTurnEnds is until when running answers have the engine to themselves.
func (s *Scheduler) decodeTurnEnds() time.Time {
	share := 0.0
	for _, job := range s.running {
		switch {
		case job.phase != decoding:
		case job.generated < youngAnswer:
			share = youngShare
		default:
			share = max(share, streamShare)
		}
	}
	return s.lastStepEnd.Add(time.Duration(share * float64(s.lastSlice)))
}

// fitsBatch reports whether a step may start now. Only Generate steps may
// overlap, so that the engine prefills their prompts in one batch.
func (s *Scheduler) fitsBatch(step *Step) bool {
	if len(s.inFlight) == 0 {
		return true
	}
	return step.Kind == Generate && (step.Job.phase == batching || s.fitTogether(step.Job))
}

// fitTogether reports whether jobs, with those already in the batch, make at
// most one slice; or a few, while hardly an answer has to wait for them.
func (s *Scheduler) fitTogether(jobs ...*Job) bool {
	for _, job := range s.running {
		if job.phase == batching || job.phase == lastSlice {
			jobs = append(jobs, job)
		}
	}
	var tokens, depth int
	for _, job := range jobs {
		tokens += job.uncached()
		depth = max(depth, job.cached)
	}
	size := s.Speeds.sliceSize(depth)
	if s.countDecoding() <= 1 {
		size *= slicesTogether
	}
	return tokens <= size+minSlice
}
