package prompt

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/evenpace/evenpace/internal/infer"
)

// The types in this file are what templates see, so their exported names are
// Ollama's. Tools and arguments print as JSON, in the client's key order.

type message struct {
	Role       string
	Content    string
	Thinking   string
	Images     [][]byte
	ToolCalls  []toolCall
	ToolName   string
	ToolCallID string
}

type toolCall struct {
	ID       string `json:"id,omitempty"`
	Function struct {
		Index     int    `json:"-"`
		Name      string `json:"name"`
		Arguments any    `json:"arguments"`
	} `json:"function"`
}

// orderedArguments can be printed and ranged over in the order that the model
// wrote them, so that its call reads back as it was cached. A map could not.
type orderedArguments func(yield func(string, any) bool)

func (a orderedArguments) String() string {
	var members []string
	for name, value := range a {
		members = append(members, toJSON(name)+":"+toJSON(value))
	}
	return "{" + strings.Join(members, ",") + "}"
}

func (a orderedArguments) MarshalJSON() ([]byte, error) { return []byte(a.String()), nil }

// mappedArguments is for templates that take a length or look up a key.
type mappedArguments map[string]any

func (a mappedArguments) String() string { return toJSON(map[string]any(a)) }

// composite is an array or an object among ordered arguments.
type composite struct{ json.RawMessage }

func (c composite) String() string { return toJSON(c.RawMessage) }

func newArguments(text string, ordered bool) any {
	all := members(json.RawMessage(text))
	if !ordered || len(all) == 0 {
		mapped := mappedArguments{}
		for _, m := range all {
			mapped[m.name] = decode(m.value)
		}
		return mapped
	}
	return orderedArguments(func(yield func(string, any) bool) {
		for _, m := range all {
			var value any = composite{m.value}
			if m.value[0] != '{' && m.value[0] != '[' {
				value = decode(m.value)
			}
			if !yield(m.name, value) {
				return
			}
		}
	})
}

type tools []tool

type tool struct {
	Type     string   `json:"type"`
	Function function `json:"function"`
}

type function struct {
	Name        string `json:"name"`
	Description string `json:"description"`
	Parameters  schema `json:"parameters"`
}

func (t tools) String() string    { return toJSON([]tool(t)) }
func (t tool) String() string     { return toJSON(t) }
func (f function) String() string { return toJSON(f) }

// Tools is there for Llama 4's template, which asks the tools for their tools.
func (t tools) Tools() tools { return t }

func newTools(offered []infer.Tool) tools {
	var all tools
	for _, t := range offered {
		all = append(all, tool{"function", function{t.Name, t.Description, schema{raw: parametersOf(t)}}})
	}
	return all
}

func parametersOf(t infer.Tool) json.RawMessage {
	if len(members(t.Parameters)) == 0 {
		return json.RawMessage(`{"type":"object","properties":{}}`)
	}
	return t.Parameters
}

// schema is a JSON schema. Most templates only print it, so its parts are read
// on demand.
type schema struct {
	raw      json.RawMessage
	position int // among the properties of its parent
}

func (s schema) String() string               { return toJSON(s.raw) }
func (s schema) MarshalJSON() ([]byte, error) { return s.raw.MarshalJSON() }

// keyword is the zero value where the schema lacks it, or has another type there.
func keyword[T any](s schema, name string) (value T) {
	for _, m := range members(s.raw) {
		if m.name == name {
			_ = json.Unmarshal(m.value, &value)
		}
	}
	return value
}

func (s schema) Description() string { return keyword[string](s, "description") }
func (s schema) Required() []string  { return keyword[[]string](s, "required") }
func (s schema) Enum() []any         { return keyword[[]any](s, "enum") }
func (s schema) Items() any          { return keyword[any](s, "items") }
func (s schema) Defs() any           { return keyword[any](s, "$defs") }

// Type is a string in a tool's parameters, and a list in their properties.
func (s schema) Type() any {
	if s.position == 0 {
		return keyword[string](s, "type")
	}
	return s.types()
}

type typeList []string

func (t typeList) String() string {
	if len(t) <= 1 {
		return strings.Join(t, "")
	}
	return fmt.Sprint([]string(t))
}

func (t typeList) MarshalJSON() ([]byte, error) {
	if len(t) == 1 {
		return json.Marshal(t[0])
	}
	return json.Marshal([]string(t))
}

func (s schema) types() typeList {
	if one := keyword[string](s, "type"); one != "" {
		return typeList{one}
	}
	return keyword[typeList](s, "type")
}

func (s schema) AnyOf() []schema {
	var choices []schema
	for i, raw := range keyword[[]json.RawMessage](s, "anyOf") {
		choices = append(choices, schema{raw, i + 1})
	}
	return choices
}

func (s schema) Properties() properties {
	all := properties{}
	for i, m := range members(keyword[json.RawMessage](s, "properties")) {
		all[m.name] = schema{m.value, i + 1}
	}
	return all
}

type properties map[string]schema

func (p properties) MarshalJSON() ([]byte, error) { return []byte(p.String()), nil }

func (p properties) String() string {
	names := slices.SortedFunc(maps.Keys(p), func(a, b string) int { return p[a].position - p[b].position })
	for i, name := range names {
		names[i] = toJSON(name) + ":" + p[name].String()
	}
	return "{" + strings.Join(names, ",") + "}"
}

var typeScriptTypes = map[string]string{
	"string": "string", "number": "number", "integer": "number", "boolean": "boolean",
	"null": "null", "array": "any[]", "object": "Record<string, any>",
}

func toTypeScriptType(value any) string {
	s, _ := value.(schema)
	var union []string
	for _, choice := range s.AnyOf() {
		union = append(union, toTypeScriptType(choice))
	}
	if union == nil {
		for _, name := range s.types() {
			union = append(union, cmp.Or(typeScriptTypes[name], "any"))
		}
	}
	return cmp.Or(strings.Join(union, " | "), "any")
}
