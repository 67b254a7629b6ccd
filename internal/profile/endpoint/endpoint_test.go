package endpoint

import (
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
)

// serve answers every chat with these lines: the faults that real servers make only now and then.
func serve(t *testing.T, native bool, status int, lines ...string) *Endpoint {
	mux := http.NewServeMux()
	mux.HandleFunc("GET /behind/proxy/v1/models", func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, `{"data":[]}`) })
	mux.HandleFunc("POST /behind/proxy/", func(w http.ResponseWriter, _ *http.Request) {
		w.WriteHeader(status)
		fmt.Fprint(w, strings.Join(lines, "\r\n"))
	})
	server := httptest.NewServer(mux)
	t.Cleanup(server.Close)
	e, err := Connect(t.Context(), Config{URL: server.URL + "/behind/proxy/v1/"})
	if err != nil {
		t.Fatal(err)
	}
	e.Native = native
	return e
}

const (
	openAIToken = `data: {"choices":[{"delta":{"content":"a"}}]}`
	ollamaToken = `{"message":{"content":"a"}}`
)

func TestABrokenStreamIsAnError(t *testing.T) {
	for _, test := range []struct {
		native bool
		lines  []string
		want   string
	}{
		{false, []string{openAIToken}, "ended before the answer"},
		{false, []string{openAIToken, `data: {"error":{"message":"engine died"}}`, "data: [DONE]"}, "engine died"},
		{false, []string{openAIToken, `error: {"code":500,"message":"KV full"}`}, "KV full"},
		{false, []string{openAIToken, `data: {"choi`}, "unreadable"},
		{false, []string{openAIToken, `{"choices":[]}`}, "not a stream"},
		{true, []string{ollamaToken}, "ended before the answer"},
		{true, []string{ollamaToken, `{"error":"runner\nstopped"}`}, "runner stopped"},
	} {
		answer, err := serve(t, test.native, http.StatusOK, test.lines...).Chat(t.Context(), Request{})
		if err == nil || !strings.Contains(err.Error(), test.want) || answer.Content != "a" {
			t.Errorf("%q: got %q and %v", test.lines, answer.Content, err)
		}
	}
}

func TestReasoningIsATokenAndAPingIsNot(t *testing.T) {
	for native, lines := range map[bool][]string{
		false: {": ping", "event: message", `data:{"choices":[{"delta":{"reasoning":"r"}}]}`, "", openAIToken, "data: [DONE]"},
		true:  {`{"message":{"thinking":"r"}}`, ollamaToken, `{"done":true}`},
	} {
		answer, err := serve(t, native, http.StatusOK, lines...).Chat(t.Context(), Request{})
		if err != nil || answer.Reasoning != "r" || len(answer.Arrivals) != 2 || answer.FirstContent != answer.Arrivals[1] {
			t.Errorf("%q: %+v, %v", lines, answer, err)
		}
	}
}

func TestAProxysPageIsLeftOutOfTheError(t *testing.T) {
	_, err := serve(t, false, http.StatusBadGateway, "<html>", "<h1>Bad Gateway</h1>").Chat(t.Context(), Request{})
	if fmt.Sprint(err) != "HTTP 502" {
		t.Error(err)
	}
}

func TestConnectingToSomethingElse(t *testing.T) {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, "<html>") }))
	if _, err := Connect(t.Context(), Config{URL: server.URL}); err == nil || !strings.Contains(err.Error(), "check --url") {
		t.Error(err)
	}
	server.Close()
	if _, err := Connect(t.Context(), Config{URL: server.URL}); !errors.Is(err, ErrUnreachable) {
		t.Error(err)
	}
	for _, text := range []string{"", "ftp://host.test", "http://", "host.test:port", "http://me:secret@host.test"} {
		if _, err := ParseURL(text); err == nil || strings.Contains(err.Error(), "secret") {
			t.Errorf("%q: %v", text, err)
		}
	}
}

func FuzzStream(f *testing.F) {
	f.Add(openAIToken+"\n\ndata: [DONE]\n", false)
	f.Add(ollamaToken+"\n"+`{"done":true,"prompt_eval_cached_count":1}`, true)
	f.Fuzz(func(t *testing.T, body string, native bool) {
		s := stream{parse: parseOpenAI, keepReading: func(int) bool { return true }}
		if native {
			s.parse = parseOllama
		}
		_ = s.read(strings.NewReader(body))
		if heard := s.content.Len()+s.reasoning.Len() > 0; heard != (len(s.Arrivals) > 0) {
			t.Errorf("%d arrivals for %q", len(s.Arrivals), s.content.String())
		}
	})
}
