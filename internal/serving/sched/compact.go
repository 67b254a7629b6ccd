package sched

import "time"

// Attention steps over the pool up to its last used cell, and a CPU's threads
// share out idle, empty and live cells alike. So an idle conversation slows the
// others, by a quarter on a small model, and so does the gap that it leaves.
// Both are cured by saving and restoring, for work that takes compactFactor
// times as long as that round trip.
const (
	compactFactor = 10
	usualAnswer   = 128 // tokens
	minGap        = 256 // the engine rounds the used cells up to this
	// quickTrip is the longest round trip that may hold up a short prompt.
	quickTrip = 150 * time.Millisecond
)

// costlyIdleSlot returns an idle conversation that should leave the pool, as a
// job is about to start on its own or while there is nothing else to do.
func (s *Scheduler) costlyIdleSlot() *slot {
	job := s.current
	aboutToStart := job != nil && job.phase == admitted
	if len(s.running)+len(s.waiting) > 0 && !aboutToStart {
		return nil
	}
	for _, slot := range s.slots {
		if slot.job != nil || slot.held < minSaved {
			continue
		}
		if s.worthCompacting(slot, job, s.busyTime-slot.busyTimeAtRelease) && s.restorable(slot) {
			return slot
		}
	}
	return nil
}

// closeGap has a job's conversation saved and restored, which moves it to the
// start of the pool, if others have left a gap below it. It returns the save.
func (s *Scheduler) closeGap(job *Job) *Step {
	slot := job.slot
	gap := slot.neighbours - s.others(slot)
	if job.toRestore != nil || job.compacted || gap < minGap || !s.worthCompacting(slot, job, 0) {
		return nil
	}
	reuse := slot.reuse(job, s.Rewind)
	saved, supplied := s.longestSaved(job)
	if step := s.saveStep(slot); step != nil && supplied < reuse {
		return step
	}
	job.compacted = true
	switch {
	case reuse < minGain:
		slot.invalidate()
	case supplied >= reuse && s.committed()+saved.Length <= s.Pool:
		job.toRestore = &saved
	}
	return nil
}

// worthCompacting weighs a slot's round trip against the work already done
// beside it, and that of the job about to start, if there is one.
func (s *Scheduler) worthCompacting(slot *slot, job *Job, work time.Duration) bool {
	if s.Store == nil || s.Rewind != Anywhere { // the other kinds would lose their answer
		return false
	}
	trip, _ := s.Store.Cost(slot.held)
	if job != nil {
		if len(s.running) > 1 || job.Sharing == WhenIdle || job.ExtraTokens > 0 {
			return false
		}
		if trip > quickTrip && s.fitsOneSlice(job) {
			return false
		}
		work += s.Speeds.prefillTime(job.cached, len(job.Tokens))
		work += time.Duration(min(job.MaxAnswer, usualAnswer)) * s.Speeds.TokenTime(len(job.Tokens))
	}
	return work > compactFactor*trip && s.Store.HasSpareBudget()
}

// others is how many tokens the other slots hold.
func (s *Scheduler) others(own *slot) (tokens int) {
	for _, slot := range s.slots {
		tokens += slot.held
	}
	return tokens - own.held
}

func (s *Scheduler) noteNeighbours(slot *slot) {
	slot.neighbours = max(slot.neighbours, s.others(slot))
}
