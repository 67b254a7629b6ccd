package sched

import "github.com/evenpace/evenpace/internal/infer"

// minPadDepth is where attention starts to cost more than the weights do.
const minPadDepth = 768

// readStep returns a job's next slice, or the real call for the last one.
func (s *Scheduler) readStep(job *Job) *Step {
	slot := job.slot
	if job.phase == reading && job.from == s.systemCut(job) && !slot.offered && s.worthSaving(job.Tenant, slot.tokens, slot.held) {
		cost, _ := s.Shelf.Cost(slot.held)
		return &Step{Kind: Save, Slot: slot.id, Job: job, Tenant: job.Tenant, Tokens: slot.tokens, Prompt: len(slot.tokens), Shared: true, Expected: cost}
	}
	to := s.sliceEnd(job)
	if s.Rewind == ToCheckpoint {
		if to = slot.safeLength(job.Tokens[:to]); to == 0 {
			return &Step{Kind: Erase, Slot: slot.id, Job: job}
		}
	}
	step := &Step{Kind: Read, Slot: slot.id, Job: job, Tokens: job.Tokens[:to]}
	if to == len(job.Tokens) {
		step.Kind, step.Others = Answer, max(s.others(slot), slot.beside)
	}
	if job.Unseen == 0 {
		step.Expected = s.Speeds.readTime(min(job.from, to-1), to)
	}
	return step
}

func (s *Scheduler) sliceEnd(job *Job) int {
	end := len(job.Tokens)
	if job.Unseen > 0 {
		return end
	}
	if s.shouldPad(job) {
		return end - minSlice
	}
	// The checkpoint at this cut is what the conversation is later saved from.
	if cut := end - infer.TurnMargin; s.Rewind == ToCheckpoint && cut >= minSaved && cut > job.from {
		end = cut
	}
	// With full attention, any saved conversation can supply its system prompt,
	// so that is cut off only from a prompt that takes several slices anyway.
	if cut := s.systemCut(job); cut > job.from && cut < end && (s.Rewind != Anywhere || job.phase == reading || !s.fitsOneSlice(job)) &&
		s.worthSaving(job.Tenant, job.Tokens[:cut], cut) && cut-job.from >= minSlice {
		end = cut
	}
	if size := s.Speeds.sliceSize(job.from); end-job.from >= size+minSlice {
		// Each running answer adds a token to the batch.
		size = max(size-s.answering(), minSlice)
		// A remainder too small to be a slice is read now, since the last slice is the slowest.
		if odd := (end - job.from) % size; odd < minSlice {
			size += odd
		}
		return job.from + size
	}
	return end
}

func (s *Scheduler) answering() (n int) {
	for _, job := range s.running {
		if job.phase == answering {
			n++
		}
	}
	return n
}

func (s *Scheduler) systemCut(job *Job) int {
	if s.Pad {
		return min(job.System, len(job.Tokens)-minSlice)
	}
	return job.System
}

func (s *Scheduler) fitsOneSlice(job *Job) bool {
	return job.unread() < s.Speeds.sliceSize(job.from)+minSlice
}

// shouldPad reports whether to step back, so that a short turn at the end of a
// long conversation is read as one full batch.
func (s *Scheduler) shouldPad(job *Job) bool {
	back := len(job.Tokens) - minSlice
	if !s.Pad || job.padded || job.from <= back || job.from < minPadDepth {
		return false
	}
	if s.Rewind == ToCheckpoint {
		return false
	}
	return s.Speeds.paddingPays(job.from, job.unread())
}
