package api_test

import (
	"encoding/json"
	"net/http"
	"strings"
	"testing"

	"github.com/evenpace/evenpace/internal/config"
	"github.com/evenpace/evenpace/internal/infer"
)

func with(body, fields string) string { return strings.TrimSuffix(body, "}") + "," + fields + "}" }

func refused(t *testing.T, path, body, naming string) {
	t.Helper()
	service := &script{}
	w := send(handler(t, service, config.Settings{}), "POST "+path, body)
	if w.Code != http.StatusBadRequest || service.got != nil {
		t.Errorf("%s %s: status %d", path, body, w.Code)
		return
	}
	contains(t, problem(t, path, w.Body.String()), naming)
}

func TestInputUnderAnotherNameIsRefused(t *testing.T) {
	for path, names := range map[string][]string{
		"/api/chat": {"message", "prompt", "mesages"}, "/api/generate": {"messages", "promt", "input"},
		"/api/embed": {"prompt", "inputs", "text"}, "/api/embeddings": {"input"},
		"/v1/chat/completions": {"message", "prompt", "input"}, "/v1/completions": {"messages"},
		"/v1/responses": {"messages", "prompt"}, "/v1/embeddings": {"prompt"}, "/v1/messages": {"message", "prompt"},
	} {
		for _, name := range names {
			refused(t, path, `{ "`+name+`" : ["a,b"], "model":"m"}`, `has it in "`+name+`"`)
		}
	}
	// Empty fields hold no input, so this is a load, of a model that is missing.
	w := send(handler(t, &script{}, config.Settings{}), "POST /api/chat", `{"model":"m","messages":[],"prompt":"","options":{"message":1}}`)
	equal(t, "a load", w.Code, http.StatusNotFound)
}

func TestConstraintsTakeEffect(t *testing.T) {
	grammar, shaped := &infer.Format{Grammar: "G"}, &infer.Format{Schema: json.RawMessage(schema)}
	quoted, _ := json.Marshal(schema)
	for fields, want := range map[string]*infer.Format{
		`"grammar":"G"`: grammar, `"guided_grammar":"G"`: grammar, `"structured_outputs":{"grammar":"G"}`: grammar,
		`"json_schema":` + schema: shaped, `"guided_json":` + string(quoted): shaped, `"structured_outputs":{"json":` + schema + `}`: shaped,
		`"structured_outputs":{"json_object":true}`:      {},
		`"guided_choice":["a\"\\\n","é"]`:                {Grammar: `root ::= "a\"\\\x0A" | "é"`},
		`"structured_outputs":{"choice":["y"]}`:          {Grammar: `root ::= "y"`},
		`"grammar":"","guided_json":null,"min_tokens":0`: nil,
		`"mirostat": 0.0,"ignore_eos":false,"lora":[ ]`:  nil,
	} {
		for path, body := range streams {
			equal(t, path+" "+fields, translate(t, path, with(body, fields)).Format, want)
		}
	}
	for _, path := range []string{"/v1/chat/completions", "/v1/completions"} {
		equal(t, path, translate(t, path, with(streams[path], `"response_format":{"type":"json_object","schema":`+schema+`}`)).Format, shaped)
	}
}

func TestWhatCannotTakeEffectIsRefused(t *testing.T) {
	for fields, naming := range map[string]string{
		`"guided_regex":"a+"`: "guided_regex", `"structured_outputs":{"regex":"a+"}`: "structured_outputs", `"min_tokens":5`: "min_tokens",
		`"ignore_eos":true`: "ignore_eos", `"grammar":"G","guided_choice":["a"]`: "only one", `"json_schema":7`: "json_schema",
		`"chat_template_kwargs":{"enable_thinking":"no"}`: "enable_thinking",
	} {
		for path, body := range streams {
			refused(t, path, with(body, fields), naming)
		}
	}
	for _, c := range []struct{ path, field, value string }{
		{"/v1/chat/completions", "modalities", `["text","audio"]`},
		{"/v1/chat/completions", "add_generation_prompt", `false`},
		{"/v1/completions", "chat_template_kwargs", `{"a":1}`},
		{"/v1/responses", "prompt", `{"id":"p"}`},
		{"/v1/messages", "mcp_servers", `[{"name":"n"}]`},
		{"/v1/messages", "tools", `[{"type":"bash_20250124","name":"bash"}]`},
	} {
		refused(t, c.path, with(streams[c.path], `"`+c.field+`":`+c.value), c.field)
	}
}

func TestAgentsDefaultsAreNotRefused(t *testing.T) {
	for path, fields := range map[string]string{
		"/v1/responses":        `"store":false,"include":["reasoning.encrypted_content"],"prompt_cache_key":"k","text":{"verbosity":"low"},"reasoning":{"effort":"xhigh","summary":"auto"},"tool_choice":"auto"`,
		"/v1/messages":         `"metadata":{"user_id":"u"},"context_management":{"edits":[{"type":"clear_thinking_20251015"}]},"thinking":{"type":"enabled","budget_tokens":1024}`,
		"/v1/chat/completions": `"stream_options":{"include_usage":true},"verbosity":"low","modalities":["text"],"thinking":{"type":"enabled"},"tool_choice":"auto"`,
	} {
		translate(t, path, with(streams[path], fields))
	}
}

func TestTemplateArgumentsAreKept(t *testing.T) {
	for _, path := range []string{"/api/chat", "/v1/chat/completions", "/v1/responses", "/v1/messages"} {
		got := translate(t, path, with(streams[path], `"chat_template_kwargs":{"enable_thinking":true,"date":"today"}`))
		equal(t, path, got.TemplateArguments, map[string]json.RawMessage{"date": []byte(`"today"`)})
		equal(t, path, got.Think.Enabled, new(true))
	}
}

func TestTheOlderFunctionsAPI(t *testing.T) {
	service := richAnswer()
	h := handler(t, service, config.Settings{})
	for _, body := range bothWays(with(streams["/v1/chat/completions"], `"functions":[{"name":"weather"}],"function_call":{"name":"weather"}`)) {
		answer := send(h, "POST /v1/chat/completions", body).Body.String()
		contains(t, answer, `"function_call":{"name":"weather","arguments":"{\"z\":`, `"finish_reason":"function_call"`)
		equal(t, "tool_calls in the answer", strings.Contains(answer, "tool_calls"), false)
		equal(t, "choice", service.got.ToolChoice, infer.ToolChoice{Mode: infer.ToolsRequired, Name: "weather", Single: true})
	}
}
