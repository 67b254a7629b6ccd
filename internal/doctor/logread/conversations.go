package logread

import (
	"cmp"

	"github.com/evenpace/evenpace/internal/observe/timing"
)

// conversations finds the prompts that an engine read although it had seen
// most of them before. A log holds no text, so where the engine does not say
// so itself, a conversation is recognized by its lengths: each prompt is a
// little longer than the last prompt and its answer.
type conversations struct {
	// Lengths also line up by chance, and then as often backwards as forwards.
	// Following both directions lets package diagnose estimate how many matches are chance.
	forwards, backwards chains
}

type chains struct {
	recent [4]turn // several, as other requests come between the turns of one
	next   int
}

type turn struct {
	prompt, end int
	number      int // in its chain, from one
}

// Shorter answers make lengths line up by chance.
const telltaleAnswer = 24

// continues reports whether a prompt could be the turn after one that ended at a length.
func continues(end, prompt int) bool {
	const shortest, slack, longestMessage = 200, 8, 256
	return end >= shortest && prompt >= end-slack && prompt <= end+max(longestMessage, end/6)
}

func (t turn) leadsTo(next turn) bool {
	return t.end-t.prompt >= telltaleAnswer && continues(t.end, next.prompt)
}

// extend adds a turn to the longest chain that it fits, and gives the one before it.
func (c *chains) extend(now turn, fits func(earlier turn) bool) (previous turn) {
	at := c.next
	for i, earlier := range c.recent {
		if earlier.number > previous.number && fits(earlier) {
			at = i
			previous = earlier
		}
	}
	now.number = previous.number + 1
	if previous.number == 0 {
		c.next = (c.next + 1) % len(c.recent)
	}
	c.recent[at] = now
	return previous
}

func (c *conversations) follow(t *task) {
	if t.abandoned() {
		return // its answer is not part of any conversation
	}
	now := turn{prompt: t.PromptTokens, end: t.PromptTokens + t.AnswerTokens}
	previous := c.forwards.extend(now, func(earlier turn) bool { return earlier.leadsTo(now) })
	t.Logged.ChanceMatch = c.backwards.extend(now, now.leadsTo).number >= 2

	common := max(t.common, int(t.similarity*float64(t.PromptTokens)))
	switch {
	case t.CachedTokens < common/2:
		t.RereadTokens = min(common, t.PromptTokens) - t.CachedTokens
		t.Miss = cmp.Or(t.Miss, timing.MissUnused)
	case previous.number >= 2 && t.CachedTokens < previous.end/2:
		t.RereadTokens = min(previous.end, now.prompt) - t.CachedTokens
		t.Miss = timing.MissDiverged
		t.Logged.RereadGuessed = true
	default:
		t.Miss = ""
	}
}
