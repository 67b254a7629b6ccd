package api_test

import (
	"encoding/json"
	"net/http"
	"testing"
	"time"

	"github.com/evenpace/evenpace/internal/config"
	"github.com/evenpace/evenpace/internal/infer"
)

// translate returns what a body asks of the service.
func translate(t *testing.T, path, body string) infer.Request {
	t.Helper()
	service := &script{}
	w := send(handler(t, service, config.Settings{}), "POST "+path, body)
	if w.Code != http.StatusOK || service.got == nil {
		t.Fatalf("status %d: %s", w.Code, w.Body)
	}
	if service.got.ID == "" || service.got.ID != w.Header().Get("X-Request-Id") || service.got.Route != path {
		t.Errorf("call %+v does not match the response %v", service.got.Call, w.Header())
	}
	return *service.got
}

// The keys of schema and of the call's arguments are not in alphabetical order.
const schema = `{"type":"object","properties":{"z":{"type":"integer"},"a":{"type":"integer"}},"required":["z","a"]}`

// conversations are one conversation in each dialect.
var conversations = map[string]string{
	"/api/chat": `{"model":"m","think":"high","format":` + schema + `,"options":{"num_predict":9,"temperature":0.5},
		"tools":[{"type":"function","function":{"name":"weather","description":"Look up","parameters":` + schema + `}}],
		"messages":[{"role":"SYSTEM","content":"Be brief"},{"role":"user","content":"See[img]","images":["aGk="]},
		{"role":"assistant","content":"Wait","thinking":"Hm","tool_calls":[{"id":"c1","function":{"name":"weather","arguments":{"z": 1, "a": 2}}}]},
		{"role":"tool","content":"Rain","tool_name":"weather","tool_call_id":"c1"},{"role":"system","content":"Late"}]}`,
	"/v1/chat/completions": `{"model":"m","reasoning_effort":"high","max_completion_tokens":9,"temperature":0.5,
		"response_format":{"type":"json_schema","json_schema":{"name":"n","schema":` + schema + `}},
		"tools":[{"type":"function","function":{"name":"weather","description":"Look up","parameters":` + schema + `}}],
		"messages":[{"role":"developer","content":"Be brief"},
		{"role":"user","content":[{"type":"text","text":"See"},{"type":"image_url","image_url":{"url":"data:image/png;base64,aGk="}}]},
		{"role":"assistant","content":"Wait","reasoning_content":"Hm","tool_calls":[{"id":"c1","type":"function","function":{"name":"weather","arguments":"{\"z\": 1, \"a\": 2}"}}]},
		{"role":"tool","content":"Rain","tool_call_id":"c1"},{"role":"system","content":"Late"}]}`,
	"/v1/responses": `{"model":"m","instructions":"Be brief","reasoning":{"effort":"high"},"max_output_tokens":9,"temperature":0.5,
		"text":{"format":{"type":"json_schema","name":"n","schema":` + schema + `}},
		"tools":[{"type":"web_search"},{"type":"function","name":"weather","description":"Look up","parameters":` + schema + `}],
		"input":[{"role":"user","content":[{"type":"input_text","text":"See"},{"type":"input_image","image_url":"data:image/png;base64,aGk="}]},
		{"type":"reasoning","summary":[{"type":"summary_text","text":"Hm"}],"content":null},
		{"type":"message","role":"assistant","content":[{"type":"output_text","text":"Wait"}]},
		{"type":"function_call","call_id":"c1","name":"weather","arguments":"{\"z\":1,\"a\":2}"},
		{"type":"function_call_output","call_id":"c1","output":"Rain"},{"role":"developer","content":"Late"}]}`,
	"/v1/messages": `{"model":"m","max_tokens":9,"temperature":0.5,"thinking":{"type":"adaptive"},
		"output_config":{"effort":"high","format":{"type":"json_schema","schema":` + schema + `}},
		"system":[{"type":"text","text":"Be brief","cache_control":{"type":"ephemeral"}}],
		"tools":[{"type":"web_search_20250305","name":"web_search"},{"name":"weather","description":"Look up","input_schema":` + schema + `}],
		"messages":[{"role":"user","content":[{"type":"text","text":"See"},{"type":"image","source":{"type":"base64","media_type":"image/png","data":"aGk="}}]},
		{"role":"assistant","content":[{"type":"thinking","thinking":"Hm","signature":"s"},{"type":"text","text":"Wait"},{"type":"tool_use","id":"c1","name":"weather","input":{"z":1,"a":2}}]},
		{"role":"user","content":[{"type":"tool_result","tool_use_id":"c1","content":[{"type":"text","text":"Rain"}]}]},{"role":"system","content":"Late"}]}`,
}

func TestEveryDialectAsksTheSame(t *testing.T) {
	for path, body := range conversations {
		t.Run(path, func(t *testing.T) {
			req := translate(t, path, body)
			equal(t, "messages", req.Messages, []infer.Message{
				{Role: infer.System, Content: "Be brief"},
				{Role: infer.User, Content: "See", Images: []infer.Image{{Data: []byte("hi"), At: 3}}},
				{Role: infer.Assistant, Content: "Wait", Reasoning: "Hm", ToolCalls: []infer.ToolCall{{ID: "c1", Name: "weather", Arguments: `{"z":1,"a":2}`}}},
				{Role: infer.ToolRole, Content: "Rain", ToolCallID: "c1", ToolName: "weather"},
				{Role: infer.System, Content: "Late"},
			})
			equal(t, "tools", req.Tools, []infer.Tool{{Name: "weather", Description: "Look up", Parameters: json.RawMessage(schema)}})
			equal(t, "format", req.Format, &infer.Format{Schema: json.RawMessage(schema)})
			ollama := path == "/api/chat"
			equal(t, "think", req.Think, infer.Think{Enabled: new(true), Effort: "high", Strict: ollama})
			equal(t, "dropping turns", req.DropTurns, ollama)
			equal(t, "limit", req.Options.MaxTokens, new(9))
			equal(t, "temperature", req.Options.Temperature, new(0.5))
		})
	}
}

func TestKeepAlive(t *testing.T) {
	for text, want := range map[string]*time.Duration{
		`null`: nil, `0`: new(time.Duration(0)), `1.5`: new(1500 * time.Millisecond), `"1h30m"`: new(90 * time.Minute),
		`"0"`: new(time.Duration(0)), `"300"`: new(5 * time.Minute),
		`-1`: new(-time.Second), `"-1"`: new(-time.Second), `"-1m"`: new(-time.Minute), `1e300`: new(-time.Second),
	} {
		equal(t, text, translate(t, "/api/generate", `{"model":"m","prompt":"p","keep_alive":`+text+`}`).KeepAlive, want)
	}
}

func TestGenerateModes(t *testing.T) {
	for fields, want := range map[string]infer.Request{
		`"raw":true,"format":""`:         {Completion: &infer.Completion{Text: "p"}},
		`"suffix":"s","format":"json"`:   {Completion: &infer.Completion{Text: "p", Suffix: "s"}, WantContext: true, Format: &infer.Format{}},
		`"think":false,"images":["aGk"]`: {WantContext: true, Think: infer.Think{Enabled: new(false)}, Messages: []infer.Message{{Role: infer.User, Content: "p", Images: []infer.Image{{Data: []byte("hi")}}}}},
		`"system":"s","template":"t","context":[4,5]`: {
			WantContext: true, Template: "t", Context: []int32{4, 5},
			Messages: []infer.Message{{Role: infer.System, Content: "s"}, {Role: infer.User, Content: "p"}},
		},
	} {
		got := translate(t, "/api/generate", `{"model":"m","prompt":"p","truncate":false,`+fields+`}`)
		want.Call = got.Call
		equal(t, fields, got, want)
	}
}

func TestOpenAISampling(t *testing.T) {
	got := translate(t, "/v1/completions", `{"model":"m","prompt":[[1,2]],"stop":"x","seed":3,"logit_bias":{"7":-100},"logprobs":0}`)
	equal(t, "request", got, infer.Request{
		Call: got.Call, Completion: &infer.Completion{Tokens: []int32{1, 2}}, Logprobs: true, Unstreamed: true,
		Defaults: infer.Options{Temperature: new(1.0), TopP: new(1.0)},
		Options:  infer.Options{Seed: new(3), Stop: []string{"x"}, LogitBias: map[int32]float64{7: -100}},
	})
}

func TestToolChoice(t *testing.T) {
	const (
		chat      = `{"model":"m","messages":[{"role":"user","content":"x"}],"tools":[{"function":{"name":"f"}},{"function":{"name":"g"}}],`
		responses = `{"model":"m","input":"x","tools":[{"type":"function","name":"f"},{"type":"namespace","name":"n","tools":[{"type":"function","name":"g"}]}],`
		messages  = `{"model":"m","max_tokens":1,"messages":[{"role":"user","content":"x"}],"tools":[{"name":"f"},{"name":"g"}],`
	)
	for _, c := range []struct {
		path, body string
		want       infer.ToolChoice
		tools      int
	}{
		{"/v1/chat/completions", chat + `"tool_choice":"none"}`, infer.ToolChoice{Mode: infer.ToolsNone}, 2},
		{"/v1/chat/completions", chat + `"tool_choice":"required","parallel_tool_calls":false}`, infer.ToolChoice{Mode: infer.ToolsRequired, Single: true}, 2},
		{"/v1/chat/completions", chat + `"tool_choice":{"type":"function","function":{"name":"g"}}}`, infer.ToolChoice{Mode: infer.ToolsRequired, Name: "g"}, 2},
		{"/v1/chat/completions", chat + `"tool_choice":{"type":"allowed_tools","allowed_tools":{"mode":"auto","tools":[{"function":{"name":"g"}}]}}}`, infer.ToolChoice{}, 1},
		{"/v1/responses", responses + `"tool_choice":{"type":"function","name":"g","namespace":"n"}}`, infer.ToolChoice{Mode: infer.ToolsRequired, Name: "n__g"}, 2},
		{"/v1/responses", responses + `"tool_choice":{"type":"allowed_tools","mode":"required","tools":[{"name":"f"}]}}`, infer.ToolChoice{Mode: infer.ToolsRequired}, 1},
		{"/v1/messages", messages + `"tool_choice":{"type":"any","disable_parallel_tool_use":true}}`, infer.ToolChoice{Mode: infer.ToolsRequired, Single: true}, 2},
		{"/v1/messages", messages + `"tool_choice":{"type":"tool","name":"g"}}`, infer.ToolChoice{Mode: infer.ToolsRequired, Name: "g"}, 2},
	} {
		got := translate(t, c.path, c.body)
		equal(t, c.body, got.ToolChoice, c.want)
		equal(t, c.body, len(got.Tools), c.tools)
	}
}

func TestOllamaSendsToolCallsWhole(t *testing.T) {
	w := send(handler(t, richAnswer(), config.Settings{}), "POST /api/chat", conversations["/api/chat"])
	equal(t, "content type", w.Header().Get("Content-Type"), "application/x-ndjson")
	lines := items(w.Body.String())
	if len(lines) != 6 {
		t.Fatalf("want four pieces, the calls and the end, got %s", w.Body)
	}
	contains(t, lines[0], `"message":{"role":"assistant","content":"","thinking":"Let me "},"done":false}`)
	contains(t, lines[4], `{"id":"call_1","function":{"index":0,"name":"weather","arguments":{"z":1,"a":2}}}`, `{"index":1,"name":"clock","arguments":{}}`, `"done":false`)
	contains(t, lines[5], `"done":true,"done_reason":"stop"`, `"prompt_eval_count":30,"prompt_eval_cached_count":20`, `"eval_count":7`)
}

func TestACallThatWasCutShortIsNotOffered(t *testing.T) {
	for _, arguments := range []string{"", `{"z":`} {
		service := &script{events: []infer.Event{piece(0, "c", "weather", arguments)}, result: infer.Result{Finish: infer.FinishLength}}
		h := handler(t, service, config.Settings{})
		contains(t, send(h, "POST /api/chat", `{"model":"m","stream":false,"messages":[{"role":"user"}]}`).Body.String(),
			`"message":{"role":"assistant","content":""},"done":true,"done_reason":"length"`)
		contains(t, send(h, "POST /v1/messages", conversations["/v1/messages"]).Body.String(),
			`"content":[{"text":"","type":"text"}]`, `"stop_reason":"max_tokens"`)
	}
}

func TestAnthropicNamesTheStopSequence(t *testing.T) {
	h := handler(t, &script{result: infer.Result{Finish: infer.FinishStop, StopWord: "END"}}, config.Settings{})
	for _, body := range []string{conversations["/v1/messages"], streams["/v1/messages"]} {
		contains(t, send(h, "POST /v1/messages", body).Body.String(), `"stop_reason":"stop_sequence","stop_sequence":"END"`)
	}
}

func TestRerankOrdersAndCuts(t *testing.T) {
	w := send(handler(t, &script{}, config.Settings{}), "POST /v1/rerank",
		`{"model":"m","query":"q","documents":["a",{"text":"ccc"},"bb"],"top_n":2,"return_documents":true}`)
	contains(t, w.Body.String(), `"results":[{"index":1,"relevance_score":3,"document":{"text":"ccc"}},{"index":2,"relevance_score":2,"document":{"text":"bb"}}]`)
}

func TestRunningModels(t *testing.T) {
	service := &script{status: []infer.ModelStatus{
		{Name: "whole:latest", State: infer.Ready, RAMBytes: 1, VRAMBytes: 8, GPULayers: 5, Layers: 5},
		{Name: "split:latest", State: infer.Ready, RAMBytes: 4, VRAMBytes: 4, GPULayers: 2, Layers: 5, ExpiresAt: time.Now()},
		{Name: "asleep:latest", State: infer.Standby},
	}}
	type model struct {
		Name string
		Size int
		VRAM int `json:"size_vram"`
	}
	got := decode[struct{ Models []model }](t, send(handler(t, service, config.Settings{}), "GET /api/ps", "").Body.String())
	equal(t, "models", got.Models, []model{{"whole:latest", 8, 8}, {"split:latest", 8, 4}})
}
