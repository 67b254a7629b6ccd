package serving_test

import (
	"context"
	"fmt"
	"math/rand/v2"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/evenpace/evenpace/internal/config"
	"github.com/evenpace/evenpace/internal/infer"
	"github.com/evenpace/evenpace/internal/models/catalog"
	"github.com/evenpace/evenpace/internal/models/gguf"
	"github.com/evenpace/evenpace/internal/observe/timing"
	"github.com/evenpace/evenpace/internal/testkit/testengine"
	"github.com/evenpace/evenpace/internal/testkit/testmodel"
)

func is(state infer.State) func(infer.ModelStatus) bool {
	return func(s infer.ModelStatus) bool { return s.State == state }
}

func TestManyModelsInLittleMemory(t *testing.T) {
	t.Parallel()
	const limit = 250 << 20
	r := newRig(t, testmodel.Llama, func(s *config.Settings) { s.MemoryLimit = limit })
	for i := range 8 {
		r.Add(t, fmt.Sprint("m", i), testmodel.New(t, testmodel.Spec{Seed: i + 1}))
	}
	var clients sync.WaitGroup
	for client := range 4 {
		clients.Go(func() {
			random := rand.New(rand.NewPCG(1, uint64(client)))
			for range 6 {
				if got := r.try(t.Context(), on(fmt.Sprint("m", random.IntN(8)), chat(4, "hi")), nil); got.err != nil {
					t.Error(got.err)
				}
				var held int64
				for _, status := range r.Service.Status() {
					held += status.RAMBytes
				}
				if held > limit {
					t.Errorf("models hold %d bytes", held)
				}
			}
		})
	}
	clients.Wait()
}

func TestTwoClientsDoNotSwapAtEveryRequest(t *testing.T) {
	t.Parallel()
	r := newRig(t, testmodel.Llama, func(s *config.Settings) { s.MaxLoadedModels = 1 })
	r.Add(t, "n", testmodel.New(t, testmodel.Spec{Seed: 2}))
	var clients sync.WaitGroup
	for _, model := range []string{"m", "n"} {
		clients.Go(func() {
			for range 30 {
				if got := r.try(t.Context(), on(model, chat(2, "hi")), nil); got.err != nil {
					t.Error(got.err)
				}
			}
		})
	}
	clients.Wait()
	if starts := r.status("m").Starts + r.status("n").Starts; starts > 10 {
		t.Errorf("%d starts for 60 requests", starts)
	}
}

func TestABusyModelMakesWayInTheEnd(t *testing.T) {
	t.Parallel()
	r := newRig(t, testmodel.Llama, func(s *config.Settings) { s.MaxLoadedModels = 1 })
	r.Add(t, "n", testmodel.New(t, testmodel.Spec{Seed: 2}))
	ctx, stop := context.WithCancel(t.Context())
	var clients sync.WaitGroup
	for range 2 {
		clients.Go(func() {
			for ctx.Err() == nil {
				r.try(ctx, chat(20, "hi"), nil)
			}
		})
	}
	r.await("the first model", "m", is(infer.Ready))
	r.ask(on("n", chat(2, "hi")))
	stop()
	clients.Wait()
}

func TestKeepAlive(t *testing.T) {
	t.Parallel()
	r := newRig(t, testmodel.Llama)
	ask := func(keep *time.Duration) reply {
		req := chat(1, "hi")
		req.KeepAlive = keep
		return r.ask(req)
	}
	if ask(nil); time.Until(r.status("m").ExpiresAt) < 29*time.Minute {
		t.Errorf("by default: %+v", r.status("m"))
	}
	ask(new(-time.Second))
	if ask(nil); !r.status("m").ExpiresAt.IsZero() {
		t.Errorf("for ever: %+v", r.status("m"))
	}
	for _, keep := range []time.Duration{0, 50 * time.Millisecond} {
		ask(&keep)
		r.await("standby", "m", is(infer.Standby))
	}
	if got := ask(nil).record; got.LoadReason != timing.Idle || got.Load == 0 {
		t.Errorf("%+v", got)
	}
	var states []string
	for _, transition := range r.status("m").History {
		states = append(states, string(transition.State))
	}
	if got := strings.Join(states, " "); got != "cold loading ready standby resuming ready standby resuming ready" {
		t.Error(got)
	}
}

func TestALoadFinishesWithoutItsCaller(t *testing.T) {
	t.Parallel()
	r := newRig(t, testmodel.Llama)
	ctx, leave := context.WithCancel(t.Context())
	done := r.start(ctx, chat(8000, "hi"), nil)
	r.await("the load", "m", func(s infer.ModelStatus) bool { return s.State.Resident() })
	leave()
	<-done
	r.await("its end", "m", is(infer.Ready))
}

func TestAFullQueueSaysWhenToRetry(t *testing.T) {
	t.Parallel()
	r := newRig(t, testmodel.Llama, func(s *config.Settings) { s.Parallel, s.MaxQueue = 1, 1 })
	ctx, leave := context.WithCancel(t.Context())
	running, queued := r.start(ctx, chat(8000, "one"), nil), r.start(ctx, chat(8000, "two"), nil)
	r.await("a queue", "m", func(s infer.ModelStatus) bool { return s.Running == 1 && s.Waiting == 1 })
	if err := infer.AsError(r.try(ctx, chat(1, "three"), nil).err); err.Kind != infer.Busy || err.RetryAfter == 0 {
		t.Errorf("%+v", err)
	}
	leave()
	<-running
	<-queued
	r.ask(chat(1, "four"))
}

func TestAFailedLoadGivesTheEnginesReason(t *testing.T) {
	t.Parallel()
	r := newRig(t, testmodel.Llama)
	r.Add(t, "bad", testmodel.New(t, testmodel.Spec{Metadata: gguf.Metadata{"llama.block_count": uint32(3)}}))
	err := r.try(t.Context(), on("bad", chat(1, "hi")), nil).err
	if err == nil || !strings.Contains(err.Error(), "blk.2.attn_norm.weight") || !strings.Contains(err.Error(), "try another GGUF") || r.status("bad").State != infer.Failed {
		t.Errorf("%v: %+v", err, r.status("bad"))
	}
}

func TestANameFollowsItsWeightsAndAPersonaSharesThem(t *testing.T) {
	t.Parallel()
	r := newRig(t, testmodel.Llama)
	before := r.ask(chat(8, "hi"))
	if _, err := r.Catalog.Create("pirate", catalog.Spec{From: "m", System: words(1, 50)}); err != nil {
		t.Fatal(err)
	}
	if got := r.ask(on("pirate", chat(8, "hi"))); got.PromptTokens < 50 || got.Load > 0 {
		t.Errorf("%+v", got.record)
	}
	r.Add(t, "m", testmodel.New(t, testmodel.Spec{Seed: 2}))
	if after := r.ask(chat(8, "hi")); after.text == before.text || after.record.LoadReason != timing.Changed {
		t.Errorf("%q, then %q: %+v", before.text, after.text, after.record)
	}
}

func TestRemediesKeepConversations(t *testing.T) {
	t.Parallel()
	r := newRig(t, testmodel.Llama)
	first := r.ask(chat(4, words(1, 1000)))
	probe, err := r.Service.Probe(t.Context(), "m:latest")
	if err != nil || probe.AnswerTokens != 32 || probe.Answer == 0 || probe.Setup != first.record.Setup {
		t.Errorf("%+v, %v", probe, err)
	}
	if err := r.Service.SetThreads(t.Context(), "m:latest", 2); err != nil || r.status("m").Threads != 2 || r.status("m").Starts != 2 {
		t.Errorf("%+v, %v", r.status("m"), err)
	}
	if err := r.Service.SetThreads(t.Context(), "m:latest", 0); err != nil {
		t.Fatal(err)
	}
	mostlyCached(t, "after two replacements", r.ask(chat(4, words(1, 1000), first.text, "more")))
}

func TestImagesReachTheModel(t *testing.T) {
	testengine.Essential(t)
	t.Parallel()
	r := newRig(t, testmodel.Llama)
	r.Add(t, "eyes", testmodel.Path(t, testmodel.Llama), testmodel.Projector(t, testmodel.Spec{}))
	var texts []string
	for i, tenant := range []string{"a", "a", "b"} {
		req := on("eyes", chat(8, "what is this?"))
		req.Tenant, req.Messages[0].Images = tenant, []infer.Image{{Data: testmodel.Image(min(i, 1))}}
		got := r.ask(req)
		if texts = append(texts, got.text); tenant == "b" && got.CachedTokens > 1 {
			t.Errorf("another tenant had %d tokens cached", got.CachedTokens)
		}
	}
	if texts[0] == texts[1] || texts[1] != texts[2] {
		t.Errorf("answers to two images: %q", texts)
	}
}
