package openai

import (
	"cmp"
	"encoding/json"
	"slices"

	"github.com/evenpace/evenpace/internal/api/httpio"
	"github.com/evenpace/evenpace/internal/infer"
)

type responsesRequest struct {
	samplingFields
	toolChoiceFields
	Input           httpio.TextOr[inputItem] `json:"input"`
	Instructions    *string                  `json:"instructions"`
	Tools           json.RawMessage          `json:"tools"`
	MaxOutputTokens *int                     `json:"max_output_tokens"`
	Text            struct {
		Format json.RawMessage `json:"format"`
	} `json:"text"`
	Reasoning struct {
		Effort string `json:"effort,omitempty"`
	} `json:"reasoning"`
	Include      []string        `json:"include"`
	TopLogprobs  int             `json:"top_logprobs"`
	Truncation   string          `json:"truncation"`
	Metadata     json.RawMessage `json:"metadata"`
	Previous     string          `json:"previous_response_id"`
	Conversation json.RawMessage `json:"conversation"`
	Background   bool            `json:"background"`
	Prompt       json.RawMessage `json:"prompt"`

	MaxTokens *int `json:"max_tokens"` // chat's name for the limit
	Think     any  `json:"think"`      // Ollama's addition

	compacts bool                   // the answer is a summary that replaces the input
	offered  map[string]offeredTool // by the name that the model sees
}

func errStateful(field string) error {
	return infer.Invalidf(field, "%s is not supported: evenpace stores no responses, so send the whole conversation in input", field)
}

func (body *responsesRequest) parse(x *httpio.Exchange) (*infer.Request, error) {
	req, err := body.request(x, "max_output_tokens", cmp.Or(body.MaxOutputTokens, body.MaxTokens))
	switch {
	case err != nil:
		return nil, err
	case body.Previous != "":
		return nil, errStateful("previous_response_id")
	case !httpio.Absent(body.Conversation):
		return nil, errStateful("conversation")
	case body.Background:
		return nil, errStateful("background")
	case body.Input.Text == nil && len(body.Input.List) == 0:
		return nil, x.Missing("input")
	case !httpio.Absent(body.Prompt):
		return nil, infer.Invalidf("prompt", "prompt is not supported: evenpace stores no prompts, so send its text in instructions or input")
	}
	var tools []responsesTool
	var format struct {
		Type   string          `json:"type"`
		Schema json.RawMessage `json:"schema"`
	}
	if err := cmp.Or(httpio.Decode("tools", orElse(body.Tools, "[]"), &tools), httpio.Decode("text.format", orElse(body.Text.Format, "{}"), &format)); err != nil {
		return nil, err
	}
	body.offered = map[string]offeredTool{}
	if err := body.offer(req, "tools", "", tools); err != nil {
		return nil, err
	}
	if err := body.addInput(req, len(tools) > 0); err != nil {
		return nil, err
	}
	if len(req.Tools) == 0 && len(tools) > 0 {
		httpio.NoteAbsentTool(req, tools[0].Type)
	}
	if req.Format, err = parseFormat("text.format", format.Type, "text.format.schema", format.Schema); err != nil {
		return nil, err
	}
	level, _ := body.Think.(string)
	if req.Think, err = parseEffort("reasoning.effort", cmp.Or(level, body.Reasoning.Effort)); err != nil {
		return nil, err
	}
	if enabled, ok := body.Think.(bool); ok {
		req.Think.Enabled = &enabled
	}
	req.DropTurns = body.Truncation == "auto"
	req.Logprobs = body.TopLogprobs > 0 || slices.Contains(body.Include, "message.output_text.logprobs")
	req.TopLogprobs = body.TopLogprobs
	err = cmp.Or(httpio.Range("top_logprobs", &body.TopLogprobs, 0, 20), body.apply(req), body.Extend(x, req))
	if body.compacts {
		req.ToolChoice = infer.ToolChoice{Mode: infer.ToolsNone}
		req.Format = nil
	}
	return req, err
}

func orElse(raw json.RawMessage, fallback string) json.RawMessage {
	if httpio.Absent(raw) {
		return json.RawMessage(fallback)
	}
	return raw
}
