package openai

import (
	"cmp"
	"encoding/json"
	"fmt"
	"strings"

	"github.com/evenpace/evenpace/internal/api/httpio"
	"github.com/evenpace/evenpace/internal/infer"
)

type chatRequest struct {
	samplingFields
	toolChoiceFields
	Messages []chatMessage `json:"messages"`
	Tools    []struct {
		Type     string   `json:"type"`
		Function function `json:"function"`
	} `json:"tools"`
	Functions           []function      `json:"functions"`
	FunctionChoice      json.RawMessage `json:"function_call"`
	MaxTokens           *int            `json:"max_tokens"`
	MaxCompletionTokens *int            `json:"max_completion_tokens"`
	ResponseFormat      responseFormat  `json:"response_format"`
	Logprobs            bool            `json:"logprobs"`
	TopLogprobs         int             `json:"top_logprobs"`
	ReasoningEffort     string          `json:"reasoning_effort"`

	// The rest are other servers' additions.
	Reasoning struct {
		Effort  string `json:"effort"`
		Enabled *bool  `json:"enabled"`
		Budget  *int   `json:"max_tokens"`
	} `json:"reasoning"`
	EnableThinking *bool `json:"enable_thinking"`
	Thinking       any   `json:"thinking"`
	Continue       *bool `json:"continue_final_message"`
	OpenTurn       *bool `json:"add_generation_prompt"`
}

var unsupportedInChat = httpio.Unsupported{"audio": nil, "modalities": {`["text"]`}, "web_search_options": nil, "echo": {"false"}}

type function struct {
	Name        string          `json:"name"`
	Description string          `json:"description"`
	Parameters  json.RawMessage `json:"parameters"`
}

type chatMessage struct {
	Role             string `json:"role"`
	Name             string `json:"name"`
	Content          parts  `json:"content"`
	Refusal          string `json:"refusal"`
	Reasoning        string `json:"reasoning"`
	ReasoningContent string `json:"reasoning_content"`
	ToolCalls        []struct {
		ID       string    `json:"id"`
		Function pastCall  `json:"function"`
		Custom   *pastCall `json:"custom"`
	} `json:"tool_calls"`
	FunctionCall *pastCall `json:"function_call"`
	ToolCallID   string    `json:"tool_call_id"`
}

type pastCall struct {
	Name      string          `json:"name"`
	Arguments json.RawMessage `json:"arguments"`
	Input     string          `json:"input"` // of a custom tool
}

// offersFunctions reports whether the request uses the API that came before tools.
func (body *chatRequest) offersFunctions() bool { return len(body.Functions) > 0 }

func (body *chatRequest) parse(x *httpio.Exchange) (*infer.Request, error) {
	limitField, limit := "max_tokens", body.MaxTokens
	if body.MaxCompletionTokens != nil {
		limitField, limit = "max_completion_tokens", body.MaxCompletionTokens
	}
	req, err := body.request(x, limitField, limit)
	if err != nil {
		return nil, err
	}
	if len(body.Messages) == 0 {
		return nil, x.Missing("messages")
	}
	if err := cmp.Or(body.addTools(req), body.addMessages(req)); err != nil {
		return nil, err
	}
	if req.Format, err = body.ResponseFormat.parse(); err != nil {
		return nil, err
	}
	if req.Think, err = parseEffort("reasoning_effort", cmp.Or(body.ReasoningEffort, body.Reasoning.Effort)); err != nil {
		return nil, err
	}
	req.Think.Enabled = cmp.Or(body.thinks(), req.Think.Enabled)
	if err := body.addThinkingBudget(req); err != nil {
		return nil, err
	}
	if body.Logprobs {
		req.Logprobs = true
		req.TopLogprobs = body.TopLogprobs
	}
	return req, cmp.Or(httpio.Range("top_logprobs", &body.TopLogprobs, 0, 20), unsupportedInChat.Check(x), body.checkEnd(req), body.Extend(x, req))
}

// thinks reads the switches for thinking that other servers have.
func (body *chatRequest) thinks() *bool {
	switch thinking := body.Thinking.(type) {
	case bool:
		return &thinking
	case map[string]any:
		return new(thinking["type"] != "disabled")
	}
	return cmp.Or(body.EnableThinking, body.Reasoning.Enabled)
}

// addThinkingBudget reads OpenRouter's field, and Anthropic's as proxies pass it on.
func (body *chatRequest) addThinkingBudget(req *infer.Request) error {
	const field = "thinking.budget_tokens"
	var budget *int
	thinking, _ := body.Thinking.(map[string]any)
	if err := httpio.Decode(field, []byte(httpio.Encode(thinking["budget_tokens"])), &budget); err != nil {
		return err
	}
	return cmp.Or(httpio.SetThinkingBudget(req, field, budget), httpio.SetThinkingBudget(req, "reasoning.max_tokens", body.Reasoning.Budget))
}

// checkEnd refuses continue_final_message and add_generation_prompt where they
// ask for another end of the prompt than the last message's role gives.
func (body *chatRequest) checkEnd(req *infer.Request) error {
	const rule = "a final assistant message is always continued, and any other is answered"
	last := req.Messages[len(req.Messages)-1]
	continued := last.Role == infer.Assistant && len(last.ToolCalls) == 0
	if body.Continue != nil && *body.Continue != continued {
		return infer.Invalidf("continue_final_message", "continue_final_message cannot be %t here: %s", *body.Continue, rule)
	}
	if body.OpenTurn != nil && *body.OpenTurn == continued {
		return infer.Invalidf("add_generation_prompt", "add_generation_prompt cannot be %t here: %s", *body.OpenTurn, rule)
	}
	return nil
}

func (body *chatRequest) addTools(req *infer.Request) error {
	add := func(field string, f function) error {
		tool, err := httpio.Tool(field, f.Name, f.Description, f.Parameters)
		req.Tools = append(req.Tools, tool)
		return err
	}
	for i, t := range body.Tools {
		field := fmt.Sprintf("tools[%d]", i)
		if t.Type != "function" && t.Type != "" {
			return infer.Invalidf(field+".type", `%s.type must be "function"`, field)
		}
		if err := add(field+".function", t.Function); err != nil {
			return err
		}
	}
	for i, f := range body.Functions {
		if err := add(fmt.Sprintf("functions[%d]", i), f); err != nil {
			return err
		}
	}
	if body.offersFunctions() {
		if len(body.Tools) > 0 {
			return infer.Invalidf("functions", "functions cannot be combined with tools: list them all in tools")
		}
		body.Parallel = new(false) // its answer has room for one call
	}
	body.ToolChoice = orElse(body.ToolChoice, string(body.FunctionChoice))
	return body.apply(req)
}

func (body *chatRequest) addMessages(req *infer.Request) error {
	functionID := "" // calls of the older API have no id, and a result answers the latest
	for i, in := range body.Messages {
		field := fmt.Sprintf("messages[%d]", i)
		role, err := parseRole(field+".role", in.Role)
		if err != nil {
			return err
		}
		isQuestion := i == len(body.Messages)-1 && role == infer.User
		if isQuestion && in.Content.Absent() {
			return httpio.Required(field + ".content")
		}
		m, err := parseContent(field+".content", role, in.Content, isQuestion && len(req.Tools) == 0)
		if err != nil {
			return err
		}
		m.Content += in.Refusal
		m.Reasoning = cmp.Or(in.Reasoning, in.ReasoningContent)
		m.ToolCallID = in.ToolCallID
		m.ToolName = in.Name
		for _, c := range in.ToolCalls {
			if c.Custom != nil {
				c.Function = pastCall{Name: c.Custom.Name, Arguments: customCall(c.Custom.Input)}
			}
			m.ToolCalls = append(m.ToolCalls, httpio.ToolCall(c.ID, c.Function.Name, c.Function.Arguments))
		}
		if c := in.FunctionCall; c != nil && c.Name != "" && len(m.ToolCalls) == 0 {
			functionID = fmt.Sprintf("call_%d", i)
			m.ToolCalls = []infer.ToolCall{httpio.ToolCall(functionID, c.Name, c.Arguments)}
		}
		if strings.EqualFold(in.Role, "function") {
			m.ToolCallID = functionID
		}
		req.Messages = append(req.Messages, m)
	}
	httpio.NameResults(req.Messages)
	return nil
}
