package openai

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"github.com/evenpace/evenpace/internal/api/httpio"
	"github.com/evenpace/evenpace/internal/infer"
)

// inputItem is read only when its turn comes, since its type says what it holds.
type inputItem []byte

func (item *inputItem) UnmarshalJSON(data []byte) error {
	*item = bytes.Clone(data)
	return nil
}

// itemFields are the fields of the items that we know.
type itemFields struct {
	Type      string          `json:"type"`
	Role      string          `json:"role"`
	Content   parts           `json:"content"`
	Summary   parts           `json:"summary"`
	Encrypted string          `json:"encrypted_content"`
	CallID    string          `json:"call_id"`
	Name      string          `json:"name"`
	Namespace string          `json:"namespace"`
	Arguments json.RawMessage `json:"arguments"`
	Input     json.RawMessage `json:"input"`
	Action    json.RawMessage `json:"action"`
	Operation json.RawMessage `json:"operation"`
	Output    parts           `json:"output"`
	Author    string          `json:"author"`
	Recipient string          `json:"recipient"`
	Tools     []responsesTool `json:"tools"`
	Reasoning struct {
		Effort string `json:"effort"`
	} `json:"reasoning"`
}

func (body *responsesRequest) addInput(req *infer.Request, hasTools bool) error {
	if body.Instructions != nil && *body.Instructions != "" {
		addMessage(req, infer.Message{Role: infer.System, Content: *body.Instructions})
	}
	if body.Input.Text != nil {
		addMessage(req, infer.Message{Role: infer.User, Content: *body.Input.Text})
	}
	for i, item := range body.Input.List {
		strict := i == len(body.Input.List)-1 && !hasTools && len(req.Tools) == 0
		if err := body.addItem(req, fmt.Sprintf("input[%d]", i), item, strict); err != nil {
			return err
		}
	}
	if len(req.Messages) == 0 {
		return infer.Invalidf("input", "input holds no message")
	}
	httpio.NameResults(req.Messages)
	return nil
}

// addMessage joins the items of one assistant turn (reasoning, text, calls) into
// one message again, so that the prompt repeats what the engine generated.
func addMessage(req *infer.Request, m infer.Message) {
	if n := len(req.Messages); n > 0 && continues(req.Messages[n-1], m) {
		turn := &req.Messages[n-1]
		turn.Content = cmp.Or(turn.Content, m.Content)
		turn.ToolCalls = append(turn.ToolCalls, m.ToolCalls...)
		return
	}
	req.Messages = append(req.Messages, m)
}

func continues(turn, next infer.Message) bool {
	return turn.Role == infer.Assistant && next.Role == infer.Assistant &&
		next.Reasoning == "" && len(next.Images) == 0 && (turn.Content == "" || next.Content == "")
}

func (body *responsesRequest) addItem(req *infer.Request, field string, raw inputItem, strict bool) error {
	var item itemFields
	err := httpio.Decode(field, raw, &item)
	switch {
	case item.Type == "" || item.Type == "message":
		return cmp.Or(err, item.addAsMessage(req, field, strict))
	case item.Type == "item_reference":
		return errStateful(field + ".type item_reference")
	case err != nil:
		addUnknown(req, item.Type, raw)
		return nil
	}
	switch item.Type {
	case "reasoning":
		item.addReasoning(req)
	case "agent_message":
		heading := textPart(fmt.Sprintf("Message from agent %s to %s:", item.Author, item.Recipient))
		item.Content.TextOr = httpio.TextOr[part]{List: slices.Insert(item.Content.Items(textPart), 0, heading)}
		addMessage(req, parseLeniently(infer.User, item.Content))
	case "additional_tools":
		return body.offer(req, field+".tools", "", item.Tools)
	case "tool_search_output":
		return body.addFoundTools(req, field, &item)
	case "configuration_update":
		body.Reasoning.Effort = cmp.Or(item.Reasoning.Effort, body.Reasoning.Effort)
	case compactionItem, "compaction_summary", "context_compaction":
		addCompaction(req, item.Encrypted)
	case "compaction_trigger":
		body.compacts = true
		addMessage(req, infer.Message{Role: infer.User, Content: summaryRequest})
	default:
		item.addToolUse(req, raw)
	}
	return nil
}

func (item *itemFields) addAsMessage(req *infer.Request, field string, strict bool) error {
	role, err := parseRole(field+".role", item.Role)
	if err != nil {
		return err
	}
	m, err := parseContent(field+".content", role, item.Content, strict && role == infer.User)
	addMessage(req, m)
	return err
}

func (item *itemFields) addReasoning(req *infer.Request) {
	// Ollama puts plain text in encrypted_content.
	thought := cmp.Or(parseLeniently("", item.Content).Content, parseLeniently("", item.Summary).Content, httpio.Readable(item.Encrypted))
	if thought != "" && thought != httpio.Unreadable {
		addMessage(req, infer.Message{Role: infer.Assistant, Reasoning: thought})
	}
}

// addToolUse adds a call that the client ran, of any kind of tool, or its result.
func (item *itemFields) addToolUse(req *infer.Request, raw inputItem) {
	tool, isCall := strings.CutSuffix(item.Type, "_call")
	name := qualify(item.Namespace, item.Name)
	switch {
	case strings.HasSuffix(item.Type, "_call_output"):
		m := parseLeniently(infer.ToolRole, item.Output)
		m.ToolCallID = item.CallID
		m.ToolName = name
		addMessage(req, m)
	case isCall && (item.CallID != "" || item.Type == functionItem):
		arguments := orElse(item.Arguments, string(orElse(item.Action, string(item.Operation))))
		if item.Type == customItem {
			arguments = customCall(httpio.Text(item.Input))
		}
		call := httpio.ToolCall(item.CallID, cmp.Or(name, tool), arguments)
		addMessage(req, infer.Message{Role: infer.Assistant, ToolCalls: []infer.ToolCall{call}})
	default:
		addUnknown(req, item.Type, raw)
	}
}

// addUnknown shows an item as its JSON. A call is of a hosted tool, in a
// conversation that began on another service.
func addUnknown(req *infer.Request, kind string, raw inputItem) {
	role := infer.User
	if strings.HasSuffix(kind, "_call") {
		role = infer.Assistant
	}
	addMessage(req, infer.Message{Role: role, Content: httpio.Describe(json.RawMessage(raw))})
}
