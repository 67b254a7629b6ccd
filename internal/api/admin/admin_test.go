package admin

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"sync"
	"testing"
	"time"

	"github.com/evenpace/evenpace/internal/infer"
	"github.com/evenpace/evenpace/internal/observe/diagnose"
	"github.com/evenpace/evenpace/internal/observe/ledger"
	"github.com/evenpace/evenpace/internal/observe/timing"
	"github.com/evenpace/evenpace/internal/observe/watchdog"
)

// rig serves the routes over a real ledger, with states that a test sets.
type rig struct {
	*httptest.Server
	ledger *ledger.Ledger
	config Config

	mu       sync.Mutex
	models   []infer.ModelStatus
	findings []diagnose.Finding
}

func newRig(t testing.TB, home string) *rig {
	r := &rig{ledger: ledger.Open(ledger.Config{Home: home})}
	r.config = Config{
		Version: "test", Ledger: r.ledger, Metrics: http.NotFoundHandler(),
		Status:   func() []infer.ModelStatus { r.mu.Lock(); defer r.mu.Unlock(); return r.models },
		Findings: func() []diagnose.Finding { r.mu.Lock(); defer r.mu.Unlock(); return r.findings },
		Paces:    func() []watchdog.Pace { return []watchdog.Pace{{Model: "chat", Slowdown: 1.25}} },
	}
	r.Server = httptest.NewServer(New(r.config))
	t.Cleanup(func() { r.Close(); r.ledger.Close() })
	return r
}

func (r *rig) set(models []infer.ModelStatus, findings ...diagnose.Finding) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.models, r.findings = models, findings
}

// fill makes ten minutes of history, which end with a changed system message.
func (r *rig) fill() {
	start := time.Now().Add(-10 * time.Minute)
	for i := range 60 {
		record := timing.Record{
			ID: fmt.Sprint("r", i), Model: "chat", Route: "/api/chat", Start: start.Add(time.Duration(i) * 10 * time.Second),
			Prompt: 100 * time.Millisecond, Answer: time.Duration(1900+i%7*30) * time.Millisecond, NormalAnswer: 2 * time.Second,
			PromptTokens: 1520, CachedTokens: 1480, AnswerTokens: 101, Concurrency: 1, Outcome: timing.Completed,
		}
		if i == 59 {
			record.Prompt, record.CachedTokens = 4*time.Second, 12
			record.RereadTokens, record.Miss, record.DivergedAt, record.DivergedIn = 1480, timing.MissDiverged, 12, "system"
		}
		record.FirstToken, record.Total = record.Prompt, record.Prompt+record.Answer
		r.ledger.Record(record)
	}
	r.ledger.Event(timing.Event{Kind: timing.Loaded, Model: "chat", At: start.Add(5 * time.Minute), Reason: timing.Drift})
	history := []infer.Transition{{State: infer.Loading, At: start}, {State: infer.Ready, At: start.Add(9 * time.Second)}}
	r.set([]infer.ModelStatus{
		{Name: "chat", State: infer.Ready, PID: 42, Starts: 2, History: history, KVTokens: 16384, RAMBytes: 5 << 30, Threads: 8},
		{Name: "hf.co/someone/A-Very-Long-Model-Name-Instruct-GGUF:Q4_K_M<b>", State: infer.Failed, Error: "not enough memory"},
	}, diagnose.Finding{Code: diagnose.CPUContention, Severity: diagnose.Warning, Summary: "Other programs keep the CPUs busy."})
}

func (r *rig) get(t *testing.T, path string, wantCode int) map[string]any {
	t.Helper()
	response, err := r.Client().Get(r.URL + path)
	if err != nil {
		t.Fatal(err)
	}
	defer response.Body.Close()
	var body map[string]any
	if err := json.NewDecoder(response.Body).Decode(&body); err != nil || response.StatusCode != wantCode {
		t.Fatalf("%s: %s, %v, %v", path, response.Status, body, err)
	}
	return body
}

func first(list any) map[string]any { return list.([]any)[0].(map[string]any) }

func TestHealthFollowsStalls(t *testing.T) {
	r := newRig(t, t.TempDir())
	r.set([]infer.ModelStatus{{Name: "a", State: infer.Failed}, {Name: "b", State: infer.Loading}})
	r.get(t, "/health", http.StatusOK)
	r.set([]infer.ModelStatus{{Name: "a", State: infer.Ready, Stalled: true}})
	if body := r.get(t, "/health", http.StatusServiceUnavailable); fmt.Sprint(body) != "map[status:stalled]" {
		t.Error(body)
	}
}

func TestStatus(t *testing.T) {
	r := newRig(t, t.TempDir())
	if body := r.get(t, "/evenpace/v1/status", http.StatusOK); fmt.Sprint(body["models"], body["findings"]) != "[] []" {
		t.Errorf("lists must be empty, not null: %v", body)
	}
	r.fill()
	body := r.get(t, "/evenpace/v1/status", http.StatusOK)
	m := first(body["models"])
	if got := fmt.Sprintln(m["name"], m["state"], m["pid"], m["starts"], m["pace"]); got != "chat ready 42 2 0.8\n" {
		t.Error(got)
	}
	if len(body["findings"].([]any)) == 0 {
		t.Error("the watchdog's finding is missing")
	}
}

func TestRequestsAreExplainedEvenWithoutTheFile(t *testing.T) {
	home := t.TempDir()
	if err := os.Mkdir(ledger.Path(home), 0o700); err != nil {
		t.Fatal(err)
	}
	r := newRig(t, home)
	r.get(t, "/evenpace/v1/requests/latest", http.StatusNotFound)
	r.fill()
	for _, id := range []string{"r59", "latest", "slowest"} {
		body := r.get(t, "/evenpace/v1/requests/"+id, http.StatusOK)
		if body["id"] != "r59" || first(body["findings"])["code"] != "cache-miss" {
			t.Errorf("%s: %v", id, body)
		}
	}
	r.get(t, "/health", http.StatusOK)
	if r.get(t, "/evenpace/v1/status", http.StatusOK)["ledger_error"] == nil {
		t.Error("the status hides that history is not being written")
	}
}

func TestUnknownThingsAre404(t *testing.T) {
	r := newRig(t, t.TempDir())
	for _, path := range []string{"/evenpace/v1/requests/nothing", "/evenpace/v1/requests"} {
		if r.get(t, path, http.StatusNotFound)["error"] == nil {
			t.Errorf("%s has no error", path)
		}
	}
}

// BenchmarkDashboard includes the diagnosis of a full history, which a real server keeps between draws.
func BenchmarkDashboard(b *testing.B) {
	r := newRig(b, b.TempDir())
	for range ledger.Recent/60 + 1 {
		r.fill()
	}
	b.ReportAllocs()
	for b.Loop() {
		New(r.config).ServeHTTP(httptest.NewRecorder(), httptest.NewRequest(http.MethodGet, "/ui/", nil))
	}
}
