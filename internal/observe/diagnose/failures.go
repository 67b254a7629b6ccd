package diagnose

import (
	"strings"
	"time"

	"github.com/evenpace/evenpace/internal/observe/timing"
)

// The rules for engines that die, hang or never start.

const loadFailureFix = "Act on the reason given, and ask again: every request tries the load anew. EVENPACE_DEBUG=1 logs all that the engine prints."

func crashes(s *subject) {
	if t := s.events(timing.Crashed, nil); t.count > 0 {
		for _, r := range s.tasks {
			t.seconds += r.Recovery.Seconds()
		}
		s.reportDeath(t, "The engine crashed %s%s.")
	}
	t := s.events(timing.LoadFailed, nil)
	switch {
	case t.count == 0:
	case s.Server == timing.Evenpace:
		// Our own record has the reason, which may be a setting and no death.
		last := t.last
		t = s.events(timing.LoadFailed, func(e timing.Event) bool { return e.Model == last.Model })
		f := t.finding(EngineCrash, Warning, "%s could not be loaded, %s%s.", last.Model, timesText(t.count), because(strings.TrimSuffix(last.Detail, ".")))
		f.Fix = loadFailureFix
		s.report(f)
	default:
		s.reportDeath(t, "The engine died while loading a model, %s%s.")
	}
}

func (s *subject) reportDeath(t tally, format string) {
	detail := strings.TrimSuffix(t.last.Detail, ".")
	f := t.finding(EngineCrash, Critical, format, timesText(t.count), because(detail))
	if s.Server == timing.Evenpace && t.count == 1 {
		f.Severity = Warning // it starts another by itself
	}
	if strings.Contains(detail, "memory") {
		f.Fix = fixFor(MemoryPressure, s.Server)
	}
	s.report(f)
}

func stalls(s *subject) {
	if t := s.events(timing.Stalled, nil); t.count > 0 {
		s.report(t.finding(Stalled, Critical, "Requests were waiting and no token moved, %s and for %s in all.",
			timesText(t.count), durationText(t.seconds)))
		return
	}
	if !s.found(EngineCrash) {
		hungRequests(s)
	}
}

// hungRequests looks in an access log for a server that used to answer
// quickly, and on which request after request then waits in vain.
func hungRequests(s *subject) {
	const inARow, longWait, timesNormal = 3, 30 * time.Second, 10
	for _, run := range runsOf(s.Access) {
		var good []time.Duration
		var hung tally
		for _, r := range run {
			switch {
			case r.Outcome == timing.Completed && hung.count < inARow:
				good = append(good[max(0, len(good)-20):], r.Total-r.Load)
				hung = tally{}
			case r.Outcome == timing.Completed:
				hung = tally{} // it came back by itself, so it was only busy
			case r.Outcome != timing.Rejected && len(good) >= inARow && r.Total >= longWait &&
				r.Total.Seconds() >= timesNormal*median(good, time.Duration.Seconds):
				hung.addRecord(r, r.Total)
			}
		}
		if hung.count >= inARow {
			f := hung.finding(Stalled, Critical, "A model that had been answering in %s stopped: %s then failed after a long wait, "+
				"and none was answered again.", durationText(median(good, time.Duration.Seconds)), plural(hung.count, "request"))
			f.Confidence = Suspected
			s.report(f)
			return
		}
	}
}

func abortedLoads(s *subject) {
	t := s.events(timing.LoadAborted, nil)
	if t.count == 0 {
		return
	}
	why := t.last.Detail
	if why == "" {
		why = "the client stopped waiting"
	}
	s.report(t.finding(LoadAborted, Warning, "A load was thrown away %s: %s. The next request starts it again from nothing.",
		timesText(t.count), why))
}

func refusedLoads(s *subject) {
	if t := s.events(timing.OutOfMemory, nil); t.count > 0 {
		s.report(t.finding(MemoryPressure, Warning, "A model was refused %s because it needs more memory than was free.", timesText(t.count)))
	}
}

// runsOf splits records by the load that served them.
func runsOf(records []timing.Record) [][]timing.Record {
	type key struct {
		model string
		run   int
	}
	return groupBy(records, func(r *timing.Record) key { return key{r.Model, r.Logged.Run} })
}
