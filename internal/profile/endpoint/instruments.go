package endpoint

import (
	"bytes"
	"context"
	"errors"
	"math"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"github.com/prometheus/common/expfmt"
	prometheus "github.com/prometheus/common/model"

	"github.com/evenpace/evenpace/internal/observe/timing"
)

// CountTokens asks the server's tokenizer how long a chat's prompt is, with
// its template. That may load the model.
func (e *Endpoint) CountTokens(ctx context.Context, model string, messages []Message) (int, error) {
	var reply struct {
		Prompt string
		Tokens []int
		Count  int
		Input  int `json:"input_tokens"`
	}
	chat := object{"model": model, "messages": messages}
	var err error
	switch e.Server {
	case timing.LlamaServer:
		if err = e.call(ctx, http.MethodPost, "/apply-template", chat, &reply); err == nil {
			text := object{"model": model, "content": reply.Prompt, "add_special": true, "parse_special": true}
			err = e.call(ctx, http.MethodPost, "/tokenize", text, &reply)
		}
	case timing.VLLM:
		err = e.call(ctx, http.MethodPost, "/tokenize", chat, &reply)
	case timing.Evenpace:
		chat["thinking"] = object{"type": "adaptive"} // off by default on this route, and on in a chat
		err = e.call(ctx, http.MethodPost, "/v1/messages/count_tokens", chat, &reply)
	}
	if count := max(len(reply.Tokens), reply.Count, reply.Input); count > 0 || err != nil {
		return count, err
	}
	return 0, errors.ErrUnsupported
}

// housekeeping starts the names of counters that say nothing about inference.
var housekeeping = []string{"go_", "process_", "python_", "promhttp_", "http_"}

// Counters reads the counters of /metrics, each summed over its labels.
func (e *Endpoint) Counters(ctx context.Context, model string) (map[string]float64, error) {
	path := "/metrics"
	if e.router {
		path += "?autoload=false&model=" + url.QueryEscape(model)
	}
	text, err := e.fetch(ctx, http.MethodGet, path, nil)
	if err != nil {
		return nil, err
	}
	parser := expfmt.NewTextParser(prometheus.UTF8Validation)
	families, err := parser.TextToMetricFamilies(bytes.NewReader(text))
	if err != nil {
		return nil, err
	}
	counters := map[string]float64{}
	for name, family := range families {
		if slices.ContainsFunc(housekeeping, func(prefix string) bool { return strings.HasPrefix(name, prefix) }) {
			continue
		}
		for _, metric := range family.GetMetric() {
			if value := metric.GetCounter().GetValue(); metric.GetCounter() != nil && !math.IsNaN(value) && !math.IsInf(value, 0) {
				counters[name] += value
			}
		}
	}
	return counters, nil
}

// StartTrace turns the server's own profiler on. Where it has none, the error
// is errors.ErrUnsupported.
func (e *Endpoint) StartTrace(ctx context.Context) error {
	err := e.call(ctx, http.MethodPost, "/start_profile", nil, nil)
	if refusal, ok := errors.AsType[*statusError](err); ok && (refusal.status == http.StatusNotFound || refusal.status == http.StatusMethodNotAllowed) {
		return errors.ErrUnsupported
	}
	return err
}

// StopTrace turns it off, which has the server write its trace.
func (e *Endpoint) StopTrace(ctx context.Context) error {
	return e.call(ctx, http.MethodPost, "/stop_profile", nil, nil)
}
