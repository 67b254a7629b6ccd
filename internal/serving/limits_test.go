package serving_test

import (
	"encoding/json"
	"slices"
	"strings"
	"testing"

	"github.com/evenpace/evenpace/internal/config"
	"github.com/evenpace/evenpace/internal/host"
	"github.com/evenpace/evenpace/internal/infer"
	"github.com/evenpace/evenpace/internal/models/catalog"
	"github.com/evenpace/evenpace/internal/models/gguf"
	"github.com/evenpace/evenpace/internal/testkit/testmodel"
)

func newSmallRig(t *testing.T, changes ...func(*config.Settings)) *rig {
	t.Parallel()
	r := newRig(t, testmodel.Llama, changes...)
	r.Add(t, "m", testmodel.New(t, testmodel.Spec{Context: 1024}))
	return r
}

func isTooLong(err error) bool {
	return err != nil && infer.AsError(err).Kind == infer.TooLong && strings.Contains(err.Error(), "context length")
}

func TestALastMessageIsCutOnlyIfTheRequestSaysSo(t *testing.T) {
	r := newSmallRig(t)
	raw := chat(4)
	raw.Completion = &infer.Completion{Text: words(1, 1041)}
	goTemplate := withSystem(words(2, 100), chat(4, words(1, 941)))
	goTemplate.Template = "{{ .System }} {{ .Prompt }}"
	for name, req := range map[string]*infer.Request{"Jinja": withSystem(words(2, 100), chat(4, words(1, 941))), "Go": goTemplate, "raw": raw} {
		req.DropTurns = true
		if err := r.try(t.Context(), req, nil).err; !isTooLong(err) {
			t.Errorf("%s: %v", name, err)
		}
		req.Truncate, req.WantContext = true, true
		got := r.ask(req)
		if got.PromptTokens > 1020 || got.record.CutTokens == 0 {
			t.Errorf("%s, with truncate: %+v", name, got.record)
		}
		read, err := r.Service.Detokenize(t.Context(), req.Call, got.Context)
		if name != "raw" && (err != nil || !strings.Contains(read, words(2, 100)) || got.PromptTokens < 990) {
			t.Errorf("%s: it read %d tokens: %.200q, %v", name, got.PromptTokens, read, err)
		}
	}
}

func TestDroppedTurnsAreToldFirst(t *testing.T) {
	r := newSmallRig(t)
	earlier, err := r.Service.Tokenize(t.Context(), infer.Call{Model: "m"}, words(1, 3000), false)
	if err != nil {
		t.Fatal(err)
	}
	withContext := chat(4, "hi")
	withContext.Context = earlier
	for want, req := range map[int]*infer.Request{0: chat(4, "hi"), 1: withContext, 2: chat(4, words(1, 700), "yes", words(2, 700))} {
		req.DropTurns = true
		var events []infer.Event
		_, err := r.Service.Generate(t.Context(), req, func(event infer.Event) error {
			events = append(events, event)
			return nil
		})
		if err != nil || events[0].DroppedTurns != want || events[0].Empty() != (want > 0) || events[1].DroppedTurns != 0 {
			t.Errorf("want %d: %+v, %v", want, events, err)
		}
	}
}

func TestHugeInputIsNeverTokenizedWhole(t *testing.T) {
	r := newSmallRig(t)
	r.Add(t, "bert", testmodel.Path(t, testmodel.Bert))
	huge := strings.Repeat(words(1, 1023)+" ", 2048) // 8 MiB
	raw := chat(1)
	raw.Completion = &infer.Completion{Text: huge}
	for _, req := range []*infer.Request{chat(1, huge), withSystem(huge, chat(1, "hi")), raw} {
		err := r.try(t.Context(), req, nil).err
		if tokens := infer.AsError(err).Tokens; !isTooLong(err) || tokens < 2_000_000 || tokens > 2_200_000 {
			t.Errorf("%v", err)
		}
	}
	manyTurns := chat(1, slices.Repeat([]string{words(1, 200)}, 10001)...)
	manyTurns.DropTurns = true
	cut := chat(1, huge)
	cut.Truncate = true
	for _, req := range []*infer.Request{manyTurns, cut} {
		if got := r.ask(req).record; got.PromptTokens < 400 || got.CutTokens < 1_000_000 {
			t.Errorf("%+v", got)
		}
	}
	if _, err := r.Service.PromptTokens(t.Context(), chat(1, huge)); !isTooLong(err) {
		t.Errorf("counting: %v", err)
	}
	embed := &infer.EmbedRequest{Call: infer.Call{Model: "bert"}, Inputs: []infer.Completion{{Text: huge}}, Truncate: true}
	if got, err := r.Service.Embed(t.Context(), embed); err != nil || got.PromptTokens != 512 {
		t.Errorf("embedding: %d tokens, %v", got.PromptTokens, err)
	}
	// Tokenizing that text once takes the engine over 300 MB.
	for _, name := range []string{"m", "bert"} {
		if usage, err := host.TreeUsage(r.status(name).PID); err != nil || usage.RSS > 200<<20 {
			t.Errorf("the engine of %s holds %d bytes, %v", name, usage.RSS, err)
		}
	}
}

func TestEmbeddingsAreCutAsOllamaCutsThem(t *testing.T) {
	t.Parallel()
	r := newRig(t, testmodel.Bert)
	if _, err := r.Catalog.Create("short", catalog.Spec{From: "m", Parameters: map[string]json.RawMessage{"num_ctx": []byte("100")}}); err != nil {
		t.Fatal(err)
	}
	embed := func(model string, numCtx, length int, truncate bool) (infer.Embeddings, error) {
		inputs := []infer.Completion{{Text: words(1, length)}}
		return r.Service.Embed(t.Context(), &infer.EmbedRequest{Call: infer.Call{Model: model}, Inputs: inputs, ContextLimit: numCtx, Truncate: truncate})
	}
	for _, c := range []struct {
		model         string
		numCtx, limit int
	}{{"m", 0, 512}, {"m", 9000, 512}, {"m", 20, 20}, {"short", 0, 100}, {"short", 200, 200}} {
		exact, err := embed(c.model, c.numCtx, c.limit-2, false) // two tokens open and close it
		if err != nil || exact.PromptTokens != c.limit {
			t.Fatalf("%+v: %d tokens, %v", c, exact.PromptTokens, err)
		}
		if _, err := embed(c.model, c.numCtx, c.limit-1, false); !isTooLong(err) {
			t.Errorf("%+v: one token more: %v", c, err)
		}
		if cut, err := embed(c.model, c.numCtx, 900, true); err != nil || !slices.Equal(cut.Vectors[0], exact.Vectors[0]) {
			t.Errorf("%+v: a cut input has another vector than its first tokens: %v", c, err)
		}
	}
	if _, err := embed("m", 1, 5, true); err == nil || !strings.Contains(err.Error(), "cannot be truncated further") {
		t.Errorf("num_ctx 1: %v", err)
	}

	r.Add(t, "causal", testmodel.New(t, testmodel.Spec{Context: 256, Metadata: gguf.Metadata{"llama.pooling_type": uint32(3)}}))
	if got, err := embed("causal", 0, 900, true); err != nil || got.PromptTokens < 255 {
		t.Errorf("a causal model: %d tokens, %v", got.PromptTokens, err)
	}
	r.Add(t, "ranker", testmodel.Path(t, testmodel.Reranker))
	if _, err := r.Service.Rerank(t.Context(), &infer.RerankRequest{Call: infer.Call{Model: "ranker"}, Query: "q", Documents: []string{words(2, 900)}}); !isTooLong(err) {
		t.Errorf("too long a document: %v", err)
	}
}

func TestSamplingComesFromTheRequestTheModelTheFileAndThenTheDialect(t *testing.T) {
	t.Parallel()
	r := newRig(t, testmodel.Llama)
	r.Add(t, "greedy", testmodel.New(t, testmodel.Spec{Metadata: gguf.Metadata{"general.sampling.temp": float32(0)}}))
	if _, err := r.Catalog.Create("wild", catalog.Spec{From: "greedy", Parameters: map[string]json.RawMessage{"temperature": []byte("5")}}); err != nil {
		t.Fatal(err)
	}
	greedy := r.ask(chat(12, "hi")).text
	for _, c := range []struct {
		model            string
		request, dialect *float64
		greedy           bool
	}{
		{"m", nil, new(0.0), true}, {"m", nil, new(5.0), false}, {"greedy", nil, new(5.0), true},
		{"wild", nil, new(0.0), false}, {"wild", new(0.0), new(5.0), true},
	} {
		req := on(c.model, chat(12, "hi"))
		req.Options.Seed, req.Options.Temperature, req.Defaults.Temperature = new(1), c.request, c.dialect
		if got := r.ask(req).text; (got == greedy) != c.greedy {
			t.Errorf("%+v: %q", c, got)
		}
	}
}
