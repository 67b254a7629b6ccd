package sched

import "time"

const (
	minSaved = 128 // a shorter conversation is not worth a file
	minGain  = 16  // nor are fewer new tokens than this worth writing or restoring one
)

// Unsaved returns the steps that save every idle conversation worth keeping,
// for an engine that is about to stop.
func (s *Scheduler) Unsaved() []*Step {
	var steps []*Step
	for _, slot := range s.slots {
		if step := s.saveStep(slot); step != nil && slot.job == nil {
			steps = append(steps, step)
		}
	}
	return steps
}

// saveStep returns the step that saves a slot, or nil where that would not pay.
func (s *Scheduler) saveStep(slot *slot) *Step {
	if slot.saveTried || slot.hasExtraTokens {
		return nil
	}
	tokens := s.toSave(slot)
	trim := s.mustTrim() && slot.prompt > 0
	if trim {
		tokens = tokens[:slot.safeLength(tokens)]
	}
	if trim && len(tokens) <= slot.restoredLength || !s.worthSaving(slot.tenant, tokens, slot.held) {
		return nil
	}
	step := &Step{Kind: Save, Slot: slot.id, Tenant: slot.tenant, Tokens: tokens, Prompt: min(slot.question, len(tokens)), Trim: trim}
	if s.Rewind == ToCheckpoint && !trim && slot.prompt > 0 {
		step.Checkpoint = len(slot.stablePrefix())
	}
	step.Expected, _ = s.Store.Cost(slot.held)
	return step
}

// mustTrim reports whether a saved slot is good only for a prompt that begins
// with all of it. It is then saved at a point that the next turn will extend.
func (s *Scheduler) mustTrim() bool { return s.Rewind == ToCheckpoint && !s.SavesCheckpoints }

// toSave is what a save of the slot would keep.
func (s *Scheduler) toSave(slot *slot) []int32 {
	if !s.mustTrim() {
		return slot.tokens
	}
	return slot.stablePrefix()
}

// restorable reports whether a slot's conversation is saved, or would be if it were displaced.
func (s *Scheduler) restorable(slot *slot) bool {
	if s.saveStep(slot) != nil {
		return true
	}
	tokens := s.toSave(slot)
	return len(tokens) >= minSaved && s.savedPrefix(slot.tenant, tokens) > len(tokens)-minGain
}

func (s *Scheduler) longestSaved(job *Job) (Saved, int) {
	if s.Store == nil || job.ExtraTokens > 0 {
		return Saved{}, 0
	}
	return s.Store.Longest(job.Tenant, job.reusable())
}

// savedPrefix is how many of tokens the store has already.
func (s *Scheduler) savedPrefix(tenant string, tokens []int32) int {
	if s.Store == nil {
		return 0
	}
	_, common := s.Store.Longest(tenant, tokens)
	return common
}

func (s *Scheduler) worthSaving(tenant string, tokens []int32, held int) bool {
	if s.Store == nil || len(tokens) < minSaved {
		return false
	}
	cost, allowed := s.Store.Cost(held)
	return allowed && s.beatsPrefill(cost, s.savedPrefix(tenant, tokens), len(tokens))
}

func (s *Scheduler) worthRestoring(saved Saved, cached, supplied int) bool {
	if supplied-cached < minGain {
		return false
	}
	cost, _ := s.Store.Cost(saved.Length)
	return s.beatsPrefill(cost/2, cached, supplied)
}

// beatsPrefill reports whether cost is less than prefilling the tokens from one
// position to another. Until prefill has been timed, it is taken to be.
func (s *Scheduler) beatsPrefill(cost time.Duration, from, to int) bool {
	prefill := s.Speeds.prefillTime(from, to)
	return to-from >= minGain && (prefill == 0 || cost < prefill)
}
