package metrics

import (
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/evenpace/evenpace/internal/infer"
	"github.com/evenpace/evenpace/internal/observe/diagnose"
	"github.com/evenpace/evenpace/internal/observe/timing"
	"github.com/evenpace/evenpace/internal/observe/watchdog"
	"github.com/evenpace/evenpace/internal/testkit"
)

func withModels(models ...infer.ModelStatus) *Metrics {
	return New(Config{
		Status: func() []infer.ModelStatus { return models },
		Paces: func() []watchdog.Pace {
			return []watchdog.Pace{{Model: "a", Slowdown: 2}, {Model: "b", Slowdown: 3, Learning: true}}
		},
		Findings: func() []diagnose.Finding {
			f := diagnose.Finding{Code: diagnose.GPUThrottled, Severity: diagnose.Warning}
			return []diagnose.Finding{f, f}
		},
		Ledger: func() (int, error) { return 7, errors.New("disk full") },
	})
}

func text(m *Metrics) string {
	response := httptest.NewRecorder()
	m.ServeHTTP(response, httptest.NewRequest(http.MethodGet, "/metrics", nil))
	return response.Body.String()
}

// busy scrapes a server that has had one of everything.
func busy() string {
	m := withModels(
		infer.ModelStatus{Name: "a", State: infer.Ready, Running: 2, Waiting: 3, KVTokens: 1000, KVUsed: 250},
		infer.ModelStatus{Name: "b", State: infer.Ready, Running: 1, KVTokens: 8000, KVUsed: 800},
	)
	m.Event(timing.Event{Kind: timing.Loaded, Model: "a", Reason: timing.FirstUse, Duration: time.Second})
	m.Event(timing.Event{Kind: timing.Crashed, Model: "a"})
	m.Event(timing.Event{Kind: timing.Loaded, Model: "a", Reason: timing.Crash})
	r := timing.Record{
		Model: "a", Outcome: timing.Completed, Total: 3 * time.Second, FirstToken: time.Second, Prompt: time.Second, Answer: 2 * time.Second,
		PromptTokens: 500, CachedTokens: 400, RereadTokens: 60, Miss: timing.MissDiverged, AnswerTokens: 101,
	}
	m.Record(r)
	r.Probe = true
	m.Record(r)
	return text(m)
}

func expectLines(t *testing.T, scraped string, lines ...string) {
	t.Helper()
	for _, line := range lines {
		if !strings.Contains(scraped, "\n"+line+"\n") {
			t.Errorf("no line %s", line)
		}
	}
}

func TestFigures(t *testing.T) {
	scraped := busy()
	expectLines(t, scraped,
		`evenpace_requests_total{model="a",outcome="completed"} 1`,
		`evenpace_cached_tokens_total{model="a"} 400`,
		`evenpace_reread_tokens_total{model="a",reason="diverged"} 60`,
		`evenpace_time_per_token_seconds_sum{model="a"} 0.02`,
		`evenpace_request_phase_seconds_sum{model="a",phase="answer"} 2`,
		`evenpace_engine_restarts_total{model="a",reason="crash"} 1`,
		`evenpace_engine_restarts_total{model="a",reason="drift"} 0`,
		`evenpace_engine_load_seconds_count{model="a"} 2`,
		`evenpace_model_pace_ratio{model="a"} 0.5`,
		`evenpace_model_state{model="a",state="ready"} 1`,
		`evenpace_findings{code="gpu-throttled",model="",severity="warning"} 2`,
		`evenpace_requests_waiting 3`, `evenpace_requests_running 3`, `evenpace_kv_cache_usage_ratio 0.25`,
		`evenpace_ledger_writable 0`, `evenpace_ledger_lost_total 7`,
	)
	if strings.Contains(scraped, `pace_ratio{model="b"}`) || !strings.Contains(scraped, "\ngo_goroutines ") {
		t.Error("a pace that is still being learned is reported, or the runtime's figures are not")
	}
}

func TestGatewayGaugesExistBeforeAnyModel(t *testing.T) {
	expectLines(t, text(withModels()), `evenpace_requests_waiting 0`, `evenpace_requests_running 0`, `evenpace_kv_cache_usage_ratio 0`)
}

func TestMadeUpNamesAddNoSeries(t *testing.T) {
	m := withModels()
	for i := range 1000 {
		m.Record(timing.Record{Model: fmt.Sprint("typo", i), Outcome: timing.Rejected})
	}
	m.Record(timing.Record{Model: "not \xff UTF-8", Outcome: timing.Failed})
	expectLines(t, text(m), `evenpace_requests_total{model="(other)",outcome="rejected"} 1000`)
}

func TestPromtoolAccepts(t *testing.T) {
	check := exec.Command(testkit.Program(t, "promtool"), "check", "metrics")
	check.Stdin = strings.NewReader(busy())
	if output, err := check.CombinedOutput(); err != nil {
		t.Errorf("%v\n%s", err, output)
	}
}

func TestEveryMetricIsDocumented(t *testing.T) {
	manual, err := os.ReadFile(testkit.RepoPath("docs/observability.md"))
	if err != nil {
		t.Fatal(err)
	}
	for _, match := range regexp.MustCompile(`# TYPE (evenpace_\w+)`).FindAllStringSubmatch(busy(), -1) {
		if !strings.Contains(string(manual), "`"+match[1]+"`") {
			t.Errorf("docs/observability.md lacks %s", match[1])
		}
	}
}
