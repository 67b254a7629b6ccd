package runner

import (
	"context"
	"slices"
	"strings"

	"github.com/zeebo/xxh3"

	"github.com/evenpace/evenpace/internal/infer"
)

// systemTokens is the length of what comes before the first turn, which other
// conversations may share. It is zero where that is too short to matter.
func (r *Runner) systemTokens(ctx context.Context, p *rendered) int {
	const shortest, remembered = 256, 64
	starts := messageStarts(p.text, p.messages)
	first := slices.IndexFunc(p.messages, func(m infer.Message) bool { return m.Role != infer.System })
	if r.store == nil || first < 0 || starts[first] < shortest {
		return 0
	}
	text := p.text[:starts[first]]
	key := xxh3.HashString(text)
	r.mu.Lock()
	length, known := r.systemLengths[key]
	r.mu.Unlock()
	if known {
		return length
	}
	tokens, err := r.tokenize(ctx, text, true)
	if err != nil {
		return 0
	}
	length = max(len(tokens)-1, 0) // the last may merge with what follows
	r.mu.Lock()
	defer r.mu.Unlock()
	if len(r.systemLengths) >= remembered {
		clear(r.systemLengths)
	}
	r.systemLengths[key] = length
	return length
}

// messageStarts finds where each message begins in a rendered prompt. One that
// the template changed or left out gets the end of the one before.
func messageStarts(text string, messages []infer.Message) []int {
	starts := make([]int, len(messages))
	from := 0
	for i, message := range messages {
		content := strings.TrimSpace(message.Content)
		starts[i] = from
		if at := strings.Index(text[from:], content); at >= 0 {
			starts[i] += at
			from = starts[i] + len(content)
		}
	}
	return starts
}
