package pace

import (
	"math"
	"time"
)

// Curve is how a time grows with depth and batch size:
//
//	seconds = Base × (1 + depth/Doubling) × batch^Sharing
//
// Attention reads the whole conversation for each token, so the cost is a
// straight line in depth. Sharing is 0 where more answers at once cost nothing,
// and 1 where they take turns.
type Curve struct {
	Base     float64
	Doubling float64 // the depth at which a token takes twice as long as at none
	Sharing  float64
}

// Seconds is the expected time at a depth and batch size; zero for an empty curve.
func (c Curve) Seconds(depth, batch float64) float64 {
	if c.Base == 0 {
		return 0
	}
	return c.Base * (1 + depth/c.Doubling) * math.Pow(max(1, batch), c.Sharing)
}

// PerToken is the expected time of one token, for a curve of Decode samples.
func (c Curve) PerToken(depth int, concurrency float64) time.Duration {
	return duration(c.Seconds(float64(depth), concurrency))
}

// logRatio is the logarithm of a sample's time over the curve's.
func (c Curve) logRatio(s Sample) float64 { return math.Log(s.Seconds / c.Seconds(s.Depth, s.Batch)) }

// The range of the search, and the shape assumed where the samples do not show one.
const (
	minDoubling, maxDoubling, usualDoubling = 64.0, 1 << 22, 8192.0
	maxSharing, usualSharing                = 2.0, 0.7
	maxFitSamples                           = 400
)

// Fit finds the curve with the least absolute error in logarithms, which
// outliers barely move. With no samples the curve is empty.
func Fit(samples []Sample) Curve {
	if len(samples) == 0 {
		return Curve{}
	}
	samples = subsample(samples, maxFitSamples)
	best, least := scaled(samples, usualDoubling, usualSharing)
	try := func(doubling, sharing float64) {
		if curve, loss := scaled(samples, doubling, sharing); loss < least {
			best = curve
			least = loss
		}
	}
	// The two parameters hardly interact, so searching them by turns is enough.
	for range 3 {
		for doubling := minDoubling; doubling <= maxDoubling; doubling *= 1.25 {
			try(doubling, best.Sharing)
		}
		for sharing := 0.0; sharing <= maxSharing; sharing += 0.05 {
			try(best.Doubling, sharing)
		}
	}
	return best
}

// scaled is the best curve of a given shape, and its loss. A slight pull
// towards the usual shape settles what the samples leave open.
func scaled(samples []Sample, doubling, sharing float64) (Curve, float64) {
	curve := Curve{Base: 1, Doubling: doubling, Sharing: sharing}
	logs := logRatios(curve, samples)
	centre := median(logs)
	loss := 0.01*math.Abs(math.Log(doubling/usualDoubling)) + 0.05*math.Abs(sharing-usualSharing)
	for _, l := range logs {
		loss += math.Abs(l - centre)
	}
	curve.Base = math.Exp(centre)
	return curve, loss
}

func logRatios(c Curve, samples []Sample) []float64 {
	logs := make([]float64, len(samples))
	for i, s := range samples {
		logs[i] = c.logRatio(s)
	}
	return logs
}

// subsample picks at most n samples, evenly.
func subsample(samples []Sample, n int) []Sample {
	if len(samples) <= n {
		return samples
	}
	picked := make([]Sample, n)
	for i := range picked {
		picked[i] = samples[i*len(samples)/n]
	}
	return picked
}

func duration(seconds float64) time.Duration { return time.Duration(seconds * float64(time.Second)) }
