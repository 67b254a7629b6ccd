package diagnose

import (
	"time"

	"github.com/evenpace/evenpace/internal/observe/timing"
)

// The rules for requests that get in one another's way.

// fullKV is the use of the KV cache from which requests wait for it.
const fullKV = 0.9

func (s *subject) busyIntervals() int {
	busy := 0
	for _, i := range s.Intervals {
		if i.Running+i.Waiting > 0 {
			busy += i.Weight.Count()
		}
	}
	return busy
}

func shortOfKV(i timing.Interval) bool { return i.Swapped > 0 || i.KVUse >= fullKV && i.Waiting > 0 }

func kvPressure(s *subject) {
	t := s.events(timing.KVFull, nil)
	preempted := t.count
	for _, i := range s.Intervals {
		if shortOfKV(i) {
			t.addInterval(i, i.Length*time.Duration(min(i.Waiting+i.Swapped, 1<<20)))
		}
	}
	switch reports := t.count - preempted; {
	case reports >= 2:
		s.report(t.finding(KVPressure, warningIf(reports >= 3 || preempted > 0), "The KV cache was full with requests waiting for room, in %s of %s. "+
			"Running requests are then stopped, and read again later.", grouped(reports), plural(s.busyIntervals(), "busy report")))
	case preempted > 0:
		// vLLM logs only one preemption in fifty.
		s.report(t.finding(KVPressure, warningIf(preempted >= 2 || s.Server == timing.VLLM),
			"The KV cache ran out of room %s, and work was put back or retried.", timesText(preempted)))
	}
}

func queueing(s *subject) {
	switch {
	case s.found(AbandonedWork, Stalled, RunawayGeneration):
	case len(s.Intervals) > 0:
		queuedInIntervals(s)
	default:
		queuedRequests(s)
	}
}

func queuedInIntervals(s *subject) {
	var t tally
	var longest timing.Interval
	for _, i := range s.Intervals {
		if i.Waiting > 0 && i.Running > 0 && !shortOfKV(i) {
			t.addInterval(i, i.Length*time.Duration(min(i.Waiting, 1<<20)))
			if i.Waiting > longest.Waiting {
				longest = i
			}
		}
	}
	busy := s.busyIntervals()
	if t.count < 3 || s.found(KVPressure) && t.count*2 < busy {
		return
	}
	t.evidence = append(t.evidence, cite(longest.Quote))
	s.report(t.finding(Queueing, warningIf(t.count*5 >= busy), "Requests were waiting in %s of %s: up to %d, while %d ran with %s of the KV cache in use.",
		grouped(t.count), plural(busy, "busy report"), longest.Waiting, longest.Running, percent(longest.KVUse)))
}

func queuedRequests(s *subject) {
	var t tally
	guessed := false
	for _, r := range s.calls {
		if r.Queue >= time.Second {
			t.addRecord(r, r.Queue)
			guessed = guessed || r.Logged.QueueGuessed
		}
	}
	if share := s.shareOfWait(t.seconds); t.count >= 3 && share >= 0.1 {
		f := t.finding(Queueing, warningIf(share >= 0.25), "%s of %s waited for a turn, %s on average. That is %s of all the time that clients waited.",
			grouped(t.count), plural(s.requests, "request"), durationText(t.seconds/float64(t.count)), percent(share))
		f.Confidence = suspectedIf(guessed)
		s.report(f)
	} else if away := s.events(timing.TurnedAway, nil); away.count >= 3 {
		s.report(away.finding(Queueing, warningIf(s.shareOfRequests(away.count) >= 0.05),
			"A request found no free slot, and was refused or gave up, %s.", timesText(away.count)))
	}
}

// starved reports whether an answer stood still for long while another prompt
// was read, and gives the time that it lost.
func (one *series) starved(r timing.Record) (time.Duration, bool) {
	const longPause, tokensMissed = 2 * time.Second, 100
	beside := max(r.Shared, r.Logged.BesidePrompts)
	normal := one.curve.PerToken(r.PromptTokens+r.AnswerTokens/2, 1)
	lost := min(beside, r.Answer-normal*time.Duration(r.AnswerTokens))
	return lost, normal > 0 && lost >= max(longPause, tokensMissed*normal) && lost*2 >= r.Answer
}

func starvedAnswers(s *subject) {
	var t tally
	for _, one := range s.series {
		for _, r := range one.records {
			if lost, ok := one.starved(r); ok {
				t.addRecord(r, lost)
			}
		}
	}
	if t.count > 0 {
		s.report(t.finding(PrefillStarvesDecode, warningIf(t.count >= 2 || t.seconds >= 30),
			"%s all but stopped while the engine read another request's prompt, for %s in all.", plural(t.count, "answer"), durationText(t.seconds)))
	}
}

// starvedInIntervals finds answers held up by prefill in the log of a server,
// such as vLLM, that reports only periodic totals.
func starvedInIntervals(s *subject) {
	const fewest, timesSlower = 3, 5
	perAnswer := func(i timing.Interval) float64 { return i.AnswerRate / float64(i.Running) }
	reading := func(i timing.Interval) bool { return i.PromptRate > 100*i.AnswerRate }
	var decodeOnly []timing.Interval
	for _, i := range s.Intervals {
		if i.Steady && !reading(i) {
			decodeOnly = append(decodeOnly, i)
		}
	}
	normal := median(decodeOnly, perAnswer)
	usualRunning := median(decodeOnly, func(i timing.Interval) float64 { return float64(i.Running) })
	var t tally
	for _, i := range s.Intervals {
		if i.Running > 1 && float64(i.Running) <= 2*usualRunning+1 && reading(i) && perAnswer(i)*timesSlower < normal {
			t.addInterval(i, i.Length)
		}
	}
	if t.count >= fewest && len(decodeOnly) >= fewest {
		f := t.finding(PrefillStarvesDecode, Warning, "In %s, answers all but stopped while long prompts were read. They usually come at %.0f tokens/s each.",
			plural(t.count, "report"), normal)
		f.Confidence = Suspected
		s.report(f)
	}
}

func contention(s *subject) {
	const fewest, slower, muchSlower = 3, 1.5, 2
	for _, one := range s.series {
		var t tally
		var concurrent []speed
		for _, v := range one.speeds {
			if _, starved := one.starved(*v.record); v.Batch >= 1.5 && !starved {
				concurrent = append(concurrent, v)
				t.addRecord(*v.record, time.Duration(float64(v.record.Answer)*max(0, 1-1/one.againstAlone(v))))
			}
		}
		if len(one.alone) == 0 || len(concurrent) < fewest {
			continue
		}
		ratio := median(concurrent, one.againstAlone)
		if ratio < slower {
			continue
		}
		t.evidence = append(t.evidence[:fewest], citeRecord(*one.alone[0].record))
		perToken := median(concurrent, func(v speed) float64 { return v.Seconds })
		// "evenpace profile" sends concurrent requests on purpose.
		matters := ratio >= muchSlower && len(concurrent)*5 >= len(one.speeds) && s.Server != timing.Endpoint
		s.reportWorst(t.finding(Contention, warningIf(matters),
			"Answers come at %s tokens/s alone, and at %s while about %.0f requests share the engine, as %s did.",
			speedText(perToken/ratio), speedText(perToken), median(concurrent, func(v speed) float64 { return v.Batch }), plural(t.count, "answer")))
	}
}
