package sched

// A full KV pool fails every running stream, so room is set aside ahead of
// need, at two levels. What a job has reserved is kept free for it, by evicting
// idle conversations. Its commitment is what it may come to reserve with no way
// to stop it. Jobs are admitted while all commitments fit.
const (
	firstAnswerReserve = 1024
	headroom           = 512 // a reservation stays this far ahead of its answer
)

// maxSize is the most that a job can come to hold.
func (j *Job) maxSize() int { return max(j.size()+j.MaxAnswer, j.MinReserve) }

func (j *Job) firstReserve() int {
	return min(max(j.size()+firstAnswerReserve, j.MinReserve), j.maxSize())
}

func (j *Job) commitment() int {
	if !j.Preemptible {
		return j.maxSize()
	}
	return max(j.reserved, j.firstReserve())
}

func (s *Scheduler) committed() int { return committed(s.running) }

func committed(jobs []*Job) int {
	total := 0
	for _, job := range jobs {
		total += job.commitment()
	}
	return total
}

// evictStep returns the next step in evicting an idle conversation, when
// reservations need its room or it slows the others.
func (s *Scheduler) evictStep() *Step {
	needed := 0
	var victim *slot
	for _, slot := range s.slots {
		needed += slot.needs()
		idle := slot.job == nil && slot.held > 0
		if idle && (victim == nil || slot.lastUsed.Before(victim.lastUsed)) {
			victim = slot
		}
	}
	if needed <= s.Pool || victim == nil {
		victim = s.costlyIdleSlot()
	}
	if victim == nil {
		return nil
	}
	if step := s.saveStep(victim); step != nil {
		return step
	}
	return &Step{Kind: Erase, Slot: victim.id}
}

// needs is the room that a slot takes, or is about to.
func (s *slot) needs() int {
	switch {
	case s.job == nil:
		return s.held
	case s.job.toRestore != nil:
		return max(s.held, s.job.reserved, s.job.toRestore.Length)
	}
	return max(s.held, s.job.reserved)
}
