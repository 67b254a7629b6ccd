package ollama

import (
	"github.com/evenpace/evenpace/internal/api/httpio"
	"github.com/evenpace/evenpace/internal/infer"
)

type chatRequest struct {
	generationFields
	Messages []message `json:"messages"`
	Tools    []tool    `json:"tools"`
}

type generateRequest struct {
	generationFields
	Prompt   string   `json:"prompt"`
	Suffix   string   `json:"suffix"`
	System   string   `json:"system"`
	Template string   `json:"template"`
	Context  []int32  `json:"context"`
	Images   []string `json:"images"`
	Raw      bool     `json:"raw"`
}

func (s *Routes) chat(x *httpio.Exchange) error {
	var body chatRequest
	if err := x.Read(&body); err != nil {
		return err
	}
	req, err := body.request(x)
	if err != nil {
		return err
	}
	if len(body.Messages) == 0 {
		if err := x.CheckMisnamed("messages"); err != nil {
			return err
		}
		return s.answerWithoutPrompt(x, req.Call, chatLayout)
	}
	if req.Messages, err = parseMessages(body.Messages); err != nil {
		return err
	}
	if req.Tools, err = parseTools(body.Tools); err != nil {
		return err
	}
	return s.answer(x, req, &body.generationFields, chatLayout)
}

func (s *Routes) generate(x *httpio.Exchange) error {
	var body generateRequest
	if err := x.Read(&body); err != nil {
		return err
	}
	req, err := body.request(x)
	if err == nil && body.Prompt == "" {
		err = x.CheckMisnamed("prompt")
	}
	switch {
	case err != nil:
		return err
	case body.Raw && (body.System != "" || body.Template != "" || len(body.Context) > 0):
		return infer.Invalidf("raw", "raw mode does not support template, system, or context")
	case body.Prompt == "" && body.Suffix == "" && len(body.Images) == 0:
		return s.answerWithoutPrompt(x, req.Call, generateLayout)
	case body.Raw || body.Suffix != "":
		if len(body.Images) > 0 {
			return infer.Invalidf("images", "images cannot be used with raw or suffix")
		}
		req.Completion = &infer.Completion{Text: body.Prompt, Suffix: body.Suffix}
	default:
		turn, err := message{Role: "user", Content: body.Prompt, Images: body.Images}.parse("")
		if err != nil {
			return err
		}
		if body.System != "" {
			req.Messages = append(req.Messages, infer.Message{Role: infer.System, Content: body.System})
		}
		req.Messages = append(req.Messages, turn)
		req.Context = body.Context
	}
	req.Template = body.Template
	req.WantContext = !body.Raw
	return s.answer(x, req, &body.generationFields, generateLayout)
}
