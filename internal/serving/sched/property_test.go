package sched

import (
	"flag"
	"os"
	"slices"
	"testing"
	"time"

	"pgregory.net/rapid"
)

func TestMain(m *testing.M) {
	_ = flag.Set("rapid.seed", "1")
	_ = flag.Set("rapid.checks", "150")
	os.Exit(m.Run())
}

func drawSim(t *rapid.T, window int) *sim {
	return newSim(t, Config{
		Slots:            rapid.IntRange(1, 6).Draw(t, "slots"),
		Pool:             window * rapid.IntRange(1, 2).Draw(t, "windows"),
		Rewind:           Rewind(rapid.IntRange(0, 1).Draw(t, "rewind")),
		SavesCheckpoints: rapid.Bool().Draw(t, "checkpoints"),
		Pad:              rapid.Bool().Draw(t, "pad"),
	}, rapid.Bool().Draw(t, "saving"))
}

// The simulated engine fails the test if the pool overflows, a tenant meets
// another's tokens, or a slot is rewound or saved in a way that it cannot be.
func TestAnyTrafficStaysInThePoolAndFreesEverySlot(t *testing.T) {
	const window = 6000
	rapid.Check(t, func(t *rapid.T) {
		s := drawSim(t, window)
		s.Speeds.ObserveAnswer(0, 1, time.Duration(rapid.IntRange(1, 100).Draw(t, "tokenTime"))*time.Millisecond)
		var earlier []*Job
		for i := range rapid.IntRange(1, 30).Draw(t, "requests") {
			job := &Job{Tenant: rapid.SampledFrom([]string{"a", "a", "b"}).Draw(t, "tenant"), Preemptible: rapid.Bool().Draw(t, "pausable")}
			if len(earlier) > 0 && rapid.Bool().Draw(t, "continues") {
				before := rapid.SampledFrom(earlier).Draw(t, "turn").Tokens
				job.Tokens = before[:len(before)-rapid.IntRange(0, len(before)-1).Draw(t, "dropped")]
			}
			fresh := rapid.IntRange(max(1-len(job.Tokens), 0), min(3000, window-1-len(job.Tokens))).Draw(t, "fresh")
			job.Tokens = slices.Concat(job.Tokens, text(i, fresh))
			job.System = rapid.IntRange(0, len(job.Tokens)-1).Draw(t, "system")
			job.MaxAnswer = window - len(job.Tokens) - rapid.IntRange(0, window-len(job.Tokens)-1).Draw(t, "under")
			if rapid.IntRange(0, 20).Draw(t, "alone") == 20 {
				job.Sharing = Exclusive
			}
			earlier = append(earlier, job)

			c := s.ask(job, window-rapid.IntRange(0, window-1).Draw(t, "shorter"))
			if rapid.IntRange(0, 4).Draw(t, "leaves") == 4 {
				c.leaves = s.now.Add(time.Duration(rapid.IntRange(0, 5000).Draw(t, "after")) * time.Millisecond)
			}
			s.runFor(time.Duration(rapid.IntRange(0, 8000).Draw(t, "pause")) * time.Millisecond)
		}
		s.settle()
		if load := s.Load(); load != (Load{}) || slices.ContainsFunc(s.slots, func(slot *slot) bool { return slot.job != nil }) {
			t.Fatalf("not at rest: %+v", load)
		}
		for _, step := range s.Unsaved() {
			s.begin(step)
		}
	})
}

func TestNobodyStarvesBehindEndlessShortWork(t *testing.T) {
	const window = 4000
	rapid.Check(t, func(t *rapid.T) {
		s := drawSim(t, window)
		backlog, answer := rapid.IntRange(1, 12).Draw(t, "backlog"), rapid.IntRange(1, 200).Draw(t, "answer")
		var long *client
		for seed := 1; long == nil || !long.done; s.tick() {
			for ; s.Load().Waiting < backlog; seed++ {
				s.ask(&Job{Tokens: text(seed, 30), MaxAnswer: answer}, answer)
			}
			if long == nil && seed > 8 {
				size := rapid.IntRange(100, window-100).Draw(t, "size")
				long = s.ask(&Job{Tokens: text(0, size), MaxAnswer: window - size, Sharing: rapid.SampledFrom([]Sharing{Shared, Exclusive}).Draw(t, "sharing")}, 10)
			}
			if seed > 400 {
				t.Fatalf("the long prompt is not done after %d short ones", seed)
			}
		}
	})
}

func TestEveryPauseEndsBesideEndlessShortWork(t *testing.T) {
	const window, length = 6000, 4000
	rapid.Check(t, func(t *rapid.T) {
		s := drawSim(t, window)
		var long []*client
		for i := range rapid.IntRange(1, 7).Draw(t, "answers") {
			size := rapid.IntRange(1, window-length).Draw(t, "size")
			c := s.ask(&Job{Tokens: text(i, size), MaxAnswer: window - size, Preemptible: true}, length)
			c.inCall = rapid.Bool().Draw(t, "inCall")
			long = append(long, c)
		}
		every := time.Duration(rapid.IntRange(100, 3000).Draw(t, "every")) * time.Millisecond
		var short *client
		for seed, began := 10, s.now; slices.ContainsFunc(long, func(c *client) bool { return c.total() < length }); s.runFor(every) {
			if short == nil || short.done {
				seed++
				short = s.ask(&Job{Tokens: text(seed, 30), MaxAnswer: 20, Preemptible: true}, 20)
			}
			if s.now.Sub(began) > 15*time.Minute || s.now.Sub(short.arrived) > 2*time.Minute {
				t.Fatalf("after %v, and %v of a short request: %+v", s.now.Sub(began), s.now.Sub(short.arrived), s.Load())
			}
		}
	})
}

func TestADrainEndsWithoutWaitingForAnswers(t *testing.T) {
	const window = 200_000
	rapid.Check(t, func(t *rapid.T) {
		s := drawSim(t, window)
		for i := range rapid.IntRange(1, 8).Draw(t, "requests") {
			s.ask(&Job{Tokens: text(i, rapid.IntRange(1, 1000).Draw(t, "size")), MaxAnswer: 100_000, Preemptible: true}, 100_000)
			s.runFor(time.Duration(rapid.IntRange(0, 500).Draw(t, "pause")) * time.Millisecond)
		}
		s.Drain()
		// Without saves, an answer runs for as long as reading it again would take.
		limit := map[bool]time.Duration{true: 5 * time.Second, false: 30 * time.Second}[s.Store != nil]
		s.runFor(limit)
		if load := s.Load(); load != (Load{}) {
			t.Fatalf("%+v", load)
		}
	})
}
