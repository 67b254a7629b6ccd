// Package metrics turns timing values and the state of each model into
// Prometheus metrics. docs/observability.md lists them.
package metrics

import (
	"net/http"
	"strings"
	"sync"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/evenpace/evenpace/internal/infer"
	"github.com/evenpace/evenpace/internal/observe/diagnose"
	"github.com/evenpace/evenpace/internal/observe/timing"
	"github.com/evenpace/evenpace/internal/observe/watchdog"
)

const (
	// maxModels bounds the series that a long-lived server collects.
	maxModels = 200
	// otherModel labels the models past maxModels, and names that were only
	// ever refused: a client can make up any number of those.
	otherModel = "(other)"
)

// The buckets run from a GPU's fastest token to a CPU's longest prompt.
var (
	requestBuckets = []float64{.005, .01, .025, .05, .1, .25, .5, 1, 2.5, 5, 10, 25, 60, 120, 300, 900}
	tokenBuckets   = []float64{.001, .0025, .005, .01, .015, .02, .03, .05, .075, .1, .15, .25, .5, 1, 2.5}
)

// Config holds what is asked at each scrape.
type Config struct {
	Status   func() []infer.ModelStatus
	Paces    func() []watchdog.Pace
	Findings func() []diagnose.Finding
	Ledger   func() (lost int, err error)
}

// Metrics is a timing.Sink, and the handler of /metrics.
type Metrics struct {
	http.Handler

	requests, prompt, cached, reread, cut, answer, restarts, failures *prometheus.CounterVec
	total, firstToken, perToken, phases, loads                        *prometheus.HistogramVec

	mu     sync.Mutex
	models map[string]bool
}

// New returns Metrics with a registry of their own.
func New(config Config) *Metrics {
	registry := prometheus.NewRegistry()
	registry.MustRegister(collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}), gauges(config))
	counter := func(name, help string, labels ...string) *prometheus.CounterVec {
		options := prometheus.CounterOpts{Name: name, Help: help}
		return promauto.With(registry).NewCounterVec(options, append([]string{"model"}, labels...))
	}
	histogram := func(name, help string, buckets []float64, labels ...string) *prometheus.HistogramVec {
		options := prometheus.HistogramOpts{Name: name, Help: help, Buckets: buckets}
		return promauto.With(registry).NewHistogramVec(options, append([]string{"model"}, labels...))
	}
	return &Metrics{
		// A compressor would hold more memory than the whole registry.
		Handler: promhttp.HandlerFor(registry, promhttp.HandlerOpts{DisableCompression: true, ErrorHandling: promhttp.ContinueOnError}),
		models:  map[string]bool{},

		requests: counter("evenpace_requests_total", "Requests by how they ended.", "outcome"),
		prompt:   counter("evenpace_prompt_tokens_total", "Tokens in prompts, cached ones included."),
		cached:   counter("evenpace_cached_tokens_total", "Prompt tokens that were cache hits, and so were not read."),
		reread:   counter("evenpace_reread_tokens_total", "Prompt tokens that an earlier turn had read and were read again.", "reason"),
		cut:      counter("evenpace_cut_tokens_total", "Tokens dropped to make prompts fit."),
		answer:   counter("evenpace_answer_tokens_total", "Tokens generated."),
		restarts: counter("evenpace_engine_restarts_total", "Engine starts after a model's first, by why the one before had stopped.", "reason"),
		failures: counter("evenpace_engine_failures_total", "Engines that crashed, stalled or failed to load.", "kind"),

		total:      histogram("evenpace_request_duration_seconds", "From arrival to the last token, for requests answered in full.", requestBuckets),
		firstToken: histogram("evenpace_time_to_first_token_seconds", "From arrival to the first token.", requestBuckets),
		perToken:   histogram("evenpace_time_per_token_seconds", "Mean time between the tokens of each answer.", tokenBuckets),
		phases:     histogram("evenpace_request_phase_seconds", "Time in each phase, for the requests that had it.", requestBuckets, "phase"),
		loads:      histogram("evenpace_engine_load_seconds", "Time for an engine to become ready.", requestBuckets),
	}
}

// Record counts a request, unless it was the watchdog's own.
func (m *Metrics) Record(r timing.Record) {
	if r.Probe {
		return
	}
	model := m.label(r.Model, r.Outcome != timing.Rejected)
	m.requests.WithLabelValues(model, string(r.Outcome)).Inc()
	if r.Outcome == timing.Rejected {
		return
	}
	add := func(counter *prometheus.CounterVec, n int, labels ...string) {
		counter.WithLabelValues(labels...).Add(float64(max(n, 0)))
	}
	add(m.prompt, r.PromptTokens, model)
	add(m.cached, r.CachedTokens, model)
	add(m.cut, r.CutTokens, model)
	add(m.answer, r.AnswerTokens, model)
	if r.RereadTokens > 0 {
		add(m.reread, r.RereadTokens, model, string(r.Miss))
	}
	if r.Outcome != timing.Cancelled && r.Outcome != timing.Failed {
		m.total.WithLabelValues(model).Observe(r.Total.Seconds())
	}
	if r.FirstToken > 0 {
		m.firstToken.WithLabelValues(model).Observe(r.FirstToken.Seconds())
	}
	if r.AnswerTokens > 1 && r.Answer > 0 {
		m.perToken.WithLabelValues(model).Observe(r.Answer.Seconds() / float64(r.AnswerTokens-1))
	}
	for _, phase := range diagnose.Phases(r) {
		m.phases.WithLabelValues(model, phase.Name).Observe(phase.Seconds)
	}
}

// Event counts what happened to an engine.
func (m *Metrics) Event(e timing.Event) {
	model := m.label(e.Model, true)
	switch e.Kind {
	case timing.Loaded:
		m.loads.WithLabelValues(model).Observe(e.Duration.Seconds())
		// increase() misses the first step of a series that it never saw at zero.
		for _, reason := range []timing.Reason{timing.Crash, timing.Stall, timing.Drift} {
			m.restarts.WithLabelValues(model, string(reason))
		}
		if e.Reason != timing.FirstUse && e.Reason != "" {
			m.restarts.WithLabelValues(model, string(e.Reason)).Inc()
		}
	case timing.Crashed, timing.Stalled, timing.LoadFailed:
		m.failures.WithLabelValues(model, string(e.Kind)).Inc()
	}
}

func (m *Metrics) label(model string, exists bool) string {
	model = validLabel(model)
	m.mu.Lock()
	defer m.mu.Unlock()
	if exists && len(m.models) < maxModels {
		m.models[model] = true
	}
	if !m.models[model] {
		return otherModel
	}
	return model
}

// validLabel avoids the library's panic on bytes that are not UTF-8.
func validLabel(text string) string { return strings.ToValidUTF8(text, "?") }
