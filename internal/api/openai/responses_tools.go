package openai

import (
	"cmp"
	"encoding/json"
	"fmt"

	"github.com/evenpace/evenpace/internal/api/httpio"
	"github.com/evenpace/evenpace/internal/infer"
)

type responsesTool struct {
	Type        string          `json:"type"`
	Name        string          `json:"name"`
	Description string          `json:"description"`
	Parameters  json.RawMessage `json:"parameters"`
	Tools       []responsesTool `json:"tools"`     // of a namespace
	Execution   string          `json:"execution"` // of a tool search
	Format      struct {
		Syntax     string `json:"syntax"`
		Definition string `json:"definition"`
	} `json:"format"` // of a custom tool
}

// offeredTool is a tool as the client knows it. The model sees only functions,
// since chat templates know nothing else.
type offeredTool struct {
	name, namespace string
	item            string // the type of output item that calls it
}

// toolSearch is the type of the tool that finds other tools, and the name of its function.
const toolSearch = "tool_search"

// customArguments hold the free text that a custom tool takes.
type customArguments struct {
	Input string `json:"input"`
}

const customSchema = `{"type":"object","properties":{"input":{"type":"string"}},"required":["input"]}`

func customCall(input string) json.RawMessage {
	return json.RawMessage(httpio.Encode(customArguments{input}))
}

// offer adds tools to a request, with namespaces flattened. Hosted tools such
// as web_search are left out, not refused: agents list them unasked.
func (body *responsesRequest) offer(req *infer.Request, list, namespace string, tools []responsesTool) error {
	for i, t := range tools {
		field := fmt.Sprintf("%s[%d]", list, i)
		item := functionItem
		switch {
		case t.Type == "":
			return httpio.Required(field + ".type")
		case t.Type == "namespace":
			if err := body.offer(req, field+".tools", t.Name, t.Tools); err != nil {
				return err
			}
			continue
		case t.Type == toolSearch && t.Execution == "client":
			item = searchItem
			t.Name = toolSearch
		case t.Type == "custom":
			item = customItem
			t.Parameters = json.RawMessage(customSchema)
			if f := t.Format; f.Definition != "" {
				t.Description += fmt.Sprintf("\n\nThe input must follow this %s grammar:\n%s", f.Syntax, f.Definition)
			}
		case t.Type != "function":
			continue
		}
		tool, err := httpio.Tool(field, qualify(namespace, t.Name), t.Description, t.Parameters)
		if err != nil {
			return err
		}
		if _, again := body.offered[tool.Name]; !again { // two searches may find the same tool
			req.Tools = append(req.Tools, tool)
			body.offered[tool.Name] = offeredTool{name: t.Name, namespace: namespace, item: item}
		}
	}
	return nil
}

// addFoundTools makes the tools that a search found callable, and describes them
// in its result, so that all of the prompt before that stays as it was.
func (body *responsesRequest) addFoundTools(req *infer.Request, field string, output *itemFields) error {
	known := len(req.Tools)
	if err := body.offer(req, field+".tools", "", output.Tools); err != nil {
		return err
	}
	added := map[string]infer.Tool{}
	for _, tool := range req.Tools[known:] {
		added[tool.Name] = tool
		req.DeferredTools = append(req.DeferredTools, tool.Name)
	}
	found := httpio.Content{Separator: "\n"}
	listTools(&found, "", output.Tools, added)
	addMessage(req, infer.Message{Role: infer.ToolRole, ToolCallID: output.CallID, Content: cmp.Or(found.Text(), "No tools were found.")})
	return nil
}

// listTools writes tools under the names that the model can call. Only those in
// added get their schema: the prompt has had the others'.
func listTools(to *httpio.Content, namespace string, tools []responsesTool, added map[string]infer.Tool) {
	for _, t := range tools {
		name := qualify(namespace, t.Name)
		if tool, ok := added[name]; ok {
			to.AddText(httpio.DescribeTool(tool))
		} else {
			to.AddText(name + ": " + t.Description)
		}
		listTools(to, t.Name, t.Tools, added)
	}
}
