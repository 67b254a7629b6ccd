package api_test

import (
	"cmp"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/evenpace/evenpace/internal/api/httpio"
	"github.com/evenpace/evenpace/internal/config"
	"github.com/evenpace/evenpace/internal/infer"
	"github.com/evenpace/evenpace/internal/testkit"
)

type object = map[string]any

// agentRequest is a body for chat completions, read without the code under test.
type agentRequest struct {
	Messages []struct {
		Role    string
		Content any
		CallID  string `json:"tool_call_id"`
		Calls   []struct {
			ID       string
			Function struct{ Name, Arguments string }
		} `json:"tool_calls"`
	}
	Tools []struct{ Function map[string]json.RawMessage }
}

// textAndImages takes chat content apart. Images are in base64.
func textAndImages(content any) (text string, images []string) {
	list, _ := content.([]any)
	text, _ = content.(string)
	for _, item := range list {
		if image, ok := item.(object)["image_url"].(object); ok {
			_, data, _ := strings.Cut(image["url"].(string), ",")
			images = append(images, data)
		} else {
			text += item.(object)["text"].(string)
		}
	}
	return text, images
}

// inEachDialect returns the request for each chat route but its own.
func (r agentRequest) inEachDialect() map[string]object {
	var ollama, responses, anthropic, ollamaTools, responsesTools, anthropicTools []object
	for _, tool := range r.Tools {
		f := tool.Function
		ollamaTools = append(ollamaTools, object{"type": "function", "function": f})
		responsesTools = append(responsesTools, object{"type": "function", "name": f["name"], "description": f["description"], "parameters": f["parameters"]})
		anthropicTools = append(anthropicTools, object{"name": f["name"], "description": f["description"], "input_schema": f["parameters"]})
	}
	for _, m := range r.Messages {
		text, images := textAndImages(m.Content)
		parts, blocks := []object{{"type": "input_text", "text": text}}, []object{{"type": "text", "text": text}}
		for _, image := range images {
			parts = append(parts, object{"type": "input_image", "image_url": "data:image/png;base64," + image})
			blocks = append(blocks, object{"type": "image", "source": object{"type": "base64", "data": image}})
		}
		if m.Role == "tool" {
			responses = append(responses, object{"type": "function_call_output", "call_id": m.CallID, "output": parts})
			anthropic = append(anthropic, object{"role": "user", "content": []object{{"type": "tool_result", "tool_use_id": m.CallID, "content": blocks}}})
		} else {
			responses = append(responses, object{"role": m.Role, "content": parts})
		}
		var calls []object
		for _, call := range m.Calls {
			f := call.Function
			var input any = f.Arguments
			if json.Valid([]byte(f.Arguments)) {
				input = json.RawMessage(f.Arguments)
			}
			calls = append(calls, object{"id": call.ID, "function": object{"name": f.Name, "arguments": f.Arguments}})
			responses = append(responses, object{"type": "function_call", "call_id": call.ID, "name": f.Name, "arguments": f.Arguments})
			blocks = append(blocks, object{"type": "tool_use", "id": call.ID, "name": f.Name, "input": input})
		}
		ollama = append(ollama, object{"role": m.Role, "content": text, "images": images, "tool_calls": calls, "tool_call_id": m.CallID})
		if m.Role != "tool" {
			anthropic = append(anthropic, object{"role": m.Role, "content": blocks})
		}
	}
	return map[string]object{
		"/api/chat":     {"model": "m", "messages": ollama, "tools": ollamaTools},
		"/v1/responses": {"model": "m", "input": responses, "tools": responsesTools},
		"/v1/messages":  {"model": "m", "messages": anthropic, "tools": anthropicTools, "max_tokens": 9},
	}
}

func TestAgentsRequestsLoseNothingInAnyDialect(t *testing.T) {
	files, _ := filepath.Glob(testkit.RepoPath("internal/serving/prompt/testdata/requests/*.json"))
	if len(files) == 0 {
		t.Fatal("there are no requests")
	}
	squeeze := func(text string) string { return strings.Join(strings.Fields(text), "") }
	for _, file := range files {
		data, err := os.ReadFile(file)
		must(t, err)
		sent := decode[agentRequest](t, string(data))
		bodies := map[string]string{"/v1/chat/completions": strings.Replace(string(data), "{", `{"model":"m",`, 1)}
		for path, body := range sent.inEachDialect() {
			bodies[path] = httpio.Encode(body)
		}
		for path, body := range bodies {
			t.Run(filepath.Base(file)+path, func(t *testing.T) {
				got := translate(t, path, body)
				var want, kept []string
				for _, m := range sent.Messages {
					text, images := textAndImages(m.Content)
					want = append(want, text, m.CallID, strings.Repeat("image", len(images)))
					for _, call := range m.Calls {
						want = append(want, call.ID, call.Function.Name, cmp.Or(squeeze(call.Function.Arguments), "{}"))
					}
				}
				for _, m := range got.Messages {
					kept = append(kept, m.Content, m.ToolCallID, strings.Repeat("image", len(m.Images)))
					for _, call := range m.ToolCalls {
						kept = append(kept, call.ID, call.Name, squeeze(call.Arguments))
					}
				}
				empty := func(text string) bool { return text == "" }
				equal(t, "texts and calls", slices.DeleteFunc(kept, empty), slices.DeleteFunc(want, empty))
				equal(t, "tools", len(got.Tools), len(sent.Tools))
				for i, tool := range sent.Tools {
					equal(t, "tool", got.Tools[i].Name, decode[string](t, string(tool.Function["name"])))
					contains(t, squeeze(string(got.Tools[i].Parameters)), squeeze(string(tool.Function["parameters"])))
				}
			})
		}
	}
}

// transcript writes a request's messages and tools as text.
func transcript(req infer.Request) string {
	var out strings.Builder
	for _, m := range req.Messages {
		fmt.Fprintf(&out, "<%s>%s%s", m.Role, m.Reasoning, m.Content)
		for _, call := range m.ToolCalls {
			fmt.Fprintf(&out, "<call %s %s>%s", call.ID, call.Name, call.Arguments)
		}
		if m.Role == infer.ToolRole {
			fmt.Fprintf(&out, "<from %s %s>", m.ToolCallID, m.ToolName)
		}
	}
	for _, tool := range req.Tools {
		fmt.Fprintf(&out, "<function %s>%s%s", tool.Name, tool.Description, tool.Parameters)
	}
	return out.String()
}

func TestOddHistoryIsKept(t *testing.T) {
	const chat, responses, messages, goOn = "/v1/chat/completions", "/v1/responses", "/v1/messages", `{"role":"user","content":"Go on"}`
	pdf := base64.StdEncoding.EncodeToString([]byte("%PDF-" + strings.Repeat("binary", 99)))
	result := func(fields string) string {
		return `{"role":"user","content":[{"type":"tool_result","tool_use_id":"c",` + fields + `}]}`
	}
	for _, c := range []struct {
		path, history string
		want          []string
	}{
		{"/api/chat", `{"role":"tool","name":"f","content":"See","images":["shot.png"]}`, []string{"See", "shot.png", "<from  f>"}},
		{chat, `{"role":"assistant","tool_calls":[{"id":"c","function":{"arguments":{"a": 1}}},{"id":"d","function":{"name":"f","arguments":"[1"}},{"id":"e","custom":{"name":"g","input":"<x>"}}]}`,
			[]string{`<call c unnamed>{"a":1}<call d f>[1<call e g>{"input":"<x>"}`}},
		{chat, `{"role":"tool","content":null},{"role":"tool","content":{"a": 1}},{"role":"tool","content":["one",2]},{"role":"assistant","refusal":"No"}`, []string{`<tool>{"a":1}`, "<tool>one\n2", "<assistant>No"}},
		{chat, `{"role":"tool","content":[{"type":"file","file":{"filename":"a.pdf","file_data":"` + pdf + `"}},{"type":"image_url","image_url":{"url":"shot.png"}},{"type":"file","file":{"filename":"a.txt","file_data":"data:text/plain;base64,aGk="}}]}`,
			[]string{"a.pdf", httpio.Unreadable, "shot.png", "a.txt\nhi"}},
		{chat, `{"role":"assistant","function_call":{"name":"f","arguments":"{}"}},{"role":"function","name":"f","content":"Rain"}`, []string{"<call call_0 f>{}<tool>Rain<from call_0 f>"}},
		{responses, `{"type":"agent_message","author":"a","recipient":"b","content":[{"type":"input_text","text":"One"},{"type":"encrypted_content","encrypted_content":"Two"}]}`, []string{"<user>Message from agent a to b:\nOne\nTwo"}},
		{responses, `{"type":"tool_search_call","call_id":"c","execution":"client","arguments":{"query":"tea"}},{"type":"tool_search_output","call_id":"c","tools":[{"type":"namespace","name":"n","description":"Drinks","tools":[{"type":"function","name":"f","description":"Brew"}]}]}`,
			[]string{`<call c tool_search>{"query":"tea"}<tool>n: Drinks` + "\nn__f: Brew\n", `"properties":{}}<from c tool_search>`, "<function n__f>Brew"}},
		{responses, `{"type":"additional_tools","role":"developer","tools":[{"type":"custom","name":"patch","format":{"syntax":"lark","definition":"start: X"}}]}`, []string{"<function patch>", "start: X"}},
		{responses, `{"type":"compaction","encrypted_content":"We want tea."},{"type":"context_compaction"},{"type":"compaction_summary","encrypted_content":"` + pdf + `"}`, []string{"We want tea.", httpio.Unreadable}},
		{responses, `{"type":"compaction","encrypted_content":` + httpio.Encode(`{"type":"ollama_compaction","summary":"Tea","retained":[{"role":"assistant","tool_calls":[{"id":"c","function":{"name":"f","arguments":{"a":1}}}]}]}`) + `}`, []string{`Tea<assistant><call c f>{"a":1}`}},
		{responses, `{"type":"local_shell_call","call_id":"c","action":{"command":["ls"]}},{"type":"local_shell_call_output","call_id":"c","output":"a.go"},{"type":"function_call_output","name":"f","output":"Late"}`,
			[]string{`<call c local_shell>{"command":["ls"]}<tool>a.go<from c local_shell><tool>Late<from  f>`}},
		{responses, `{"type":"web_search_call","action":{"query":"tea"}},{"type":"image_generation_call","revised_prompt":"A cup","result":"` + pdf + `"},{"type":"next_year","name":7,"note":"New"},{"type":"reasoning","encrypted_content":"Hm"}`, []string{"tea", "A cup", "New", "Hm"}},
		{messages, result(`"is_error":true,"content":"No such file"`), []string{"<tool>The tool failed.\n\nNo such file"}},
		{messages, result(`"content":[{"type":"search_result","source":"wiki","title":"Tea","content":[{"type":"text","text":"Hot"}]},{"type":"document","title":"Menu","source":{"type":"base64","data":"` + pdf + `"}},"Plain"]`), []string{"wiki", "Tea", "Hot", "Menu", "Plain"}},
		{messages, `{"role":"user","content":[{"type":"document","title":"Menu","context":"Old","source":{"type":"text","data":"Tea"}},{"type":"document","source":{"type":"content","content":[{"type":"text","text":"Page"}]}}]}`, []string{"Menu\nOld\n\nTea\n\nPage"}},
		{messages, `{"role":"assistant","content":[{"type":"server_tool_use","input":{"query":"tea"}},{"type":"compaction","content":"So far","cache_control":{}},{"type":"next_year","text":{"a":"New"}}]},{"role":"assistant","content":null}`, []string{"tea", "So far", "New"}},
	} {
		field := "messages"
		if c.path == responses {
			field = "input"
		}
		got := transcript(translate(t, c.path, fmt.Sprintf(`{"model":"m","max_tokens":9,%q:[%s,%s]}`, field, c.history, goOn)))
		contains(t, got, c.want...)
		if strings.Contains(got, pdf) || strings.Contains(got, "cache_control") {
			t.Errorf("the model would have to read %s", got)
		}
	}
}

func TestAnySchemaIsTaken(t *testing.T) {
	for schema, want := range map[string]string{
		`true`: `{"type":"object"}`, `false`: `"properties":{}`, `[]`: `"properties":{}`, `"{\"a\": 1}"`: `{"a":1}`, `["city"]`: "city",
	} {
		got := translate(t, "/api/chat", `{`+hello+`,"tools":[{"function":{"name":"f","parameters":`+schema+`}}]}`).Tools[0].Parameters
		decode[object](t, string(got))
		contains(t, string(got), want)
	}
}

func TestAModelIsToldThatItsOnlyToolIsAbsent(t *testing.T) {
	for path, body := range map[string]string{
		"/v1/messages":  `{` + hello + `,"max_tokens":9,"tools":[{"type":"web_search_20250305","name":"web_search"}]}`,
		"/v1/responses": `{"model":"m","input":"hi","tools":[{"type":"web_search"}]}`,
	} {
		contains(t, transcript(translate(t, path, body)), "<system>The tool web_search is not available")
	}
}

func TestAToolSearchComesBackAsOne(t *testing.T) {
	h := handler(t, &script{events: []infer.Event{piece(0, "c", "tool_search", `{"query":"tea"}`)}}, config.Settings{})
	for _, body := range bothWays(`{"model":"m","input":"hi","stream":true,"tools":[{"type":"tool_search","execution":"client"}]}`) {
		contains(t, send(h, "POST /v1/responses", body).Body.String(), `{"arguments":{"query":"tea"},"call_id":"c","execution":"client"`, `"type":"tool_search_call"`)
	}
}

func TestACompactionCanBeSentBack(t *testing.T) {
	const trigger = `{"model":"m","input":[{"role":"user","content":"hi"},{"type":"compaction_trigger"}]}`
	service := &script{events: []infer.Event{{Reasoning: "Hm"}, {Text: "We said hello."}}, result: infer.Result{Finish: infer.FinishStop}}
	h := handler(t, service, config.Settings{})
	output := decode[struct{ Output json.RawMessage }](t, send(h, "POST /v1/responses", trigger).Body.String()).Output
	equal(t, "the next prompt", transcript(translate(t, "/v1/responses", `{"model":"m","input":`+string(output)+`}`)),
		"<user>Summary of the conversation so far:\nWe said hello.")
	service.result.Finish = infer.FinishLength
	contains(t, send(h, "POST /v1/responses", trigger).Body.String(), "did not finish its summary")
}
