package runner

import (
	"context"
	"maps"
	"slices"
	"strings"

	"github.com/evenpace/evenpace/internal/infer"
)

// Tokenize turns text into the model's tokens.
func (r *Runner) Tokenize(ctx context.Context, text string, addSpecial bool) ([]int32, error) {
	if _, err := r.lookups.acquire(ctx); err != nil {
		return nil, err
	}
	defer r.lookups.release()
	if err := r.checkTokenizable(ctx, text); err != nil {
		return nil, err
	}
	return r.tokenize(ctx, text, addSpecial)
}

// Detokenize turns tokens into text.
func (r *Runner) Detokenize(ctx context.Context, tokens []int32) (string, error) {
	if err := r.inVocabulary("tokens", tokens); err != nil {
		return "", err
	}
	if _, err := r.lookups.acquire(ctx); err != nil {
		return "", err
	}
	defer r.lookups.release()
	return r.detokenize(ctx, tokens)
}

// PromptTokens returns the tokens of a task's prompt, before any cut.
func (r *Runner) PromptTokens(ctx context.Context, task *Task) ([]int32, error) {
	texts := promptTexts(task.Request)
	if r.slotted == nil {
		// Its template is not ours to see, so this leaves out the markers.
		return r.Tokenize(ctx, strings.Join(texts, "\n"), true)
	}
	if _, err := r.lookups.acquire(ctx); err != nil {
		return nil, err
	}
	defer r.lookups.release()
	if err := r.checkTokenizable(ctx, texts...); err != nil {
		return nil, err
	}
	p, err := r.render(ctx, task.Model, task.Request)
	if err != nil {
		return nil, err
	}
	for i := range p.tokens {
		p.tokens[i] = max(p.tokens[i], 0) // an image's stand-ins are only counted
	}
	return p.tokens, nil
}

func (r *Runner) tokenize(ctx context.Context, text string, addSpecial bool) ([]int32, error) {
	return lookup(ctx, r, len(text), func(ctx context.Context) ([]int32, error) { return r.Engine.Tokenize(ctx, text, addSpecial) })
}

func (r *Runner) detokenize(ctx context.Context, tokens []int32) (string, error) {
	return lookup(ctx, r, len(tokens), func(ctx context.Context) (string, error) { return r.Engine.Detokenize(ctx, tokens) })
}

// tokenizePrompt opens a prompt with the model's BOS token only once, even where
// a template or a user has written it too.
func (r *Runner) tokenizePrompt(ctx context.Context, text string) ([]int32, error) {
	tokens, err := r.tokenize(ctx, text, true)
	if err != nil || len(tokens) < 2 || tokens[0] != tokens[1] {
		return tokens, err
	}
	added, err := r.tokenize(ctx, "", true)
	if len(added) > 0 && added[0] == tokens[0] {
		tokens = tokens[1:]
	}
	return tokens, err
}

// tokenizeAnswer returns an answer's tokens as the next prompt would have them.
func (r *Runner) tokenizeAnswer(ctx context.Context, text string) ([]int32, error) {
	if text == "" {
		return nil, nil
	}
	// On its own, the text would gain a leading space in some tokenizers.
	if r.newline.Load() == nil {
		tokens, err := r.tokenize(ctx, "\n", false)
		if err != nil {
			return nil, err
		}
		r.newline.Store(&tokens)
	}
	tokens, err := r.tokenize(ctx, "\n"+text, false)
	return tokens[infer.CommonPrefix(tokens, *r.newline.Load()):], err
}

// checkTokens refuses ids that the model does not have: some end the engine.
func (r *Runner) checkTokens(req *infer.Request) error {
	if req.Completion != nil {
		if err := r.inVocabulary("prompt", req.Completion.Tokens); err != nil {
			return err
		}
	}
	if err := r.inVocabulary("context", req.Context); err != nil {
		return err
	}
	return r.inVocabulary("logit_bias", slices.Sorted(maps.Keys(req.Options.LogitBias)))
}

func (r *Runner) inVocabulary(field string, tokens []int32) error {
	size := r.Model.Header.Vocabulary
	for _, token := range tokens {
		if token < 0 || size > 0 && int(token) >= size {
			return infer.Invalidf(field, "%s has the token id %d, and this model's run from 0 to %d", field, token, size-1)
		}
	}
	return nil
}
