package sched

import (
	"math"
	"slices"
	"time"

	"github.com/evenpace/evenpace/internal/infer"
)

const (
	// A conversation that can be restored is this much cheaper to displace than
	// one that must be prefilled again.
	restorableDiscount = 16
	// Most requests too brief to save, such as titles, never get a second turn.
	briefDiscount = 4
	// halfLife is how fast an idle conversation becomes cheaper to displace.
	halfLife = 2 * time.Minute
	// maxRestores is how many saved conversations are tried for one job.
	maxRestores = 3
)

// knownPrefix estimates what a new job will not have to prefill.
func (s *Scheduler) knownPrefix(job *Job) int {
	_, known := s.longestSaved(job)
	for _, slot := range s.slots {
		known = max(known, slot.reuse(job, s.Rewind))
	}
	return known
}

// admit moves a job from the queue to a slot.
func (s *Scheduler) admit(job *Job, now time.Time) {
	s.chooseSlot(job, now)
	job.slot.job = job
	job.phase = admitted
	job.reserved = job.firstReserve()
	job.skipped = 0
	job.exclusive = job.Sharing != Shared && len(s.running) == 0
	s.overtake(job)
	s.running = append(s.running, job)
}

// overtake takes a job out of the queue, ahead of those that are older.
func (s *Scheduler) overtake(job *Job) {
	at := slices.Index(s.waiting, job)
	for _, older := range s.waiting[:at] {
		older.skipped++
	}
	s.waiting = slices.Delete(s.waiting, at, at+1)
}

// chooseSlot takes the free slot where the least has to be prefilled, now for
// the job and later for the conversation that it displaces.
func (s *Scheduler) chooseSlot(job *Job, now time.Time) {
	saved, supplied := s.longestThatFits(job)
	least := math.Inf(1)
	for _, slot := range s.slots {
		if slot.job != nil {
			continue
		}
		var toRestore *Saved
		cached := slot.reuse(job, s.Rewind)
		cost := 0.0
		if s.worthRestoring(saved, cached, supplied) {
			toRestore = &saved
			cached = supplied
			cost = minGain
		}
		cost += float64(len(job.Tokens)-cached) + s.displacementCost(slot, job, toRestore, now)
		if cost < least || cost == least && slot.lastUsed.Before(job.slot.lastUsed) {
			least = cost
			job.slot = slot
			job.cached = cached
			job.toRestore = toRestore
		}
	}
}

// longestThatFits returns the job's best saved conversation if the pool has room for it.
func (s *Scheduler) longestThatFits(job *Job) (Saved, int) {
	saved, supplied := s.longestSaved(job)
	others := 0
	for _, other := range s.running {
		if other != job {
			others += max(other.commitment(), other.slot.needs()) // it may have restored more than it keeps
		}
	}
	if others+saved.Length > s.Pool {
		return Saved{}, 0
	}
	return saved, supplied
}

// tryNextSaved follows a failed restore, whose file the store has dropped.
func (s *Scheduler) tryNextSaved(job *Job) {
	job.restoresFailed++
	saved, supplied := s.longestThatFits(job)
	if job.restoresFailed < maxRestores && s.worthRestoring(saved, 0, supplied) {
		job.toRestore = &saved
		job.cached = supplied
	}
}

// surviving is how much of a slot's conversation lives on in the job.
func surviving(slot *slot, job *Job, toRestore *Saved) int {
	if toRestore != nil || slot.mustErase(job) {
		return 0
	}
	return infer.CommonPrefix(slot.tokens, job.Tokens)
}

// displacementCost is how many tokens a slot's conversation is likely to
// prefill again if the job takes its slot.
func (s *Scheduler) displacementCost(slot *slot, job *Job, toRestore *Saved, now time.Time) float64 {
	kept := surviving(slot, job, toRestore)
	if slot.continuedBy(job, kept) {
		return 0
	}
	lost := float64(slot.held - kept)
	switch {
	case slot.held < minSaved:
		lost /= briefDiscount
	case s.restorable(slot):
		lost /= restorableDiscount
	}
	return lost * math.Exp2(-float64(now.Sub(slot.lastUsed))/float64(halfLife))
}

// prepareStep returns what must happen to a job's slot before its first slice, or nil.
func (s *Scheduler) prepareStep(job *Job) *Step {
	slot := job.slot
	kept := surviving(slot, job, job.toRestore)
	displaces := !slot.continuedBy(job, kept) && slot.held-kept >= minGain
	var save *Step
	// The next turn may leave this answer out. By then, continuing it has pushed
	// out the checkpoint where it began.
	losesCheckpoint := s.Rewind == ToCheckpoint && job.Answered > 0 && slot.question == slot.prompt
	if (displaces || losesCheckpoint) && !job.compacted {
		save = s.saveStep(slot)
	}
	if save == nil {
		save = s.closeGap(job)
	}
	switch {
	case save != nil:
		save.Job = job
		return save
	case job.toRestore != nil:
		cost, _ := s.Store.Cost(job.toRestore.Length)
		return &Step{Kind: Restore, Slot: slot.id, Job: job, Saved: *job.toRestore, Expected: cost}
	case slot.mustErase(job):
		return &Step{Kind: Erase, Slot: slot.id, Job: job}
	}
	job.cached = slot.reuse(job, s.Rewind)
	return nil
}
