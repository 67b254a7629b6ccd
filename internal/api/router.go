package api

import (
	"net/http"
	"strings"
	"time"

	"github.com/evenpace/evenpace/internal/api/anthropic"
	"github.com/evenpace/evenpace/internal/api/httpio"
	"github.com/evenpace/evenpace/internal/api/ollama"
	"github.com/evenpace/evenpace/internal/api/openai"
)

var methods = []string{http.MethodGet, http.MethodHead, http.MethodPost, http.MethodDelete}

// router has a mux apart for Anthropic, whose /v1/models is not OpenAI's.
type router struct {
	admin             http.Handler
	common, anthropic *http.ServeMux
}

func (rt *router) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if isAdmin(r.URL.Path) && rt.admin != nil {
		_ = http.NewResponseController(w).SetWriteDeadline(time.Now().Add(httpio.WriteTimeout)) // not every writer has deadlines
		rt.admin.ServeHTTP(w, r)
		return
	}
	if path := strings.TrimSuffix(r.URL.Path, "/"); path != r.URL.Path && path != "" {
		r = r.Clone(r.Context())
		r.URL.Path = path
	}
	mux := rt.common
	if isAnthropic(r) {
		mux = rt.anthropic
	}
	if _, pattern := mux.Handler(r); pattern != "" {
		mux.ServeHTTP(w, r)
		return
	}
	// The mux would refuse in plain text, which no client can read.
	var allowed []string
	probe := r.Clone(r.Context())
	for _, probe.Method = range methods {
		if _, pattern := mux.Handler(probe); pattern != "" {
			allowed = append(allowed, probe.Method)
		}
	}
	refusal := httpio.Refuse(http.StatusNotFound, "there is no route %s", r.URL.Path)
	if len(allowed) > 0 {
		w.Header().Set("Allow", strings.Join(allowed, ", "))
		refusal = httpio.Refuse(http.StatusMethodNotAllowed, "%s takes %s, not %s", r.URL.Path, strings.Join(allowed, " or "), r.Method)
	}
	dialectOf(r).Fail(w, refusal)
}

func under(path, prefix string) bool { return path == prefix || strings.HasPrefix(path, prefix+"/") }

func isAdmin(path string) bool {
	return path == "/health" || path == "/metrics" || under(path, "/ui") || under(path, "/evenpace")
}

func isAnthropic(r *http.Request) bool {
	return under(r.URL.Path, "/v1/messages") || (under(r.URL.Path, "/v1/models") && r.Header.Get("Anthropic-Version") != "")
}

// dialectOf chooses the shape of an error that arises before any route.
func dialectOf(r *http.Request) httpio.Dialect {
	switch path := r.URL.Path; {
	case isAnthropic(r):
		return anthropic.Errors
	case under(path, "/v1"), path == "/tokenize", path == "/detokenize":
		return openai.Errors
	}
	return ollama.Errors
}
