// Package pace answers two questions from timing records: how fast should this
// request have been, and has the server become slower? It compares like with
// like, because healthy decoding slows with depth and with concurrency.
//
// Analyze judges a finished series, and a Learner follows a live one. Nothing
// here does I/O or reads a clock.
package pace

import (
	"cmp"
	"slices"
	"time"

	"github.com/evenpace/evenpace/internal/observe/timing"
)

// Basis is what a speed is measured by.
type Basis string

// The bases.
const (
	Decode  Basis = "decode"  // seconds for each token of an answer
	Prefill Basis = "prefill" // seconds to read a prompt
	// Latency is seconds for a whole request. It is all that a log without token
	// counts offers, and cannot tell a longer answer from a slower server.
	Latency Basis = "latency"
	// Probed is seconds for each token of a fixed request, run alone.
	Probed Basis = "probe"
)

// Fewer tokens than these measure overhead, not speed.
const (
	minAnswerTokens = 7
	minPromptTokens = 32
)

// Sample is one measurement of speed.
type Sample struct {
	Basis   Basis   `json:"-"`
	Index   int     `json:"-"`                // of its record, where it comes from Samples
	Depth   float64 `json:"depth"`            // tokens in the conversation, half way through
	Batch   float64 `json:"width"`            // the batch size: answers generated at once, or for Prefill, tokens read
	Others  float64 `json:"others,omitempty"` // tokens of other conversations in the KV pool
	Seconds float64 `json:"seconds"`
}

// aloneBelow is the concurrency under which other answers hardly matter.
const aloneBelow = 1.2

func (s Sample) alone() bool { return s.Basis == Prefill || s.Batch < aloneBelow }

// DecodeSample is the speed of a record's answer, leaving out the time shared
// with another prompt or a save. It is false where the record cannot tell.
func DecodeSample(r timing.Record) (Sample, bool) {
	// Answer begins at the first token, so that token's time is not in it.
	tokens := r.AnswerTokens - 1 - r.SharedTokens
	took := r.Answer - r.Shared
	if tokens < minAnswerTokens || took <= 0 || r.Speculative || disturbed(r) {
		return Sample{}, false
	}
	s := untimedDecode(r)
	s.Seconds = took.Seconds() / float64(tokens)
	return s, true
}

func prefillSample(r timing.Record) (Sample, bool) {
	s := untimedPrefill(r)
	s.Seconds = r.Prompt.Seconds()
	return s, s.Batch >= minPromptTokens && r.Prompt > 0 && r.Miss != timing.MissImages && !r.PromptShared && !disturbed(r)
}

// untimedDecode is the sample of a record's answer, with Seconds still to fill in.
func untimedDecode(r timing.Record) Sample {
	depth := max(0, float64(r.PromptTokens)+float64(r.AnswerTokens)/2)
	return Sample{Basis: Decode, Depth: depth, Batch: max(1, r.Concurrency), Others: max(0, float64(r.OtherTokens))}
}

// untimedPrefill is the same for its prompt.
func untimedPrefill(r timing.Record) Sample {
	read := float64(r.PromptTokens - r.CachedTokens)
	return Sample{Basis: Prefill, Depth: max(0, float64(r.CachedTokens)+read/2), Batch: read}
}

// disturbed reports whether a failure or a retry is part of a record's times.
func disturbed(r timing.Record) bool {
	return r.Recovery > 0 || r.Retries > 0 || r.Outcome == timing.Failed || r.Outcome == timing.Rejected
}

// Samples measures a series of records, all on one basis: Decode where they
// have token times, and otherwise Latency without the waiting for one another.
func Samples(records []timing.Record) []Sample {
	var samples []Sample
	hasTokens := false
	for i, r := range records {
		hasTokens = hasTokens || r.AnswerTokens > 0 && r.Answer > 0
		if s, ok := DecodeSample(r); ok && !r.Probe {
			s.Index = i
			samples = append(samples, s)
		}
	}
	if hasTokens {
		return samples
	}
	for i, service := range ServiceTimes(records) {
		r := records[i]
		if service > 0 && r.Load == 0 && r.Outcome != timing.Cancelled && !r.Probe && !disturbed(r) {
			samples = append(samples, Sample{Basis: Latency, Index: i, Batch: 1, Seconds: service.Seconds()})
		}
	}
	return samples
}

// ServiceTimes divides the server's busy time among its requests: each moment
// is shared equally by those that were open. That takes queueing out of a
// latency without knowing the number of slots, and bears timestamps rounded to
// the second. A record without a start keeps its Total less its Queue.
func ServiceTimes(records []timing.Record) []time.Duration {
	type edge struct {
		at            time.Time
		record, opens int
	}
	service := make([]time.Duration, len(records))
	var edges []edge
	for i, r := range records {
		if r.Start.IsZero() || r.Total <= 0 {
			service[i] = max(0, r.Total-r.Queue)
			continue
		}
		edges = append(edges, edge{r.Start, i, 1}, edge{r.Start.Add(r.Total), i, -1})
	}
	slices.SortFunc(edges, func(a, b edge) int { return cmp.Or(a.at.Compare(b.at), a.opens-b.opens) })
	var share time.Duration // what a request open all along would have had so far
	open := 0
	for i, e := range edges {
		if open > 0 {
			share += e.at.Sub(edges[i-1].at) / time.Duration(open)
		}
		service[e.record] -= time.Duration(e.opens) * share
		open += e.opens
	}
	return service
}
