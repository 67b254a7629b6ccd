package chattemplate

import (
	"encoding/json"
	"errors"

	"github.com/ardanlabs/jinja"

	"github.com/evenpace/evenpace/internal/infer"
)

// Inspection is what a Jinja template shows without an engine.
type Inspection struct {
	// Rendered is false where the template needs more of Jinja than we have. The
	// rest is then unknown.
	Rendered      bool
	Tools, Thinks bool
	DropsSystem   bool
	// With tools on offer, the template leaves out past calls, or their results.
	DropsCalls, DropsResults bool
	Form                     CallForm
}

func inspect(source string) Inspection {
	template, err := jinja.Compile(source)
	if err != nil {
		return Inspection{}
	}
	r := &renderer{template: template}
	plain := Render(r.render).chat(nil, user(question))
	offering := Render(r.render).chat(tools, user(question))
	if !shows(plain, question) || r.failed && offering == "" {
		return Inspection{}
	}
	found := Inspection{Rendered: true}
	r.failed = false
	if traits := probeTools(r.render); traits.Tools {
		found.Tools = true
		found.Form = traits.Form
		found.DropsCalls = !r.failed && !traits.WithTools.Calls
		found.DropsResults = !r.failed && !traits.WithTools.Results
	}
	found.Thinks = Thinks(r.render)
	found.DropsSystem = dropsSystem(r.render)
	return found
}

// renderer gives a template the variables that llama-server does.
type renderer struct {
	template *jinja.Template
	failed   bool // for a reason other than the template's own refusal
}

// render tries the shapes of a message that templates expect, as the engine does.
func (r *renderer) render(req *infer.Request) string {
	var prompt string
	refused := false
	for _, shape := range []shape{{}, {textArguments: true}, {parts: true}} {
		variables := shape.variables(req)
		variables["raise_exception"] = jinja.NewCallable("raise_exception", func([]jinja.Value, map[string]jinja.Value) (jinja.Value, error) {
			refused = true
			return jinja.None(), errors.New("refused")
		})
		text, err := r.template.RenderValues(variables)
		if err == nil && shows(text, question) {
			return text
		}
		if err == nil {
			prompt = text
		}
	}
	r.failed = r.failed || prompt == "" && !refused
	return prompt
}

type shape struct {
	textArguments bool // a call's arguments are JSON text, not an object
	parts         bool // content is a list of typed parts, not a string
}

type object = map[string]any

func (s shape) variables(req *infer.Request) map[string]jinja.Value {
	var messages, offered []any
	for _, m := range req.Messages {
		messages = append(messages, s.message(m))
	}
	for _, tool := range req.Tools {
		function := object{"name": tool.Name, "description": tool.Description, "parameters": decoded(string(tool.Parameters))}
		offered = append(offered, object{"type": "function", "function": function})
	}
	given := object{
		"messages": messages, "add_generation_prompt": true, "bos_token": "<s>", "eos_token": "</s>",
		"enable_thinking": req.Think.Enabled == nil || *req.Think.Enabled,
	}
	if offered != nil {
		given["tools"] = offered
	}
	if req.Think.Effort != "" {
		given["reasoning_effort"] = req.Think.Effort
	}
	variables := map[string]jinja.Value{
		// Two prompts must not differ by the clock.
		"strftime_now": jinja.NewCallable("strftime_now", func([]jinja.Value, map[string]jinja.Value) (jinja.Value, error) {
			return jinja.NewString("2025-01-01"), nil
		}),
	}
	for name, value := range given {
		variables[name] = jinja.FromGoValue(value)
	}
	return variables
}

func (s shape) message(m infer.Message) object {
	message := object{"role": string(m.Role), "content": m.Content}
	if s.parts {
		message["content"] = []any{object{"type": "text", "text": m.Content}}
	}
	if m.Reasoning != "" {
		message["reasoning_content"] = m.Reasoning
	}
	if m.Role == infer.ToolRole {
		message["tool_call_id"] = m.ToolCallID
		message["name"] = m.ToolName
	}
	var calls []any
	for _, call := range m.ToolCalls {
		function := object{"name": call.Name, "arguments": decoded(call.Arguments)}
		if s.textArguments {
			function["arguments"] = call.Arguments
		}
		calls = append(calls, object{"id": call.ID, "type": "function", "function": function})
	}
	if calls != nil {
		message["tool_calls"] = calls
	}
	return message
}

func decoded(text string) (value any) {
	_ = json.Unmarshal([]byte(text), &value)
	return value
}
