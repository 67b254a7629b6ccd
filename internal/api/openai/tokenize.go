package openai

import (
	"cmp"
	"slices"

	"github.com/evenpace/evenpace/internal/api/httpio"
	"github.com/evenpace/evenpace/internal/infer"
)

// tokenize takes llama.cpp's fields (content, add_special) and vLLM's (prompt,
// messages, add_special_tokens), each with its own server's default.
func (s *Routes) tokenize(x *httpio.Exchange) error {
	var body struct {
		chatRequest
		Content          *string `json:"content"`
		Prompt           *string `json:"prompt"`
		AddSpecial       *bool   `json:"add_special"`
		AddSpecialTokens *bool   `json:"add_special_tokens"`
	}
	if err := x.Read(&body); err != nil {
		return err
	}
	call, err := x.Call(body.Model)
	if err != nil {
		return err
	}
	var tokens []int32
	switch text := cmp.Or(body.Content, body.Prompt); {
	case text != nil:
		special := cmp.Or(body.AddSpecial, body.AddSpecialTokens, new(body.Content == nil))
		tokens, err = httpio.Await(x, func() ([]int32, error) { return s.Service.Tokenize(x.Context(), call, *text, *special) })
	case body.Messages != nil:
		tokens, err = s.chatTokens(x, &body.chatRequest)
	default:
		err = infer.Invalidf("content", "one of content, prompt and messages is required")
	}
	if err != nil {
		return err
	}
	return x.JSON(map[string]any{"tokens": append([]int32{}, tokens...), "count": len(tokens)})
}

func (s *Routes) chatTokens(x *httpio.Exchange, body *chatRequest) ([]int32, error) {
	req, err := body.parse(x)
	if err != nil {
		return nil, err
	}
	return httpio.Await(x, func() ([]int32, error) { return s.Service.PromptTokens(x.Context(), req) })
}

// detokenize answers under llama.cpp's name for the text and under vLLM's.
func (s *Routes) detokenize(x *httpio.Exchange) error {
	var body struct {
		Model  string  `json:"model"`
		Tokens []int32 `json:"tokens"`
	}
	if err := x.Read(&body); err != nil {
		return err
	}
	call, err := x.Call(body.Model)
	switch {
	case err != nil:
		return err
	case body.Tokens == nil:
		return httpio.Required("tokens")
	case len(body.Tokens) > 0 && slices.Min(body.Tokens) < 0:
		return infer.Invalidf("tokens", "tokens holds a negative token id")
	}
	text, err := httpio.Await(x, func() (string, error) { return s.Service.Detokenize(x.Context(), call, body.Tokens) })
	if err != nil {
		return err
	}
	return x.JSON(map[string]string{"content": text, "prompt": text})
}
