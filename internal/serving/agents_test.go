package serving_test

import (
	"context"
	"strings"
	"testing"

	"github.com/evenpace/evenpace/internal/config"
	"github.com/evenpace/evenpace/internal/infer"
	"github.com/evenpace/evenpace/internal/observe/timing"
	"github.com/evenpace/evenpace/internal/testkit/testmodel"
)

func withTools(req *infer.Request) *infer.Request {
	req.Tools = []infer.Tool{{Name: "read"}}
	req.Think = infer.Think{}
	return req
}

func TestAnAnswerBesideToolsIsNotReadAgain(t *testing.T) {
	eachKind(t, func(t *testing.T, kind testmodel.Kind) {
		r, cold := newRig(t, kind), newOracle(t, kind)
		turns := []string{words(1, 300)}
		for _, standby := range []bool{false, true} {
			first := r.ask(withTools(chat(400, turns...)))
			if standby {
				r.unload("m")
			}
			turns = append(turns, " "+first.text, words(2, 300)) // the parser trims the space that random models begin with
			next := cold.check(r, "the next turn", withTools(chat(1, turns...)))
			if want := first.PromptTokens + 399; next.CachedTokens < want || next.record.Miss != "" {
				t.Errorf("standby %v: %d tokens were cached, not %d: %+v", standby, next.CachedTokens, want, next.record)
			}
		}
	})
}

func TestTheRecordSeesAnAnswerThatCameBackChanged(t *testing.T) {
	t.Parallel()
	r := newRig(t, testmodel.Llama)
	first := r.ask(withTools(chat(400, words(1, 300))))
	got := r.ask(withTools(chat(1, words(1, 300), "Well: "+first.text, "more"))).record
	if got.Miss != timing.MissRewritten || got.RereadTokens < 380 {
		t.Errorf("%+v", got)
	}
}

func TestAFirstRequestIsNoOtherClientsChangedPrompt(t *testing.T) {
	t.Parallel()
	r := newRig(t, testmodel.Llama)
	r.ask(withSystem(words(1, 50), chat(1, words(3, 600))))
	if got := r.ask(withSystem(words(2, 50), chat(1, words(3, 600)))).record; got.Miss != "" {
		t.Errorf("%+v", got)
	}
}

func TestAFirstLargeRequestLoadsOnce(t *testing.T) {
	t.Parallel()
	r := newRig(t, testmodel.Llama, window(1024))
	r.ask(withTools(chat(4, words(1, 3000))))
	if status := r.status("m"); status.Starts != 1 {
		t.Errorf("%+v", status)
	}
}

func TestAnAbandonedPromptKeepsNoWindow(t *testing.T) {
	t.Parallel()
	r := newRig(t, testmodel.Gemma3, window(1024))
	ctx, leave := context.WithCancel(t.Context())
	long := r.start(ctx, chat(1, words(1, 30000)), nil)
	r.await("the long prompt", "m", func(s infer.ModelStatus) bool { return s.KVUsed > 30000 })
	leave()
	<-long
	r.unload("m")
	if r.ask(chat(1, "hi")); r.status("m").Window != 1024 {
		t.Errorf("%+v", r.status("m"))
	}
}

func TestARememberedWindowEvictsNobody(t *testing.T) {
	t.Parallel()
	sizes := newRig(t, testmodel.Llama, window(1024))
	sizes.ask(chat(1, "hi"))
	small := sizes.status("m").RAMBytes
	sizes.ask(chat(1, words(1, 5000)))
	large := sizes.status("m").RAMBytes

	r := newRig(t, testmodel.Llama, window(1024), func(s *config.Settings) { s.MemoryLimit = small + large - 1 })
	r.Add(t, "other", testmodel.New(t, testmodel.Spec{Seed: 2}))
	r.ask(chat(1, words(1, 5000)))
	for _, model := range []string{"other", "m", "other", "m"} {
		r.ask(on(model, chat(1, "hi")))
	}
	if m, other := r.status("m"), r.status("other"); m.Starts != 2 || other.Starts != 1 || m.Window != 1024 {
		t.Errorf("%+v beside %+v", m, other)
	}
}

func TestABranchIsRestoredFromTheFileThatASaveWouldReplace(t *testing.T) {
	t.Parallel()
	r, cold := newRig(t, testmodel.Qwen35, func(s *config.Settings) { s.Parallel = 1 }), newOracle(t, testmodel.Qwen35)
	first := r.ask(chat(4, words(1, 2400)))
	r.unload("m")
	// So many turns that the slot has no checkpoint left near the first.
	turns := []string{words(1, 2400), first.text}
	for i := range 5 {
		turns = append(turns, words(i+2, 200))
		turns = append(turns, r.ask(chat(4, turns...)).text)
	}
	mostlyCached(t, "the branch", cold.check(r, "the branch", chat(4, words(1, 2400), first.text, "another way")))
}

func TestAChatWithImagesKeepsItsCache(t *testing.T) {
	eachKind(t, func(t *testing.T, kind testmodel.Kind) {
		r, cold := newRig(t, kind), newOracle(t, kind)
		for _, server := range []*rig{r, cold.rig} {
			server.Add(t, "m", testmodel.Path(t, kind), testmodel.Projector(t, testmodel.Spec{Kind: kind}))
		}
		withImage := func(seed int, turns ...string) *infer.Request {
			req := chat(40, turns...)
			req.Messages[0].Images = []infer.Image{{Data: testmodel.Image(seed), At: 19}}
			return req
		}
		turns := []string{words(1, 800)}
		first := r.ask(withImage(1, turns...))
		if tokens, err := r.Service.PromptTokens(t.Context(), withImage(1, turns...)); err != nil || len(tokens) != first.PromptTokens {
			t.Errorf("%d tokens were counted of %d: %v", len(tokens), first.PromptTokens, err)
		}
		turns = append(turns, first.text, "more")
		second := cold.check(r, "the next turn", withImage(1, turns...))
		mostlyCached(t, "the next turn", second)

		r.unload("m")
		turns = append(turns, second.text, "and more")
		mostlyCached(t, "after standby", cold.check(r, "after standby", withImage(1, turns...)))
		r.unload("m")
		if other := cold.check(r, "another image", withImage(2, turns...)); other.CachedTokens > 50 {
			t.Errorf("another image had %d tokens cached", other.CachedTokens)
		}
	})
}

func TestAContextIsKeptBesideAnImage(t *testing.T) {
	t.Parallel()
	r := newRig(t, testmodel.Llama)
	r.Add(t, "m", testmodel.Path(t, testmodel.Llama), testmodel.Projector(t, testmodel.Spec{}))
	req := chat(4, words(1, 100))
	req.WantContext = true
	req.Messages[0].Images = []infer.Image{{Data: testmodel.Image(1)}}
	first := r.ask(req)
	req.Context = first.Context
	earlier, _ := r.Service.Detokenize(t.Context(), req.Call, first.Context)
	if second := r.ask(req); second.PromptTokens != first.PromptTokens+len(first.Context) || strings.Contains(earlier, "media") {
		t.Errorf("%d tokens, after %d and the context %q", second.PromptTokens, first.PromptTokens, earlier)
	}
}

func TestADeferredToolCanBeCalledAndLeavesThePrefixAlone(t *testing.T) {
	t.Parallel()
	r := newRig(t, testmodel.Llama)
	r.Add(t, "m", testmodel.New(t, testmodel.Spec{Answer: testmodel.ToolCall("late", "{}")}))
	r.ask(withTools(chat(100, words(1, 1000))))
	req := withTools(chat(100, words(1, 1000), "I found a tool.", "Use it."))
	req.Tools = append(req.Tools, infer.Tool{Name: "late"})
	req.DeferredTools = []string{"late"}
	got := r.ask(req)
	if mostlyCached(t, "with the tool", got); len(got.calls) != 1 || got.calls[0].Name != "late" {
		t.Errorf("%+v", got.calls)
	}
}
