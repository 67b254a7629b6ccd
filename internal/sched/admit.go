package sched

import (
	"math"
	"slices"
	"time"

	"github.com/evenpace/evenpace/internal/infer"
)

const (
	minSaved = 128 // a shorter conversation is not worth a file
	minGain  = 16  // nor are fewer new tokens than this worth writing or restoring one
	// A conversation that can come back from the shelf is this much cheaper to
	// displace than one that must be read again.
	shelvedDiscount = 16
	// Most requests too brief to save, such as titles, never get a second turn.
	briefDiscount = 4
	// halfLife is how fast an idle conversation's claim to its slot fades.
	halfLife = 2 * time.Minute
)

// stem is the prompt without its last token, which can never be reused.
func (j *Job) stem() []int32 { return j.Tokens[:len(j.Tokens)-1] }

// knownPrefix estimates what a new job will not have to read.
func (s *Scheduler) knownPrefix(job *Job) int {
	_, known := s.longestSaved(job)
	for _, slot := range s.slots {
		known = max(known, slot.reuse(job, s.Rewind))
	}
	return known
}

func (s *Scheduler) longestSaved(job *Job) (Saved, int) {
	if s.Shelf == nil || job.Unseen > 0 {
		return Saved{}, 0
	}
	return s.Shelf.Longest(job.Tenant, job.stem())
}

// admit gives a job the free slot where the least has to be read, now for the
// job and later for the conversation that it displaces.
func (s *Scheduler) admit(job *Job, now time.Time) {
	saved, supplied := s.longestSaved(job)
	if s.promised()+saved.Length > s.Pool {
		supplied = 0
	}
	least := math.Inf(1)
	for _, slot := range s.slots {
		if slot.job != nil {
			continue
		}
		from, source := slot.reuse(job, s.Rewind), (*Saved)(nil)
		if s.worthRestoring(saved, from, supplied) {
			from, source = supplied, &saved
		}
		cost := float64(len(job.Tokens)-from) + s.loss(slot, job, source, now)
		if source != nil {
			cost += minGain
		}
		if cost < least || cost == least && slot.used.Before(job.slot.used) {
			least, job.slot, job.from, job.source = cost, slot, from, source
		}
	}
	job.Alone = job.Alone || job.Shy && len(s.running) == 0
	job.slot.job, job.phase, job.claim, job.passed = job, moving, job.firstClaim(), 0

	at := slices.Index(s.waiting, job)
	for _, older := range s.waiting[:at] {
		older.passed++
	}
	s.waiting, s.running = slices.Delete(s.waiting, at, at+1), append(s.running, job)
}

// surviving is how much of a slot's conversation lives on in the job.
func (s *Scheduler) surviving(slot *slot, job *Job, source *Saved) int {
	if source != nil || slot.mustErase(job) {
		return 0
	}
	return infer.CommonPrefix(slot.tokens, job.Tokens)
}

// loss is what displacing a slot's conversation is likely to cost it, in tokens.
func (s *Scheduler) loss(slot *slot, job *Job, source *Saved, now time.Time) float64 {
	surviving := s.surviving(slot, job, source)
	if slot.continuedBy(job, surviving) {
		return 0
	}
	lost := float64(slot.held - surviving)
	switch {
	case slot.held < minSaved:
		lost /= briefDiscount
	case s.canReturn(slot):
		lost /= shelvedDiscount
	}
	return lost * math.Exp2(-float64(now.Sub(slot.used))/float64(halfLife))
}

// canReturn reports whether a slot's conversation is on the shelf, or would be put there.
func (s *Scheduler) canReturn(slot *slot) bool {
	kept := s.saveable(slot)
	return s.saveStep(slot) != nil || len(kept) >= minSaved && s.shelved(slot.tenant, kept) > len(kept)-minGain
}

// moveStep returns what must happen to a job's slot before it reads, or nil.
func (s *Scheduler) moveStep(job *Job) *Step {
	slot := job.slot
	var save *Step
	if surviving := s.surviving(slot, job, job.source); !slot.continuedBy(job, surviving) && slot.held-surviving >= minGain && !job.tidied {
		save = s.saveStep(slot)
	}
	if save == nil {
		save = s.closeGap(job)
	}
	switch {
	case save != nil:
		save.Job = job
		return save
	case job.source != nil:
		cost, _ := s.Shelf.Cost(job.source.Length)
		return &Step{Kind: Restore, Slot: slot.id, Job: job, Saved: *job.source, Expected: cost}
	case slot.mustErase(job):
		return &Step{Kind: Erase, Slot: slot.id, Job: job}
	}
	job.from = slot.reuse(job, s.Rewind)
	return nil
}

// saveable is what a save of the slot would keep. Only full-attention state can
// be rewound after a restore, so the other kinds are saved at a point that the
// next turn will extend.
func (s *Scheduler) saveable(slot *slot) []int32 {
	if s.Rewind == Anywhere {
		return slot.tokens
	}
	return slot.keepable()
}

// saveStep returns the step that saves a slot, or nil where that would not pay.
func (s *Scheduler) saveStep(slot *slot) *Step {
	tokens, trim := s.saveable(slot), s.Rewind != Anywhere && slot.prompt > 0
	if trim {
		tokens = tokens[:slot.safeLength(tokens)]
	}
	if slot.offered || slot.opaque || trim && len(tokens) <= slot.floor || !s.worthSaving(slot.tenant, tokens, slot.held) {
		return nil
	}
	step := &Step{Kind: Save, Slot: slot.id, Tenant: slot.tenant, Tokens: tokens, Trim: trim}
	if step.Prompt = slot.prompt; step.Prompt == 0 || trim {
		step.Prompt = len(tokens)
	}
	step.Expected, _ = s.Shelf.Cost(slot.held)
	return step
}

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

func (s *Scheduler) shelved(tenant string, tokens []int32) int {
	if s.Shelf == nil {
		return 0
	}
	_, common := s.Shelf.Longest(tenant, tokens)
	return common
}

func (s *Scheduler) worthSaving(tenant string, tokens []int32, held int) bool {
	if s.Shelf == nil || len(tokens) < minSaved {
		return false
	}
	cost, allowed := s.Shelf.Cost(held)
	return allowed && s.beatsReading(cost, s.shelved(tenant, tokens), len(tokens))
}

func (s *Scheduler) worthRestoring(saved Saved, from, supplied int) bool {
	if supplied-from < minGain {
		return false
	}
	cost, _ := s.Shelf.Cost(saved.Length)
	return s.beatsReading(cost/2, from, supplied)
}

// beatsReading reports whether cost is less than reading the tokens from one
// position to another. Until reading has been timed, it is taken to be.
func (s *Scheduler) beatsReading(cost time.Duration, from, to int) bool {
	reading := s.Speeds.readTime(from, to)
	return to-from >= minGain && (reading == 0 || cost < reading)
}
