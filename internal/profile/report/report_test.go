package report_test

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"math"
	"math/rand/v2"
	"os"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/evenpace/evenpace/internal/profile/report"
	"github.com/evenpace/evenpace/internal/profile/results"
	"github.com/evenpace/evenpace/internal/testkit"
)

func mustReport(t *testing.T, events ...results.Event) report.Report {
	t.Helper()
	r, err := report.New(results.File{Events: events})
	if err != nil {
		t.Fatal(err)
	}
	return r
}

func result(name string, firstToken float64) results.Event {
	return results.Event{Kind: results.Finished, Request: &results.Request{Name: name}, Result: &results.Result{Correct: true, FirstToken: &firstToken}}
}

func shorts(firstTokens ...float64) (events []results.Event) {
	for i, seconds := range firstTokens {
		events = append(events, result(fmt.Sprint("short-", i), seconds))
	}
	return events
}

func TestARealRunOnVLLM(t *testing.T) {
	file, err := results.ReadFile(testkit.SharedPath("logs/profile-suite.jsonl"))
	if errors.Is(err, fs.ErrNotExist) {
		t.Skip("../shared/logs is absent")
	} else if err != nil {
		t.Fatal(err)
	}
	r := mustReport(t, file.Events...)
	var got []string
	for _, c := range r.Cases[2:] {
		got = append(got, fmt.Sprintf("%s %d %.3f %.2f", c.Name, c.Runs, *c.FirstToken, *c.CachedShare))
	}
	want := []string{"prefill-8192 3 3.788 0.00", "reuse-8192 3 0.880 0.78", "prefill-32768 3 15.416 0.00", "reuse-32768 3 1.368 0.93"}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Error(diff)
	}
	if r.Summary() != "Passed: 19 of 19 answers correct" || len(r.Traced) != 3 || len(r.Notes) != 1 || !strings.Contains(r.Notes[0], "4 of 6 pairs") {
		t.Error(r.Summary(), r.Traced, r.Notes)
	}
}

func TestAFailedRequestIsNoSpeed(t *testing.T) {
	events := shorts(1, 3, 0.001)
	events[2].Error = "the stream broke"
	events[2].Correct = false
	r := mustReport(t, events...)
	if c := r.Cases[0]; *c.FirstToken != 2 || c.Runs != 3 || c.Failed != 1 || c.DecodeRate != nil || r.Outcome != report.Incomplete {
		t.Errorf("%+v, %s", c, r.Outcome)
	}
}

func TestJoinedFiles(t *testing.T) {
	load := func(end float64) results.Event {
		e := result("load-1-0", 1)
		e.Scenario = "load"
		e.Concurrency = 1
		e.Time = end
		e.Elapsed = 2
		e.Usage.CompletionTokens = 100
		return e
	}
	r := mustReport(t, load(10), results.Event{Kind: results.Failed}, load(5000), results.Event{Kind: results.Passed})
	if *r.Load[0].Throughput != 50 || r.Outcome != report.Fail {
		t.Errorf("%v tokens/s, %s", *r.Load[0].Throughput, r.Outcome)
	}

	file := results.File{Events: shorts(1, 2)}
	file.Events[1].Label = "b"
	if _, err := report.New(file); err == nil {
		t.Error("two labels were pooled")
	}
	if one, err := report.Select(file, "b"); err != nil || *mustReport(t, one.Events...).Cases[0].FirstToken != 2 {
		t.Error(one, err)
	}
}

func TestACutPromptIsPointedOut(t *testing.T) {
	cut := result("prefill-8192-0", 1)
	cut.Preflight = 8100
	cut.Usage.PromptTokens = 4096
	if notes := mustReport(t, cut).Notes; !strings.Contains(fmt.Sprint(notes), "cut the prompt") {
		t.Error(notes)
	}
}

func compare(t *testing.T, a, b []float64) report.Difference {
	t.Helper()
	c, err := report.Compare(mustReport(t, shorts(a...)...), mustReport(t, shorts(b...)...))
	if err != nil {
		t.Fatal(err)
	}
	return c.Cases[0]
}

func TestVerdicts(t *testing.T) {
	for want, b := range map[report.Verdict][]float64{
		report.Better: {0.5, 0.52, 0.49}, report.Worse: {2, 2.1, 1.9}, report.WithinNoise: {0.9, 1.6, 1.2}, report.TooFewRuns: {9},
	} {
		if d := compare(t, []float64{1, 1.05, 0.95}, b); d.Verdict != want {
			t.Errorf("%v: %+v", b, d)
		}
	}
	if _, err := report.Compare(mustReport(t, shorts(1)...), mustReport(t, result("soak-0", 1))); err == nil {
		t.Error("runs with nothing in common were compared")
	}
}

func TestIntervalsHoldTheTrueRatio(t *testing.T) {
	const trials, ratio = 2000, 1.3
	random := rand.New(rand.NewPCG(1, 2))
	noisy := func(seconds float64) (runs []float64) {
		for range 3 {
			runs = append(runs, seconds*math.Exp(0.2*random.NormFloat64()))
		}
		return runs
	}
	held := 0.0
	for range trials {
		if d := compare(t, noisy(1), noisy(ratio)); *d.Low <= ratio && ratio <= *d.High {
			held++
		}
	}
	if share := held / trials; share < 0.94 || share > 0.98 {
		t.Errorf("a 95%% interval held it in %.3f of trials", share)
	}
}

func TestThePageStandsAlone(t *testing.T) {
	events := append(shorts(1, 2), result("prefill-64-0", 3))
	for i := range events {
		events[i].Label = "<script>"
		events[i].Content = "a private answer"
	}
	var page strings.Builder
	if err := mustReport(t, events...).WriteHTML(&page); err != nil {
		t.Fatal(err)
	}
	for text, want := range map[string]bool{"1.500 s": true, "<rect": true, "<script": false, "src=": false, "private": false} {
		if strings.Contains(page.String(), text) != want {
			t.Errorf("has %q: %v", text, !want)
		}
	}
}

// Whatever can be read can be reported, in every form.
func FuzzReport(f *testing.F) {
	sample, err := os.ReadFile("../results/testdata/v1.jsonl")
	if err != nil {
		f.Fatal(err)
	}
	f.Add(sample)
	f.Add([]byte(`{"event":"RESULT","name":"soak-0","scenario":"load","correct":true,"ttft_s":0,"decode_tps_approx":-1,"gaps_ms":[0]}`))
	f.Fuzz(func(t *testing.T, text []byte) {
		file, err := results.Read(bytes.NewReader(text))
		if err != nil {
			return
		}
		r, err := report.New(file)
		if err != nil {
			return
		}
		comparison, _ := report.Compare(r, r)
		_, err = json.Marshal([]any{r, comparison, comparison.Table()})
		if err := errors.Join(err, r.WriteHTML(io.Discard)); err != nil {
			t.Error(err)
		}
	})
}
