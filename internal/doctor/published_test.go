package doctor

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/evenpace/evenpace/internal/observe/diagnose"
	"github.com/evenpace/evenpace/internal/testkit"
)

// reading is what a report must and must not say.
type reading struct {
	verdict  diagnose.Verdict
	requests int    // unchecked if zero
	problems string // codes above info, all of them
	notes    string // codes that must be there at info
	says     string // in some summary
}

func (want reading) check(t *testing.T, got Result) {
	t.Helper()
	var problems, notes []string
	var summaries string
	for _, f := range got.Findings {
		summaries += f.Summary + "\n"
		if f.Problem() {
			problems = append(problems, string(f.Code))
		} else {
			notes = append(notes, string(f.Code))
		}
		if len(f.Evidence) == 0 || f.Fix == "" {
			t.Errorf("%s lacks evidence or a fix", f.Code)
		}
	}
	slices.Sort(problems)
	if want.verdict == "" {
		want.verdict = diagnose.Problems
	}
	if got.Verdict != want.verdict || strings.Join(problems, " ") != want.problems {
		t.Errorf("got %s with %q, want %s with %q\n%s", got.Verdict, problems, want.verdict, want.problems, summaries)
	}
	for code := range strings.FieldsSeq(want.notes) {
		if !slices.Contains(notes, code) {
			t.Errorf("no note of %s among %q", code, notes)
		}
	}
	if want.requests > 0 && got.Requests != want.requests {
		t.Errorf("got %d requests, want %d", got.Requests, want.requests)
	}
	if !strings.Contains(summaries, want.says) {
		t.Errorf("no summary says %q:\n%s", want.says, summaries)
	}
}

// published has model-labelled readings of logs that their users published.
// The logs are not part of the repository.
var published = map[string]reading{
	"ollama-ipex-slowdown.log":    {requests: 576, problems: "progressive-slowdown queueing", says: "little by little"},
	"jan-nitro.log":               {requests: 19, problems: "abandoned-work cache-miss erratic-speed", says: "8 times"},
	"llama-cpp-python-chat.log":   {verdict: diagnose.Healthy, requests: 7},
	"ollama-compose-one-line.log": {requests: 2, problems: "partial-offload reload-thrash slow-load", says: "28 of 29"},
	"ollama-ctx-excerpt.log":      {problems: "reload-thrash", says: "num_ctx 8192 → 2048"},
	"vllm-standby-idle.log":       {verdict: diagnose.Healthy, requests: 1, notes: "idle-resident log-noise", says: "29,591"},
	"profile-suite.jsonl":         {verdict: diagnose.Healthy, requests: 19},
	"ollama-vram-shrank.log":      {problems: "idle-reload partial-offload prompt-truncated slow-load", says: "43 of 65"},
	"ollama-metal-many-loads.log": {problems: "idle-reload prompt-truncated", says: "37 times"},
	"ollama-0.31-arm.log":         {problems: "erratic-speed idle-reload"},
	"ollama-cpu-creep.log":        {problems: "idle-reload"},
	"ollama-powershell-utf16.log": {verdict: diagnose.Inconclusive},
	"ollama-codepage.log":         {verdict: diagnose.Inconclusive, requests: 4},
	"llama-server-long-chat.log":  {verdict: diagnose.Healthy, notes: "context-growth"},
	"llama-server-four-slots.log": {problems: "contention"},
	"llama-server-current.log":    {verdict: diagnose.Healthy},
	"vllm-load-test.log":          {problems: "queueing", says: "up to 59"},
	"vllm-long-prompt.log":        {verdict: diagnose.Healthy},
	"nvidia-smi-q.txt":            {verdict: diagnose.Healthy},
}

func publishedLog(t *testing.T, name string) string {
	t.Helper()
	folder := testkit.SharedPath("logs")
	if _, err := os.Stat(folder); err != nil {
		t.Skip("the published logs are not beside the repository")
	}
	text, err := os.ReadFile(filepath.Join(folder, name))
	if err != nil {
		t.Fatal(err)
	}
	return string(text)
}

func diagnoseText(t *testing.T, logs ...string) Result {
	t.Helper()
	var e Examination
	for _, log := range logs {
		if err := e.Add("test.log", strings.NewReader(log)); err != nil {
			t.Fatal(err)
		}
	}
	return e.Result()
}

func TestPublishedLogs(t *testing.T) {
	for name, want := range published {
		t.Run(name, func(t *testing.T) { want.check(t, diagnoseText(t, publishedLog(t, name))) })
	}
}
