package anthropic

import (
	"cmp"
	"encoding/json"
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/evenpace/evenpace/internal/api/httpio"
	"github.com/evenpace/evenpace/internal/infer"
)

type request struct {
	httpio.Extensions
	Model    string               `json:"model"`
	System   httpio.TextOr[block] `json:"system"`
	Messages []struct {
		Role    string              `json:"role"`
		Content httpio.Parts[block] `json:"content"`
	} `json:"messages"`
	MaxTokens   *int     `json:"max_tokens"`
	Stream      bool     `json:"stream"`
	Temperature *float64 `json:"temperature"`
	TopP        *float64 `json:"top_p"`
	TopK        *int     `json:"top_k"`
	Stop        []string `json:"stop_sequences"`
	Tools       []struct {
		Type        string          `json:"type"`
		Name        string          `json:"name"`
		Description string          `json:"description"`
		Schema      json.RawMessage `json:"input_schema"`
		Examples    json.RawMessage `json:"input_examples"`
		Deferred    bool            `json:"defer_loading"`
	} `json:"tools"`
	ToolChoice struct {
		Type   string `json:"type"`
		Name   string `json:"name"`
		Single bool   `json:"disable_parallel_tool_use"`
	} `json:"tool_choice"`
	Thinking struct {
		Type   string `json:"type"`
		Budget *int   `json:"budget_tokens"`
	} `json:"thinking"`
	Output struct {
		Effort string  `json:"effort"`
		Format *format `json:"format"`
	} `json:"output_config"`
	OlderFormat *format `json:"output_format"`
}

type format struct {
	Schema json.RawMessage `json:"schema"`
}

// unsupportedFields are services that Anthropic runs around the model.
var unsupportedFields = httpio.Unsupported{"mcp_servers": nil, "container": nil}

func readRequest(x *httpio.Exchange) (*request, *infer.Request, error) {
	x.SetHeader("Request-Id", x.ID)
	var body request
	if err := x.Read(&body); err != nil {
		return nil, nil, err
	}
	call, err := x.Call(body.Model)
	if err != nil {
		return nil, nil, err
	}
	if len(body.Messages) == 0 {
		return nil, nil, x.Missing("messages")
	}
	req := &infer.Request{Call: call, Options: infer.Options{
		MaxTokens: body.MaxTokens, Temperature: body.Temperature, TopP: body.TopP, TopK: body.TopK, Stop: body.Stop,
	}}
	return &body, req, cmp.Or(
		httpio.Range("max_tokens", body.MaxTokens, 1, math.MaxInt32), httpio.Range("temperature", body.Temperature, 0, 2),
		httpio.Range("top_p", body.TopP, 0, 1), httpio.Range("top_k", body.TopK, 0, math.MaxInt32),
		body.addSystem(req), body.addTools(req), body.addMessages(req), body.addThinking(req), body.addFormat(req),
		unsupportedFields.Check(x), body.Extend(x, req),
	)
}

// addSystem ends each block's last line, so that Claude Code's billing line can
// be told from the block after it, and removed.
func (body *request) addSystem(req *infer.Request) error {
	t := newTurn(infer.System, false)
	err := t.add("system", body.System)
	if m := t.whole(); m.Content != "" {
		req.Messages = append(req.Messages, m)
	}
	return err
}

// addMessages leaves a system message where it stands: moving it to the top
// would change the prefix.
func (body *request) addMessages(req *infer.Request) error {
	deferred := map[string]infer.Tool{}
	for _, tool := range req.Tools {
		if slices.Contains(req.DeferredTools, tool.Name) {
			deferred[tool.Name] = tool
		}
	}
	for i, m := range body.Messages {
		field := fmt.Sprintf("messages[%d]", i)
		role := infer.Role(strings.ToLower(m.Role))
		if role != infer.User && role != infer.Assistant && role != infer.System {
			return infer.Invalidf(field+".role", "%s.role must be user, assistant or system, not %q", field, m.Role)
		}
		isQuestion := i == len(body.Messages)-1 && role == infer.User
		if isQuestion && m.Content.Absent() {
			return httpio.Required(field + ".content")
		}
		hasResults := slices.ContainsFunc(m.Content.List, func(b block) bool { return b.Type == "tool_result" })
		t := newTurn(role, isQuestion && len(body.Tools) == 0 && !hasResults)
		t.deferred = deferred
		if err := t.add(field+".content", m.Content.TextOr); err != nil {
			return err
		}
		req.Messages = append(req.Messages, t.results...)
		rest := t.whole()
		if len(t.results) == 0 || rest.Content != "" || len(rest.Images) > 0 {
			req.Messages = append(req.Messages, rest)
		}
	}
	httpio.NameResults(req.Messages)
	return nil
}

// clientTools begin the types of tools that a client runs, but whose schemas
// only Anthropic's models know.
var clientTools = []string{"bash_", "computer_", "memory_", "text_editor_"}

// addTools leaves out the tools that Anthropic itself runs, such as web search.
func (body *request) addTools(req *infer.Request) error {
	hostedSearch := false
	for i, t := range body.Tools {
		field := fmt.Sprintf("tools[%d]", i)
		if t.Type != "" && t.Type != "custom" && httpio.Absent(t.Schema) {
			if slices.ContainsFunc(clientTools, func(prefix string) bool { return strings.HasPrefix(t.Type, prefix) }) {
				return infer.Invalidf(field, "%s is %s, which only Anthropic's models know: give it a description and an input_schema", field, t.Type)
			}
			hostedSearch = hostedSearch || strings.HasPrefix(t.Type, "tool_search_tool_")
			continue
		}
		if !httpio.Absent(t.Examples) {
			t.Description += "\n\nExamples of input: " + httpio.Text(t.Examples)
		}
		tool, err := httpio.Tool(field, t.Name, t.Description, t.Schema)
		if err != nil {
			return err
		}
		req.Tools = append(req.Tools, tool)
		if t.Deferred {
			req.DeferredTools = append(req.DeferredTools, tool.Name)
		}
	}
	if hostedSearch { // nothing here runs it, so the model could never find them
		req.DeferredTools = nil
	}
	if len(req.Tools) == 0 && len(body.Tools) > 0 {
		httpio.NoteAbsentTool(req, cmp.Or(body.Tools[0].Name, body.Tools[0].Type))
	}
	return body.addToolChoice(req)
}

func (body *request) addToolChoice(req *infer.Request) error {
	choice := body.ToolChoice
	req.ToolChoice.Single = choice.Single
	switch choice.Type {
	case "", "auto":
	case "none":
		req.ToolChoice.Mode = infer.ToolsNone
	case "any":
		req.ToolChoice.Mode = infer.ToolsRequired
	case "tool":
		if choice.Name == "" {
			return httpio.Required("tool_choice.name")
		}
		req.ToolChoice.Mode = infer.ToolsRequired
		req.ToolChoice.Name = choice.Name
	default:
		return infer.Invalidf("tool_choice.type", "tool_choice.type must be auto, any, tool or none")
	}
	return httpio.CheckChoice(req)
}

var efforts = map[string]string{"low": "low", "medium": "medium", "high": "high", "xhigh": "max", "max": "max"}

// addThinking leaves thinking off unless it is asked for.
func (body *request) addThinking(req *infer.Request) error {
	req.Think.Enabled = new(body.Thinking.Type != "" && body.Thinking.Type != "disabled")
	if !*req.Think.Enabled {
		return nil
	}
	req.Think.Effort = efforts[body.Output.Effort]
	return httpio.SetThinkingBudget(req, "thinking.budget_tokens", body.Thinking.Budget)
}

func (body *request) addFormat(req *infer.Request) error {
	const field = "output_config.format.schema"
	f := cmp.Or(body.Output.Format, body.OlderFormat)
	if f == nil {
		return nil
	}
	if httpio.Absent(f.Schema) {
		return httpio.Required(field)
	}
	schema, err := httpio.Object(field, f.Schema)
	req.Format = &infer.Format{Schema: schema}
	return err
}
