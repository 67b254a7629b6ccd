package sched

import "time"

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
	inPrefill := 0
	for _, job := range s.running {
		if job.phase == batching {
			return job
		}
		if job.phase != prefilling {
			continue
		}
		inPrefill++
		shortest = shorter(shortest, job)
		if job.skipped >= maxSkips && (overdue == nil || job.skipped > overdue.skipped) {
			overdue = job
		}
	}
	if overdue != nil {
		return overdue
	}
	next := s.chooseWaiting(inPrefill < min(maxPrefilling, max(s.Slots-1, 1)))
	if next != nil && next.skipped >= maxOvertakes {
		return next
	}
	return shorter(shortest, next)
}

// chooseWaiting picks the job to admit next. Once the oldest is overdue, no other is.
func (s *Scheduler) chooseWaiting(mayBeLong bool) (next *Job) {
	for i, job := range s.waiting {
		overdue := i == 0 && job.skipped >= maxOvertakes
		if s.admissible(job) && (overdue || mayBeLong || s.fitsOneSlice(job)) {
			next = shorter(next, job)
		}
		if overdue {
			break
		}
	}
	return next
}

// shorter prefers a, and takes nil for no job.
func shorter(a, b *Job) *Job {
	if a == nil || b != nil && b.uncached() < a.uncached() {
		return b
	}
	return a
}

func (s *Scheduler) admissible(job *Job) bool {
	if len(s.running) == 0 {
		return true
	}
	wantsIdleEngine := job.Sharing == Exclusive || job.Sharing == WhenIdle && job.skipped < whenIdleOvertakes
	if wantsIdleEngine || s.running[0].exclusive {
		return false
	}
	return len(s.running) < s.Slots && s.committed()+job.commitment() <= s.Pool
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
