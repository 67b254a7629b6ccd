package prompt

import (
	"math/bits"
	"slices"
	"sort"

	"github.com/evenpace/evenpace/internal/infer"
)

// DropOldest returns the messages if they fit in limit tokens, and otherwise
// without their oldest turns. The opening system messages, the last user
// message and the last step stay; when even those do not fit, the error is
// TooLong. count measures a whole prompt, and is called O(log n) times.
//
// Dropping just enough would move the start of the chat at every turn, and have
// all of it read again. So among the cuts that fit and still fill half the
// limit, it takes the one whose number has the most trailing zero bits. That
// choice needs no memory, and holds for many turns as the chat grows.
func DropOldest(messages []infer.Message, limit int, count func([]infer.Message) (int, error)) ([]infer.Message, error) {
	system, turns := splitSystem(messages)
	cuts := findCuts(turns)
	keep := func(n int) []infer.Message {
		return slices.Concat(system, cuts[n].question, turns[cuts[n].from:])
	}
	var err error
	sizes := map[int]int{}
	size := func(n int) int {
		if _, known := sizes[n]; !known && err == nil {
			sizes[n], err = count(keep(n))
		}
		return sizes[n]
	}
	if size(0) <= limit && err == nil {
		return messages, nil
	}
	least := size(len(cuts) - 1)
	if least > limit && err == nil {
		tooLong := infer.Errorf(infer.TooLong, "the prompt is too long: %d tokens without its earlier turns, and %d fit", least, limit)
		tooLong.Tokens = least
		tooLong.Limit = limit
		return nil, tooLong
	}
	// Half of the room that the system prompt and tools leave, which the
	// smallest prompt stands for.
	half := (least + limit) / 2
	first := sort.Search(len(cuts)-1, func(n int) bool { return size(n) <= limit })
	end := first + sort.Search(len(cuts)-first, func(n int) bool { return size(first+n) < half })
	if err != nil {
		return nil, err
	}
	best := first
	for n := first; n < end; n++ {
		if bits.TrailingZeros(uint(n)) > bits.TrailingZeros(uint(best)) {
			best = n
		}
	}
	return keep(best), nil
}

// cut is a place where a shortened chat can begin.
type cut struct {
	from int
	// question is the user message to keep before a cut inside a run of tool
	// calls: an agent must not lose its task.
	question []infer.Message
}

// findCuts never parts a tool's result from its call. The first cut keeps all.
func findCuts(turns []infer.Message) []cut {
	cuts := []cut{{}}
	var question []infer.Message
	for i, m := range turns {
		if m.Role == infer.User {
			question = turns[i : i+1]
		}
		switch {
		case i == 0:
		case m.Role == infer.User:
			cuts = append(cuts, cut{from: i})
		case m.Role == infer.Assistant && turns[i-1].Role == infer.ToolRole:
			cuts = append(cuts, cut{from: i, question: question})
		}
	}
	return cuts
}
