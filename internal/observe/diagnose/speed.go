package diagnose

import (
	"fmt"
	"slices"
	"time"

	"github.com/evenpace/evenpace/internal/observe/pace"
	"github.com/evenpace/evenpace/internal/observe/timing"
)

// The rules for how speed changes over time and with depth.

// series is the requests to one model in one setup, whose speeds compare.
type series struct {
	records       []timing.Record
	speeds, alone []speed
	curve         pace.Curve // of the answers that were generated alone
}

type speed struct {
	pace.Sample
	record *timing.Record
}

func setupOf(r *timing.Record) [2]string { return [2]string{r.Model, r.Setup} }

func seriesOf(records []timing.Record) []series {
	var all []series
	for _, records := range groupBy(records, setupOf) {
		one := series{records: records}
		var alone []pace.Sample
		for i, r := range records {
			sample, ok := pace.DecodeSample(r)
			if !ok {
				continue
			}
			one.speeds = append(one.speeds, speed{sample, &records[i]})
			if sample.Batch < 1.2 && r.Logged.BesidePrompts == 0 {
				one.alone = append(one.alone, speed{sample, &records[i]})
				alone = append(alone, sample)
			}
		}
		one.curve = pace.Fit(alone)
		all = append(all, one)
	}
	return all
}

// againstAlone is how many times longer a token took than it does alone, at that depth.
func (one *series) againstAlone(v speed) float64 { return v.Seconds / one.curve.Seconds(v.Depth, 1) }

// trend is a result of pace.Analyze, with the records that it is about.
type trend struct {
	pace.Trend
	records []timing.Record
	// acrossLoads is set where the model was loaded again on the way, which
	// would have cured most slowdowns.
	acrossLoads bool
}

// trendsOf judges each load of a model alone, and where none of them shows
// anything, all together. It gives the worst.
func trendsOf(records []timing.Record, runs [][]timing.Record) (worst trend, slower int) {
	for _, run := range runs {
		if len(run) < pace.MinSamples {
			continue
		}
		t := trend{Trend: pace.Analyze(run), records: run}
		if t.Slower() {
			slower++
		}
		if t.Slower() && !worst.Slower() || t.Slower() == worst.Slower() && t.SecondsLost > worst.SecondsLost {
			worst = t
		}
	}
	if len(runs) > 1 && worst.records == nil {
		worst = trend{Trend: pace.Analyze(records), records: records, acrossLoads: true}
	}
	return worst, slower
}

func slowdowns(s *subject) {
	timed := false
	for _, one := range s.series {
		timed = timed || len(one.speeds) > 0
		if len(one.speeds) < pace.MinSamples {
			continue
		}
		records := slices.DeleteFunc(slices.Clone(one.records), func(r timing.Record) bool {
			_, starved := one.starved(r)
			return starved
		})
		s.reportTrend(trendsOf(records, s.runs(records)))
	}
	if !timed {
		for _, records := range groupBy(s.Access, func(r *timing.Record) [3]string { return [3]string{r.Model, r.Setup, r.Route} }) {
			s.reportTrend(trendsOf(records, runsOf(records)))
		}
	}
	if records := steadyIntervals(s.Intervals); len(records) > 0 {
		s.reportTrend(trendsOf(records, runsOf(records)))
	}
}

// runs splits one model's records at its loads. A log's records are numbered
// by load; evenpace's own are cut by the times of its events.
func (s *subject) runs(records []timing.Record) [][]timing.Record {
	if s.Server != timing.Evenpace || len(records) == 0 {
		return runsOf(records)
	}
	var runs [][]timing.Record
	for _, e := range s.Events {
		if e.Kind != timing.Loaded || e.Model != records[0].Model {
			continue
		}
		if at := slices.IndexFunc(records, func(r timing.Record) bool { return precedes(e, r) }); at > 0 {
			runs = append(runs, records[:at])
			records = records[at:]
		}
	}
	return append(runs, records)
}

// steadyIntervals turns the reports that show a speed into one answer each.
func steadyIntervals(intervals []timing.Interval) []timing.Record {
	intervals = slices.DeleteFunc(slices.Clone(intervals), func(i timing.Interval) bool { return !i.Steady })
	// Answers also slow down when there is more to read, which is no fault.
	atFirst := median(intervals[:len(intervals)/8], func(i timing.Interval) float64 { return i.PromptRate })
	var records []timing.Record
	for _, i := range intervals {
		if i.PromptRate <= 1.3*atFirst {
			records = append(records, timing.Record{
				Answer: i.Length, AnswerTokens: 1 + int(min(1e6, i.AnswerRate*i.Length.Seconds()/float64(i.Running))),
				PromptTokens: i.Depth, Concurrency: float64(i.Running),
				Logged: timing.LoggedRecord{Line: i.Line, Text: i.Text, Weight: i.Weight, Run: i.Run, DepthGuessed: true},
			})
		}
	}
	return records
}

func (s *subject) reportTrend(t trend, slowerRuns int) {
	switch {
	case t.Slower() && t.Basis == pace.Latency && s.promptsGrew(t):
	case t.Slower():
		s.reportSlowdown(t, slowerRuns)
	case t.Shape == pace.Erratic:
		var slow tally
		for _, i := range t.Slow {
			slow.addRecord(t.records[i], 0)
		}
		f := slow.finding(ErraticSpeed, Warning, "Speed jumps about: %s of %s came %.1f times as slowly as the rest, at like depth and with the engine to themselves.",
			grouped(len(t.Slow)), plural(t.Samples, "answer"), t.SlowRatio)
		f.SecondsLost = t.SecondsLost * float64(t.records[0].Logged.Weight.Count())
		f.Confidence = suspectedIf(s.Server == timing.VLLM || s.Server == timing.Endpoint)
		s.reportWorst(f)
	}
}

// promptsGrew reports whether prompts began to overflow the context as requests
// slowed, which explains a latency without any fault of the server.
func (s *subject) promptsGrew(t trend) bool {
	cutsIn := func(records []timing.Record) int {
		first, last := records[0], records[len(records)-1]
		return s.events(timing.PromptCut, func(e timing.Event) bool {
			return e.Model == first.Model && !precedes(e, first) && precedes(e, last)
		}).count
	}
	third := len(t.records) / 3
	return cutsIn(t.records[len(t.records)-third:]) > 2*cutsIn(t.records[:third])
}

func (s *subject) reportSlowdown(t trend, slowerRuns int) {
	first, last := t.records[t.First], t.records[t.Last]
	f := Finding{
		Code: ProgressiveSlowdown, Severity: Warning, Model: last.Model, Confidence: suspectedIf(last.Logged.DepthGuessed),
		Evidence:    []Evidence{citeRecord(first), citeRecord(last)},
		SecondsLost: t.SecondsLost * float64(last.Logged.Weight.Count()),
	}
	how := "little by little"
	if t.Shape == pace.Step {
		how = "at once, and stayed so"
		f.Evidence = append(f.Evidence, citeRecord(t.records[t.Onset]))
	}
	if t.Basis == pace.Decode {
		f.Summary = fmt.Sprintf("Answers slowed from %s to %s tokens/s, %s: %.1f times as slow at like depth and concurrency.",
			speedText(t.Before), speedText(t.After), how, t.Ratio)
	} else {
		// A chat's latency doubles by itself as its prompts grow, and one that a
		// load does not cure is more likely the requests than the server.
		const beyondChatGrowth = 2.5
		f.Severity = warningIf(t.Ratio >= beyondChatGrowth && !t.acrossLoads)
		f.Confidence = Suspected
		f.Summary = fmt.Sprintf("A request took %s at first and %s in the end, waiting apart; it rose %s. "+
			"Longer prompts or answers would look the same.", durationText(t.Before), durationText(t.After), how)
	}
	switch {
	case t.acrossLoads:
		f.Summary += " Loading the model again did not cure it."
		f.Fix = machineSlowdownFix
	case slowerRuns > 1:
		f.Summary += fmt.Sprintf(" It happened after each of %d loads.", slowerRuns)
	}
	s.reportWorst(f)
}

func contextGrowth(s *subject) {
	const fewest, slower = 6, 1.25
	for _, one := range s.series {
		if len(one.alone) < fewest || s.foundFor(one.records[0].Model, ProgressiveSlowdown, ErraticSpeed) {
			continue
		}
		byDepth := slices.SortedStableFunc(slices.Values(one.alone), func(a, b speed) int { return int(a.Depth - b.Depth) })
		n := min(max(3, len(byDepth)/20), len(byDepth)/2)
		shallow, deep := byDepth[:n], byDepth[len(byDepth)-n:]
		perToken := func(v speed) float64 { return v.Seconds }
		depth := func(v speed) float64 { return v.Depth }
		fast, slow := median(shallow, perToken), median(deep, perToken)
		from, to := median(shallow, depth), median(deep, depth)
		// The curve has to agree, so that a few slow answers are not enough.
		if slow < slower*fast || to < 2*from || to-from < 1000 || one.curve.Seconds(to, 1) < slower*one.curve.Seconds(from, 1) {
			continue
		}
		var t tally
		for _, v := range one.alone {
			t.addRecord(*v.record, time.Duration(float64(v.record.Answer)*max(0, 1-fast/v.Seconds)))
		}
		t.evidence = []Evidence{citeRecord(*shallow[n/2].record), citeRecord(*deep[n/2].record)}
		s.reportWorst(t.finding(ContextGrowth, Info, "Answers slow from %s tokens/s at %s tokens of context to %s at %s. "+
			"That is normal: each new token looks at all those before it.", speedText(fast), grouped(int(from)), speedText(slow), grouped(int(to))))
	}
}

func (s *subject) foundFor(model string, codes ...Code) bool {
	return slices.ContainsFunc(s.findings, func(f Finding) bool { return f.Model == model && slices.Contains(codes, f.Code) })
}
