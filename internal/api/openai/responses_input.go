package openai

import (
	"cmp"
	"encoding/json"
	"fmt"
	"slices"

	"github.com/evenpace/evenpace/internal/api/wire"
	"github.com/evenpace/evenpace/internal/infer"
)

type responsesRequest struct {
	samplingFields
	toolChoiceFields
	Input           wire.TextOr[inputItem] `json:"input"`
	Instructions    *string                `json:"instructions"`
	Tools           json.RawMessage        `json:"tools"`
	MaxOutputTokens *int                   `json:"max_output_tokens"`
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

	offered map[string]offeredTool // by the name that the model sees
}

type inputItem struct {
	Type      string            `json:"type"`
	Role      string            `json:"role"`
	Content   wire.TextOr[part] `json:"content"`
	Summary   wire.TextOr[part] `json:"summary"`
	CallID    string            `json:"call_id"`
	Name      string            `json:"name"`
	Namespace string            `json:"namespace"`
	Arguments json.RawMessage   `json:"arguments"` // a string, but an object in hosted tools' items
	Input     string            `json:"input"`
	Output    wire.TextOr[part] `json:"output"`
}

type responsesTool struct {
	Type        string          `json:"type"`
	Name        string          `json:"name"`
	Description string          `json:"description"`
	Parameters  json.RawMessage `json:"parameters"`
	Tools       []responsesTool `json:"tools"` // of a namespace
}

// offeredTool is a tool as the client knows it.
type offeredTool struct {
	name, namespace string
	// custom marks a tool that takes free text. Chat templates know only
	// functions, so the model sees one with a single argument.
	custom bool
}

type customArguments struct {
	Input string `json:"input"`
}

const customSchema = `{"type":"object","properties":{"input":{"type":"string"}},"required":["input"]}`

func stateful(field string) error {
	return infer.Invalidf(field, "%s is not supported: evenpace stores no responses, so send the whole conversation in input", field)
}

func (body *responsesRequest) parse(x *wire.Exchange) (*infer.Request, error) {
	req, err := body.request(x, "max_output_tokens", body.MaxOutputTokens)
	switch {
	case err != nil:
		return nil, err
	case body.Previous != "":
		return nil, stateful("previous_response_id")
	case !wire.Absent(body.Conversation):
		return nil, stateful("conversation")
	case body.Background:
		return nil, stateful("background")
	}
	if req.Messages, err = body.messages(); err != nil {
		return nil, err
	}
	var tools []responsesTool
	var format struct {
		Type   string          `json:"type"`
		Schema json.RawMessage `json:"schema"`
	}
	if err := cmp.Or(wire.Decode("tools", orElse(body.Tools, "[]"), &tools), wire.Decode("text.format", orElse(body.Text.Format, "{}"), &format)); err != nil {
		return nil, err
	}
	body.offered = map[string]offeredTool{}
	if err := body.offer(req, "tools", "", tools); err != nil {
		return nil, err
	}
	if req.Format, err = parseFormat("text.format", format.Type, "text.format.schema", format.Schema); err != nil {
		return nil, err
	}
	if req.Think, err = parseEffort("reasoning.effort", body.Reasoning.Effort); err != nil {
		return nil, err
	}
	req.DropTurns = body.Truncation == "auto"
	req.Logprobs, req.TopLogprobs = body.TopLogprobs > 0 || slices.Contains(body.Include, "message.output_text.logprobs"), body.TopLogprobs
	return req, cmp.Or(wire.Range("top_logprobs", &body.TopLogprobs, 0, 20), body.apply(req))
}

func orElse(raw json.RawMessage, fallback string) json.RawMessage {
	if wire.Absent(raw) {
		return json.RawMessage(fallback)
	}
	return raw
}

// offer adds tools to a request, with namespaces flattened. Hosted tools such
// as web_search are left out, not refused: agents list them unasked.
func (body *responsesRequest) offer(req *infer.Request, list, namespace string, tools []responsesTool) error {
	for i, t := range tools {
		field := fmt.Sprintf("%s[%d]", list, i)
		switch t.Type {
		case "":
			return wire.Required(field + ".type")
		case "namespace":
			if err := body.offer(req, field+".tools", t.Name, t.Tools); err != nil {
				return err
			}
		case "function", "custom":
			if t.Type == "custom" {
				t.Parameters = json.RawMessage(customSchema)
			}
			tool, err := wire.Tool(field, qualify(namespace, t.Name), t.Description, "parameters", t.Parameters)
			if err != nil {
				return err
			}
			req.Tools = append(req.Tools, tool)
			body.offered[tool.Name] = offeredTool{name: t.Name, namespace: namespace, custom: t.Type == "custom"}
		}
	}
	return nil
}

// messages joins the items of one assistant turn (reasoning, text, calls) into
// one message again, so that the prompt repeats what the engine generated.
func (body *responsesRequest) messages() ([]infer.Message, error) {
	items := body.Input.Items(func(text string) inputItem {
		return inputItem{Role: "user", Content: wire.TextOr[part]{Text: &text}}
	})
	if len(items) == 0 {
		return nil, wire.Required("input")
	}
	var messages []infer.Message
	if body.Instructions != nil && *body.Instructions != "" {
		messages = append(messages, infer.Message{Role: infer.System, Content: *body.Instructions})
	}
	for i, item := range items {
		m, err := item.parse(fmt.Sprintf("input[%d]", i))
		switch {
		case err != nil:
			return nil, err
		case m.Role == "":
		case len(messages) > 0 && continues(messages[len(messages)-1], m):
			turn := &messages[len(messages)-1]
			turn.Content, turn.ToolCalls = cmp.Or(turn.Content, m.Content), append(turn.ToolCalls, m.ToolCalls...)
		default:
			messages = append(messages, m)
		}
	}
	wire.NameResults(messages)
	return messages, nil
}

func continues(turn, next infer.Message) bool {
	return turn.Role == infer.Assistant && next.Role == infer.Assistant &&
		next.Reasoning == "" && len(next.Images) == 0 && (turn.Content == "" || next.Content == "")
}

// parse converts an item. One that means nothing to a local model has no role.
func (item inputItem) parse(field string) (m infer.Message, err error) {
	switch item.Type {
	case "", "message":
		if m, err = parseContent(field+".content", item.Content); err == nil {
			m.Role, err = parseRole(field+".role", item.Role)
		}
	case "reasoning":
		if m, err = parseContent(field+".content", item.Content); err == nil && m.Content == "" {
			m, err = parseContent(field+".summary", item.Summary)
		}
		if m = (infer.Message{Reasoning: m.Content}); m.Reasoning != "" {
			m.Role = infer.Assistant
		}
	case "function_call", "custom_tool_call":
		var arguments string
		if item.Type == "custom_tool_call" {
			encoded, _ := json.Marshal(customArguments{item.Input}) // a string always encodes
			arguments = string(encoded)
		} else if err := wire.Decode(field+".arguments", orElse(item.Arguments, `""`), &arguments); err != nil {
			return m, err
		}
		call, err := parseCall(field, item.CallID, qualify(item.Namespace, item.Name), arguments)
		return infer.Message{Role: infer.Assistant, ToolCalls: []infer.ToolCall{call}}, err
	case "function_call_output", "custom_tool_call_output":
		m, err = parseContent(field+".output", item.Output)
		m.Role, m.ToolCallID = infer.ToolRole, item.CallID
	case "web_search_call": // from a conversation that began on OpenAI's own service
	case "item_reference":
		err = stateful(field + ".type item_reference")
	default:
		err = infer.Invalidf(field+".type", "%s.type %q is not supported", field, item.Type)
	}
	return m, err
}
