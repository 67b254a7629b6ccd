package runner

import (
	"context"
	"fmt"
	"slices"

	"github.com/evenpace/evenpace/internal/infer"
	"github.com/evenpace/evenpace/internal/models/catalog"
	"github.com/evenpace/evenpace/internal/serving/prompt"
)

const defaultKeep = 4 // tokens that survive at the start of a cut raw prompt

// draft is a request's prompt while it is made to fit.
type draft struct {
	req    *infer.Request
	tokens int
	// prompt is nil where the prompt is so far too long that tokens is an estimate.
	prompt *rendered
}

// measure makes a draft of req, without tokenizing much more than the largest window.
func (r *Runner) measure(ctx context.Context, model catalog.Model, req *infer.Request) (draft, error) {
	if len(req.Context) > 2*r.MaxWindow {
		return draft{req: req, tokens: len(req.Context)}, nil
	}
	over, err := r.findExcess(ctx, 2*r.MaxWindow, promptTexts(req)...)
	if err != nil || over.tokens > 0 {
		return draft{req: req, tokens: over.tokens}, err
	}
	p, err := r.render(ctx, model, req)
	if err != nil {
		return draft{}, err
	}
	return draft{req: req, tokens: p.size(), prompt: p}, nil
}

// cut shortens a prompt to target tokens, in the ways that its request allows.
// One that cannot be cut so far still passes if it has at most most.
func (r *Runner) cut(ctx context.Context, task *Task, whole draft, most, target int) (*rendered, error) {
	d := whole
	dropped := 0
	var err error
	switch req := task.Request; {
	case req.DropTurns && len(req.Context) > 0:
		d, err = r.dropContext(ctx, task.Model, d, target)
		dropped = 1 // a context does not show where its turns end
	case req.DropTurns && len(req.Messages) > 1:
		d, err = r.dropTurns(ctx, task.Model, d, target)
		dropped = len(req.Messages) - len(d.req.Messages)
	}
	if err == nil && d.tokens > most && task.Request.Truncate {
		d, err = r.truncate(ctx, task.Model, d, target)
	}
	if err != nil {
		return nil, err
	}
	if d.tokens > most {
		return nil, r.tooLong(task.Model, "the prompt", d.tokens, most+1)
	}
	d.prompt.cutTokens = whole.tokens - d.tokens
	d.prompt.droppedTurns = dropped
	return d.prompt, nil
}

// dropTurns returns the shortest chat that it can where none fits.
func (r *Runner) dropTurns(ctx context.Context, model catalog.Model, whole draft, target int) (draft, error) {
	with := func(messages []infer.Message) (draft, error) {
		req := *whole.req
		req.Messages = messages
		return r.measure(ctx, model, &req)
	}
	shortest := whole
	kept, err := prompt.DropOldest(whole.req.Messages, target, func(messages []infer.Message) (int, error) {
		d, err := with(messages)
		if err == nil && len(messages) < len(shortest.req.Messages) {
			shortest = d
		}
		return d.tokens, err
	})
	switch {
	case err == nil:
		return with(kept)
	case infer.AsError(err).Kind == infer.TooLong:
		return shortest, nil
	}
	return whole, err
}

// dropContext drops the oldest tokens of the earlier turns that Ollama's clients send back.
func (r *Runner) dropContext(ctx context.Context, model catalog.Model, d draft, target int) (draft, error) {
	var err error
	for err == nil && d.tokens > target && len(d.req.Context) > keptTokens(d.req, target) {
		req := *d.req
		req.Context = dropAfter(req.Context, keptTokens(d.req, target), d.tokens-target, target)
		d, err = r.measure(ctx, model, &req)
	}
	return d, err
}

// truncate cuts into the text itself: the start of a raw prompt, or the middle
// of a chat's longest message. The system prompt and the template stay whole.
func (r *Runner) truncate(ctx context.Context, model catalog.Model, d draft, target int) (draft, error) {
	for d.tokens > target {
		req := *d.req
		if req.Completion != nil && d.prompt != nil && d.prompt.exact() {
			return truncateTokens(d, target), nil
		}
		text := longestText(&req)
		if *text == "" {
			break
		}
		// Tokens differ in length, so this may take a few rounds. None cuts more
		// than half, since the count may be only an estimate.
		share := min(float64(d.tokens-target)/float64(d.tokens), 0.5)
		*text = withoutMiddle(*text, max(int(share*float64(len(*text))), usualTokenBytes))
		shorter, err := r.measure(ctx, model, &req)
		if err != nil {
			return d, err
		}
		d = shorter
	}
	return d, nil
}

// longestText gives req its own copy of its prompt, and points to the text to cut.
func longestText(req *infer.Request) *string {
	if req.Completion != nil {
		req.Completion = new(*req.Completion)
		if len(req.Completion.Suffix) > len(req.Completion.Text) {
			return &req.Completion.Suffix
		}
		return &req.Completion.Text
	}
	req.Messages = slices.Clone(req.Messages)
	longest := new("")
	for i, message := range req.Messages {
		if message.Role != infer.System && len(message.Content) > len(*longest) {
			longest = &req.Messages[i].Content
		}
	}
	return longest
}

func withoutMiddle(text string, bytes int) string {
	from := characterEnd(text, max(len(text)-bytes, 0)/2)
	return text[:from] + text[characterEnd(text, from+bytes):]
}

func truncateTokens(d draft, target int) draft {
	p := *d.prompt
	p.tokens = dropAfter(p.tokens, keptTokens(d.req, target), len(p.tokens)-target, target)
	p.job.Request = withTokens(p.job.Request, p.tokens)
	p.text = ""
	return draft{req: d.req, tokens: len(p.tokens), prompt: &p}
}

func keptTokens(req *infer.Request, target int) int {
	keep := defaultKeep
	if asked := req.Options.KeepTokens; asked != nil && *asked >= 0 {
		keep = *asked
	}
	return min(keep, target/4)
}

// dropAfter drops at least n tokens after the first keep. It drops in steps of
// half the target, so that a prompt which keeps growing keeps its prefix for many turns.
func dropAfter(tokens []int32, keep, n, target int) []int32 {
	step := max(target/2, 1)
	n = (n + step - 1) / step * step
	return slices.Concat(tokens[:keep], tokens[min(keep+n, len(tokens)):])
}

// tooLong refuses what, a prompt or an input. Ollama's clients look for its first words.
func (r *Runner) tooLong(model catalog.Model, what string, tokens, limit int) error {
	reason := "which is all that fits in memory; shorten it, or free some memory"
	switch {
	case limit < r.MaxWindow:
		reason = "as num_ctx asks; shorten it, or raise num_ctx"
	case limit >= model.Header.TrainedContext:
		reason = "the length it was trained on; shorten it"
	case limit == r.WindowSetting:
		reason = "as max_context_length sets; shorten it, or raise that"
	}
	return &infer.Error{
		Kind: infer.TooLong, Tokens: tokens, Limit: limit,
		Message: fmt.Sprintf("the input length exceeds the context length: %s has %d tokens and %s takes %d, %s", what, tokens, model.Name, limit, reason),
	}
}
