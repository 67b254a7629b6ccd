package client

import (
	"errors"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
)

// The commands' tests cover the real server. These cover what it never sends.

func serving(t *testing.T, routes map[string]string) *Client {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, ok := routes[r.URL.Path]
		if !ok {
			http.NotFound(w, r)
			return
		}
		_, _ = io.WriteString(w, body)
	}))
	t.Cleanup(server.Close)
	return New(server.URL, nil)
}

func TestStatusNamesAnotherServer(t *testing.T) {
	for _, test := range []struct {
		routes map[string]string
		want   string
	}{
		{map[string]string{"/api/version": `{"version":"0.24.0"}`}, "is Ollama 0.24.0, not evenpace"},
		{nil, "is not evenpace"},
		{map[string]string{"/evenpace/v1/status": "<html>"}, "is not evenpace"},
		{map[string]string{"/evenpace/v1/status": `{"ok":true}`}, "is not evenpace"},
	} {
		_, err := serving(t, test.routes).Status(t.Context())
		if !errors.Is(err, ErrOtherServer) || !strings.Contains(err.Error(), test.want) {
			t.Errorf("%v: got %v, want %q", test.routes, err, test.want)
		}
	}
}

func TestBrokenAnswerIsAnError(t *testing.T) {
	const start = `{"message":{"content":"Par"}}` + "\n"
	for rest, want := range map[string]string{
		"":                            "stopped before it had finished",
		`{"message":{"cont`:           "stopped before it had finished",
		`{"error":"the engine died"}`: "the engine died",
		`{"message":7}`:               "cannot read the reply",
	} {
		answer, err := serving(t, map[string]string{"/api/chat": start + rest}).Chat(t.Context(), Chat{}, func(Message) error { return nil })
		if err == nil || !strings.Contains(err.Error(), want) || answer.Message.Content != "Par" {
			t.Errorf("after %q: got %q and %v, want %q", rest, answer.Message.Content, err, want)
		}
	}
}

func TestLocal(t *testing.T) {
	for url, want := range map[string]bool{
		"http://127.0.0.1:1": true, "http://[::1]:1": true, "http://localhost:1": true, "https://models.example/a": false,
	} {
		if got := New(url, nil).Local(); got != want {
			t.Errorf("%s: got %v", url, got)
		}
	}
}
