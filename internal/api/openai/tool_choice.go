package openai

import (
	"cmp"
	"encoding/json"
	"strings"

	"github.com/evenpace/evenpace/internal/api/httpio"
	"github.com/evenpace/evenpace/internal/infer"
)

// toolChoiceFields steer tool calls, in chat completions and in Responses.
type toolChoiceFields struct {
	ToolChoice json.RawMessage `json:"tool_choice"`
	Parallel   *bool           `json:"parallel_tool_calls"`
}

// namedTool names a function directly, as Responses does, or as chat does.
type namedTool struct {
	Name      string `json:"name"`
	Namespace string `json:"namespace"`
	Function  struct {
		Name string `json:"name"`
	} `json:"function"`
}

func (t namedTool) name() string { return cmp.Or(t.Function.Name, qualify(t.Namespace, t.Name)) }

// qualify names a tool of a namespace for the model, which knows no groups.
func qualify(namespace, name string) string {
	if namespace == "" || name == "" {
		return name
	}
	return strings.TrimSuffix(namespace, "__") + "__" + name
}

type allowedTools struct {
	Mode  string      `json:"mode"`
	Tools []namedTool `json:"tools"`
}

// apply sets the choice on a request that already has its tools.
func (f *toolChoiceFields) apply(req *infer.Request) error {
	req.ToolChoice.Single = f.Parallel != nil && !*f.Parallel
	mode := "auto"
	if !httpio.Absent(f.ToolChoice) && json.Unmarshal(f.ToolChoice, &mode) != nil {
		var choice struct {
			Type string `json:"type"`
			namedTool
			allowedTools
			Nested *allowedTools `json:"allowed_tools"`
		}
		if err := httpio.Decode("tool_choice", f.ToolChoice, &choice); err != nil {
			return err
		}
		switch {
		case choice.Type == "allowed_tools":
			allowed := cmp.Or(choice.Nested, &choice.allowedTools)
			mode = allowed.Mode
			req.Tools = allowed.among(req.Tools)
		case choice.name() != "":
			mode = "required"
			req.ToolChoice.Name = choice.name()
		default:
			mode = "" // refused below
		}
	}
	switch mode {
	case "auto":
	case "none", "required":
		req.ToolChoice.Mode = infer.ToolMode(mode)
	default:
		return infer.Invalidf("tool_choice", `tool_choice must be "auto", "none", "required" or name a function`)
	}
	return httpio.CheckChoice(req)
}

func (a *allowedTools) among(tools []infer.Tool) (kept []infer.Tool) {
	allowed := map[string]bool{}
	for _, tool := range a.Tools {
		allowed[tool.name()] = true
	}
	for _, tool := range tools {
		if allowed[tool.Name] {
			kept = append(kept, tool)
		}
	}
	return kept
}
