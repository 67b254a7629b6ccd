package logread

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"
	"unicode"

	"github.com/evenpace/evenpace/internal/observe/timing"
	"github.com/evenpace/evenpace/internal/testkit/testlog"
)

// Package doctor tests the readers together with the rules.

func read(t *testing.T, text string) timing.History {
	t.Helper()
	log, err := Read(strings.NewReader(text))
	if err != nil || len(log.Histories) != 1 {
		t.Fatalf("got %d histories and %v", len(log.Histories), err)
	}
	return log.Histories[0]
}

func TestPatterns(t *testing.T) {
	p := compile(`took "%d %w" *in %d`)
	for text, want := range map[string]string{
		`it took "2.5 ms" for alice in 7`:           `took "2.5 ms" … in 7`,
		"took \\\"1,024\n /home/alice/x\\\" | in 7": `took "1,024 x" … in 7`,
		"took\u00a0“-1 a<b>” in 7":                  `took "-1 ab" … in 7`,
		`took "soon ms" in 7`:                       "",
		`took "2 ms" in`:                            "",
	} {
		got := ""
		if m, ok := p.find([]byte(text)); ok {
			got = m.excerpt()
		}
		if got != want {
			t.Errorf("%q: got %q, want %q", text, got, want)
		}
	}
}

func TestNumbers(t *testing.T) {
	for text, want := range map[string]float64{"7": 7, "-1": -1, "2.50": 2.5, "2,50": 2.5, "1,001,532": 1001532, "1,024.5": 1024.5} {
		if got := parseNumber([]byte(text)); got != want || numberEnd([]byte(text+", 9"), 0) != len(text) {
			t.Errorf("%q: got %v", text, got)
		}
	}
}

func TestDurations(t *testing.T) {
	for _, want := range []time.Duration{0, 900, 850 * time.Microsecond, 12500 * time.Microsecond, 4512300 * time.Microsecond, 108 * time.Second, 2 * time.Hour} {
		for _, text := range []string{want.String(), strings.ReplaceAll(want.String(), "µ", "┬╡")} {
			if got, ok := goDuration([]byte(text)); !ok || got != want {
				t.Errorf("%q: got %v", text, got)
			}
		}
	}
}

func TestWaitingIsToldFromWorking(t *testing.T) {
	l := testlog.New(1)
	l.OllamaBoot("NVIDIA L4")
	l.OllamaLoad(testlog.Load{Model: 'a', Window: 2048, Slots: 2, GPULayers: 33, Seconds: 20})
	// Four arrive together, and two slots take 10 s over each pair.
	for pair := range 2 {
		l.Wait(10)
		for slot := range 2 {
			l.Gin(200, float64(30+10*pair)+0.0001*float64(slot), "POST", "/api/chat")
		}
	}
	var got []string
	for _, r := range read(t, l.String()).Access {
		got = append(got, fmt.Sprint(r.Load.Round(time.Second), " ", r.Queue.Round(time.Second)))
	}
	if want := []string{"20s 0s", "20s 0s", "20s 10s", "20s 10s"}; !slices.Equal(got, want) {
		t.Errorf("load and queue: got %q, want %q", got, want)
	}
}

func TestOverlapWithoutAClock(t *testing.T) {
	history := read(t, `
slot launch_slot_: id  0 | task 1 | processing task
slot launch_slot_: id  1 | task 5 | processing task
slot print_timing: id  1 | task 5 |
prompt eval time =    1000.00 ms /    40 tokens
       eval time =    4000.00 ms /    20 tokens
slot      release: id  1 | task 5 | stop processing: n_past = 119, truncated = 0
slot print_timing: id  0 | task 1 |
prompt eval time =       0.00 ms /     1 tokens
       eval time =   20000.00 ms /   200 tokens
slot      release: id  0 | task 1 | stop processing: n_past = 200, truncated = 0`)
	short, long := history.Records[0], history.Records[1]
	if short.Concurrency != 2 || long.Concurrency != 1.25 || long.Logged.BesidePrompts != time.Second ||
		short.PromptTokens != 100 || short.CachedTokens != 60 {
		t.Errorf("got %+v and %+v", short, long)
	}
}

func TestReleaseBeforeTimings(t *testing.T) {
	history := read(t, `
slot launch_slot_: id  0 | task 1 | processing task
slot      release: id  0 | task 1 | stop processing: n_past = 8, truncated = 0
slot launch_slot_: id  0 | task 3 | processing task
slot      release: id  0 | task 3 | stop processing: n_past = 119, truncated = 0
slot print_timing: id  0 | task 3 |
prompt eval time =    1000.00 ms /    40 tokens
       eval time =    4000.00 ms /    20 tokens`)
	if r := history.Records[len(history.Records)-1]; history.Requests != 2 || r.PromptTokens != 100 || r.AnswerTokens != 20 {
		t.Errorf("got %d requests, the last %+v", history.Requests, r)
	}
}

func TestNothingIsLostAtTheWindowsEdge(t *testing.T) {
	l := testlog.New(1)
	const requests = 9000
	for i := range requests {
		l.Wait(2)
		l.Gin(200, l.About(1), "POST", "/api/chat")
		l.WriteString(strings.Repeat("x", i%7))
	}
	access := read(t, l.String()).Access
	if len(access) != requests || access[requests-1].Logged.Line != requests {
		t.Errorf("got %d requests, the last on line %d", len(access), access[len(access)-1].Logged.Line)
	}
	if got := read(t, strings.ReplaceAll(l.String(), "\n", " ")).Requests; got != requests {
		t.Errorf("in one line, got %d requests", got)
	}
}

func TestAThinSampleIsEvenAndAddsUp(t *testing.T) {
	const total, limit = 200_000, 4096
	var s sample[timing.LoggedRecord]
	for i := range total {
		s.add(&timing.LoggedRecord{Line: i}, limit)
	}
	kept := s.values(func(r *timing.LoggedRecord) *timing.Weight { return &r.Weight })
	sum := 0
	early := 0
	for _, r := range kept {
		sum += r.Weight.Count()
		if r.Line < total/2 {
			early++
		}
	}
	if len(kept) > limit || sum != total || early < len(kept)/3 || early > len(kept)*2/3 {
		t.Errorf("kept %d, %d of them early, weighing %d", len(kept), early, sum)
	}
}

// FuzzRead is quicker than FuzzDoctor, which goes on to the rules and reports.
func FuzzRead(f *testing.F) {
	fill := strings.NewReplacer("%d", "12", "%w", "GiB", "*", "")
	for _, bucket := range phrases().buckets {
		for _, p := range bucket {
			f.Add(`time=2026-03-04T09:00:00.000Z msg="starting runner" cmd="--model m" | task 12 | ` + fill.Replace(p.text) + ` 2.5s | POST "/api/chat"`)
		}
	}
	f.Add("GPU 00000000:01:00.0\nLicense Status : Unlicensed\n")
	f.Add(`{"log":"a | \u001b[0m{\"event\":\"RESULT\",\"name\":\"x\"}\n"}`)
	f.Fuzz(func(t *testing.T, text string) {
		log, _ := Read(strings.NewReader(text))
		for _, history := range log.Histories {
			for _, e := range history.Events {
				if e.Duration < 0 || strings.ContainsFunc(e.Model+e.Logged.Text, unicode.IsControl) {
					t.Errorf("a bad event: %+v", e)
				}
			}
		}
	})
}
