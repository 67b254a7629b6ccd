package diagnose

import (
	"fmt"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/evenpace/evenpace/internal/observe/timing"
	"github.com/evenpace/evenpace/internal/testkit"
)

// These tests are of evenpace's own history. Those of logs are in package doctor.

// ownHistory is requests a minute apart at 40 tokens a second, each then changed.
func ownHistory(requests int, change func(i int, r *timing.Record, h *timing.History)) timing.History {
	history := timing.History{Server: timing.Evenpace}
	for i := range requests {
		r := timing.Record{
			ID: fmt.Sprint("r", i), Model: "chat", Setup: "cpu", Outcome: timing.Completed, Concurrency: 1,
			Start:  time.Date(2026, 3, 4, 9, i, 0, 0, time.UTC),
			Prompt: 100 * time.Millisecond, PromptTokens: 300 + i*37%200, CachedTokens: 280,
			Answer: time.Duration(2450+i*53%100) * time.Millisecond, AnswerTokens: 101,
		}
		change(i, &r, &history)
		r.Total = r.Queue + r.Load + r.Restore + r.Prompt + r.Answer
		history.Records = append(history.Records, r)
	}
	return history
}

func loadedFor(reason timing.Reason, r *timing.Record, h *timing.History) {
	r.Load = 2 * time.Second
	h.Events = append(h.Events, timing.Event{Kind: timing.Loaded, Model: r.Model, At: r.Start.Add(r.Load), Duration: r.Load, Reason: reason})
}

func TestOwnHistory(t *testing.T) {
	for _, c := range []struct {
		name   string
		want   Code // the one problem, if any
		fix    string
		change func(i int, r *timing.Record, h *timing.History)
	}{
		{"steady", "", "", func(int, *timing.Record, *timing.History) {}},
		{"slow probes", "", "", func(i int, r *timing.Record, _ *timing.History) {
			r.Probe = i >= 40
			if r.Probe {
				r.Answer *= 5
			}
		}},
		{"another setup", "", "", func(i int, r *timing.Record, _ *timing.History) {
			if i >= 30 {
				r.Setup = "larger"
				r.Answer = 3 * r.Answer
			}
		}},
		{"standby", "", "", func(i int, r *timing.Record, h *timing.History) {
			if i%10 == 0 {
				loadedFor(timing.Idle, r, h)
			}
		}},
		{"drift, cured by a restart", ProgressiveSlowdown, "watchdog", func(i int, r *timing.Record, h *timing.History) {
			r.Answer += r.Answer * time.Duration(i%40) / 20
			if i == 40 {
				loadedFor(timing.Drift, r, h)
			}
		}},
		{"evictions", ModelThrash, "EVENPACE_MAX_LOADED_MODELS", func(i int, r *timing.Record, h *timing.History) {
			r.Model = fmt.Sprint("model", i%2)
			loadedFor(timing.Evicted, r, h)
		}},
		{"a queue", Queueing, "EVENPACE_PARALLEL", func(_ int, r *timing.Record, _ *timing.History) { r.Queue = 4 * time.Second }},
		{"a changing prompt", CacheMiss, "evenpace why", func(_ int, r *timing.Record, _ *timing.History) {
			r.CachedTokens = 10
			r.RereadTokens = 270
			r.Miss = timing.MissDiverged
			r.Prompt = 2 * time.Second
		}},
		{"dropped turns", PromptTruncated, "num_ctx", func(i int, r *timing.Record, _ *timing.History) { r.CutTokens = i / 59 * 900 }},
	} {
		t.Run(c.name, func(t *testing.T) {
			report := Diagnose([]timing.History{ownHistory(60, c.change)})
			problems := slices.DeleteFunc(report.Findings, func(f Finding) bool { return !f.Problem() })
			if c.want == "" {
				if report.Verdict != Healthy {
					t.Errorf("got %s: %+v", report.Verdict, problems)
				}
			} else if len(problems) != 1 || problems[0].Code != c.want || !strings.Contains(problems[0].Fix, c.fix) || len(problems[0].Evidence) == 0 {
				t.Errorf("want %s with %q in its fix, got %+v", c.want, c.fix, problems)
			}
		})
	}
}

func TestPlacementNeedsOnlyALoad(t *testing.T) {
	for gpuLayers, want := range map[int][]Code{0: {CPUFallback}, 20: {PartialOffload}, 33: nil} {
		load := timing.Event{Kind: timing.Loaded, Model: "chat", Layers: 33, GPULayers: gpuLayers, GPUExpected: true}
		var got []Code
		for _, f := range Diagnose([]timing.History{{Server: timing.Evenpace, Events: []timing.Event{load}}}).Findings {
			got = append(got, f.Code)
		}
		if !slices.Equal(got, want) {
			t.Errorf("%d layers: got %q, want %q", gpuLayers, got, want)
		}
	}
}

func TestEveryCodeIsExplained(t *testing.T) {
	source, err := os.ReadFile("finding.go")
	if err != nil {
		t.Fatal(err)
	}
	manual, err := os.ReadFile(testkit.RepoPath("docs/findings.md"))
	if err != nil {
		t.Fatal(err)
	}
	codes := regexp.MustCompile(`Code = "(.+)"`).FindAllStringSubmatch(string(source), -1)
	if len(codes) == 0 {
		t.Fatal("finding.go declares no codes")
	}
	for _, code := range codes {
		if !strings.Contains(string(manual), "### "+code[1]) {
			t.Errorf("docs/findings.md has no section on %s", code[1])
		}
	}
}

// BenchmarkOwnHistory is what the dashboard does every few seconds.
func BenchmarkOwnHistory(b *testing.B) {
	histories := []timing.History{ownHistory(2048, func(int, *timing.Record, *timing.History) {})}
	for b.Loop() {
		Diagnose(histories)
	}
}
