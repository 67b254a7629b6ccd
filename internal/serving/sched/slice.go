package sched

import "github.com/evenpace/evenpace/internal/infer"

// minPadDepth is where attention starts to cost more than the weights do.
const minPadDepth = 768

// sliceStep returns a job's next Prefill, or its Generate for the last slice.
func (s *Scheduler) sliceStep(job *Job) *Step {
	if save := s.systemSaveStep(job); save != nil {
		return save
	}
	slot := job.slot
	end := max(s.sliceEnd(job), job.ImagesEnd)
	if s.Rewind == ToCheckpoint {
		end = slot.safeLength(job.Tokens[:end])
		if end == 0 || end < job.ImagesEnd || job.ExtraTokens > 0 && end < len(job.Tokens) {
			return &Step{Kind: Erase, Slot: slot.id, Job: job}
		}
	}
	step := &Step{Kind: Prefill, Slot: slot.id, Job: job, Tokens: job.Tokens[:end]}
	if end == len(job.Tokens) {
		step.Kind = Generate
		step.Others = max(s.others(slot), slot.neighbours)
	}
	if job.onlyTextLeft() {
		step.Expected = s.Speeds.prefillTime(min(job.cached, end-1), end)
	}
	return step
}

// systemSaveStep saves a slot that holds just a system prompt, for other
// conversations to share. Otherwise it returns nil.
func (s *Scheduler) systemSaveStep(job *Job) *Step {
	slot := job.slot
	atSystemEnd := job.phase == prefilling && job.cached == s.systemEnd(job)
	if !atSystemEnd || slot.saveTried || !s.worthSaving(job.Tenant, slot.tokens, slot.held) {
		return nil
	}
	cost, _ := s.Store.Cost(slot.held)
	return &Step{
		Kind: Save, Slot: slot.id, Job: job, Tenant: job.Tenant,
		Tokens: slot.tokens, Prompt: len(slot.tokens), Shared: job.cached <= job.System, Expected: cost,
	}
}

// sliceEnd is the length of the prompt's prefix that the next slice completes.
func (s *Scheduler) sliceEnd(job *Job) int {
	end := len(job.Tokens)
	if job.ExtraTokens > 0 {
		return end
	}
	if s.shouldPad(job) {
		return end - minSlice
	}
	// The checkpoint at this cut is what the conversation is later saved from.
	if cut := end - infer.TurnMargin; s.Rewind == ToCheckpoint && cut >= minSaved && cut > job.cached {
		end = cut
	}
	// When the same prompt comes again, its last token is computed alone.
	if s.Rewind == Anywhere && job.Seeded && end-1 > job.cached {
		end--
	}
	if cut := s.systemEnd(job); cut < end && s.worthCuttingAt(job, cut) {
		end = cut
	}
	size := s.Speeds.sliceSize(job.cached)
	if end-job.cached < size+minSlice {
		return end
	}
	// Each running answer adds a token to the batch.
	size = max(size-s.countDecoding(), minSlice)
	// A remainder too small to be a slice is taken now, since the last slice is the
	// slowest. Equal slices would shorten the longest one as much, but read slower.
	if remainder := (end - job.cached) % size; remainder < minSlice {
		size += remainder
	}
	return job.cached + size
}

// worthCuttingAt reports whether a slice should end with the system prompt, so that it can be saved.
func (s *Scheduler) worthCuttingAt(job *Job, cut int) bool {
	// With full attention, any saved conversation can supply its system prompt,
	// so that is cut off only from a prompt that takes several slices anyway.
	if s.Rewind == Anywhere && job.phase != prefilling && s.fitsOneSlice(job) {
		return false
	}
	return cut-job.cached >= minSlice && s.worthSaving(job.Tenant, job.Tokens[:cut], cut)
}

func (s *Scheduler) countDecoding() (n int) {
	for _, job := range s.running {
		if job.phase == decoding {
			n++
		}
	}
	return n
}

// systemEnd is where the system prompt is cut off. On a CPU it leaves a full batch after it.
func (s *Scheduler) systemEnd(job *Job) int {
	if s.Rewind == ToCheckpoint && job.Answered > 0 {
		return job.question() - infer.TurnMargin // what the next turn shares with a paused answer
	}
	if s.Pad {
		return min(job.System, len(job.Tokens)-minSlice)
	}
	return job.System
}

func (s *Scheduler) fitsOneSlice(job *Job) bool {
	return job.uncached() < s.Speeds.sliceSize(job.cached)+minSlice
}

// shouldPad reports whether to step back, so that a short turn at the end of a
// long conversation is prefilled as one full batch.
func (s *Scheduler) shouldPad(job *Job) bool {
	if !s.Pad || s.Rewind != Anywhere || job.padded || job.Seeded {
		return false
	}
	short := len(job.Tokens)-job.cached < minSlice
	return short && job.cached >= minPadDepth && s.Speeds.paddingPays(job.cached, job.uncached())
}
