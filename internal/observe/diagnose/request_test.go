package diagnose_test

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/evenpace/evenpace/internal/observe/diagnose"
	"github.com/evenpace/evenpace/internal/observe/timing"
)

// ordinaryRequest reads 40 new tokens and generates 101, at normal speed.
func ordinaryRequest(minute int) timing.Record {
	return timing.Record{
		ID: fmt.Sprint(minute), Model: "m", Start: time.Date(2026, 3, 1, 12, minute, 0, 0, time.UTC), Outcome: timing.Completed,
		Total: 2100 * time.Millisecond, Prompt: 100 * time.Millisecond, Answer: 2 * time.Second,
		NormalPrompt: 100 * time.Millisecond, NormalAnswer: 2 * time.Second,
		PromptTokens: 1520, CachedTokens: 1480, AnswerTokens: 101, Concurrency: 1,
	}
}

func TestExplain(t *testing.T) {
	during := func(r *timing.Record, kind timing.Kind) []timing.Event {
		return []timing.Event{{Kind: kind, Model: "m", At: r.Start.Add(time.Second)}}
	}
	for _, test := range []struct {
		name    string
		change  func(*timing.Record, *timing.History)
		codes   string
		summary string
	}{
		{"normal", func(*timing.Record, *timing.History) {}, "", "95% of the time went to generating 101 tokens, at normal speed."},
		{"no normal yet", func(r *timing.Record, _ *timing.History) { r.NormalAnswer = 0 }, "", "not known yet"},
		{"a long prompt is no fault", func(r *timing.Record, _ *timing.History) {
			r.CachedTokens = 0
			r.Prompt = 30 * time.Second
			r.NormalPrompt = 29 * time.Second
		}, "", "reading 1,520 tokens of the prompt, at normal speed"},
		{"changed system message", func(r *timing.Record, _ *timing.History) {
			r.CachedTokens = 12
			r.Prompt = 4 * time.Second
			r.NormalPrompt = 4 * time.Second
			r.RereadTokens = 1480
			r.Miss = timing.MissDiverged
			r.DivergedAt = 12
			r.DivergedIn = "system"
		}, "cache-miss", "1,480 tokens were read again: the prompt differs from the previous turn at token 12, inside the system message."},
		{"a template's last few tokens", func(r *timing.Record, _ *timing.History) {
			r.RereadTokens = 4
			r.Miss = timing.MissDiverged
		}, "", "normal speed"},
		{"truncation hides its cache miss", func(r *timing.Record, _ *timing.History) {
			r.CutTokens = 900
			r.CachedTokens = 0
			r.RereadTokens = 1400
			r.Miss = timing.MissTruncated
		}, "prompt-truncated", "900 tokens of it never reached the model, and 1,400 had to be read again"},
		{"standby", func(r *timing.Record, _ *timing.History) {
			r.Load = 3 * time.Second
			r.LoadReason = timing.Idle
		}, "idle-reload", "standby"},
		{"evicted", func(r *timing.Record, _ *timing.History) {
			r.Load = 3 * time.Second
			r.LoadReason = timing.Evicted
		}, "model-thrash", "another model"},
		{"queue", func(r *timing.Record, h *timing.History) {
			r.Queue = 5 * time.Second
			h.Records[9].Total = time.Hour
		}, "queueing", "while another request used the model"},
		{"room in the pool, not slots", func(r *timing.Record, _ *timing.History) {
			r.Queue = 5 * time.Second
			r.QueueReason = timing.KVPool
		}, "kv-pressure", "room in the KV pool"},
		{"answers that cannot be paused", func(r *timing.Record, _ *timing.History) {
			r.Queue = 5 * time.Second
			r.QueueReason = timing.Unpausable
		}, "queueing", "cannot be paused"},
		{"paused for others", func(r *timing.Record, _ *timing.History) {
			r.Queue = 5 * time.Second
			r.Paused = r.Queue
			r.PauseReason = timing.NoSlot
		}, "queueing", "paused for 5.0 s: there were more requests than slots"},
		{"paused for another model", func(r *timing.Record, _ *timing.History) {
			r.Queue = 5 * time.Second
			r.Paused = r.Queue
			r.PauseReason = timing.Evicted
		}, "model-thrash", "loaded again, because it had made room"},
		{"an answer that came back changed", func(r *timing.Record, _ *timing.History) {
			r.CachedTokens = 600
			r.RereadTokens = 900
			r.Miss = timing.MissRewritten
			r.Prompt = 3 * time.Second
			r.NormalPrompt = r.Prompt
		}, "cache-miss", "another form"},
		{"a prompt that shared the engine is not a slow one", func(r *timing.Record, _ *timing.History) {
			r.Prompt = time.Second
			r.PromptShared = true
		}, "", "generating"},
		{"crash", func(r *timing.Record, h *timing.History) {
			r.Recovery = time.Second
			r.Retries = 1
			r.Load = time.Second
			r.LoadReason = timing.Crash
			h.Events = during(r, timing.Crashed)
		}, "engine-crash", "crashed under this request; it was replaced"},
		{"stall", func(r *timing.Record, h *timing.History) {
			r.Outcome = timing.Failed
			h.Events = during(r, timing.Stalled)
		}, "stalled", "ended with an error"},
		{"an earlier crash is not the cause", func(r *timing.Record, h *timing.History) {
			r.Outcome = timing.Failed
			h.Events = during(&h.Records[0], timing.Crashed)
		}, "", "It failed"},
		{"shared with a prompt", func(r *timing.Record, _ *timing.History) {
			r.Answer = 6 * time.Second
			r.Shared = 4200 * time.Millisecond
			r.SharedTokens = 10
		}, "prefill-starves-decode", "lost 4"},
		{"concurrency at its normal speed", func(r *timing.Record, _ *timing.History) {
			r.Concurrency = 4
			r.Answer = 5 * time.Second
			r.NormalAnswer = 5 * time.Second
		}, "contention", "20 tokens a second; alone they run at 50"},
		{"slow once", func(r *timing.Record, _ *timing.History) { r.Answer *= 2 }, "erratic-speed", "25 tokens a second, where 50 is normal"},
		{"slow for a while", func(r *timing.Record, h *timing.History) {
			r.Answer *= 2
			for i := range h.Records {
				h.Records[i].Answer *= 2
			}
		}, "progressive-slowdown", "slow too"},
		{"on the CPU", func(_ *timing.Record, h *timing.History) {
			h.Events = []timing.Event{{Kind: timing.Loaded, Model: "m", GPUExpected: true, Layers: 33}}
		}, "cpu-fallback", "CPU"},
		{"repeating", func(r *timing.Record, _ *timing.History) { r.Outcome = timing.Repeating }, "runaway-generation", "repeated itself"},
		{"cancelled", func(r *timing.Record, _ *timing.History) { r.Outcome = timing.Cancelled }, "", "The client left"},
	} {
		t.Run(test.name, func(t *testing.T) {
			r := ordinaryRequest(10)
			history := timing.History{Server: timing.Evenpace}
			for minute := range 10 {
				history.Records = append(history.Records, ordinaryRequest(minute))
			}
			test.change(&r, &history)
			r.Total = r.Queue + r.Load + r.Prompt + r.Answer + r.Recovery
			e := diagnose.Explain(r, history)
			var codes []string
			for _, f := range e.Findings {
				codes = append(codes, string(f.Code))
			}
			if strings.Join(codes, " ") != test.codes || !strings.Contains(e.Summary, test.summary) {
				t.Errorf("findings %v: %s", codes, e.Summary)
			}
		})
	}
}

func TestAnyRecordCanBeExplained(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		r := ordinaryRequest(1)
		for _, d := range []*time.Duration{&r.Total, &r.Queue, &r.Load, &r.Prompt, &r.Answer, &r.Shared, &r.NormalPrompt, &r.NormalAnswer} {
			*d = rapid.SampledFrom([]time.Duration{0, 1, time.Second, time.Hour}).Draw(t, "time")
		}
		for _, n := range []*int{&r.PromptTokens, &r.CachedTokens, &r.AnswerTokens, &r.SharedTokens, &r.RereadTokens, &r.CutTokens} {
			*n = rapid.SampledFrom([]int{0, 1, 100, 100_000}).Draw(t, "tokens")
		}
		r.Concurrency = rapid.Float64Range(0, 8).Draw(t, "concurrency")
		e := diagnose.Explain(r, timing.History{Records: []timing.Record{ordinaryRequest(0), r}})
		text, err := json.Marshal(e)
		garbled := slices.ContainsFunc([]string{"NaN", "Inf", "null"}, func(word string) bool { return strings.Contains(string(text), word) })
		if err != nil || garbled || e.Summary == "" {
			t.Fatalf("%s, %v", text, err)
		}
	})
}

func TestMoreSlotsAreAdvisedOnlyWhereOneWasLacking(t *testing.T) {
	for _, reason := range []timing.Reason{"", timing.NoSlot, timing.KVPool, timing.Unpausable} {
		r := ordinaryRequest(0)
		r.Queue, r.QueueReason = time.Second, reason
		fix := diagnose.Explain(r, timing.History{}).Findings[0].Fix
		if strings.Contains(fix, "EVENPACE_PARALLEL") != (reason == timing.NoSlot) {
			t.Errorf("after a wait for %q: %s", reason, fix)
		}
	}
}
