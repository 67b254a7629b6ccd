package sched

import (
	"slices"
	"testing"
	"time"
)

const endless = 1 << 20

func longAnswers(t *testing.T, slots, answers int) (*sim, []*client) {
	s := newSim(t, Config{Slots: slots, Pool: 8 * endless}, true)
	var long []*client
	for i := range answers {
		long = append(long, s.ask(&Job{Tokens: text(i, 200+i), MaxAnswer: endless, Preemptible: true}, endless))
	}
	s.runFor(4 * time.Second)
	return s, long
}

func TestAShortRequestTakesASlotAndGivesItBack(t *testing.T) {
	s, _ := longAnswers(t, 4, 6)
	for seed := range 20 {
		short := s.ask(&Job{Tokens: text(100+seed, 30), MaxAnswer: 20, Preemptible: true}, 20)
		s.runFor(730 * time.Millisecond)
		if waited := short.firstToken.Sub(short.arrived); short.made != 20 || waited > sliceTime {
			t.Fatalf("request %d waited %v, and has %d tokens", seed, waited, short.made)
		}
		if load := s.Load(); load.Running+load.Waiting != 6 || load.Running < 3 {
			t.Fatalf("%+v", load)
		}
	}
}

func TestLongAnswersShareFairly(t *testing.T) {
	s, long := longAnswers(t, 2, 5)
	s.runFor(100 * time.Second)
	var totals []int
	for _, c := range long {
		totals = append(totals, c.total())
	}
	if slices.Max(totals) > slices.Min(totals)*3/2 || s.count(Preempt) > 25 {
		t.Errorf("after %d pauses, the answers have %v tokens", s.count(Preempt), totals)
	}
}

func TestAnAnswerInsideACallIsPausedLast(t *testing.T) {
	s, long := longAnswers(t, 2, 2)
	long[0].inCall = true // it is the smaller, and would go first
	s.runFor(simTick)
	s.ask(&Job{Tokens: text(9, 30), MaxAnswer: 20}, 20)
	s.runFor(time.Second)
	if long[0].done || !long[1].done {
		t.Errorf("paused: in a call %v, the other %v", long[0].done, long[1].done)
	}
}

func TestAJobKnowsWhatItWaitedFor(t *testing.T) {
	for want, first := range map[Shortage]Job{NoRoom: {Preemptible: true}, Unpausable: {}} {
		s := newSim(t, Config{Slots: 4, Pool: 3000}, false)
		first.Tokens = text(1, 1500)
		first.MaxAnswer = 1400
		s.ask(&first, 1400)
		s.runFor(time.Second)
		second := s.ask(&Job{Tokens: text(2, 30), MaxAnswer: 1000}, 10)
		s.settle()
		if second.job.Lacked != want {
			t.Errorf("it lacked %d, not %d", second.job.Lacked, want)
		}
	}
}
