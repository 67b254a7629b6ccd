package sched

import (
	"math/bits"
	"time"
)

const (
	// minSlice is the smallest batch that llama.cpp's fast CPU attention takes.
	// It works in tiles of that many tokens, and a part of one costs the whole.
	minSlice = 64
	maxSlice = 8192
	// sliceTime is about how long a new request or a running answer should
	// wait for the engine. Each slice has a fixed cost, so shorter is slower.
	sliceTime    = 400 * time.Millisecond
	longestSlice = 2 * time.Second // for the sake of a second tile

	depthClasses = 12 // under 256 tokens, then one for each doubling
	// deeperCost guesses at the next depth class from the one before.
	deeperCost = 1.5
	minTail    = 8 // in a shorter batch, fixed costs hide the cost of a token
)

// Speeds is what an engine has shown of its speed. It outlives the engine, so
// that the first request after a restart is planned as well as the last before.
type Speeds struct {
	Slices  byDepth `json:"slices"`  // prefilling minSlice tokens or more at once
	Tails   byDepth `json:"tails"`   // prefilling fewer
	Answers byDepth `json:"answers"` // decoding
}

// byDepth holds seconds per token. Zero is not yet measured.
type byDepth [depthClasses]float64

func depthClass(depth int) int { return min(bits.Len(uint(depth/256)), depthClasses-1) }

func (d *byDepth) observe(depth, tokens int, took time.Duration) {
	known := &d[depthClass(depth)]
	seen := took.Seconds() / float64(tokens)
	if *known == 0 {
		*known = seen
	}
	*known += (seen - *known) / 2
}

func (d *byDepth) at(depth int) float64 {
	class := depthClass(depth)
	factor := 1.0
	for shallower := class; shallower >= 0; shallower-- {
		if d[shallower] > 0 {
			return d[shallower] * factor
		}
		factor *= deeperCost
	}
	for _, deeper := range d[class:] {
		if deeper > 0 {
			return deeper
		}
	}
	return 0
}

func (s *Speeds) observePrefill(from, tokens int, took time.Duration) {
	switch {
	case tokens >= minSlice:
		s.Slices.observe(from, tokens, took)
	case tokens >= minTail:
		s.Tails.observe(from, tokens, took)
	}
}

// ObserveAnswer learns from tokens that were generated with the engine to themselves.
func (s *Speeds) ObserveAnswer(depth, tokens int, took time.Duration) {
	s.Answers.observe(depth, tokens, took)
}

// TokenTime is about how long one generated token takes; zero is unknown.
func (s *Speeds) TokenTime(depth int) time.Duration { return seconds(s.Answers.at(depth)) }

func (s *Speeds) prefillTime(from, to int) time.Duration {
	return seconds(float64(to-from) * s.Slices.at((from+to)/2))
}

// sliceSize starts small, since a GPU and a CPU can differ a hundredfold.
func (s *Speeds) sliceSize(depth int) int {
	perToken := s.Slices.at(depth)
	if perToken == 0 {
		return minSlice
	}
	tiles := int(min(sliceTime.Seconds()/perToken, maxSlice)) / minSlice
	// Threads share out a single tile badly: it can cost two thirds of what two do.
	if 2*minSlice*perToken <= longestSlice.Seconds() {
		return max(tiles, 2) * minSlice
	}
	return minSlice
}

// paddingPays compares prefilling tail tokens with stepping back, which costs a
// generated token, and prefilling a full batch.
func (s *Speeds) paddingPays(depth, tail int) bool {
	const margin = 1.2
	step := s.Answers.at(depth)
	perToken := s.Tails[depthClass(depth)]
	if perToken == 0 {
		perToken = step / 2 // a short batch uses the same attention kernel as an answer
	}
	batch := minSlice * s.Slices.at(depth)
	return batch > 0 && float64(tail)*perToken > margin*(step+batch)
}

func seconds(s float64) time.Duration { return time.Duration(s * float64(time.Second)) }
