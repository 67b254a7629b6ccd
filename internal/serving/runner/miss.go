package runner

import (
	"context"
	"slices"

	"github.com/evenpace/evenpace/internal/infer"
	"github.com/evenpace/evenpace/internal/observe/timing"
	"github.com/evenpace/evenpace/internal/serving/sched"
)

const (
	promptsKept = 32
	minReread   = 96 // fewer may be padding, or the opening of a turn
	sampleSize  = 16
)

// pastPrompt is a recent prompt, without the opening of the assistant's turn.
type pastPrompt struct {
	tenant string
	tokens []int32
}

// continuedBy reports whether tokens looks like a later turn of this prompt,
// even one whose beginning has changed: it has the end, and some of the rest.
func (p pastPrompt) continuedBy(tokens []int32) bool {
	if infer.CommonPrefix(p.tokens, tokens) == len(p.tokens) {
		return true
	}
	has := func(end int) bool {
		sample := p.tokens[end-sampleSize : end]
		for at := range len(tokens) - sampleSize + 1 {
			if tokens[at] == sample[0] && slices.Equal(tokens[at:at+sampleSize], sample) {
				return true
			}
		}
		return false
	}
	n := len(p.tokens)
	return has(n) && has(n*7/8)
}

// explainMiss records how much of the previous turn was read again, and why.
func (r *Runner) explainMiss(ctx context.Context, task *Task, p *rendered, cached int, restoreFailed bool) {
	record := &task.Stopwatch.Record
	previous := r.swapPrevious(task.Request.Tenant, p.tokens)
	reread := min(len(previous), len(p.tokens)) - cached
	common := infer.CommonPrefix(previous, p.tokens)
	switch {
	case restoreFailed:
		record.Miss = timing.MissUnusable
	case reread < minReread:
		return
	case task.Request.HasImages():
		record.Miss = timing.MissImages
	case common < len(previous) && p.cutTokens > 0:
		record.Miss = timing.MissTruncated
	case common < len(previous) && r.sched.Rewind != sched.Anywhere && common-cached > reread/2:
		record.Miss = timing.MissNoRewind
	case common < len(previous):
		record.Miss = timing.MissDiverged
		record.DivergedAt = common
		record.DivergedIn = r.roleAt(ctx, p, common)
	default:
		record.Miss = timing.MissNotKept
	}
	record.RereadTokens = max(reread, 0)
}

// swapPrevious remembers a prompt in place of its previous turn, which it returns.
func (r *Runner) swapPrevious(tenant string, tokens []int32) (previous []int32) {
	if len(tokens) < minReread+infer.TurnMargin {
		return nil
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	prompts := r.History.prompts
	for i, past := range slices.Backward(prompts) {
		if past.tenant == tenant && past.continuedBy(tokens) {
			previous = past.tokens
			prompts = slices.Delete(prompts, i, i+1)
			break
		}
	}
	prompts = append(prompts, pastPrompt{tenant, tokens[:len(tokens)-infer.TurnMargin]})
	r.History.prompts = slices.Delete(prompts, 0, max(len(prompts)-promptsKept, 0))
	return previous
}

// roleAt names the role of the message that holds a token, where it can.
func (r *Runner) roleAt(ctx context.Context, p *rendered, token int) string {
	// Measured from the end, since the start may have a token that the text lacks.
	rest, err := r.detokenize(ctx, p.tokens[min(token+1, len(p.tokens)):])
	if err != nil || p.text == "" || len(p.messages) == 0 {
		return ""
	}
	role := infer.System // a template's own preamble and its tools count as that
	for i, start := range messageStarts(p.text, p.messages) {
		if start < len(p.text)-len(rest) {
			role = p.messages[i].Role
		}
	}
	return string(role)
}
