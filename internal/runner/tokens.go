package runner

import (
	"context"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/evenpace/evenpace/internal/infer"
)

// Tokenize turns text into the model's tokens.
func (r *Runner) Tokenize(ctx context.Context, text string, addSpecial bool) ([]int32, error) {
	return inLine(ctx, r.lookups, new(time.Duration), func() ([]int32, error) {
		if err := r.checkTokenizable(ctx, text); err != nil {
			return nil, err
		}
		return r.tokenize(ctx, text, addSpecial)
	})
}

// Detokenize turns tokens into text.
func (r *Runner) Detokenize(ctx context.Context, tokens []int32) (string, error) {
	if err := r.inVocabulary("tokens", tokens); err != nil {
		return "", err
	}
	return inLine(ctx, r.lookups, new(time.Duration), func() (string, error) { return r.detokenize(ctx, tokens) })
}

func (r *Runner) tokenize(ctx context.Context, text string, addSpecial bool) ([]int32, error) {
	return lookup(ctx, r, len(text), func(ctx context.Context) ([]int32, error) { return r.Engine.Tokenize(ctx, text, addSpecial) })
}

func (r *Runner) detokenize(ctx context.Context, tokens []int32) (string, error) {
	return lookup(ctx, r, len(tokens), func(ctx context.Context) (string, error) { return r.Engine.Detokenize(ctx, tokens) })
}

// answerTokens returns an answer's tokens as the next prompt would have them, or
// none if it will not repeat the answer as it was made.
func (r *Runner) answerTokens(ctx context.Context, task *Task, from int) []int32 {
	if task.structured || task.Record.Probe || task.text.Len() == from {
		return nil
	}
	// On its own, the text would gain a leading space in some tokenizers.
	if r.newline.Load() == nil {
		tokens, err := r.tokenize(ctx, "\n", false)
		if err != nil {
			return nil
		}
		r.newline.Store(&tokens)
	}
	tokens, _ := r.tokenize(ctx, "\n"+task.text.String()[from:], false)
	return tokens[infer.CommonPrefix(tokens, *r.newline.Load()):]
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

// PromptTokens returns the tokens of a task's prompt, before any cut.
func (r *Runner) PromptTokens(ctx context.Context, task *Task) ([]int32, error) {
	if r.slotted == nil {
		// Its template is not ours to see, so this leaves out the markers.
		return r.Tokenize(ctx, strings.Join(promptTexts(task.Request), "\n"), true)
	}
	s, err := inLine(ctx, r.lookups, &task.Record.Queue, func() (*shaped, error) {
		if err := r.checkTokenizable(ctx, promptTexts(task.Request)...); err != nil {
			return nil, err
		}
		return r.shape(ctx, task.Model, task.Request, task.Request.Messages)
	})
	if err != nil {
		return nil, err
	}
	return s.tokens, nil
}
