package ollama

import (
	"cmp"
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"github.com/evenpace/evenpace/internal/api/httpio"
	"github.com/evenpace/evenpace/internal/infer"
)

type message struct {
	Role       string     `json:"role"`
	Content    string     `json:"content"`
	Thinking   string     `json:"thinking,omitempty"`
	Images     []string   `json:"images,omitempty"`
	ToolCalls  []toolCall `json:"tool_calls,omitempty"`
	ToolName   string     `json:"tool_name,omitempty"`
	Name       string     `json:"name,omitempty"` // what many clients send for tool_name
	ToolCallID string     `json:"tool_call_id,omitempty"`
}

type toolCall struct {
	ID       string       `json:"id,omitempty"`
	Function functionCall `json:"function"`
}

type functionCall struct {
	Index     int             `json:"index"`
	Name      string          `json:"name"`
	Arguments json.RawMessage `json:"arguments"`
}

func parseMessages(list []message) ([]infer.Message, error) {
	var messages []infer.Message
	for i, m := range list {
		parsed, err := m.parse(fmt.Sprintf("messages[%d].", i))
		if err != nil {
			return nil, err
		}
		messages = append(messages, parsed)
	}
	return messages, nil
}

// parse converts a message whose fields are named with prefix.
func (m message) parse(prefix string) (infer.Message, error) {
	out := infer.Message{Role: infer.Role(strings.ToLower(m.Role)), Reasoning: m.Thinking, ToolName: m.ToolName, ToolCallID: m.ToolCallID}
	if out.Role == "developer" {
		out.Role = infer.System
	}
	if out.Role == infer.ToolRole {
		out.ToolName = cmp.Or(m.ToolName, m.Name)
	}
	if !slices.Contains([]infer.Role{infer.System, infer.User, infer.Assistant, infer.ToolRole}, out.Role) {
		return out, infer.Invalidf(prefix+"role", "%srole must be system, user, assistant or tool, not %q", prefix, m.Role)
	}
	// An image takes the place of the next "[img]". Without one it comes first.
	pieces := strings.SplitN(m.Content, "[img]", len(m.Images)+1)
	out.Content = strings.Join(pieces, "")
	at := 0
	var notes []string
	for i, source := range m.Images {
		data, err := httpio.Image(fmt.Sprintf("%simages[%d]", prefix, i), source)
		if i < len(pieces)-1 {
			at += len(pieces[i])
		}
		switch {
		case err == nil:
			out.Images = append(out.Images, infer.Image{Data: data, At: at})
		case out.Role == infer.ToolRole: // the client cannot change what a tool returned
			notes = append(notes, httpio.ImageNote(source))
		default:
			return out, err
		}
	}
	out.Content = strings.Join(slices.Insert(notes, 0, out.Content), "\n")
	for _, c := range m.ToolCalls {
		out.ToolCalls = append(out.ToolCalls, httpio.ToolCall(c.ID, c.Function.Name, c.Function.Arguments))
	}
	return out, nil
}

type tool struct {
	Function struct {
		Name        string          `json:"name"`
		Description string          `json:"description"`
		Parameters  json.RawMessage `json:"parameters"`
	} `json:"function"`
}

func parseTools(list []tool) ([]infer.Tool, error) {
	var tools []infer.Tool
	for i, t := range list {
		f := t.Function
		parsed, err := httpio.Tool(fmt.Sprintf("tools[%d].function", i), f.Name, f.Description, f.Parameters)
		if err != nil {
			return nil, err
		}
		tools = append(tools, parsed)
	}
	return tools, nil
}
