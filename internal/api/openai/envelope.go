package openai

import (
	"time"

	"github.com/evenpace/evenpace/internal/api/httpio"
	"github.com/evenpace/evenpace/internal/infer"
)

// envelope is a completion of either kind, or a chunk of one.
type envelope struct {
	ID          string `json:"id"`
	Object      string `json:"object"`
	Created     int64  `json:"created"`
	Model       string `json:"model"`
	Fingerprint string `json:"system_fingerprint"`
	Choices     []any  `json:"choices"`
	Usage       *usage `json:"usage,omitempty"`
}

type usage struct {
	PromptTokens     int `json:"prompt_tokens"`
	CompletionTokens int `json:"completion_tokens"`
	TotalTokens      int `json:"total_tokens"`
	PromptDetails    struct {
		CachedTokens int `json:"cached_tokens"`
	} `json:"prompt_tokens_details"`
	CompletionDetails struct {
		ReasoningTokens int `json:"reasoning_tokens"`
	} `json:"completion_tokens_details"`
}

func newEnvelope(id, object, model string) envelope {
	return envelope{ID: id, Object: object, Created: time.Now().Unix(), Model: model, Fingerprint: "fp_evenpace", Choices: []any{}}
}

func (e envelope) with(choice any) envelope {
	e.Choices = []any{choice}
	return e
}

func (e envelope) withUsage(used infer.Usage) envelope {
	e.Usage = &usage{PromptTokens: used.PromptTokens, CompletionTokens: used.AnswerTokens, TotalTokens: used.PromptTokens + used.AnswerTokens}
	e.Usage.PromptDetails.CachedTokens = used.CachedTokens
	e.Usage.CompletionDetails.ReasoningTokens = used.ReasoningTokens
	return e
}

// end closes a complete stream with its last choice.
func (e envelope) end(x *httpio.Exchange, choice any, used infer.Usage, includeUsage bool) error {
	if err := x.Event("", e.with(choice)); err != nil {
		return err
	}
	if includeUsage {
		if err := x.Event("", e.withUsage(used)); err != nil {
			return err
		}
	}
	return x.Done()
}
