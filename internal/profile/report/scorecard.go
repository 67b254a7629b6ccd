package report

import (
	"cmp"
	"fmt"
	"math"
	"slices"

	"github.com/evenpace/evenpace/internal/observe/pace"
	"github.com/evenpace/evenpace/internal/observe/timing"
)

// Unit is what a figure is counted in.
type Unit string

// The units. Only for Seconds is less better.
const (
	Seconds Unit = "s"
	Rate    Unit = "tokens/s"
	Share   Unit = "share"
)

// Figure is a line of the scorecard: what a scenario cost, beside the same
// thing undisturbed. Both are medians over rounds.
type Figure struct {
	Name     string   `json:"name"`
	Title    string   `json:"title"`
	Unit     Unit     `json:"unit"`
	Value    float64  `json:"value"`
	Baseline *float64 `json:"baseline"`
	Against  string   `json:"against,omitempty"` // what the baseline is
	Ratio    *float64 `json:"ratio"`
}

// line says how to work out a Figure.
type line struct {
	of, title         string // a case
	unit              Unit
	measure           Measure
	baseline, against string // another case
	name              string // where the case has several lines
}

func firstTokenLine(of, title, baseline, against string) line {
	return line{of: of, title: title + ": first token", unit: Seconds, measure: Group.FirstToken, baseline: baseline, against: against}
}

func nextRequestLine(of, title string) line {
	return line{of: of, title: title, unit: Seconds, measure: Group.Elapsed, baseline: "abandon-alone", against: "alone"}
}

var lines = []line{
	firstTokenLine("side-request-after-title", "Chat after a title request", "side-request-warm", "warm"),
	firstTokenLine("return-after-unload", "Chat after an unload", "return-warm", "warm"),
	firstTokenLine("return-after-swap", "Chat after another model", "return-warm", "warm"),
	firstTokenLine("return-after-restart", "Chat after a restart", "return-warm", "warm"),
	firstTokenLine("behind-long-short", "Short request behind a long prompt", "behind-long-short-alone", "alone"),
	firstTokenLine("behind-long-long", "That long prompt", "behind-long-long-alone", "alone"),
	{
		of: "behind-long-stream", title: "Stream beside a long prompt: worst gap", unit: Seconds, measure: Group.WorstGap,
		baseline: "behind-long-short-alone", against: "alone",
	},
	firstTokenLine("behind-long-long-beside-stream", "Long prompt beside a stream", "behind-long-long-alone", "alone"),
	nextRequestLine("abandon-after-prompt", "Request after a client left mid-prompt"),
	nextRequestLine("abandon-after-answer", "Request after a client left mid-answer"),
	firstTokenLine("conversations-second", "Chats in turn, second turn", "conversations-first", "first turn"),
	{of: "conversations-second", name: "conversations-cached", title: "Chats in turn, second turn: least cached", unit: Share, measure: Group.LeastCached},
}

func (r Report) scorecard() []Figure {
	all := slices.Clone(lines)
	for i, level := range r.Load {
		l := line{of: level.name, title: fmt.Sprintf("%d at once: throughput", level.Concurrency), unit: Rate, measure: Group.Throughput}
		if i > 0 {
			l.baseline = r.Load[0].name
			l.against = fmt.Sprintf("at %d", r.Load[0].Concurrency)
		}
		all = append(all, l)
	}
	figures := []Figure{}
	for _, l := range all {
		f := Figure{Name: cmp.Or(l.name, l.of), Title: l.title, Unit: l.unit, Value: Median(r.Samples(l.of, l.measure))}
		if known(f.Value) == nil {
			continue
		}
		f.Baseline = known(Median(r.Samples(l.baseline, l.measure)))
		if f.Baseline != nil {
			f.Against = l.against
			f.Ratio = known(f.Value / *f.Baseline)
		}
		figures = append(figures, f)
	}
	return figures
}

// Level is one concurrency of the load scenario. Percentiles are over all its requests.
type Level struct {
	Concurrency int          `json:"concurrency"`
	Requests    int          `json:"requests"`
	Throughput  *float64     `json:"throughput_tps"`
	FirstToken  *Percentiles `json:"ttft_s"`
	Gap         *Percentiles `json:"gap_s"`

	name string
}

// Percentiles describes a spread of times.
type Percentiles struct {
	P50 float64 `json:"p50"`
	P90 float64 `json:"p90"`
	P99 float64 `json:"p99"`
	Max float64 `json:"max"`
}

func percentiles(values []float64) *Percentiles {
	if len(values) == 0 {
		return nil
	}
	return &Percentiles{percentile(values, 0.5), percentile(values, 0.9), percentile(values, 0.99), percentile(values, 1)}
}

// three is p50, p90 and p99, or NaNs for nil.
func (p *Percentiles) three() [3]float64 {
	if p == nil {
		return [3]float64{math.NaN(), math.NaN(), math.NaN()}
	}
	return [3]float64{p.P50, p.P90, p.P99}
}

func (r Report) levels() []Level {
	levels := []Level{}
	for _, c := range r.Cases {
		if c.Scenario == "load" {
			requests := r.requests(c.Name)
			levels = append(levels, Level{
				Concurrency: requests[0].Concurrency, Requests: c.Runs, Throughput: known(Median(r.Samples(c.Name, Group.Throughput))),
				FirstToken: percentiles(requests.values(firstToken)), Gap: percentiles(requests.gaps()), name: c.Name,
			})
		}
	}
	return levels
}

// Soak is whether like requests became slower. Its ratios are of the time for
// a token, at the end over at the beginning.
type Soak struct {
	pace.Trend
	Slower  bool    `json:"slower"`
	Seconds float64 `json:"duration_s"`
	Verdict string  `json:"verdict"`
}

func (r Report) soak() *Soak {
	requests := r.requests("soak")
	if len(requests) == 0 {
		return nil
	}
	records := make([]timing.Record, len(requests))
	for i, request := range requests {
		records[i] = request.Record()
	}
	length := requests[len(requests)-1].At().Sub(records[0].Start)
	// The first requests arrive in a burst, and the last ones run with fewer beside them.
	if edge := requests[0].Concurrency; edge > 1 && edge < len(records)/2 {
		records = records[edge : len(records)-edge]
	}
	trend := pace.Analyze(records)
	return &Soak{Trend: trend, Slower: trend.Slower(), Seconds: length.Seconds(), Verdict: verdict(trend)}
}

// soakUnits says what a trend has timed.
var soakUnits = map[pace.Basis]string{pace.Decode: "a token", pace.Prefill: "a prompt", pace.Latency: "a request"}

func verdict(t pace.Trend) string {
	if t.Shape == pace.TooFew {
		return fmt.Sprintf("too few requests to judge: %d could be timed, and it takes %d or more", t.Samples, pace.MinSamples)
	}
	shape := map[pace.Shape]string{
		pace.Steady: "steady", pace.Drift: "slower, little by little", pace.Step: "slower, all at once",
		pace.Erratic: "erratic", pace.Faster: "faster",
	}[t.Shape]
	return fmt.Sprintf("%s: %s took %.2fx as long in the last %d requests as in the first (95%% interval %.2f to %.2f)",
		shape, soakUnits[t.Basis], t.Ratio, t.Window, t.Low, t.High)
}
