package serving_test

import (
	"context"
	"strings"
	"testing"

	"github.com/evenpace/evenpace/internal/config"
	"github.com/evenpace/evenpace/internal/infer"
	"github.com/evenpace/evenpace/internal/observe/timing"
	"github.com/evenpace/evenpace/internal/testkit/testengine"
	"github.com/evenpace/evenpace/internal/testkit/testhub"
	"github.com/evenpace/evenpace/internal/testkit/testmodel"
)

func window(tokens int) func(*config.Settings) {
	return func(s *config.Settings) { s.ContextLength = tokens }
}

func TestTheWindowGrowsAndIsRemembered(t *testing.T) {
	testengine.Essential(t)
	t.Parallel()
	r := newRig(t, testmodel.Llama, window(1024))
	first := r.ask(chat(4, words(1, 700)))
	grown := r.ask(chat(4, words(1, 700), first.text, words(2, 800)))
	if grown.CachedTokens < 700 || grown.record.LoadReason != timing.Grown || r.status("m").Window != 2048 {
		t.Errorf("%+v in %+v", grown.record, r.status("m"))
	}
	if long := r.ask(chat(1200, words(3, 1000))); long.AnswerTokens != 1200 || len(strings.Fields(long.text)) != 1200 {
		t.Errorf("an answer across the window's end has %d tokens and %d words", long.AnswerTokens, len(strings.Fields(long.text)))
	}
	r.Server = r.Restart(t)
	if r.ask(chat(1, "hi")); r.status("m").Window != 4096 {
		t.Errorf("after a restart: %+v", r.status("m"))
	}
}

func TestOptionsNeverReload(t *testing.T) {
	t.Parallel()
	r := newRig(t, testmodel.Llama)
	first := r.ask(chat(4, words(1, 1000)))
	for _, limit := range []int{512, 100000} {
		title := chat(4, words(limit, 100))
		title.Options.ContextLimit, title.Options.LoadHints = &limit, []string{"num_gpu"}
		r.ask(title)
	}
	mostlyCached(t, "after two titles", r.ask(chat(4, words(1, 1000), first.text, "more")))
	if starts := r.status("m").Starts; starts != 1 {
		t.Errorf("%d starts", starts)
	}
}

func TestWhatDoesNotFitIsCutOnRecordOrRefused(t *testing.T) {
	t.Parallel()
	r := newRig(t, testmodel.Llama)
	r.Add(t, "small", testmodel.New(t, testmodel.Spec{Context: 1024}))
	var turns []string
	for i := range 21 {
		turns = append(turns, words(i, 100))
	}
	long := on("small", chat(4, turns...))
	if err := infer.AsError(r.try(t.Context(), long, nil).err); err.Kind != infer.TooLong || err.Limit != 1024 || err.Tokens < 2100 {
		t.Errorf("%+v", err)
	}
	raw := on("small", chat(4))
	raw.Completion = &infer.Completion{Text: words(1, 2100)}
	for _, req := range []*infer.Request{long, raw} {
		req.DropTurns, req.Truncate = true, true
		if got := r.ask(req).record; got.PromptTokens > 1020 || got.PromptTokens < 400 || got.PromptTokens+got.CutTokens < 2100 {
			t.Errorf("%+v", got)
		}
	}
	long.Model, long.Options.ContextLimit = "m", new(600)
	if got := r.ask(long).record; got.PromptTokens >= 600 || got.CutTokens == 0 {
		t.Errorf("with num_ctx: %+v", got)
	}
	if got := r.ask(on("small", chat(-1, words(1, 500)))); got.Finish != infer.FinishLength || got.PromptTokens+got.AnswerTokens > 1024 || got.AnswerTokens < 400 {
		t.Errorf("with no limit: %+v", got.record)
	}
}

func TestAnswersThatOutgrowThePoolAllFinish(t *testing.T) {
	t.Parallel()
	r := newRig(t, testmodel.Llama, window(2048))
	var answers []<-chan reply
	for i := range 3 {
		answers = append(answers, r.start(t.Context(), chat(1700, words(i, 50)), nil))
	}
	for _, answer := range answers {
		if got := <-answer; got.err != nil || got.AnswerTokens != 1700 || len(strings.Fields(got.text)) != 1700 {
			t.Errorf("%d words, %v: %+v", len(strings.Fields(got.text)), got.err, got.record)
		}
	}
}

func TestAnUnboundedLoopIsStopped(t *testing.T) {
	t.Parallel()
	r := newRig(t, testmodel.Llama)
	word, err := r.Service.Tokenize(t.Context(), infer.Call{Model: "m"}, words(1, 2), false)
	if err != nil {
		t.Fatal(err)
	}
	for limit, want := range map[int]timing.Outcome{-1: timing.Repeating, 1400: timing.Limited} {
		req := chat(limit, "hi")
		req.Options.LogitBias = map[int32]float64{word[1]: 100}
		if got := r.ask(req); got.record.Outcome != want || got.AnswerTokens > 1400 || got.Finish != infer.FinishLength {
			t.Errorf("with a limit of %d: %+v", limit, got.record)
		}
	}
}

func TestShortWorkPassesALongPromptWhichStopsWhenLeft(t *testing.T) {
	t.Parallel()
	r := newRig(t, testmodel.Gemma3, window(32768))
	r.ask(chat(1, "hi"))
	ctx, leave := context.WithCancel(t.Context())
	long := r.start(ctx, chat(1, words(1, 30000)), nil)
	r.await("the long prompt", "m", func(s infer.ModelStatus) bool { return s.KVUsed > 30000 })
	r.ask(chat(4, "a short question"))
	leave()
	if got := (<-long).record; got.Outcome != timing.Cancelled {
		t.Errorf("the long prompt was done first: %+v", got)
	}
	r.await("rest", "m", func(s infer.ModelStatus) bool { return s.KVUsed == 0 && s.Running == 0 })
}

func TestAPlainChatNamesItsStopWord(t *testing.T) {
	t.Parallel()
	r := newRig(t, testmodel.Llama)
	r.Add(t, "plain", testmodel.New(t, testmodel.Spec{Template: plainTemplate}))
	req := on("plain", chat(9, "hi"))
	whole := r.ask(req).text
	third := strings.Fields(whole)[2]
	req.Options.Stop = []string{"never", third}
	if got := r.ask(req); !strings.HasPrefix(whole, got.text+third) || got.StopWord != third || got.Finish != infer.FinishStop {
		t.Errorf("%q: %+v", got.text, got.Result)
	}
}

func TestCharactersMayBeCutAnywhere(t *testing.T) {
	testengine.Essential(t)
	t.Parallel()
	r := newRig(t, testmodel.Llama)
	r.Add(t, "real", testhub.Model(t, testhub.Chat).Weights)
	for limit := 1; limit <= 3; limit++ {
		req := on("real", chat(limit))
		req.Completion = &infer.Completion{Text: strings.Repeat("🦩鬱", 45)}
		if got := r.ask(req); got.Finish != infer.FinishLength || got.AnswerTokens != limit {
			t.Errorf("%q: %+v", got.text, got.Result)
		}
	}
}

func TestVectors(t *testing.T) {
	testengine.Essential(t)
	t.Parallel()
	r := newRig(t, testmodel.Bert)
	req := &infer.EmbedRequest{Call: infer.Call{Model: "m"}, Inputs: []infer.Completion{{Text: words(1, 900)}}, Dimensions: 16, Normalize: true}
	if _, err := r.Service.Embed(t.Context(), req); infer.AsError(err).Kind != infer.TooLong {
		t.Errorf("too long an input: %v", err)
	}
	req.Truncate = true
	for i := range 70 {
		req.Inputs = append(req.Inputs, infer.Completion{Text: words(i%35, 20)})
	}
	got, err := r.Service.Embed(t.Context(), req)
	if err != nil || len(got.Vectors) != 71 {
		t.Fatal(err)
	}
	var same float32
	for i, x := range got.Vectors[2] {
		same += x * got.Vectors[37][i]
	}
	if len(got.Vectors[0]) != 16 || same < 0.999 || same > 1.001 {
		t.Errorf("%d dimensions; equal inputs in two batches have a product of %v", len(got.Vectors[0]), same)
	}

	r.Add(t, "ranker", testmodel.Path(t, testmodel.Reranker))
	ranking, err := r.Service.Rerank(t.Context(), &infer.RerankRequest{Call: infer.Call{Model: "ranker"}, Query: words(1, 5), Documents: []string{words(2, 900), words(3, 9)}, Truncate: true})
	if err != nil || len(ranking.Scores) != 2 || ranking.Scores[0] == ranking.Scores[1] {
		t.Errorf("%+v, %v", ranking, err)
	}
}
