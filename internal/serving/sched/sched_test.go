package sched

import (
	"slices"
	"testing"
	"time"
)

var rewinds = map[string]Rewind{"full": Anywhere, "checkpoints": ToCheckpoint}

func (s *sim) chat(tokens ...[]int32) *client {
	c := s.ask(&Job{Tokens: slices.Concat(tokens...), MaxAnswer: 20}, 20)
	s.settle()
	return c
}

func TestShortWorkGoesBetweenSlices(t *testing.T) {
	s := newSim(t, Config{Slots: 4, Pool: 16000}, false)
	long := s.ask(&Job{Tokens: text(1, 6000), MaxAnswer: 10}, 10)
	s.runFor(3 * time.Second)
	short := s.chat(text(2, 30))
	if waited := short.firstToken.Sub(short.arrived); waited > sliceTime*3/2 {
		t.Errorf("the short request waited %v", waited)
	}
	if took, alone := long.firstToken.Sub(long.arrived), 6000*s.perToken; took > alone*115/100 {
		t.Errorf("the long one took %v, and %v alone", took, alone)
	}
	for _, step := range s.log {
		if size := len(step.Tokens) - step.Saved.Length; step.Job == long.job && size < minSlice {
			t.Errorf("a slice of %d tokens falls under the cliff", size)
		}
	}
}

func TestTheLastSliceTakesNoRemainder(t *testing.T) {
	for length := 3000; length < 3400; length += 37 {
		s := newSim(t, Config{Slots: 4, Pool: 16000}, false)
		s.chat(text(1, length))
		last, before := s.log[len(s.log)-1], s.log[len(s.log)-2]
		if size := len(last.Tokens) - len(before.Tokens); size < minSlice || size > s.Speeds.sliceSize(len(before.Tokens)) {
			t.Errorf("a prompt of %d tokens ended in a slice of %d", length, size)
		}
	}
}

func TestLongPromptsLeaveASlotForShortOnes(t *testing.T) {
	s := newSim(t, Config{Slots: 4, Pool: 40000}, false)
	for i := range 6 {
		s.ask(&Job{Tokens: text(i, 6000-500*i), MaxAnswer: 10}, 10)
		s.runFor(700 * time.Millisecond)
	}
	if short := s.chat(text(9, 30)); short.firstToken.Sub(short.arrived) > 3*sliceTime {
		t.Errorf("the short request waited %v", short.firstToken.Sub(short.arrived))
	}
}

func TestSideRequestsSpareACostlyConversation(t *testing.T) {
	s := newSim(t, Config{Slots: 2, Pool: 16000}, false)
	s.chat(text(1, 3000))
	for i := range 10 {
		s.chat(text(1, 20), text(2+i, 200))
	}
	if next := s.chat(text(1, 3000), text(20, 50)); next.read != 50 {
		t.Errorf("the next turn read %d tokens", next.read)
	}
}

func TestManyChatsComeBackFromTheStore(t *testing.T) {
	for name, rewind := range rewinds {
		s := newSim(t, Config{Slots: 4, Pool: 16000, Rewind: rewind}, true)
		for i := range 16 {
			s.chat(text(i, 1000))
		}
		for i := range 16 {
			if next := s.chat(text(i, 996), text(50+i, 50)); next.read > 70 {
				t.Errorf("%s: chat %d read %d tokens", name, i, next.read)
			}
		}
	}
}

func TestASystemPromptIsReadOnce(t *testing.T) {
	for name, rewind := range rewinds {
		s := newSim(t, Config{Slots: 4, Pool: 16000, Rewind: rewind}, true)
		for i := range 3 {
			s.ask(&Job{Tokens: slices.Concat(text(0, 2000), text(1+i, 100)), System: 2000, MaxAnswer: 500}, 500)
		}
		s.settle()
		if read := s.clients[0].read + s.clients[1].read + s.clients[2].read; read != 2300 {
			t.Errorf("%s: three conversations read %d tokens", name, read)
		}
	}
}

func TestTheYoungestAnswerPausesWhenThePoolRunsOut(t *testing.T) {
	s := newSim(t, Config{Slots: 4, Pool: 5000}, false)
	old := s.ask(&Job{Tokens: text(1, 100), MaxAnswer: 4000, Preemptible: true}, 4000)
	s.runFor(time.Second)
	young := s.ask(&Job{Tokens: text(2, 100), MaxAnswer: 4000, Preemptible: true}, 4000)
	s.settle()
	if rest := s.clients[len(s.clients)-1]; s.count(Preempt) != 1 || old.made != 4000 || young.made+rest.made != 4000 {
		t.Errorf("%d pauses; answers of %d and %d+%d", s.count(Preempt), old.made, young.made, rest.made)
	}
}

func TestAShortTurnIsPaddedOnlyWhereThatPays(t *testing.T) {
	for _, c := range []struct {
		tokenTime time.Duration
		read      int
	}{{100 * time.Millisecond, minSlice + 1}, {3 * time.Millisecond, 30}} {
		s := newSim(t, Config{Slots: 1, Pool: 8000, Pad: true}, false)
		s.chat(text(1, 3000))
		s.Speeds.ObserveAnswer(3000, 1, c.tokenTime)
		if next := s.chat(text(1, 3000), text(2, 30)); next.read != c.read {
			t.Errorf("at %v a token, it read %d tokens, not %d", c.tokenTime, next.read, c.read)
		}
	}
}

func TestAnAnswerCountsOnlyAsFarAsTheNextPromptRepeatsIt(t *testing.T) {
	for repeated, want := range map[int]int{2000: 501, 100: 2400} {
		s := newSim(t, Config{Slots: 1, Pool: 8000}, true)
		s.ask(&Job{Tokens: text(1, 40), MaxAnswer: 2000}, 2000)
		s.settle()
		s.chat(text(2, 200))
		if next := s.chat(text(1, 40), make([]int32, repeated), text(3, 2500-repeated)); next.read != want {
			t.Errorf("with %d repeated, it read %d tokens, not %d", repeated, next.read, want)
		}
		for _, step := range s.log {
			if read := len(step.Tokens) - step.Saved.Length; step.Kind != Save && time.Duration(read)*s.perToken > 2*sliceTime {
				t.Errorf("%d tokens were read at once", read)
			}
		}
	}
}

func TestAProbeWaitsForAnIdleEngineButHoldsNobodyUp(t *testing.T) {
	for others, joins := range map[int]bool{1: false, 2: true} {
		s := newSim(t, Config{Slots: 4, Pool: 8000}, false)
		stream := s.ask(&Job{Tokens: text(1, 40), MaxAnswer: 4000}, 4000)
		s.runFor(time.Second)
		probe := s.ask(&Job{Tokens: text(2, 10), MaxAnswer: 32, Sharing: WhenIdle}, 32)
		for i := range others {
			s.ask(&Job{Tokens: text(3+i, 40), MaxAnswer: 10}, 10)
		}
		s.runFor(time.Second)
		if stream.done || !s.clients[2].done || probe.done != joins {
			t.Errorf("with %d others: the probe is done: %v", others, probe.done)
		}
		s.settle()
	}
}

func TestAnIdleConversationLeavesThePoolBeforeLongWork(t *testing.T) {
	for saving, others := range map[bool]int{true: 0, false: 3019} {
		s := newSim(t, Config{Slots: 4, Pool: 16000}, saving)
		s.chat(text(1, 3000))
		s.chat(text(2, 3000))
		if last := s.log[len(s.log)-1]; last.Kind != Generate || last.Others != others {
			t.Errorf("saving %v: the second prompt was read beside %d tokens", saving, last.Others)
		}
		if next := s.chat(text(1, 3000), text(3, 50)); next.read != 50 {
			t.Errorf("saving %v: the first chat then read %d tokens", saving, next.read)
		}
	}
}

func TestAGapBelowAConversationIsClosed(t *testing.T) {
	s := newSim(t, Config{Slots: 4, Pool: 16000}, true)
	for i := range 2 {
		s.ask(&Job{Tokens: text(i, 1000), MaxAnswer: 200}, 200)
	}
	s.settle()
	s.Speeds.ObserveAnswer(1000, 1, 20*time.Millisecond)
	next := s.chat(text(1, 1000), make([]int32, 199), text(3, 50))
	if last := s.log[len(s.log)-1]; last.Others != 0 || next.read != 50 || s.count(Restore) != 1 {
		t.Errorf("it read %d tokens beside %d, after %d restores", next.read, last.Others, s.count(Restore))
	}
}

func TestShortPromptsShareABatch(t *testing.T) {
	s := newSim(t, Config{Slots: 4, Pool: 16000}, true)
	for round := range 2 {
		for i := range 4 {
			s.ask(&Job{Tokens: text(4*round+i, 100), MaxAnswer: 60}, 60)
		}
		s.settle()
	}
	if first, last := s.clients[4], s.clients[7]; s.count(Save) != 4 || first.firstToken != last.firstToken {
		t.Errorf("%d saves; first tokens %v apart", s.count(Save), last.firstToken.Sub(first.firstToken))
	}
}
