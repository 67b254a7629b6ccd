package api_test

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/evenpace/evenpace/internal/config"
	"github.com/evenpace/evenpace/internal/infer"
)

const hello = `"model":"m","messages":[{"role":"user","content":"hi"}]`

// streams holds a request for a stream on each route that has one.
var streams = map[string]string{
	"/api/chat":            `{` + hello + `}`,
	"/api/generate":        `{"model":"m","prompt":"hi"}`,
	"/v1/chat/completions": `{` + hello + `,"stream":true}`,
	"/v1/completions":      `{"model":"m","prompt":"hi","stream":true}`,
	"/v1/responses":        `{"model":"m","input":"hi","stream":true}`,
	"/v1/messages":         `{` + hello + `,"max_tokens":5,"stream":true}`,
}

// problem returns an error's message, provided that it has its dialect's shape.
func problem(t testing.TB, path, body string) string {
	t.Helper()
	if strings.HasPrefix(path, "/api/") {
		return decode[struct{ Error string }](t, body).Error
	}
	got := decode[struct {
		Type  string
		Error struct{ Type, Message string }
	}](t, body)
	if got.Error.Type == "" || strings.HasPrefix(path, "/v1/messages") != (got.Type == "error") {
		t.Errorf("%s is not an error in the shape of %s", body, path)
	}
	return got.Error.Message
}

var badRequests = []struct{ path, body, names string }{
	{"/api/chat", ``, "missing request body"},
	{"/api/chat", `{"model":"m",}`, "invalid JSON at byte 14"},
	{"/api/chat", `[]`, "must be a JSON object"},
	{"/api/chat", `{}`, "model is required"},
	{"/api/chat", `{"model":7}`, "model: expected a string, got number"},
	{"/api/chat", `{"model":"m","messages":[{"role":"user","content":[]}]}`, "messages.content: expected a string"},
	{"/api/chat", `{"model":"m","messages":[{"role":"king"}]}`, "messages[0].role"},
	{"/api/chat", `{"model":"m","messages":[{"role":"user","images":["/home/me/photo.png"]}]}`, "messages[0].images[0]"},
	{"/api/chat", `{` + hello + `,"tools":[{"function":{}}]}`, "tools[0].function.name"},
	{"/api/chat", `{` + hello + `,"keep_alive":"soon"}`, "keep_alive"},
	{"/api/chat", `{` + hello + `,"options":{"stop":"x"}}`, `option "stop"`},
	{"/api/chat", `{` + hello + `,"format":"xml"}`, "format"},
	{"/api/chat", `{` + hello + `,"think":"hard"}`, "think"},
	{"/api/chat", `{` + hello + `,"top_logprobs":21}`, "top_logprobs"},
	{"/api/generate", `{"model":"m","prompt":"p","raw":true,"system":"s"}`, "raw mode"},
	{"/api/generate", `{"model":"m","prompt":"p","context":[1.5]}`, "context: expected a whole number"},
	{"/api/embed", `{"model":"m","input":3}`, "input: expected a string or a list"},
	{"/api/embed", `{"model":"m","input":["a",3]}`, "input: expected a string, got number"},
	{"/api/show", `{}`, "model is required"},
	{"/api/create", `{"model":"m","from":"/m","template":"{{ upper .Prompt }}"}`, "upper"},
	{"/api/copy", `{"source":"m"}`, "destination"},
	{"/api/blobs/sha256:12", `x`, "digest"},
	{"/v1/chat/completions", `{"model":"m","messages":[]}`, "messages is required"},
	{"/v1/chat/completions", `{"model":"m","messages":[{"role":"user"}]}`, "messages[0].content"},
	{"/v1/chat/completions", `{"model":"m","messages":[{"role":"user","content":[{"type":"input_audio"}]}]}`, "messages[0].content[0].type"},
	{"/v1/chat/completions", `{"model":"m","messages":[{"role":"user","content":[{"type":"image_url","image_url":{"url":"file:///photo.png"}}]}]}`, "does not fetch"},
	{"/v1/chat/completions", `{` + hello + `,"n":2}`, "n must be 1"},
	{"/v1/chat/completions", `{` + hello + `,"temperature":"hot"}`, "temperature: expected a number"},
	{"/v1/chat/completions", `{` + hello + `,"top_p":2}`, "top_p"},
	{"/v1/chat/completions", `{` + hello + `,"max_tokens":-5}`, "max_tokens"},
	{"/v1/chat/completions", `{` + hello + `,"logit_bias":{"x":1}}`, "logit_bias"},
	{"/v1/chat/completions", `{` + hello + `,"tool_choice":"required"}`, "tool_choice"},
	{"/v1/chat/completions", `{` + hello + `,"tools":[{"function":{"name":"f"}}],"tool_choice":{"function":{"name":"g"}}}`, `names "g"`},
	{"/v1/chat/completions", `{` + hello + `,"response_format":{"type":"json_schema"}}`, "response_format.json_schema.schema"},
	{"/v1/chat/completions", `{` + hello + `,"thinking_budget_tokens":-2}`, "thinking_budget_tokens must be"},
	{"/v1/chat/completions", `{` + hello + `,"thinking":{"budget_tokens":"many"}}`, "thinking.budget_tokens: expected a whole number"},
	{"/v1/completions", `{"model":"m","prompt":["a","b"]}`, "prompt holds 2"},
	{"/v1/embeddings", `{"model":"m","input":[]}`, "input must not be empty"},
	{"/v1/embeddings", `{"model":"m","input":[[9906,1917]]}`, "check_embedding_ctx_length=False"},
	{"/v1/embeddings", `{"model":"m","input":[9906]}`, "check_embedding_ctx_length=False"},
	{"/api/embed", `{"model":"m","input":"a","options":{"num_ctx":0}}`, "num_ctx"},
	{"/v1/embeddings", `{"model":"m","input":"a","encoding_format":"hex"}`, "encoding_format"},
	{"/v1/responses", `{"model":"m","input":"a","previous_response_id":"r"}`, "previous_response_id"},
	{"/v1/responses", `{"model":"m","input":[{"type":"item_reference"}]}`, "input[0].type"},
	{"/v1/rerank", `{"model":"m","query":"q","documents":[3]}`, "documents[0]"},
	{"/tokenize", `{"model":"m"}`, "content"},
	{"/detokenize", `{"model":"m","tokens":[-1]}`, "tokens"},
	{"/v1/messages", `{` + hello + `}`, "max_tokens is required"},
	{"/v1/messages", `{"model":"m","max_tokens":1,"messages":[{"role":"user","content":[{"type":"image","source":{"type":"url","url":"file:///photo.png"}}]}]}`, "does not fetch"},
	{"/v1/messages/count_tokens", `{"model":"m","messages":[{"role":"user","content":[{"type":"tool_use"}]}]}`, "messages[0].content[0].type"},
}

func TestBadRequestsNameTheField(t *testing.T) {
	service := &script{}
	h := handler(t, service, config.Settings{})
	for _, c := range badRequests {
		w := send(h, "POST "+c.path, c.body)
		equal(t, c.body, w.Code, http.StatusBadRequest)
		if message := problem(t, c.path, w.Body.String()); !strings.Contains(message, c.names) || strings.Contains(message, "Fields") {
			t.Errorf("%s: got %q, want it to name %q", c.body, message, c.names)
		}
	}
	equal(t, "request that got through", service.got, nil)
}

func TestFailuresBeforeTheFirstTokenAreStatuses(t *testing.T) {
	for err, status := range map[error]int{
		&infer.Error{Kind: infer.Busy, Message: "full", RetryAfter: 2500 * time.Millisecond}: http.StatusServiceUnavailable,
		&infer.Error{Kind: infer.TooLong, Message: "long", Tokens: 9, Limit: 8}:              http.StatusBadRequest,
		infer.Errorf(infer.NotFound, "gone"):                                                 http.StatusNotFound,
		infer.Errorf(infer.NoRoom, "big"):                                                    http.StatusInsufficientStorage,
		errors.New("broken"):                                                                 http.StatusInternalServerError,
	} {
		h := handler(t, &script{err: err}, config.Settings{})
		for path, body := range streams {
			w := send(h, "POST "+path, body)
			equal(t, path+" "+err.Error(), w.Code, status)
			contains(t, problem(t, path, w.Body.String()), err.Error())
			equal(t, "has an id", w.Header().Get("X-Request-Id") != "", true)
			if status == http.StatusServiceUnavailable {
				equal(t, "Retry-After", w.Header().Get("Retry-After"), "3")
			}
		}
	}
}

func TestOverflowIsRefusedInTheWordsThatAgentsLookFor(t *testing.T) {
	h := handler(t, &script{err: &infer.Error{Kind: infer.TooLong, Tokens: 9, Limit: 8}}, config.Settings{})
	contains(t, send(h, "POST /v1/messages", streams["/v1/messages"]).Body.String(), "prompt is too long: 9 tokens > 8 maximum")
	contains(t, send(h, "POST /v1/responses", streams["/v1/responses"]).Body.String(), "context_length_exceeded", "maximum context length is 8 tokens")
}

func TestABrokenStreamEndsInAnError(t *testing.T) {
	h := handler(t, &script{events: []infer.Event{{Text: "half"}}, err: infer.Errorf(infer.Interrupted, "the engine died")}, config.Settings{})
	for path, body := range streams {
		stream := send(h, "POST "+path, body).Body.String()
		list := items(stream)
		contains(t, list[len(list)-1], `"error":`, "the engine died")
		contains(t, stream, "half")
		for _, end := range []string{"[DONE]", `"done":true`, "message_stop", "response.completed"} {
			if strings.Contains(stream, end) {
				t.Errorf("%s ends as if complete: %s", path, stream)
			}
		}
	}
}

func TestAClientThatLeavesCancelsItsWork(t *testing.T) {
	for path, body := range streams {
		ctx, leave := context.WithCancel(t.Context())
		cancelled := make(chan struct{})
		url := listen(t, &script{wait: func(ctx context.Context) {
			leave()
			<-ctx.Done()
			close(cancelled)
		}})
		// Without a length, and with bytes after the JSON, a careless reader
		// would stop short of the end and never notice the client leave.
		r, err := http.NewRequestWithContext(ctx, http.MethodPost, url+path, io.MultiReader(strings.NewReader(body+"\n\n")))
		must(t, err)
		if response, err := http.DefaultClient.Do(r); err == nil {
			response.Body.Close()
			t.Fatalf("%s answered %s", path, response.Status)
		}
		<-cancelled
	}
}

func TestRoutesThatAreNotServed(t *testing.T) {
	h := handler(t, &script{err: infer.Errorf(infer.NotFound, "not found")}, config.Settings{})
	for route, status := range map[string]int{
		"GET /api/chat": 405, "POST /api/tags": 405, "GET /v1/messages": 405, "GET /api/nothing": 404, "POST /v1/audio/speech": 404,
		"POST /api/push": 501, "POST /api/me": 501, "POST /api/chat": 501, "POST /api/show": 501,
	} {
		w := send(h, route, `{"model":"big:120b-cloud","messages":[{"role":"user"}]}`)
		equal(t, route, w.Code, status)
		equal(t, route+" says why", problem(t, strings.Fields(route)[1], w.Body.String()) != "", true)
	}
	equal(t, "a slash at the end", send(h, "GET /v1/models/", "").Body.String(), `{"data":[],"object":"list"}`)
}

// FuzzRequests checks that no body makes a route panic, blame the server, write
// anything but JSON, or hand the service what it could not use. Name the
// files, or Go spends many minutes instrumenting the SDKs:
//
//	go test -fuzz FuzzRequests script_test.go errors_test.go translate_test.go
func FuzzRequests(f *testing.F) {
	paths := []string{
		"/api/chat", "/api/generate", "/api/embed", "/api/embeddings", "/api/show", "/api/copy", "/v1/chat/completions", "/v1/completions",
		"/v1/responses", "/v1/embeddings", "/v1/rerank", "/tokenize", "/detokenize", "/v1/messages", "/v1/messages/count_tokens",
	}
	for i, path := range paths {
		f.Add(uint8(i), conversations[path])
		f.Add(uint8(i), streams[path])
		for _, c := range badRequests {
			if c.path == path {
				f.Add(uint8(i), c.body)
			}
		}
	}
	service := richAnswer()
	h := handler(f, service, config.Settings{})
	f.Fuzz(func(t *testing.T, route uint8, body string) {
		service.got = &infer.Request{}
		w := send(h, "POST "+paths[int(route)%len(paths)], body)
		if w.Code >= 500 && w.Code != http.StatusNotImplemented {
			t.Fatalf("status %d: %s", w.Code, w.Body)
		}
		texts := items(strings.TrimSuffix(w.Body.String(), "data: [DONE]\n\n"))
		for _, tool := range service.got.Tools {
			texts = append(texts, string(tool.Parameters))
		}
		for _, m := range service.got.Messages {
			for _, call := range m.ToolCalls {
				if call.Name == "" || call.Arguments == "" {
					t.Fatalf("call %+v", call)
				}
			}
			for _, image := range m.Images {
				if image.At > len(m.Content) || len(image.Data) == 0 {
					t.Fatalf("image %+v in %q", image, m.Content)
				}
			}
		}
		for _, text := range texts {
			if !json.Valid([]byte(text)) {
				t.Fatalf("not JSON: %s", text)
			}
		}
	})
}
