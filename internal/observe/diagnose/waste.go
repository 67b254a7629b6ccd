package diagnose

import (
	"time"

	"github.com/evenpace/evenpace/internal/observe/timing"
)

// The rules for work and memory that serve nobody.

func abandonedWork(s *subject) {
	// Stopping takes until the end of a batch, which on a CPU is seconds.
	const slowToStop = 10 * time.Second
	var afterLeaving, givenUp tally
	for _, r := range s.tasks {
		if r.Logged.AfterLeaving >= slowToStop || r.Logged.AfterLeaving > 0 && r.Logged.AfterLeaving == r.Total {
			afterLeaving.addRecord(r, r.Logged.AfterLeaving)
		}
	}
	if afterLeaving.count > 0 {
		s.report(afterLeaving.finding(AbandonedWork, warningIf(afterLeaving.count >= 2 || afterLeaving.seconds >= 30),
			"The engine went on working after its client had left, %s and for %s in all. Other requests had to wait for it.",
			timesText(afterLeaving.count), durationText(afterLeaving.seconds)))
		return
	}
	for _, r := range s.calls {
		if r.Outcome == timing.Cancelled && r.Total > r.Load {
			givenUp.addRecord(r, r.Total-r.Load-r.Queue)
		}
	}
	if givenUp.count >= 3 && givenUp.seconds >= 60 && s.shareOfWait(givenUp.seconds) >= 0.25 {
		f := givenUp.finding(AbandonedWork, Info, "Clients left %s before the end. The work stopped then, but %s of it was for nothing.",
			plural(givenUp.count, "request"), durationText(givenUp.seconds))
		f.Fix = "If they time out, raise the client's timeout or stream the answer."
		s.report(f)
	}
}

func runaways(s *subject) {
	// Reasoning models write thousands of tokens in earnest, so length alone
	// counts only where it is extreme.
	const endless, timesUsual, manyShifts = 16000, 20, 3
	var sure, all tally
	var answers []int
	for _, r := range s.tasks {
		if r.AnswerTokens > 1 {
			answers = append(answers, r.AnswerTokens)
		}
	}
	usual := median(answers, func(n int) float64 { return float64(n) })
	for _, records := range [][]timing.Record{s.tasks, s.Access} {
		for _, r := range records {
			lost := max(r.Answer, r.Total-r.Load-r.Queue-r.Prompt)
			if r.Outcome == timing.Repeating || r.Logged.Shifts >= manyShifts {
				sure.addRecord(r, lost)
				all.addRecord(r, lost)
			} else if r.AnswerTokens >= endless && float64(r.AnswerTokens) >= timesUsual*usual {
				all.addRecord(r, lost)
			}
		}
	}
	if all.count == 0 {
		return
	}
	f := all.finding(RunawayGeneration, Warning, "%s did not end: the model repeated itself, or filled its context again and again.", plural(all.count, "answer"))
	if sure.count == 0 {
		f = all.finding(RunawayGeneration, Warning, "%s ran past %s tokens, where the usual one has %s.",
			plural(all.count, "answer"), grouped(endless), grouped(int(usual)))
		f.Confidence = Suspected
	}
	if s.Server == timing.Evenpace && s.shareOfWait(all.seconds) < 0.1 {
		f.Severity = Info // it cuts them short by itself
	}
	s.report(f)
}

func idleResident(s *subject) {
	if t := s.events(timing.Idled, nil); t.count > 0 {
		f := t.finding(IdleResident, Info, "The model held its GPU memory for %s without a request.", durationText(t.seconds))
		f.SecondsLost = 0 // nobody waited
		s.report(f)
	}
}

func logNoise(s *subject) {
	const manyPolls, timesRequests = 1000, 10
	if s.Polls >= manyPolls && s.Polls >= timesRequests*s.requests {
		t := tally{evidence: []Evidence{cite(s.FirstPoll)}}
		s.report(t.finding(LogNoise, Info, "The log has %s of health checks and listings, and %s. They bury what matters.",
			plural(s.Polls, "line"), plural(s.requests, "request")))
	}
}
