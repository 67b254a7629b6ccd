package prompt

import (
	"bytes"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/evenpace/evenpace/internal/engine/process"
	"github.com/evenpace/evenpace/internal/infer"
	"github.com/evenpace/evenpace/internal/models/catalog"
	"github.com/evenpace/evenpace/internal/testkit/testengine"
	"github.com/evenpace/evenpace/internal/testkit/testmodel"
)

// serve starts a server on a free port, and waits until ready answers 200.
func serve(t *testing.T, ready string, spec func(port string) process.Spec) (url string) {
	t.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	listener.Close()
	_, port, _ := net.SplitHostPort(listener.Addr().String())
	p, err := process.Start(spec(port))
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(p.Kill)
	for url = "http://127.0.0.1:" + port; ; {
		if response, err := http.Get(url + ready); err == nil && response.Body.Close() == nil && response.StatusCode == http.StatusOK {
			return url
		}
		select {
		case <-p.Done():
			t.Fatalf("the server ended: %v", p.Err())
		case <-time.After(20 * time.Millisecond):
		}
	}
}

// post sends bytes as they are and anything else as JSON, and decodes the answer.
func post(t *testing.T, url string, body, answer any) {
	t.Helper()
	data, isBytes := body.([]byte)
	if !isBytes {
		data = []byte(toJSON(body))
	}
	response, err := http.Post(url, "application/json", bytes.NewReader(data))
	if err != nil {
		t.Fatal(err)
	}
	defer response.Body.Close()
	data, _ = io.ReadAll(response.Body)
	if response.StatusCode >= 300 || answer != nil && json.Unmarshal(data, answer) != nil {
		t.Fatalf("%s: %s: %s", url, response.Status, data)
	}
}

func TestTheEngineIsForcedToCallATool(t *testing.T) {
	engine := testengine.Build(t)
	url := serve(t, "/health", func(port string) process.Spec {
		return process.Spec{Path: engine.Path, Env: engine.Env, Args: []string{
			"--model", testmodel.Path(t, testmodel.Llama), "--port", port, "--offline", "--threads", "1", "--ctx-size", "2048",
		}}
	})
	r := mustRender(t, able(chatML), &infer.Request{
		Messages: chat("user: how cold is it"), ToolChoice: infer.ToolChoice{Mode: infer.ToolsRequired},
		Tools: []infer.Tool{{Name: "weather", Parameters: json.RawMessage(
			`{"type": "object", "properties": {"town": {"$ref": "#/$defs/town"}}, "required": ["town"], "$defs": {"town": {"const": "Oslo"}}}`)}},
	})
	var answer struct{ Content string }
	post(t, url+"/completion", map[string]any{"prompt": r.Text, "json_schema": r.Format.Schema, "temperature": 0, "n_predict": 400}, &answer)
	got := parseInPieces(r.Parser, answer.Content, 2)
	if calls := strings.Join(strings.Fields(strings.Join(got.Calls, " ")), ""); calls != `weather{"town":"Oslo"}` || got.Text != "" {
		t.Errorf("the engine wrote %q, which was read as %+v", answer.Content, got)
	}
}

func TestPromptsAreTheSameAsOllamas(t *testing.T) {
	ollama, err := exec.LookPath("ollama")
	if err != nil {
		t.Skip("there is no ollama on PATH to compare with")
	}
	home := t.TempDir()
	url := serve(t, "/", func(port string) process.Spec {
		return process.Spec{Path: ollama, Args: []string{"serve"}, Env: []string{
			"OLLAMA_HOST=127.0.0.1:" + port, "HOME=" + home, "OLLAMA_MODELS=" + home, "OLLAMA_NO_CLOUD=1", "OLLAMA_GO_TEMPLATE=1",
		}}
	})
	weights, err := os.ReadFile(testmodel.Path(t, testmodel.Llama))
	if err != nil {
		t.Fatal(err)
	}
	digest := fmt.Sprintf("sha256:%x", sha256.Sum256(weights))
	post(t, url+"/api/blobs/"+digest, weights, nil)

	templates := []string{chatML, oneExchange, `{{ .System }}[Q]{{ .Prompt }}[A]`, `{{ .System }}{{ if .Prompt }}Q: {{ .Prompt }}{{ end }} A: {{ .Response }}.`}
	for i, template := range templates {
		name := fmt.Sprint("model", i)
		post(t, url+"/api/create", map[string]any{
			"model": name, "files": map[string]string{"m.gguf": digest}, "template": template, "system": "ours", "stream": false,
		}, nil)
		var shown struct{ Capabilities []catalog.Capability }
		post(t, url+"/api/show", map[string]any{"model": name}, &shown)
		model := catalog.Model{Template: template, System: "ours", Capabilities: shown.Capabilities}
		for _, req := range comparedRequests(model) {
			var theirs struct {
				Debug struct {
					Text string `json:"rendered_template"`
				} `json:"_debug_info"`
			}
			post(t, url+"/api/chat", ollamaChat(name, req), &theirs)
			// Ollama closes an answer that was to be continued, if the template does.
			if last := req.Messages[len(req.Messages)-1]; isAnswer(last) {
				theirs.Debug.Text = strings.TrimSuffix(theirs.Debug.Text, "<|im_end|>\n<|im_start|>assistant\n")
			}
			if ours := mustRender(t, model, mustPrepare(t, model, req, false)).Text; ours != theirs.Debug.Text {
				t.Errorf("%s\n  ours: %q\nOllama: %q", template, ours, theirs.Debug.Text)
			}
		}
	}
}

func comparedRequests(model catalog.Model) []*infer.Request {
	requests := []*infer.Request{
		{Messages: chat("user: a")},
		{Messages: chat("system: s", "system: t", "user: a", "user: b", "assistant: c", "user: d"), Think: infer.Think{Enabled: new(false)}},
		{Messages: chat("user: a", "assistant: Well,")},
	}
	if model.Can(catalog.Tools) {
		messages := chat("user: a", "assistant: ", "tool: cold", "tool: wet")
		messages[1].Reasoning = "Ask."
		messages[1].ToolCalls = []infer.ToolCall{{Name: "weather", Arguments: `{"town":"Oslo"}`}, {Name: "weather", Arguments: `{"town":"Lima"}`}}
		requests = append(requests, &infer.Request{Messages: messages, Tools: []infer.Tool{{Name: "weather", Description: "Look",
			Parameters: json.RawMessage(`{"type":"object","required":["town"],"properties":{"town":{"type":"string","description":"Where"}}}`)}}})
	}
	return requests
}

func ollamaChat(model string, req *infer.Request) map[string]any {
	var messages []map[string]any
	for _, m := range newMessages(req.Messages, true) {
		messages = append(messages, map[string]any{"role": m.Role, "content": m.Content, "thinking": m.Thinking, "tool_calls": m.ToolCalls})
	}
	return map[string]any{
		"model": model, "messages": messages, "tools": newTools(req.Tools), "think": req.Think.Enabled, "stream": false, "_debug_render_only": true,
	}
}
