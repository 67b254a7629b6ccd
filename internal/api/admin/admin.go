// Package admin serves what is about the server rather than for its clients:
// health, metrics, status, explanations and the dashboard.
package admin

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"time"

	"github.com/evenpace/evenpace/internal/infer"
	"github.com/evenpace/evenpace/internal/observe/diagnose"
	"github.com/evenpace/evenpace/internal/observe/ledger"
	"github.com/evenpace/evenpace/internal/observe/watchdog"
)

// Config is where the routes get their answers.
type Config struct {
	Version string
	Status  func() []infer.ModelStatus
	Ledger  *ledger.Ledger
	Metrics http.Handler

	// These are the watchdog's.
	Findings func() []diagnose.Finding
	Paces    func() []watchdog.Pace
}

type server struct {
	Config
	started time.Time
	recent  recentFindings
}

// New returns the handler of /health, /metrics, /ui/ and /evenpace/v1/.
func New(config Config) http.Handler {
	s := &server{Config: config, started: time.Now()}
	mux := http.NewServeMux()
	mux.HandleFunc("GET /health", s.health)
	mux.Handle("GET /metrics", config.Metrics)
	mux.HandleFunc("GET /evenpace/v1/status", func(w http.ResponseWriter, _ *http.Request) { reply(w, http.StatusOK, s.status()) })
	mux.HandleFunc("GET /evenpace/v1/requests/{id}", s.request)
	mux.HandleFunc("GET /evenpace/v1/", func(w http.ResponseWriter, _ *http.Request) {
		reply(w, http.StatusNotFound, failure{"no such route; there are /evenpace/v1/status and /evenpace/v1/requests/{id}"})
	})
	mux.HandleFunc("GET /ui/{$}", s.dashboard)
	mux.HandleFunc("GET /ui/requests/{id}", s.requestPage)
	return mux
}

// health is open to anyone, so it names no model. One that failed to load
// leaves the server healthy: the others still answer.
func (s *server) health(w http.ResponseWriter, _ *http.Request) {
	if stalled(s.Status()) {
		reply(w, http.StatusServiceUnavailable, map[string]string{"status": "stalled"})
		return
	}
	reply(w, http.StatusOK, map[string]string{"status": "ok"})
}

func stalled(models []infer.ModelStatus) bool {
	return slices.ContainsFunc(models, func(m infer.ModelStatus) bool { return m.Stalled })
}

func (s *server) request(w http.ResponseWriter, r *http.Request) {
	explanation, code, err := s.explain(r.PathValue("id"))
	if err != nil {
		reply(w, code, failure{err.Error()})
		return
	}
	reply(w, code, explanation)
}

func (s *server) explain(id string) (diagnose.Explanation, int, error) {
	record, history, err := s.Ledger.Find(id)
	switch {
	case errors.Is(err, ledger.ErrNotFound):
		return diagnose.Explanation{}, http.StatusNotFound, err
	case err != nil:
		return diagnose.Explanation{}, http.StatusInternalServerError, fmt.Errorf("request %q is not among the recent ones, and %w", id, err)
	}
	return diagnose.Explain(record, history), http.StatusOK, nil
}

type failure struct {
	Error string `json:"error"`
}

func reply(w http.ResponseWriter, code int, value any) {
	body, err := json.Marshal(value)
	if err != nil {
		http.Error(w, err.Error(), http.StatusInternalServerError)
		return
	}
	w.Header().Set("Content-Type", "application/json")
	w.Header().Set("Cache-Control", "no-store")
	w.WriteHeader(code)
	_, _ = w.Write(append(body, '\n')) // the client has left
}
