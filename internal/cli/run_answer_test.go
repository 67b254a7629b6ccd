package cli

import (
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/evenpace/evenpace/internal/cli/client"
)

func TestRunSaysWhatWasLeftOut(t *testing.T) {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		_, _ = io.WriteString(w, `{"message":{"content":""},"done":false}`+"\n") // a heartbeat
		_, _ = io.WriteString(w, `{"message":{"content":"Hi"},"done":true,"dropped_turns":4,"done_reason":"content_filter"}`)
	}))
	defer server.Close()
	var stdout, stderr strings.Builder
	c := &conversation{server: client.New(server.URL, nil), stdout: &stdout, stderr: &stderr}
	if err := c.ask(t.Context(), "Hello"); err != nil || stdout.String() != "Hi\n" {
		t.Fatalf("it printed %q, %v", stdout.String(), err)
	}
	for _, want := range []string{"did not see 4 of its oldest messages", "content filter"} {
		if !strings.Contains(stderr.String(), want) {
			t.Errorf("%q is missing from %q", want, stderr.String())
		}
	}
}
