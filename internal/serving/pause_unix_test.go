//go:build unix

package serving_test

import (
	"context"
	"encoding/json"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/evenpace/evenpace/internal/config"
	"github.com/evenpace/evenpace/internal/infer"
	"github.com/evenpace/evenpace/internal/models/catalog"
	"github.com/evenpace/evenpace/internal/observe/timing"
	"github.com/evenpace/evenpace/internal/testkit/testengine"
	"github.com/evenpace/evenpace/internal/testkit/testmodel"
)

var (
	textSchema = json.RawMessage(`{"type":"object","properties":{"text":{"type":"string"}},"required":["text"]}`)
	writeTool  = []infer.Tool{{Name: "write", Parameters: textSchema}}
)

// thinker is a model that reasons until its budget ends, and then talks for ever.
func thinker(t *testing.T, kind testmodel.Kind, changes ...func(*config.Settings)) *rig {
	r := newRig(t, kind, changes...)
	r.Add(t, "m", testmodel.New(t, testmodel.Spec{Kind: kind, Template: testmodel.ThinkingTemplate}))
	return r
}

// agent is a request with tools that thinks for that many tokens.
func agent(budget, maxTokens int, turns ...string) *infer.Request {
	req := chat(maxTokens, turns...)
	req.Tools = writeTool
	req.Think = infer.Think{}
	req.Options.ThinkingBudget = &budget
	return req
}

// wholeAgentAnswer checks that each token came once. The line break that opens
// the thought is charged to its budget, and the tag that closes it is a token.
func wholeAgentAnswer(t *testing.T, got reply, budget, tokens int) {
	t.Helper()
	thought, said := len(strings.Fields(got.reasoning)), len(strings.Fields(got.text))
	if got.err != nil || got.AnswerTokens != tokens || thought != budget-1 || got.ReasoningTokens != thought || thought+1+said != tokens {
		t.Errorf("%d words of thought, counted as %d, and %d of text, %v: %+v", thought, got.ReasoningTokens, said, got.err, got.record)
	}
}

func TestAnAgentsAnswerGoesOnAsItsWindowGrows(t *testing.T) {
	eachKind(t, func(t *testing.T, kind testmodel.Kind) {
		// The window ends once inside the reasoning, and once inside the text.
		req := agent(700, 1700, words(1, 200))
		r := thinker(t, kind, window(1024))
		got := r.ask(req)
		wholeAgentAnswer(t, got, 700, 1700)
		if status := r.status("m"); status.Starts != 3 || got.record.PauseReason != timing.Grown {
			t.Errorf("%+v in %+v", got.record, status)
		}
		if want := thinker(t, kind).ask(agent(700, 690, words(1, 200))); !strings.HasPrefix(got.reasoning, want.reasoning) {
			t.Error("it went on otherwise than in a large window")
		}
		// Most templates leave the reasoning out of the next turn.
		next := agent(5, 10, words(1, 200), "Done.", "more")
		if cached := r.ask(next).CachedTokens; cached < got.PromptTokens-20 {
			t.Errorf("the next turn had %d of %d tokens cached", cached, got.PromptTokens)
		}
	})
}

func TestAnAnswerWithNoLimitEndsAtTheLargestWindow(t *testing.T) {
	t.Parallel()
	r := thinker(t, testmodel.Llama, window(512), func(s *config.Settings) { s.MaxContextLength = 2000 })
	req := agent(10, -1, "hi")
	req.Options.Temperature = new(1.0)
	got := r.ask(req)
	if size := got.PromptTokens + got.AnswerTokens; size < 1990 || size > 2000 || got.Finish != infer.FinishLength {
		t.Errorf("%+v", got.record)
	}
	if err := r.try(t.Context(), chat(1, words(1, 2100)), nil).err; err == nil || !strings.Contains(err.Error(), "max_context_length") {
		t.Errorf("a longer prompt: %v", err)
	}
	r.unload("m")
	if length := r.Service.ContextLength(t.Context(), "m"); length != 2000 {
		t.Errorf("its length is given as %d", length)
	}
}

func TestAToolCallComesOnceAndWhole(t *testing.T) {
	// Different words, since a scripted model says each piece once.
	var inside []string
	for _, word := range strings.Fields(words(1, 200)) {
		if word = " " + word; len(inside) < 70 && !slices.Contains(inside, word) {
			inside = append(inside, word)
		}
	}
	script := slices.Concat(inside[:10], []string{"<tool_call>", "\n" + `{"name": "write", "arguments": {"text": "`}, inside[10:], []string{`"}}` + "\n", "</tool_call>"})
	want := `{"text": "` + strings.Join(inside[10:], "") + `"}`

	for name, size := range map[string]int{"as the window grows inside it": 262, "when the engine dies before it": 1024} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := newRig(t, testmodel.Llama, window(size))
			r.Add(t, "m", testmodel.New(t, testmodel.Spec{Answer: script, Layers: 40}))
			req := chat(-1, "hi")
			req.Tools = writeTool
			var each func(int)
			if size == 1024 {
				each = r.signalAt(10, syscall.SIGKILL)
			}
			got := r.try(t.Context(), req, each)
			if got.err != nil || len(got.calls) != 1 || got.calls[0].Arguments != want || got.Finish != infer.FinishToolCalls {
				t.Errorf("%+v, %v", got.calls, got.err)
			}
			if got.text != strings.Join(inside[:10], "") || got.AnswerTokens != len(script)+1 || r.status("m").Starts != 2 {
				t.Errorf("%q: %+v in %+v", got.text, got.record, r.status("m"))
			}
		})
	}
}

func TestAnAgentsAnswerGoesOnAfterItsEngineIsKilled(t *testing.T) {
	for name, at := range map[string]int{"in its reasoning": 20, "in its text": 320} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := thinker(t, testmodel.Qwen35)
			got := r.try(t.Context(), agent(300, 1200, "hi"), r.signalAt(at, syscall.SIGKILL))
			if wholeAgentAnswer(t, got, 300, 1200); got.record.Retries != 1 {
				t.Errorf("%+v", got.record)
			}
		})
	}
	t.Run("in a format", func(t *testing.T) {
		t.Parallel()
		r := newRig(t, testmodel.Llama)
		req := chat(4000, "hi")
		req.Format = &infer.Format{Schema: json.RawMessage(hundredStrings)}
		got := r.try(t.Context(), req, r.signalAt(30, syscall.SIGKILL))
		if got.err != nil || !isHundredStrings(got.text) || got.record.Retries != 1 {
			t.Errorf("%v: %q", got.err, got.text)
		}
	})
}

// endless starts answers that last until the test has what it needs of them.
func (r *rig) endless(n int) (stop func() []reply) {
	ctx, leave := context.WithCancel(r.t.Context())
	var running []<-chan reply
	for i := range n {
		req := agent(30000, 30000, words(i+1, 200))
		req.Options.Temperature = new(1.0)
		running = append(running, r.start(ctx, req, nil))
	}
	r.await("the long answers", "m", func(s infer.ModelStatus) bool {
		return s.Running+s.Waiting == n && s.KVUsed > 1600*min(n, s.Slots) && s.Slots > 0
	})
	return func() (replies []reply) {
		leave()
		for _, done := range running {
			got := <-done
			if got.record.Outcome != timing.Cancelled {
				r.t.Errorf("a long answer ended first, %v: %+v", got.err, got.record)
			}
			replies = append(replies, got)
		}
		return replies
	}
}

func TestNothingWaitsForALongAnswerToEnd(t *testing.T) {
	oneModel := func(s *config.Settings) { s.MaxLoadedModels = 1 }
	for name, disturb := range map[string]func(*testing.T, *rig){
		"a short request":  func(*testing.T, *rig) {},
		"a larger prompt":  func(_ *testing.T, r *rig) { r.ask(chat(1, words(9, 9000))) },
		"an unload":        func(_ *testing.T, r *rig) { r.unload("m") },
		"a replaced model": func(t *testing.T, r *rig) { r.Add(t, "m", testmodel.New(t, testmodel.Spec{Seed: 2})) },
		"another model": func(t *testing.T, r *rig) {
			r.Add(t, "other", testmodel.New(t, testmodel.Spec{Seed: 2}))
			r.ask(on("other", chat(1, "hi")))
		},
		"the watchdog": func(t *testing.T, r *rig) {
			if err := r.Service.Recycle(t.Context(), "m:latest", timing.Drift); err != nil {
				t.Error(err)
			}
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := thinker(t, testmodel.Llama, oneModel, func(s *config.Settings) { s.Parallel = 2 })
			stop := r.endless(3)
			disturb(t, r)
			r.ask(chat(4, "hi"))
			for _, got := range stop() {
				if words := len(strings.Fields(got.reasoning)); got.text != "" || words > got.AnswerTokens {
					t.Errorf("%d words and %q: %+v", words, got.text, got.record)
				}
			}
		})
	}
}

func TestASeededAnswerIsTheSameWhetherOrNotItsWindowGrows(t *testing.T) {
	eachKind(t, func(t *testing.T, kind testmodel.Kind) {
		if kind == testmodel.Gemma3 {
			t.Skip("the engine sums a sliding window in the order of its cells, which a restore changes")
		}
		req := agent(1100, 1260, words(1, 700))
		req.Options.Temperature, req.Options.Seed = new(1.0), new(7)
		r := thinker(t, kind, window(1024))
		grown := r.ask(req)
		if wholeAgentAnswer(t, grown, 1100, 1260); r.status("m").Starts < 2 {
			t.Errorf("the window never grew: %+v", r.status("m"))
		}
		want := strings.Fields(grown.reasoning + grown.text)
		for what, again := range map[string]reply{"the same server": r.ask(req), "a new one": thinker(t, kind).ask(req)} {
			for i, word := range strings.Fields(again.reasoning + again.text) {
				if word != want[i] {
					t.Errorf("on %s, it differs from word %d on", what, i)
					break
				}
			}
		}
	})
}

const goTemplate = `{{ range .Messages }}<|im_start|>{{ .Role }}
{{ if .Thinking }}<think>{{ .Thinking }}</think>{{ end }}{{ .Content }}<|im_end|>
{{ end }}<|im_start|>assistant
<think>`

func TestAModelsThinkingBudgetHoldsUnderAGoTemplateToo(t *testing.T) {
	t.Parallel()
	r := thinker(t, testmodel.Llama)
	spec := catalog.Spec{From: "m", Parameters: map[string]json.RawMessage{"thinking_budget": json.RawMessage("20")}}
	if _, err := r.Catalog.Create("brief", spec); err != nil {
		t.Fatal(err)
	}
	for _, template := range []string{"", goTemplate} {
		req := on("brief", chat(50, "hi"))
		req.Think, req.Template = infer.Think{}, template
		got := r.ask(req)
		if thought := len(strings.Fields(got.reasoning)); thought < 19 || thought > 20 || got.ReasoningTokens != thought || len(strings.Fields(got.text)) != 30 {
			t.Errorf("%q, counted as %d, then %q", got.reasoning, got.ReasoningTokens, got.text)
		}
	}
}

const hundredStrings = `{"type":"array","items":{"type":"string","maxLength":20},"minItems":100,"maxItems":100}`

func isHundredStrings(text string) bool {
	var items []string
	return json.Unmarshal([]byte(text), &items) == nil && len(items) == 100
}

func TestAModelThinksBeforeAFormatUnderAGoTemplate(t *testing.T) {
	t.Parallel()
	r := thinker(t, testmodel.Llama)
	req := agent(20, 4000, "hi")
	req.Tools, req.Template, req.Think.Enabled = nil, goTemplate, new(true)
	req.Format = &infer.Format{Schema: json.RawMessage(hundredStrings)}
	if got := r.ask(req); len(strings.Fields(got.reasoning)) != 20 || !isHundredStrings(got.text) {
		t.Errorf("%q, then %q", got.reasoning, got.text)
	}
}

func TestAnUnstreamedAnswerThatCannotBeContinuedBeginsAgain(t *testing.T) {
	testengine.Essential(t)
	t.Parallel()
	r := newRig(t, testmodel.Llama)
	req := chat(4000)
	req.Completion, req.Unstreamed = &infer.Completion{Text: "hi"}, true
	req.Format = &infer.Format{Schema: json.RawMessage(hundredStrings)}
	done := r.start(t.Context(), req, nil)
	r.await("the answer", "m", func(s infer.ModelStatus) bool { return s.KVUsed > 0 })
	r.signal(syscall.SIGKILL)
	if got := <-done; got.err != nil || !isHundredStrings(got.text) || got.record.Retries != 1 {
		t.Errorf("%q, %v: %+v", got.text, got.err, got.record)
	}
}
