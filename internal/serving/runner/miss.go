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

// pastPrompt is a recent prompt.
type pastPrompt struct {
	request  string // its ID
	tenant   string
	tokens   []int32 // without the opening of the assistant's turn
	answered []int32 // the whole of it, and the answer as far as that is known
}

// continuedBy reports whether p looks like a later turn of this prompt, even one
// whose beginning has changed: it has the end, and some of the rest.
func (past pastPrompt) continuedBy(p *rendered) bool {
	n := len(past.tokens)
	if infer.CommonPrefix(past.tokens, p.tokens) == n {
		return true
	}
	// Two clients' first requests may end alike. So a first request counts only
	// if it is the same one again, but for a few tokens such as the time.
	isAnswer := func(m infer.Message) bool { return m.Role == infer.Assistant }
	if len(p.messages) > 0 && !slices.ContainsFunc(p.messages, isAnswer) {
		return differing(past.tokens, p.tokens[:len(p.tokens)-infer.TurnMargin]) <= 2*sampleSize
	}
	return findEnd(p.tokens, past.tokens) > 0 && findEnd(p.tokens, past.tokens[:n*7/8]) > 0
}

// differing is the length of the longer of what lies between a common start and a common end.
func differing(a, b []int32) int {
	start := infer.CommonPrefix(a, b)
	a, b = a[start:], b[start:]
	for len(a) > 0 && len(b) > 0 && a[len(a)-1] == b[len(b)-1] {
		a, b = a[:len(a)-1], b[:len(b)-1]
	}
	return max(len(a), len(b))
}

// findEnd returns where in tokens the last few of earlier end, or zero.
func findEnd(tokens, earlier []int32) int {
	sample := earlier[len(earlier)-sampleSize:]
	for end := len(tokens); end >= sampleSize; end-- {
		if slices.Equal(tokens[end-sampleSize:end], sample) {
			return end
		}
	}
	return 0
}

// explainMiss records how much of the previous turn was read again, and why.
func (r *Runner) explainMiss(ctx context.Context, task *Task, p *rendered, cached int, restoreFailed bool, answer []int32) {
	record := &task.Stopwatch.Record
	previous := r.swapPrevious(task, p, answer)
	common := infer.CommonPrefix(previous.answered, p.tokens)
	diverged := common < len(previous.tokens)
	known := max(min(len(previous.tokens), len(p.tokens)), common)
	// The answer's last tokens close it, and a template may write those its own way.
	if end := len(previous.answered) - infer.TurnMargin; !diverged && end-len(previous.tokens) >= minReread {
		known = max(known, findEnd(p.tokens, previous.answered[:end]))
	}
	reread := known - cached
	switch {
	case restoreFailed:
		record.Miss = timing.MissUnusable
	case reread < minReread:
		return
	case p.hasImages && p.extraTokens > 0:
		record.Miss = timing.MissImages
	case diverged && p.cutTokens > 0:
		record.Miss = timing.MissTruncated
	case diverged && r.sched.Rewind != sched.Anywhere && common-cached > reread/2:
		record.Miss = timing.MissNoRewind
	case diverged:
		record.Miss = timing.MissDiverged
		record.DivergedAt = common
		record.DivergedIn = r.roleAt(ctx, p, common)
	case cached >= len(previous.tokens)-minReread && known-common >= minReread:
		record.Miss = timing.MissRewritten
	default:
		record.Miss = timing.MissNotKept
	}
	record.RereadTokens = max(reread, 0)
}

// swapPrevious remembers a prompt in place of its previous turn, which it returns.
func (r *Runner) swapPrevious(task *Task, p *rendered, answer []int32) (previous pastPrompt) {
	if len(p.tokens) < minReread+infer.TurnMargin {
		return previous
	}
	current := pastPrompt{request: task.Request.ID, tenant: task.Request.Tenant, answered: slices.Concat(p.tokens, answer)}
	current.tokens = current.answered[:len(p.tokens)-infer.TurnMargin]
	r.mu.Lock()
	defer r.mu.Unlock()
	prompts := r.History.prompts
	for i, past := range slices.Backward(prompts) {
		if past.tenant == current.tenant && past.continuedBy(p) {
			previous = past
			prompts = slices.Delete(prompts, i, i+1)
			break
		}
	}
	prompts = append(prompts, current)
	r.History.prompts = slices.Delete(prompts, 0, max(len(prompts)-promptsKept, 0))
	return previous
}

// rememberAnswer brings a remembered prompt up to date after its answer was continued.
func (r *Runner) rememberAnswer(task *Task, answered []int32) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for i, past := range r.History.prompts {
		if past.request == task.Request.ID {
			r.History.prompts[i].answered = answered
		}
	}
}

// roleAt names the role of the message that holds a token, where it can.
func (r *Runner) roleAt(ctx context.Context, p *rendered, token int) string {
	// Measured from the end, since the start may have a token that the text lacks.
	rest, err := r.detokenize(ctx, slices.DeleteFunc(slices.Clone(p.tokens[min(token+1, len(p.tokens)):]), isStandIn))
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
