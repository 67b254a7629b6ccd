package sched

import "time"

// Attention steps over the pool up to its last used cell, and a CPU's threads
// share out idle, empty and live cells alike. So an idle conversation slows the
// others, by a quarter on a small model, and so does the gap that it leaves.
// Both are cured through the shelf, for work that takes tidyFactor times as long
// as the round trip.
const (
	tidyFactor  = 10
	usualAnswer = 128 // tokens
	minGap      = 256 // the engine rounds the used cells up to this
	// quickTrip is the longest round trip that may hold up a short prompt.
	quickTrip = 150 * time.Millisecond
)

// burden returns an idle conversation that should leave the pool, as a job is
// about to start on its own or while there is nothing else to do.
func (s *Scheduler) burden() *slot {
	job := s.holder
	if len(s.running)+len(s.waiting) > 0 && (job == nil || job.phase != moving) {
		return nil
	}
	for _, slot := range s.slots {
		if slot.job == nil && slot.held >= minSaved && s.worthTidying(slot, job, s.worked-slot.worked) && s.canReturn(slot) {
			return slot
		}
	}
	return nil
}

// closeGap has a job's conversation saved and restored, which moves it to the
// start of the pool, if others have left a gap below it. It returns the save.
func (s *Scheduler) closeGap(job *Job) *Step {
	slot := job.slot
	if job.source != nil || job.tidied || slot.beside-s.others(slot) < minGap || !s.worthTidying(slot, job, 0) {
		return nil
	}
	reuse := slot.reuse(job, s.Rewind)
	saved, supplied := s.longestSaved(job)
	if step := s.saveStep(slot); step != nil && supplied < reuse {
		return step
	}
	job.tidied = true
	switch {
	case reuse < minGain:
		slot.spoil(false)
	case supplied >= reuse && s.promised()+saved.Length <= s.Pool:
		job.source = &saved
	}
	return nil
}

// worthTidying weighs a slot's round trip against work already done beside it,
// and that of the job about to start, if there is one.
func (s *Scheduler) worthTidying(slot *slot, job *Job, work time.Duration) bool {
	if s.Shelf == nil || s.Rewind != Anywhere { // the other kinds would lose their answer
		return false
	}
	trip, _ := s.Shelf.Cost(slot.held)
	if job != nil {
		if len(s.running) > 1 || job.Shy || job.Unseen > 0 || trip > quickTrip && s.fitsOneSlice(job) {
			return false
		}
		work += s.Speeds.readTime(job.from, len(job.Tokens))
		work += time.Duration(min(job.MaxAnswer, usualAnswer)) * s.Speeds.TokenTime(len(job.Tokens))
	}
	return work > tidyFactor*trip && s.Shelf.Roomy()
}

// others is how many tokens the other slots hold.
func (s *Scheduler) others(own *slot) (tokens int) {
	for _, slot := range s.slots {
		tokens += slot.held
	}
	return tokens - own.held
}
