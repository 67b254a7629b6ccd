package server_test

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/evenpace/evenpace/internal/config"
	"github.com/evenpace/evenpace/internal/server"
	"github.com/evenpace/evenpace/internal/testkit/testserver"
)

func TestATakenPortNamesWhoHasIt(t *testing.T) {
	saying := func(text string) string {
		other := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if r.URL.Path != "/" {
				w.WriteHeader(http.StatusNotFound)
			}
			fmt.Fprint(w, text)
		}))
		t.Cleanup(other.Close)
		return other.URL
	}
	for url, want := range map[string]string{
		saying("Ollama is running"): "Ollama is running there",
		saying("hello"):             "another program",
		testserver.Start(t, func(s *config.Settings) { s.APIKeys = []string{"a-key"} }).URL: "evenpace is already running",
	} {
		_, err := server.Start(t.Context(), config.Default(t.TempDir()), server.Options{Listen: strings.TrimPrefix(url, "http://")})
		if err == nil || !strings.Contains(err.Error(), want) || !strings.Contains(err.Error(), "EVENPACE_HOST") {
			t.Errorf("wanted %q: %v", want, err)
		}
	}
}
