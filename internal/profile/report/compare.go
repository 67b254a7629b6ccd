package report

import (
	"errors"
	"math"
	"slices"

	"gonum.org/v1/gonum/stat"
	"gonum.org/v1/gonum/stat/distuv"
)

// Verdict is how the second run stands to the first.
type Verdict string

// The verdicts.
const (
	Better      Verdict = "better"
	Worse       Verdict = "worse"
	WithinNoise Verdict = "within noise"
	TooFewRuns  Verdict = "too few runs" // noise shows only in two or more
)

// Comparison is two runs, figure by figure.
type Comparison struct {
	A     string       `json:"a"` // the labels
	B     string       `json:"b"`
	Cases []Difference `json:"cases"`
	OnlyA []string     `json:"only_in_a"`
	OnlyB []string     `json:"only_in_b"`
}

// Difference is one figure in both runs. A and B are geometric means, and Low
// and High bound B/A with 95% confidence.
type Difference struct {
	Name    string   `json:"name"`
	Metric  string   `json:"metric"`
	Unit    Unit     `json:"unit"`
	A       float64  `json:"a"`
	B       float64  `json:"b"`
	Ratio   float64  `json:"ratio"`
	Low     *float64 `json:"low"`
	High    *float64 `json:"high"`
	Verdict Verdict  `json:"verdict"`
}

// metric is what is compared of a case.
type metric struct {
	name    string
	unit    Unit
	measure Measure
}

func metricsOf(c Case) []metric {
	metrics := []metric{{"ttft_s", Seconds, Group.FirstToken}}
	if orNaN(c.CompletionTokens) >= timedTokens {
		metrics = append(metrics, metric{"decode_tps", Rate, Group.DecodeRate})
	}
	switch {
	case c.Scenario == "load":
		metrics = append(metrics, metric{"throughput_tps", Rate, Group.Throughput})
	case c.Name == "behind-long-stream":
		metrics = []metric{{"worst_gap_s", Seconds, Group.WorstGap}}
	}
	return metrics
}

// Compare sets b against a, in the cases that both have.
func Compare(a, b Report) (Comparison, error) {
	c := Comparison{A: a.Label, B: b.Label, OnlyA: a.lackedBy(b), OnlyB: b.lackedBy(a)}
	for _, shared := range a.Cases {
		for _, m := range metricsOf(shared) {
			first := a.independent(shared.Name, m.measure)
			second := b.independent(shared.Name, m.measure)
			if shared.Name != "warmup" && len(first) > 0 && len(second) > 0 {
				d := differ(first, second, m.unit)
				d.Name = shared.Name
				d.Metric = m.name
				c.Cases = append(c.Cases, d)
			}
		}
	}
	if len(c.Cases) == 0 {
		return c, errors.New("the two runs have no case in common; run both with the same --scenario and --sizes")
	}
	return c, nil
}

func (r Report) lackedBy(other Report) []string {
	names := []string{}
	for _, c := range r.Cases {
		if other.groups[c.Name] == nil {
			names = append(names, c.Name)
		}
	}
	return names
}

// independent gives the logarithms of samples that do not share their noise.
// Neighbours in a soak do, so it is cut into a few stretches.
func (r Report) independent(name string, measure Measure) (logs []float64) {
	const stretches = 6
	groups := r.groups[name]
	if name == "soak" && len(groups) == 1 {
		groups = slices.Collect(slices.Chunk(groups[0], (len(groups[0])+stretches-1)/stretches))
	}
	for _, value := range samples(groups, measure) {
		if value > 0 {
			logs = append(logs, math.Log(value))
		}
	}
	return logs
}

// differ is Welch's test on logarithms, since times vary by factors.
func differ(a, b []float64, unit Unit) Difference {
	meanA, varianceA := stat.MeanVariance(a, nil)
	meanB, varianceB := stat.MeanVariance(b, nil)
	d := Difference{Unit: unit, A: math.Exp(meanA), B: math.Exp(meanB), Ratio: math.Exp(meanB - meanA), Verdict: TooFewRuns}
	if len(a) < 2 || len(b) < 2 {
		return d
	}
	na, nb := float64(len(a)), float64(len(b))
	errorA := varianceA / na
	errorB := varianceB / nb
	margin := 0.0
	if both := errorA + errorB; both > 0 {
		margin = Margin(math.Sqrt(both), both*both/(errorA*errorA/(na-1)+errorB*errorB/(nb-1)))
	}
	low := d.Ratio / math.Exp(margin)
	high := d.Ratio * math.Exp(margin)
	d.Low = known(low)
	d.High = known(high)
	switch {
	case low <= 1 && 1 <= high:
		d.Verdict = WithinNoise
	case (d.Ratio < 1) == (unit == Seconds):
		d.Verdict = Better
	default:
		d.Verdict = Worse
	}
	return d
}

// Margin is half the width of a 95% interval, by Student's t.
func Margin(standardError, degreesOfFreedom float64) float64 {
	return standardError * distuv.StudentsT{Sigma: 1, Nu: degreesOfFreedom}.Quantile(0.975)
}
