package api_test

import (
	"context"
	"encoding/json"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/evenpace/evenpace/internal/api"
	"github.com/evenpace/evenpace/internal/config"
	"github.com/evenpace/evenpace/internal/infer"
	"github.com/evenpace/evenpace/internal/models/catalog"
)

// script is a Service that shows what a dialect asked for, and answers in ways
// that no small model can be made to: thought, text and two calls in one
// answer, or a failure at a chosen point.
type script struct {
	events []infer.Event
	result infer.Result
	err    error // returned after the events
	status []infer.ModelStatus
	wait   func(context.Context) // runs before the events, and before any other result
	pause  time.Duration         // after each event

	got    *infer.Request
	embed  *infer.EmbedRequest
	rerank *infer.RerankRequest
	moves  []string
}

func (s *script) runWait(ctx context.Context) {
	if s.wait != nil {
		s.wait(ctx)
	}
}

func (s *script) Generate(ctx context.Context, req *infer.Request, emit func(infer.Event) error) (infer.Result, error) {
	s.got = req
	s.runWait(ctx)
	for _, event := range s.events {
		if err := emit(event); err != nil {
			return infer.Result{}, err
		}
		time.Sleep(s.pause)
	}
	if ctx.Err() != nil {
		return infer.Result{}, ctx.Err()
	}
	return s.result, s.err
}

func (s *script) ContextLength(context.Context, string) int { return 4096 }

func (s *script) Embed(ctx context.Context, req *infer.EmbedRequest) (infer.Embeddings, error) {
	s.embed = req
	s.runWait(ctx)
	result := infer.Embeddings{}
	for range req.Inputs {
		result.Vectors = append(result.Vectors, []float32{0.6, 0.8})
	}
	return result, s.err
}

func (s *script) Rerank(ctx context.Context, req *infer.RerankRequest) (infer.Ranking, error) {
	s.rerank = req
	s.runWait(ctx)
	var ranking infer.Ranking
	for _, document := range req.Documents {
		ranking.Scores = append(ranking.Scores, float64(len(document)))
	}
	return ranking, s.err
}

func (s *script) PromptTokens(ctx context.Context, _ *infer.Request) ([]int32, error) {
	s.runWait(ctx)
	return nil, s.err
}

func (s *script) Tokenize(ctx context.Context, _ infer.Call, _ string, _ bool) ([]int32, error) {
	s.runWait(ctx)
	return nil, s.err
}

func (s *script) Detokenize(ctx context.Context, _ infer.Call, _ []int32) (string, error) {
	s.runWait(ctx)
	return "", s.err
}

func (s *script) Load(_ context.Context, call infer.Call) error {
	s.moves = append(s.moves, "load "+call.Model)
	return s.err
}

func (s *script) Unload(_ context.Context, model string) error {
	s.moves = append(s.moves, "unload "+model)
	return s.err
}

func (s *script) Status() []infer.ModelStatus { return s.status }

func piece(index int, id, name, arguments string) infer.Event {
	return infer.Event{ToolCalls: []infer.ToolCallDelta{{Index: index, ToolCall: infer.ToolCall{ID: id, Name: name, Arguments: arguments}}}}
}

// richAnswer thinks, speaks and calls two tools, one of them without an id or arguments.
func richAnswer() *script {
	return &script{
		events: []infer.Event{
			{Reasoning: "Let me "}, {Reasoning: "see."}, {Text: "One "},
			{Text: "<moment>", Logprobs: []infer.Logprob{{Token: "<moment>", Logprob: -0.5}}},
			piece(0, "call_1", "weather", `{"z":`), piece(0, "", "", `1,"a":2}`), piece(1, "", "clock", ""),
		},
		result: infer.Result{Finish: infer.FinishToolCalls, Usage: infer.Usage{PromptTokens: 30, CachedTokens: 20, AnswerTokens: 7, ReasoningTokens: 2}},
	}
}

func handler(t testing.TB, service infer.Service, settings config.Settings) http.Handler {
	t.Helper()
	models, err := catalog.Open(t.TempDir(), "")
	must(t, err)
	admin := http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, "admin") })
	return api.New(api.Config{Service: service, Catalog: models, Settings: settings, Admin: admin})
}

// listen serves a script on loopback, and returns the URL.
func listen(t *testing.T, service infer.Service) string {
	server := httptest.NewServer(handler(t, service, config.Settings{}))
	t.Cleanup(server.Close)
	return server.URL
}

// send makes a request such as "POST /api/chat". Headers come as name, value.
func send(h http.Handler, route, body string, headers ...string) *httptest.ResponseRecorder {
	method, path, _ := strings.Cut(route, " ")
	r := httptest.NewRequest(method, "http://localhost"+path, strings.NewReader(body))
	for i := 0; i < len(headers); i += 2 {
		r.Header.Set(headers[i], headers[i+1])
		if headers[i] == "Host" {
			r.Host = headers[i+1]
		}
	}
	w := httptest.NewRecorder()
	h.ServeHTTP(w, r)
	return w
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func equal[T any](t testing.TB, what string, got, want T) {
	t.Helper()
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("%s (-want +got):\n%s", what, diff)
	}
}

func contains(t testing.TB, text string, wanted ...string) {
	t.Helper()
	for _, want := range wanted {
		if !strings.Contains(text, want) {
			t.Errorf("%q is missing from %.2000s", want, text)
		}
	}
}

func decode[T any](t testing.TB, text string) (value T) {
	t.Helper()
	if err := json.Unmarshal([]byte(text), &value); err != nil {
		t.Fatalf("%v in %.2000s", err, text)
	}
	return value
}

// items returns the lines of a stream, or the data of its events.
func items(stream string) (list []string) {
	for line := range strings.Lines(stream) {
		if line != "\n" && !strings.HasPrefix(line, "event: ") {
			list = append(list, strings.TrimSpace(strings.TrimPrefix(line, "data: ")))
		}
	}
	return list
}
