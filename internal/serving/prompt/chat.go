package prompt

import (
	"cmp"
	"maps"
	"strings"

	"github.com/evenpace/evenpace/internal/infer"
)

// blankValues fills in what a template may ask for, which would otherwise
// print as "<no value>".
func blankValues(given map[string]any) map[string]any {
	values := map[string]any{
		"System": "", "Prompt": "", "Suffix": "", "Response": "",
		"Think": false, "ThinkLevel": "", "IsThinkSet": false,
	}
	maps.Copy(values, given)
	return values
}

func (t *goTemplate) chat(messages []infer.Message, values map[string]any) (string, error) {
	messages = joinNeighbours(messages)
	if !t.fields["Messages"] {
		return t.exchanges(messages, values)
	}
	values["System"] = ""
	if system, _ := splitSystem(messages); len(system) > 0 {
		values["System"] = system[0].Content
	}
	values["Messages"] = newMessages(messages, true)
	text, err := t.execute(values)
	if err != nil && t.fields["Arguments"] {
		// It may have treated the arguments as the map that Ollama gives it.
		values["Messages"] = newMessages(messages, false)
		return t.execute(values)
	}
	return text, err
}

func newMessages(messages []infer.Message, orderedArguments bool) []message {
	out := make([]message, len(messages))
	called := map[string]string{}
	for i, m := range messages {
		out[i] = message{
			Role: string(m.Role), Content: m.Content, Thinking: m.Reasoning,
			ToolName: cmp.Or(m.ToolName, called[m.ToolCallID]), ToolCallID: m.ToolCallID,
		}
		for _, image := range m.Images {
			out[i].Images = append(out[i].Images, image.Data)
		}
		for n, c := range m.ToolCalls {
			call := toolCall{ID: c.ID}
			call.Function.Index = n
			call.Function.Name = c.Name
			call.Function.Arguments = newArguments(c.Arguments, orderedArguments)
			out[i].ToolCalls = append(out[i].ToolCalls, call)
			if c.ID != "" {
				called[c.ID] = c.Name
			}
		}
	}
	return out
}

// exchanges renders a template that knows only one question and its answer,
// once for each. Such a template has no place for a tool's result but the
// user's.
func (t *goTemplate) exchanges(messages []infer.Message, values map[string]any) (string, error) {
	for i := range messages {
		if role := messages[i].Role; role != infer.System && role != infer.Assistant {
			messages[i].Role = infer.User
		}
	}
	messages = joinNeighbours(messages)
	root := t.Root
	defer func() { t.Root = root }()
	var whole strings.Builder
	for last := false; !last; {
		for _, part := range []struct {
			role  infer.Role
			field string
		}{{infer.System, "System"}, {infer.User, "Prompt"}, {infer.Assistant, "Response"}} {
			values[part.field] = ""
			if len(messages) > 0 && messages[0].Role == part.role {
				values[part.field] = messages[0].Content
				messages = messages[1:]
			}
		}
		last = len(messages) == 0
		if last {
			t.Root = root.CopyList()
			endAtResponse(t.Root)
		}
		text, err := t.execute(values)
		if err != nil {
			return "", err
		}
		whole.WriteString(text)
	}
	return whole.String(), nil
}
