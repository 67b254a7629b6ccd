package pace

import (
	"math"
	"slices"

	"github.com/evenpace/evenpace/internal/observe/timing"
)

// Shape is what a series of speeds did.
type Shape string

// The shapes.
const (
	TooFew  Shape = "too-few" // too few usable records to judge
	Steady  Shape = "steady"  // no change beyond noise, depth and concurrency
	Drift   Shape = "drift"   // it became slower little by little
	Step    Shape = "step"    // it became slower at once, and stayed so
	Erratic Shape = "erratic" // it went back and forth between fast and slow
	Faster  Shape = "faster"
)

// MinSamples is the fewest samples that Analyze judges. Latencies are so much
// noisier that they need four times as many.
const MinSamples = 12

const (
	erraticRatio = 1.8  // a sample this much slower than the fast ones is slow
	erraticShare = 0.15 // of the samples
	stepShare    = 0.7  // of the whole rise, made at one point
)

// Trend is the verdict on a series. Its indexes are into the records given.
type Trend struct {
	Shape   Shape `json:"shape"`
	Basis   Basis `json:"basis"`
	Samples int   `json:"samples"`
	// Interval compares the last Window samples with the first, at like depth
	// and concurrency.
	Interval
	Window int `json:"window"`
	// Before and After are the median seconds in those windows, as measured:
	// for a token on Decode, for a request on Latency.
	Before float64 `json:"before_seconds"`
	After  float64 `json:"after_seconds"`

	First, Last int     `json:"-"` // a typical record of each window
	Onset       int     `json:"-"` // for Drift and Step, where the slowness begins
	Slow        []int   `json:"-"` // for Erratic, the slow records
	SlowRatio   float64 `json:"-"` // and how much slower they are than the rest
	SecondsLost float64 `json:"seconds_lost"`
	// Curve is what depth and concurrency explain, over the whole series.
	Curve Curve `json:"-"`
}

// Slower reports whether the series ended slower than it began.
func (t Trend) Slower() bool { return t.Shape == Drift || t.Shape == Step }

// Analyze judges the records of one model on one engine, in order of time. It
// compares the end with the beginning, so cut the series at a restart. Where
// depth only ever grew, a slowdown in step with it is put down to depth.
func Analyze(records []timing.Record) Trend {
	samples := Samples(records)
	t := Trend{Shape: TooFew, Basis: Decode, Samples: len(samples), Curve: Fit(samples)}
	if len(samples) > 0 {
		t.Basis = samples[0].Basis
	}
	rules := rulesFor(t.Basis)
	if len(samples) < rules.series {
		return t
	}
	n := len(samples)
	logs := logRatios(t.Curve, samples)
	t.Window = min(max(n/8, rules.series/2), 200)
	early, late := logs[:t.Window], logs[n-t.Window:]
	t.Interval = shiftInterval(early, late)
	t.Before, t.First = typical(samples[:t.Window])
	t.After, t.Last = typical(samples[n-t.Window:])

	switch {
	case t.Ratio >= rules.change && t.Low > 1.1 && t.feltByClients(records, samples) && riseLasts(logs, t.Window):
		t.describeRise(records, samples, logs)
	case t.Ratio <= 1/rules.change && t.High < 1/1.1:
		t.Shape = Faster
	default:
		t.Shape = Steady
		t.findErratic(records, samples)
	}
	return t
}

// feltByClients guards the Latency basis. Requests that were batched and now
// come alone take more of the server's time each, yet are answered sooner.
func (t Trend) feltByClients(records []timing.Record, samples []Sample) bool {
	if t.Basis != Latency {
		return true
	}
	totals := make([]float64, len(samples))
	for i, s := range samples {
		totals[i] = math.Log(records[s.Index].Total.Seconds())
	}
	return shiftInterval(totals[:t.Window], totals[len(totals)-t.Window:]).Low > 1
}

// riseLasts tells a lasting rise from a series that merely ends in one of its slow
// periods: having been as slow as its end, it never went back to its beginning.
func riseLasts(logs []float64, window int) bool {
	from, to := median(logs[:window]), median(logs[len(logs)-window:])
	span := max(3, window/2)
	risen := false
	for i := 0; i+span <= len(logs); i += max(1, span/2) {
		level := (median(logs[i:i+span]) - from) / (to - from)
		if risen && level < 0.2 {
			return false
		}
		risen = risen || level > 0.8 && i >= window
	}
	return true
}

// describeRise tells a step from a drift by how much of the rise is made at
// the one point that splits the series best.
func (t *Trend) describeRise(records []timing.Record, samples []Sample, logs []float64) {
	base := median(logs[:t.Window])
	rise := math.Log(t.Ratio)
	span := min(max(len(logs)/12, 3), 24)
	onset := bestSplit(logs, base, base+rise)
	jump := median(logs[onset:min(onset+span, len(logs))]) - median(logs[max(0, onset-span):onset])
	t.Shape = Step
	if jump < stepShare*rise {
		t.Shape = Drift
		for onset > span && median(logs[onset-span:onset]) > base+rise/8 {
			onset--
		}
	}
	t.Onset = samples[onset].Index
	for i := onset; i < len(samples); i++ {
		t.SecondsLost += lost(records, samples[i], logs[i]-base)
	}
	t.SecondsLost = max(0, t.SecondsLost)
}

// bestSplit is the index before which the values are nearest to low, and from
// which they are nearest to high.
func bestSplit(logs []float64, low, high float64) int {
	best := 1
	least := math.Inf(1)
	cost := 0.0
	for i, l := range logs[:len(logs)-1] {
		cost += math.Abs(l-low) - math.Abs(l-high)
		if cost < least {
			best = i + 1
			least = cost
		}
	}
	return best
}

// findErratic looks only at answers generated alone: the speed of the others
// depends on their neighbours' depth, which no record shows.
func (t *Trend) findErratic(records []timing.Record, samples []Sample) {
	var alone []Sample
	for _, s := range samples {
		if s.Basis == Decode && s.alone() {
			alone = append(alone, s)
		}
	}
	if len(alone) < MinSamples {
		return
	}
	logs := logRatios(fitFast(alone), alone)
	fast := quantile(logs, 0.33)
	var slow []int
	var slowLogs []float64
	var seconds float64
	for i, l := range logs {
		if l-fast >= math.Log(erraticRatio) {
			slow = append(slow, alone[i].Index)
			slowLogs = append(slowLogs, l-fast)
			seconds += lost(records, alone[i], l-fast)
		}
	}
	if len(slow) >= 4 && float64(len(slow)) >= erraticShare*float64(len(alone)) {
		t.Shape = Erratic
		t.Slow = slow
		t.SlowRatio = math.Exp(median(slowLogs))
		t.SecondsLost = seconds
	}
}

// fitFast fits the faster half of the samples, since slow ones pull a curve up
// once they are nearly half.
func fitFast(samples []Sample) Curve {
	curve := Fit(samples)
	for range 2 {
		middle := median(logRatios(curve, samples))
		curve = Fit(slices.DeleteFunc(slices.Clone(samples), func(s Sample) bool { return curve.logRatio(s) > middle }))
	}
	return curve
}

// lost is the seconds that a sample's record took beyond normal, given the
// logarithm of how much slower it was.
func lost(records []timing.Record, s Sample, logRatio float64) float64 {
	took := s.Seconds
	if s.Basis == Decode {
		took = (records[s.Index].Answer - records[s.Index].Shared).Seconds()
	}
	return took * (1 - math.Exp(-max(logRatio, -1)))
}

// typical is the median time of some samples, and the record nearest to it.
func typical(samples []Sample) (seconds float64, index int) {
	times := make([]float64, len(samples))
	for i, s := range samples {
		times[i] = s.Seconds
	}
	seconds = median(times)
	nearest := samples[0]
	for _, s := range samples {
		if math.Abs(s.Seconds-seconds) < math.Abs(nearest.Seconds-seconds) {
			nearest = s
		}
	}
	return seconds, nearest.Index
}

// rules holds what depends on how noisy a basis is.
type rules struct {
	series int     // the fewest samples that Analyze judges
	change float64 // the least ratio that it calls a change
	bucket int     // samples that a Learner keeps for one depth and batch size
	recent int     // samples that a Learner judges at a time
}

func rulesFor(basis Basis) rules {
	if basis == Latency {
		return rules{series: 4 * MinSamples, change: 1.6, bucket: 48, recent: 32}
	}
	return rules{series: MinSamples, change: 1.3, bucket: 15, recent: 11}
}
