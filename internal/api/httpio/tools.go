package httpio

import (
	"bytes"
	"cmp"
	"encoding/json"
	"slices"

	"github.com/evenpace/evenpace/internal/infer"
)

// Text returns the text of a JSON string, and any other value as compact JSON.
func Text(raw json.RawMessage) string {
	var text string
	if Absent(raw) || json.Unmarshal(raw, &text) == nil {
		return text
	}
	return compact(raw)
}

// compact takes the white space out of JSON, and leaves other text as it is.
func compact(text []byte) string {
	var out bytes.Buffer
	if json.Compact(&out, text) != nil {
		return string(text)
	}
	return out.String()
}

// Encode returns a value as JSON in which text stays readable.
func Encode(value any) string {
	var out bytes.Buffer
	_ = encode(&out, value) // callers pass what came from JSON
	return string(bytes.TrimSuffix(out.Bytes(), []byte("\n")))
}

// Tool checks a function's definition. Any schema is taken, since one odd tool
// of an MCP server would otherwise end every conversation.
func Tool(field, name, description string, schema json.RawMessage) (infer.Tool, error) {
	if name == "" {
		return infer.Tool{}, Required(field + ".name")
	}
	text := compact([]byte(Text(schema)))
	switch {
	case slices.Contains([]string{"", "null", "false", "[]"}, text):
		text = `{"type":"object","properties":{}}`
	case text == "true":
		text = `{"type":"object"}`
	case text[0] != '{' || !json.Valid([]byte(text)):
		text = `{"type":"object","description":` + Encode(text) + `}`
	}
	return infer.Tool{Name: name, Description: description, Parameters: json.RawMessage(text)}, nil
}

// DescribeTool writes all that a model needs to call a tool that its prompt does not list.
func DescribeTool(tool infer.Tool) string {
	return tool.Name + ": " + tool.Description + "\nThe JSON schema of its arguments: " + string(tool.Parameters)
}

// ToolCall reads a call from earlier in a conversation. Its arguments may be an
// object or stand in a string. Clients send back whatever a model wrote, so
// arguments that are not JSON pass too, for package prompt to mend.
func ToolCall(id, name string, arguments json.RawMessage) infer.ToolCall {
	text := compact(bytes.TrimSpace([]byte(Text(arguments))))
	if text == "" || text == "null" {
		text = "{}"
	}
	return infer.ToolCall{ID: id, Name: cmp.Or(name, "unnamed"), Arguments: text}
}

// CheckChoice refuses a tool_choice that the request's tools cannot meet.
func CheckChoice(req *infer.Request) error {
	choice := req.ToolChoice
	switch {
	case choice.Mode != infer.ToolsRequired:
	case len(req.Tools) == 0:
		return infer.Invalidf("tool_choice", "tool_choice requires a call, but tools holds no function")
	case choice.Name != "" && !slices.ContainsFunc(req.Tools, func(t infer.Tool) bool { return t.Name == choice.Name }):
		return infer.Invalidf("tool_choice", "tool_choice names %q, which is not in tools", choice.Name)
	}
	return nil
}

// NoteAbsentTool is for a request whose only tools were left out, such as a web
// search. Untold, the model would make up what the tool was meant to find.
func NoteAbsentTool(req *infer.Request, name string) {
	note := "The tool " + name + " is not available here. If the task needs it, say so instead of making up its results."
	if len(req.Messages) > 0 && req.Messages[0].Role == infer.System {
		req.Messages[0].Content += "\n\n" + note
		return
	}
	req.Messages = slices.Insert(req.Messages, 0, infer.Message{Role: infer.System, Content: note})
}

// NameResults gives each tool result the name of its call, which some chat
// templates print and not every API sends.
func NameResults(messages []infer.Message) {
	names := map[string]string{}
	for i, m := range messages {
		for _, call := range m.ToolCalls {
			names[call.ID] = call.Name
		}
		if m.Role == infer.ToolRole && m.ToolName == "" {
			messages[i].ToolName = names[m.ToolCallID]
		}
	}
}
