package results_test

import (
	"bytes"
	"errors"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	"golang.org/x/text/encoding/unicode"

	"github.com/evenpace/evenpace/internal/observe/timing"
	"github.com/evenpace/evenpace/internal/profile/results"
)

func sample(t testing.TB) string {
	text, err := os.ReadFile("testdata/v1.jsonl")
	if err != nil {
		t.Fatal(err)
	}
	return string(text)
}

func read(t *testing.T, text string) results.File {
	t.Helper()
	file, err := results.Read(strings.NewReader(text))
	if err != nil {
		t.Fatal(err)
	}
	return file
}

func TestVersion1IsReadAndWrittenWhole(t *testing.T) {
	var written bytes.Buffer
	for _, event := range read(t, sample(t)).Events {
		if err := results.Write(&written, event); err != nil {
			t.Fatal(err)
		}
	}
	if diff := cmp.Diff(sample(t), written.String()); diff != "" {
		t.Error(diff)
	}
}

func TestFilesAsPeopleSaveThem(t *testing.T) {
	text := sample(t)
	utf16, _ := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(text)
	for name, saved := range map[string]string{
		"CRLF and a BOM": "\ufeff" + strings.ReplaceAll(text, "\n", "\r\n"),
		"CR":             strings.ReplaceAll(text, "\n", "\r"),
		"UTF-16":         utf16,
		"a web page":     "40 lines\n{ not JSON\n" + strings.ReplaceAll(text, "\n", "\n|\n"),
		"quoted":         "> " + strings.ReplaceAll(text, "\n", " |\n> "),
	} {
		if diff := cmp.Diff(read(t, text), read(t, saved), cmpopts.IgnoreFields(results.Event{}, "Line")); diff != "" {
			t.Error(name, diff)
		}
	}
}

func TestALastLineCutShort(t *testing.T) {
	whole, cut := read(t, sample(t)), read(t, sample(t)[:len(sample(t))-20])
	if last := len(whole.Events); len(cut.Events) != last-1 || !cmp.Equal(cut.Damaged, []int{last}) {
		t.Errorf("%d events, damaged %v", len(cut.Events), cut.Damaged)
	}
}

func TestRefusals(t *testing.T) {
	for _, newer := range []string{`{"event":"PROFILE_SUITE_PASS","version":2}`, `{"time":"noon","event":"NEW","version":2}`} {
		if _, err := results.Read(strings.NewReader(sample(t) + newer)); err == nil || !strings.Contains(err.Error(), "upgrade") {
			t.Errorf("%s: %v", newer, err)
		}
	}
	for _, other := range []string{"", "text", `{"event":"RESULT"}`, `{"event":"login","name":"x"}`} {
		if _, err := results.Read(strings.NewReader(other)); !errors.Is(err, results.ErrNoEvents) {
			t.Errorf("%q: %v", other, err)
		}
	}
}

func TestHistory(t *testing.T) {
	file := read(t, `
{"label":"a","time":100,"event":"RESULT","name":"soak-3","model":"m","concurrency":2,"finish_reason":"length","ttft_s":1.5,"load_s":1,"elapsed_s":4,"decode_tps_approx":10,"usage":{"prompt_tokens":80,"completion_tokens":21},"metrics_delta":{"vllm:prefix_cache_queries_total":80,"vllm:prefix_cache_hits_total":64}}`)
	want := timing.History{Server: timing.Endpoint, Records: []timing.Record{{
		ID: "soak-3", Model: "m", Setup: "a", Start: time.Unix(96, 0), Total: 4 * time.Second,
		FirstToken: 1500 * time.Millisecond, Load: time.Second, Prompt: 500 * time.Millisecond, Answer: 2 * time.Second,
		PromptTokens: 80, CachedTokens: 64, AnswerTokens: 21, Concurrency: 2, Outcome: timing.Limited, Logged: timing.LoggedRecord{Line: 2},
	}}}
	if diff := cmp.Diff(want, file.History()); diff != "" {
		t.Error(diff)
	}
	file.Events[0].MetricsDelta[results.CacheQueries] = 500
	if _, known := file.Events[0].CachedTokens(); known {
		t.Error("counters that others moved too were taken for this request's")
	}
}
