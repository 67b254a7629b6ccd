package diagnose

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/evenpace/evenpace/internal/observe/timing"
)

// subject is one server's history under examination.
type subject struct {
	timing.History
	// calls are the requests as their clients saw them, and tasks as the engine
	// did. They are the same records unless the server keeps an access log.
	calls, tasks []timing.Record
	requests     int
	waited       float64 // seconds, by all clients together
	series       []series
	findings     []Finding
}

func newSubject(history timing.History) *subject {
	s := &subject{History: history, tasks: history.Records}
	if isProbe := func(r timing.Record) bool { return r.Probe }; slices.ContainsFunc(s.tasks, isProbe) {
		s.tasks = slices.DeleteFunc(slices.Clone(s.tasks), isProbe)
	}
	s.calls = s.tasks
	if len(history.Access) > 0 {
		s.calls = history.Access
	}
	s.requests = cmp.Or(history.Requests, len(s.tasks))
	for _, r := range s.calls {
		s.waited += r.Total.Seconds() * float64(r.Logged.Weight.Count())
	}
	s.series = seriesOf(s.tasks)
	return s
}

// report adds a finding, with this server's fix unless it has its own.
func (s *subject) report(f Finding) {
	f.Fix = cmp.Or(f.Fix, fixFor(f.Code, s.Server))
	f.Confidence = cmp.Or(f.Confidence, Confirmed)
	f.SecondsLost = math.Round(f.SecondsLost*10) / 10
	f.Evidence = slices.DeleteFunc(slices.Clone(f.Evidence), func(e Evidence) bool { return e.Text == "" })
	slices.SortStableFunc(f.Evidence, func(a, b Evidence) int { return cmp.Compare(a.Line, b.Line) })
	f.Evidence = append([]Evidence{}, slices.Compact(f.Evidence)...)
	for i, e := range f.Evidence {
		if e.Line > 0 {
			f.Evidence[i].File = s.File
		}
	}
	s.findings = append(s.findings, f)
}

// reportWorst is for a rule that judges each setup of a model apart. It keeps
// one finding for the model, with the time lost in all of them.
func (s *subject) reportWorst(f Finding) {
	s.report(f)
	last := len(s.findings) - 1
	at := slices.IndexFunc(s.findings, func(other Finding) bool { return other.Code == f.Code && other.Model == f.Model })
	if at == last {
		return
	}
	both := []Finding{s.findings[at], s.findings[last]}
	Rank(both)
	both[0].SecondsLost = math.Round((both[0].SecondsLost+both[1].SecondsLost)*10) / 10
	s.findings[at] = both[0]
	s.findings = s.findings[:last]
}

// found reports whether one of these causes has been found to be a problem.
func (s *subject) found(codes ...Code) bool {
	return slices.ContainsFunc(s.findings, func(f Finding) bool { return f.Problem() && slices.Contains(codes, f.Code) })
}

// shareOfWait is how much of the clients' time some seconds make up.
func (s *subject) shareOfWait(seconds float64) float64 {
	if s.waited == 0 {
		return 0
	}
	return seconds / s.waited
}

// shareOfRequests is a count against the number of requests.
func (s *subject) shareOfRequests(count int) float64 {
	return float64(count) / float64(max(1, s.requests))
}

// events tallies the events of a kind that pass a test; nil passes all.
func (s *subject) events(kind timing.Kind, test func(timing.Event) bool) tally {
	var t tally
	for _, e := range s.Events {
		if e.Kind == kind && (test == nil || test(e)) {
			t.addEvent(e)
		}
	}
	return t
}

// maxEvidence is the most lines that a finding quotes.
const maxEvidence = 4

// tally adds up the cases of one cause, and keeps the first few as evidence.
type tally struct {
	count    int
	seconds  float64
	evidence []Evidence
	models   []string
	last     timing.Event // where it counts events
}

func (t *tally) add(weight timing.Weight, model string, lost time.Duration, evidence func() Evidence) {
	t.count += weight.Count()
	t.seconds += lost.Seconds() * float64(weight.Count())
	if len(t.evidence) < maxEvidence {
		t.evidence = append(t.evidence, evidence())
	}
	if !slices.Contains(t.models, model) {
		t.models = append(t.models, model)
	}
}

func (t *tally) addEvent(e timing.Event) {
	t.add(e.Logged.Weight, e.Model, e.Duration, func() Evidence { return citeEvent(e) })
	t.last = e
}

func (t *tally) addRecord(r timing.Record, lost time.Duration) {
	t.add(r.Logged.Weight, r.Model, lost, func() Evidence { return citeRecord(r) })
}

func (t *tally) addInterval(i timing.Interval, lost time.Duration) {
	t.add(i.Weight, "", lost, func() Evidence { return cite(i.Quote) })
}

// finding starts a finding from what was tallied.
func (t *tally) finding(code Code, severity Severity, format string, args ...any) Finding {
	f := Finding{Code: code, Severity: severity, Summary: fmt.Sprintf(format, args...), Evidence: t.evidence, SecondsLost: t.seconds}
	if len(t.models) == 1 {
		f.Model = t.models[0]
	}
	return f
}

func warningIf(matters bool) Severity {
	if matters {
		return Warning
	}
	return Info
}

func suspectedIf(guessed bool) Confidence {
	if guessed {
		return Suspected
	}
	return Confirmed
}

func cite(q timing.Quote) Evidence { return Evidence{Line: q.Line, Text: q.Text} }

// citeEvent quotes the log, or describes an event of evenpace's own.
func citeEvent(e timing.Event) Evidence {
	if e.Logged.Text != "" {
		return Evidence{Line: e.Logged.Line, Text: e.Logged.Text}
	}
	text := strings.TrimSpace(fmt.Sprintf("%s %s", e.Model, e.Kind))
	if !e.At.IsZero() {
		text = e.At.Format("Jan 2 15:04:05 ") + text
	}
	if e.Duration > 0 {
		text += ", " + durationText(e.Duration.Seconds())
	}
	if e.Reason != "" {
		text += " (" + string(e.Reason) + ")"
	}
	if e.GPUExpected {
		text += fmt.Sprintf(", %d of %d layers on the GPU", e.GPULayers, e.Layers)
	}
	return Evidence{Text: text}
}

// citeRecord quotes the log, or describes a request that "evenpace why" can look up.
func citeRecord(r timing.Record) Evidence {
	if r.Logged.Line > 0 {
		return Evidence{Line: r.Logged.Line, Text: r.Logged.Text}
	}
	return Evidence{Text: fmt.Sprintf("request %s: %s for %d prompt tokens (%d cached) and %d of answer",
		r.ID, durationText(r.Total.Seconds()), r.PromptTokens, r.CachedTokens, r.AnswerTokens)}
}

// groupBy splits a list by a key, in the order in which the keys first appear.
// Records are large, so a group is a part of the list itself where it can be.
func groupBy[T any, K comparable](values []T, key func(*T) K) [][]T {
	var groups [][]T
	index := map[K]int{}
	for start := 0; start < len(values); {
		k := key(&values[start])
		end := start + 1
		for end < len(values) && key(&values[end]) == k {
			end++
		}
		if at, ok := index[k]; ok {
			groups[at] = append(groups[at], values[start:end]...)
		} else {
			index[k] = len(groups)
			groups = append(groups, values[start:end:end])
		}
		start = end
	}
	return groups
}

// median returns the median of measure over the values, or zero if there are none.
func median[T any](values []T, measure func(T) float64) float64 {
	if len(values) == 0 {
		return 0
	}
	measures := make([]float64, len(values))
	for i, v := range values {
		measures[i] = measure(v)
	}
	slices.Sort(measures)
	return (measures[(len(values)-1)/2] + measures[len(values)/2]) / 2
}
