package report

import (
	"math"
	"slices"

	"github.com/evenpace/evenpace/internal/profile/results"
)

// timedTokens is the shortest answer whose speed says something of the model.
const timedTokens = 8

// Group is the requests of one case in one round. They shared a moment of the
// server's life, so together they give one sample.
type Group []results.Event

// Measure gives a group's sample, or NaN where it has none.
type Measure func(Group) float64

// Samples measures each round of a case.
func (r Report) Samples(name string, measure Measure) []float64 {
	return samples(r.groups[name], measure)
}

// requests are those of a case, whatever their round.
func (r Report) requests(name string) Group { return slices.Concat(r.groups[name]...) }

func samples(groups []Group, measure Measure) (values []float64) {
	for _, group := range groups {
		if value := measure(group); !math.IsNaN(value) {
			values = append(values, value)
		}
	}
	return values
}

// FirstToken is the median seconds to a first token.
func (g Group) FirstToken() float64 { return Median(g.values(firstToken)) }

// Elapsed is the median seconds to the end of an answer.
func (g Group) Elapsed() float64 { return Median(g.values(elapsed)) }

// DecodeRate is the median tokens a second within one answer.
func (g Group) DecodeRate() float64 { return Median(g.values(decodeRate)) }

// Rest is the median seconds that the engine worked on after its client left.
func (g Group) Rest() float64 {
	return Median(g.values(func(e results.Event) float64 { return orNaN(e.Rest) }))
}

// LeastCached is the smallest share of a prompt that was cached.
func (g Group) LeastCached() float64 { return percentile(g.values(cachedShare), 0) }

// WorstGap is the longest silence within an answer, in seconds.
func (g Group) WorstGap() float64 { return percentile(g.gaps(), 1) }

// Throughput is all answers' tokens over the time from the first request to the last token.
func (g Group) Throughput() float64 {
	from, to := math.Inf(1), math.Inf(-1)
	for _, e := range g {
		from = min(from, e.Time-e.Elapsed)
		to = max(to, e.Time)
	}
	var tokens float64
	for _, n := range g.values(completionTokens) {
		tokens += n
	}
	if tokens == 0 || to <= from {
		return math.NaN()
	}
	return tokens / (to - from)
}

func (g Group) gaps() (seconds []float64) {
	for _, e := range g {
		for _, ms := range e.GapsMS {
			seconds = append(seconds, ms/1000)
		}
	}
	return seconds
}

// reading is a figure of one request, or NaN.
type reading func(results.Event) float64

// values leaves out failed requests: an error that comes quickly is no speed.
func (g Group) values(of reading) (values []float64) {
	for _, e := range g {
		if value := of(e); e.Error == "" && !math.IsNaN(value) {
			values = append(values, value)
		}
	}
	return values
}

func firstToken(e results.Event) float64       { return orNaN(e.FirstToken) }
func firstContent(e results.Event) float64     { return orNaN(e.FirstContent) }
func decodeRate(e results.Event) float64       { return orNaN(e.DecodeRate) }
func elapsed(e results.Event) float64          { return e.Elapsed }
func promptTokens(e results.Event) float64     { return float64(e.Usage.PromptTokens) }
func completionTokens(e results.Event) float64 { return float64(e.Usage.CompletionTokens) }

func cachedShare(e results.Event) float64 {
	cached, ok := e.CachedTokens()
	if !ok || e.Usage.PromptTokens <= 0 {
		return math.NaN()
	}
	return float64(cached) / float64(e.Usage.PromptTokens)
}

// Median is NaN of no values.
func Median(values []float64) float64 { return percentile(values, 0.5) }

// percentile interpolates between the nearest ranks, as NumPy does by default.
func percentile(values []float64, p float64) float64 {
	if len(values) == 0 {
		return math.NaN()
	}
	sorted := slices.Sorted(slices.Values(values))
	rank, between := math.Modf(p * float64(len(sorted)-1))
	low, high := sorted[int(rank)], sorted[min(int(rank)+1, len(sorted)-1)]
	return low + between*(high-low)
}

// JSON has no NaN, so what is unknown is NaN in a calculation and nil in a report.

func orNaN(value *float64) float64 {
	if value == nil {
		return math.NaN()
	}
	return *value
}

func known(value float64) *float64 {
	if math.IsNaN(value) || math.IsInf(value, 0) {
		return nil
	}
	return &value
}
