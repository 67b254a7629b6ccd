package openai

import (
	"cmp"
	"encoding/json"
	"fmt"
	"time"

	"github.com/evenpace/evenpace/internal/api/wire"
	"github.com/evenpace/evenpace/internal/infer"
)

type chatRequest struct {
	samplingFields
	toolChoiceFields
	Messages []chatMessage `json:"messages"`
	Tools    []struct {
		Type     string `json:"type"`
		Function struct {
			Name        string          `json:"name"`
			Description string          `json:"description"`
			Parameters  json.RawMessage `json:"parameters"`
		} `json:"function"`
	} `json:"tools"`
	MaxTokens           *int `json:"max_tokens"`
	MaxCompletionTokens *int `json:"max_completion_tokens"`
	ResponseFormat      struct {
		Type       string `json:"type"`
		JSONSchema struct {
			Schema json.RawMessage `json:"schema"`
		} `json:"json_schema"`
	} `json:"response_format"`
	Logprobs        bool   `json:"logprobs"`
	TopLogprobs     int    `json:"top_logprobs"`
	ReasoningEffort string `json:"reasoning_effort"`
	Reasoning       struct {
		Effort string `json:"effort"`
	} `json:"reasoning"`
	TemplateArguments struct {
		EnableThinking *bool `json:"enable_thinking"`
	} `json:"chat_template_kwargs"`
}

type chatMessage struct {
	Role             string            `json:"role"`
	Content          wire.TextOr[part] `json:"content"`
	Reasoning        string            `json:"reasoning"`
	ReasoningContent string            `json:"reasoning_content"`
	ToolCalls        []toolCall        `json:"tool_calls"`
	ToolCallID       string            `json:"tool_call_id"`
}

type toolCall struct {
	Index    int          `json:"index"`
	ID       string       `json:"id,omitempty"`
	Type     string       `json:"type,omitempty"`
	Function functionCall `json:"function"`
}

type functionCall struct {
	Name      string `json:"name,omitempty"`
	Arguments string `json:"arguments"`
}

func (body *chatRequest) parse(x *wire.Exchange) (*infer.Request, error) {
	limitField, limit := "max_tokens", body.MaxTokens
	if body.MaxCompletionTokens != nil {
		limitField, limit = "max_completion_tokens", body.MaxCompletionTokens
	}
	req, err := body.request(x, limitField, limit)
	if err != nil {
		return nil, err
	}
	if req.Messages, err = parseMessages(body.Messages); err != nil {
		return nil, err
	}
	for i, t := range body.Tools {
		field := fmt.Sprintf("tools[%d]", i)
		if t.Type != "function" && t.Type != "" {
			return nil, infer.Invalidf(field+".type", `%s.type must be "function"`, field)
		}
		tool, err := wire.Tool(field+".function", t.Function.Name, t.Function.Description, "parameters", t.Function.Parameters)
		if err != nil {
			return nil, err
		}
		req.Tools = append(req.Tools, tool)
	}
	format := body.ResponseFormat
	if req.Format, err = parseFormat("response_format", format.Type, "response_format.json_schema.schema", format.JSONSchema.Schema); err != nil {
		return nil, err
	}
	if req.Think, err = parseEffort("reasoning_effort", cmp.Or(body.ReasoningEffort, body.Reasoning.Effort)); err != nil {
		return nil, err
	}
	req.Think.Enabled = cmp.Or(body.TemplateArguments.EnableThinking, req.Think.Enabled)
	if req.Logprobs = body.Logprobs; req.Logprobs {
		req.TopLogprobs = body.TopLogprobs
	}
	return req, cmp.Or(wire.Range("top_logprobs", &body.TopLogprobs, 0, 20), body.apply(req))
}

func parseMessages(list []chatMessage) ([]infer.Message, error) {
	if len(list) == 0 {
		return nil, wire.Required("messages")
	}
	var messages []infer.Message
	for i, in := range list {
		field := fmt.Sprintf("messages[%d]", i)
		m, err := parseContent(field+".content", in.Content)
		if err != nil {
			return nil, err
		}
		if m.Role, err = parseRole(field+".role", in.Role); err != nil {
			return nil, err
		}
		if m.Role != infer.Assistant && in.Content.Text == nil && in.Content.List == nil {
			return nil, wire.Required(field + ".content")
		}
		m.Reasoning, m.ToolCallID = cmp.Or(in.Reasoning, in.ReasoningContent), in.ToolCallID
		for j, c := range in.ToolCalls {
			call, err := parseCall(fmt.Sprintf("%s.tool_calls[%d].function", field, j), c.ID, c.Function.Name, c.Function.Arguments)
			if err != nil {
				return nil, err
			}
			m.ToolCalls = append(m.ToolCalls, call)
		}
		messages = append(messages, m)
	}
	wire.NameResults(messages)
	return messages, nil
}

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
}

func newEnvelope(id, object, model string) envelope {
	return envelope{ID: id, Object: object, Created: time.Now().Unix(), Model: model, Fingerprint: "fp_evenpace", Choices: []any{}}
}

func (e envelope) with(choice any) envelope {
	e.Choices = []any{choice}
	return e
}

func (e envelope) costing(cost infer.Usage) envelope {
	e.Usage = &usage{PromptTokens: cost.PromptTokens, CompletionTokens: cost.AnswerTokens, TotalTokens: cost.PromptTokens + cost.AnswerTokens}
	e.Usage.PromptDetails.CachedTokens = cost.CachedTokens
	return e
}

// end closes a complete stream with its last choice.
func (e envelope) end(x *wire.Exchange, choice any, cost infer.Usage, includeUsage bool) error {
	if err := x.Event("", e.with(choice)); err != nil {
		return err
	}
	if includeUsage {
		if err := x.Event("", e.costing(cost)); err != nil {
			return err
		}
	}
	return x.Done()
}

type chatChoice struct {
	Index    int           `json:"index"`
	Message  *reply        `json:"message,omitempty"`
	Delta    *reply        `json:"delta,omitempty"`
	Logprobs *chatLogprobs `json:"logprobs,omitempty"`
	Finish   *infer.Finish `json:"finish_reason"`
}

type reply struct {
	Role      infer.Role `json:"role,omitempty"`
	Content   string     `json:"content"`
	Reasoning string     `json:"reasoning,omitempty"`
	ToolCalls []toolCall `json:"tool_calls,omitempty"`
}

type chatLogprobs struct {
	Content []wire.Logprob `json:"content"`
}

func (s *Routes) chat(x *wire.Exchange) error {
	var body chatRequest
	if err := x.Read(&body); err != nil {
		return err
	}
	req, err := body.parse(x)
	if err != nil {
		return err
	}
	if body.Stream {
		return s.streamChat(x, req, body.StreamOptions.IncludeUsage)
	}
	head := newEnvelope("chatcmpl-"+x.ID, "chat.completion", body.Model)
	var answer wire.Answer
	result, err := x.Generate(s.Service, req, answer.Add)
	if err != nil {
		return err
	}
	said := &reply{Role: infer.Assistant, Content: answer.Text.String(), Reasoning: answer.Reasoning.String()}
	for i, call := range answer.ToolCalls() {
		said.ToolCalls = append(said.ToolCalls, toolCall{Index: i, ID: call.ID, Type: "function", Function: functionCall{call.Name, call.Arguments}})
	}
	choice := chatChoice{Message: said, Finish: &result.Finish}
	if body.Logprobs {
		choice.Logprobs = &chatLogprobs{wire.Logprobs(answer.Logprobs)}
	}
	return x.JSON(head.with(choice).costing(result.Usage))
}

func (s *Routes) streamChat(x *wire.Exchange, req *infer.Request, includeUsage bool) error {
	head := newEnvelope("chatcmpl-"+x.ID, "chat.completion.chunk", req.Model)
	role := infer.Assistant // sent once: some clients join every string of a delta
	announced := map[int]bool{}
	result, err := x.Generate(s.Service, req, func(event infer.Event) error {
		delta := &reply{Role: role, Content: event.Text, Reasoning: event.Reasoning}
		role = ""
		for _, piece := range event.ToolCalls {
			call := toolCall{Index: piece.Index, Function: functionCall{Arguments: piece.Arguments}}
			if !announced[piece.Index] {
				announced[piece.Index] = true
				call.ID, call.Type, call.Function.Name = wire.CallID(piece.ID), "function", piece.Name
			}
			delta.ToolCalls = append(delta.ToolCalls, call)
		}
		choice := chatChoice{Delta: delta}
		if len(event.Logprobs) > 0 {
			choice.Logprobs = &chatLogprobs{wire.Logprobs(event.Logprobs)}
		}
		return x.Event("", head.with(choice))
	})
	if err != nil {
		return err
	}
	return head.end(x, chatChoice{Delta: &reply{Role: role}, Finish: &result.Finish}, result.Usage, includeUsage)
}
