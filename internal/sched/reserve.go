package sched

import "slices"

// A full KV pool fails every running stream, so room is set aside ahead of
// need, at two levels. A job's claim is room that is kept free for it; idle
// conversations are evicted to honour claims. Its promise is what it may come
// to claim with no way to stop it; jobs are admitted while promises fit.
const (
	firstAnswerClaim = 1024
	headroom         = 512 // a claim stays this far ahead of its answer
)

func (j *Job) size() int       { return len(j.Tokens) + j.Unseen }
func (j *Job) most() int       { return max(j.size()+j.MaxAnswer, j.Reserve) }
func (j *Job) firstClaim() int { return min(max(j.size()+firstAnswerClaim, j.Reserve), j.most()) }

func (j *Job) promise() int {
	if !j.Pausable {
		return j.most()
	}
	return max(j.claim, j.firstClaim())
}

func (s *Scheduler) promised() int {
	total := 0
	for _, job := range s.running {
		total += job.promise()
	}
	return total
}

// overflow returns the youngest answer that can be paused, when growing
// answers have outrun the pool.
func (s *Scheduler) overflow() *Job {
	if s.promised() <= s.Pool || slices.ContainsFunc(s.running, func(job *Job) bool { return job.phase == pausing }) {
		return nil
	}
	for _, job := range slices.Backward(s.running) {
		if job.Pausable && job.phase == answering {
			return job
		}
	}
	return nil
}

// makeRoom returns the next step in evicting an idle conversation, when claims
// need its room or it has become a burden.
func (s *Scheduler) makeRoom() *Step {
	needed := 0
	var victim *slot
	for _, slot := range s.slots {
		needed += slot.needs()
		if slot.job == nil && slot.held > 0 && (victim == nil || slot.used.Before(victim.used)) {
			victim = slot
		}
	}
	if needed <= s.Pool || victim == nil {
		victim = s.burden()
	}
	if victim == nil {
		return nil
	}
	if step := s.saveStep(victim); step != nil {
		return step
	}
	return &Step{Kind: Erase, Slot: victim.id}
}

func (s *slot) needs() int {
	switch {
	case s.job == nil:
		return s.held
	case s.job.source != nil:
		return max(s.held, s.job.claim, s.job.source.Length)
	}
	return max(s.held, s.job.claim)
}
