package sched

import (
	"cmp"
	"slices"
	"time"
)

// An answer is preempted when the KV pool is full, when the engine must stop, or
// to give a waiting job its slot. It then queues again as a new job.
const (
	// minRun lets most brief answers end without a pause.
	minRun = time.Second
	// Long answers take turns of at least minTurn, and of turnFactor times what
	// changing over costs.
	minTurn    = 5 * time.Second
	turnFactor = 10
)

// preemptStep returns the next job to stop, or nil.
func (s *Scheduler) preemptStep(now time.Time) *Step {
	if step := s.drainStep(now); step != nil {
		return step
	}
	if slices.ContainsFunc(s.running, func(job *Job) bool { return job.phase == preempted }) {
		return nil // what that frees may be enough
	}
	if s.committed() > s.Pool {
		return s.overflowStep()
	}
	return s.fairnessStep(now)
}

func (s *Scheduler) preempt(job *Job, why Shortage) *Step {
	job.phase = preempted
	if s.current == job {
		s.current = nil
	}
	return &Step{Kind: Preempt, Slot: job.slot.id, Job: job, Why: why}
}

// drainStep stops a job once that loses less work than the job has done, so
// that models which keep evicting one another all get somewhere.
func (s *Scheduler) drainStep(now time.Time) *Step {
	if !s.draining {
		return nil
	}
	if len(s.waiting) > 0 {
		job := s.waiting[0]
		s.Leave(job, nil, now)
		return &Step{Kind: Preempt, Job: job, Why: Draining}
	}
	for _, job := range s.running {
		cost, saved := s.pauseCost(job)
		keepsItsWork := job.phase == prefilling && saved || job.phase == decoding && job.Preemptible
		if keepsItsWork && !job.left && now.Sub(job.since) >= cost {
			return s.preempt(job, Draining)
		}
	}
	return nil
}

// overflowStep stops the youngest answer, when growing answers have outrun the pool.
func (s *Scheduler) overflowStep() *Step {
	answers := s.pausable(func(*Job) bool { return true })
	if len(answers) == 0 {
		return nil
	}
	youngest := func(a, b *Job) int { return slices.Index(s.running, b) - slices.Index(s.running, a) }
	return s.preempt(firstToPause(answers, youngest), NoRoom)
}

// fairnessStep stops an answer for a job that can get no slot or room otherwise:
// at once for a short new request, and after a turn for any other.
func (s *Scheduler) fairnessStep(now time.Time) *Step {
	if len(s.waiting) == 0 || s.current != nil || s.chooseWaiting(s.takesLongPrompt()) != nil {
		return nil
	}
	job := s.chooseAmongWaiting(s.takesLongPrompt(), func(job *Job) bool { return job.Sharing != WhenIdle || job.overdue() })
	if job == nil {
		return nil
	}
	answers := s.pausable(func(answer *Job) bool {
		cost, _ := s.pauseCost(answer)
		return !answer.exclusive && now.Sub(answer.since) >= max(minRun, cost)
	})
	rest := slices.DeleteFunc(slices.Clone(s.running), func(other *Job) bool { return slices.Contains(answers, other) })
	if len(answers) == 0 || s.lacks(job, rest) != NoShortage {
		return nil
	}

	// The cheapest to save, since the job waits for that.
	victim := firstToPause(answers, func(a, b *Job) int { return a.slot.held - b.slot.held })
	urgent := job.overdue() || !job.Resumed && s.fitsOneSlice(job)
	if !urgent {
		victim = firstToPause(answers, func(a, b *Job) int { return a.since.Compare(b.since) })
		if !s.turnIsOver(victim, job, now) {
			return nil
		}
		s.lastTurn = now
	}
	// Nobody else may take what is freed, which can be the room of several answers.
	s.overtake(job)
	s.waiting = slices.Insert(s.waiting, 0, job)
	job.skipped = maxOvertakes

	if len(s.running) < s.Slots {
		return s.preempt(victim, NoRoom)
	}
	return s.preempt(victim, NoSlot)
}

// turnIsOver also spaces turns out, so that some answer can always make way for a short request.
func (s *Scheduler) turnIsOver(answer, next *Job, now time.Time) bool {
	cost, saved := s.pauseCost(answer)
	if saved && !s.Store.HasSpareBudget() {
		cost = s.Speeds.prefillTime(0, answer.size()) // turns must not use up the day's writes
	}
	began := slices.MaxFunc([]time.Time{answer.since, next.since, s.lastTurn}, time.Time.Compare)
	return now.Sub(began) >= max(minTurn, turnFactor*cost)
}

// pausable lists the answers that can be preempted now, and that pass a test.
func (s *Scheduler) pausable(test func(*Job) bool) (answers []*Job) {
	for _, job := range s.running {
		if job.Preemptible && job.phase == decoding && test(job) {
			answers = append(answers, job)
		}
	}
	return answers
}

// firstToPause puts answers that are inside a tool call last: if the engine
// cannot continue a call, the call is begun again.
func firstToPause(answers []*Job, order func(a, b *Job) int) *Job {
	rank := func(job *Job) int {
		if job.inCall {
			return 1
		}
		return 0
	}
	return slices.MinFunc(answers, func(a, b *Job) int { return cmp.Or(rank(a)-rank(b), order(a, b)) })
}

// pauseCost is how long it takes to bring a job's slot back after another has
// used it, and whether that is by a save.
func (s *Scheduler) pauseCost(job *Job) (cost time.Duration, saved bool) {
	held := job.slot.held
	if s.Store != nil && job.ExtraTokens == 0 && held >= minSaved {
		if trip, allowed := s.Store.Cost(held); allowed && s.beatsPrefill(trip, 0, held) {
			return trip, true
		}
	}
	// The tokens of this turn are left out, or a turn might never be long enough.
	return s.Speeds.prefillTime(0, job.size()), false
}
