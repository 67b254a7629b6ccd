package cli

import (
	"bytes"
	"encoding/json"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/evenpace/evenpace/internal/api/admin"
	"github.com/evenpace/evenpace/internal/infer"
	"github.com/evenpace/evenpace/internal/observe/diagnose"
	"github.com/evenpace/evenpace/internal/observe/ledger"
	"github.com/evenpace/evenpace/internal/observe/timing"
	"github.com/evenpace/evenpace/internal/observe/watchdog"
)

func runWhy(args ...string) (string, error) {
	var out bytes.Buffer
	cmd := newWhyCommand()
	cmd.SetArgs(append([]string{}, args...))
	cmd.SetOut(&out)
	cmd.SilenceUsage, cmd.SilenceErrors = true, true
	err := cmd.Execute()
	return out.String(), err
}

func TestWhy(t *testing.T) {
	home := t.TempDir()
	history := ledger.Open(ledger.Config{Home: home})
	history.Record(timing.Record{
		ID: "slow", Model: "chat", Start: time.Now().Add(-time.Minute), Outcome: timing.Completed,
		Total: 6 * time.Second, Prompt: 4 * time.Second, Answer: 2 * time.Second, NormalAnswer: 1900 * time.Millisecond,
		PromptTokens: 1520, CachedTokens: 12, AnswerTokens: 101,
		RereadTokens: 1480, Miss: timing.MissDiverged, DivergedAt: 12, DivergedIn: "system",
	})
	history.Record(timing.Record{ID: "refused", Model: "\x1b[2J", Start: time.Now(), Outcome: timing.Rejected})
	if err := history.Close(); err != nil {
		t.Fatal(err)
	}
	ours := httptest.NewServer(admin.New(admin.Config{
		Version: "test", Ledger: history, Metrics: http.NotFoundHandler(), Status: func() []infer.ModelStatus { return nil },
		Findings: func() []diagnose.Finding { return nil }, Paces: func() []watchdog.Pace { return nil },
	}))
	defer ours.Close()
	other, stopped := httptest.NewServer(http.NotFoundHandler()), httptest.NewServer(nil)
	defer other.Close()
	stopped.Close()

	for name, where := range map[string]struct{ host, home string }{
		"a server with another home": {ours.URL, t.TempDir()},
		"no server":                  {stopped.URL, home},
		"another program's server":   {other.URL, home},
	} {
		t.Run(name, func(t *testing.T) {
			t.Setenv("EVENPACE_HOST", where.host)
			t.Setenv("EVENPACE_HOME", where.home)
			if out, err := runWhy(); err != nil || !strings.Contains(out, "It was refused") || strings.Contains(out, "\x1b") {
				t.Errorf("the latest: %q, %v", out, err)
			}
			out, err := runWhy("--slowest")
			for _, want := range []string{"1,480 tokens were read again", "Fix: Move", "1.9 s", "101 tokens at 50 a second"} {
				if !strings.Contains(out, want) {
					t.Errorf("no %q in\n%s%v", want, out, err)
				}
			}
			out, _ = runWhy("slow\r", "--json")
			var e diagnose.Explanation
			if err := json.Unmarshal([]byte(out), &e); err != nil || e.Findings[0].Code != diagnose.CacheMiss {
				t.Errorf("%s, %v", out, err)
			}
			if _, err := runWhy("typo"); err == nil || !strings.Contains(err.Error(), "X-Request-Id") {
				t.Errorf("an unknown ID: %v", err)
			}
		})
	}
}
