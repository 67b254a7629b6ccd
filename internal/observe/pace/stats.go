package pace

import (
	"math"
	"slices"

	"gonum.org/v1/gonum/stat"
)

// Interval is a ratio of times with its 95% confidence interval. A Ratio of 2
// is twice as slow.
type Interval struct {
	Ratio float64 `json:"ratio"`
	Low   float64 `json:"low"`
	High  float64 `json:"high"`
}

const z95 = 1.96

// Times vary by factors, so the statistics below work on their logarithms, and
// by rank, so that a few wild ones change nothing.

func median(values []float64) float64 {
	sorted := slices.Sorted(slices.Values(values))
	return (sorted[(len(sorted)-1)/2] + sorted[len(sorted)/2]) / 2
}

func quantile(values []float64, q float64) float64 {
	return stat.Quantile(q, stat.Empirical, slices.Sorted(slices.Values(values)), nil)
}

// medianInterval bounds the median of some logarithms, by the sign test.
func medianInterval(logs []float64) Interval {
	n := float64(len(logs))
	return rankInterval(logs, int(math.Round(n/2-z95*math.Sqrt(n)/2))-1)
}

// shiftInterval is the Hodges-Lehmann estimate of how far one set of
// logarithms lies above another, with the Mann-Whitney interval.
func shiftInterval(before, after []float64) Interval {
	shifts := make([]float64, 0, len(before)*len(after))
	for _, b := range before {
		for _, a := range after {
			shifts = append(shifts, a-b)
		}
	}
	pairs := float64(len(shifts))
	n := float64(len(before) + len(after))
	return rankInterval(shifts, int(pairs/2-z95*math.Sqrt(pairs*(n+1)/12)))
}

// rankInterval leaves out the given number of values at each end.
func rankInterval(logs []float64, outside int) Interval {
	sorted := slices.Sorted(slices.Values(logs))
	outside = max(0, outside)
	return Interval{
		Ratio: math.Exp(median(sorted)),
		Low:   math.Exp(sorted[outside]),
		High:  math.Exp(sorted[len(sorted)-1-outside]),
	}
}
