package serving_test

import (
	"context"
	"crypto/rand"
	"math"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/evenpace/evenpace/internal/config"
	"github.com/evenpace/evenpace/internal/infer"
	"github.com/evenpace/evenpace/internal/observe/timing"
	"github.com/evenpace/evenpace/internal/testkit/testmodel"
	"github.com/evenpace/evenpace/internal/testkit/testserver"
)

var chatKinds = []testmodel.Kind{testmodel.Llama, testmodel.Gemma3, testmodel.Qwen35}

// rig is a server with a model named "m", driven below HTTP.
type rig struct {
	*testserver.Server
	t *testing.T
}

func newRig(t *testing.T, kind testmodel.Kind, changes ...func(*config.Settings)) *rig {
	r := &rig{testserver.Start(t, changes...), t}
	r.Add(t, "m", testmodel.Path(t, kind))
	return r
}

func eachKind(t *testing.T, test func(*testing.T, testmodel.Kind)) {
	for _, kind := range chatKinds {
		t.Run(string(kind), func(t *testing.T) {
			t.Parallel()
			test(t, kind)
		})
	}
}

// chat alternates user and assistant turns.
func chat(maxTokens int, turns ...string) *infer.Request {
	req := &infer.Request{
		Call:    infer.Call{Model: "m"},
		Think:   infer.Think{Enabled: new(false)},
		Options: infer.Options{Temperature: new(0.0), MaxTokens: &maxTokens},
	}
	for i, turn := range turns {
		req.Messages = append(req.Messages, infer.Message{Role: []infer.Role{infer.User, infer.Assistant}[i%2], Content: turn})
	}
	return req
}

func on(model string, req *infer.Request) *infer.Request {
	req.Model = model
	return req
}

func withSystem(system string, req *infer.Request) *infer.Request {
	req.Messages = slices.Insert(req.Messages, 0, infer.Message{Role: infer.System, Content: system})
	return req
}

type reply struct {
	infer.Result
	text      string
	reasoning string
	calls     []infer.ToolCall
	top       []infer.Logprob // of the first token
	record    timing.Record
	err       error
}

// try sends a request. each, if not nil, is called at every event with its number.
func (r *rig) try(ctx context.Context, asked *infer.Request, each func(int)) (out reply) {
	req, events := *asked, 0
	req.ID = rand.Text()
	var text strings.Builder
	out.Result, out.err = r.Service.Generate(ctx, &req, func(event infer.Event) error {
		text.WriteString(event.Text)
		out.reasoning += event.Reasoning
		for _, piece := range event.ToolCalls {
			if piece.ID != "" {
				out.calls = append(out.calls, infer.ToolCall{ID: piece.ID, Name: piece.Name})
			}
			out.calls[piece.Index].Arguments += piece.Arguments
		}
		if out.top == nil && len(event.Logprobs) > 0 {
			out.top = event.Logprobs[0].Top
		}
		if events++; each != nil {
			each(events)
		}
		return nil
	})
	out.text = text.String()
	out.record, _, _ = r.Ledger.Find(req.ID)
	return out
}

func (r *rig) ask(req *infer.Request) reply {
	r.t.Helper()
	out := r.try(r.t.Context(), req, nil)
	if out.err != nil {
		r.t.Fatal(out.err)
	}
	return out
}

func (r *rig) start(ctx context.Context, req *infer.Request, each func(int)) <-chan reply {
	done := make(chan reply, 1)
	go func() { done <- r.try(ctx, req, each) }()
	return done
}

func (r *rig) unload(model string) {
	r.t.Helper()
	if err := r.Service.Unload(r.t.Context(), model); err != nil {
		r.t.Fatal(err)
	}
}

func (r *rig) status(model string) infer.ModelStatus {
	for _, status := range r.Service.Status() {
		if status.Name == model+":latest" {
			return status
		}
	}
	return infer.ModelStatus{}
}

func (r *rig) await(what, model string, holds func(infer.ModelStatus) bool) {
	r.t.Helper()
	deadline := time.After(2 * time.Minute)
	for poll := time.Tick(time.Millisecond); !holds(r.status(model)); {
		select {
		case <-poll:
		case <-deadline:
			r.t.Fatalf("never saw %s: %+v", what, r.status(model))
		}
	}
}

// oracle answers each request on an engine that has seen nothing before it.
type oracle struct{ *rig }

func newOracle(t *testing.T, kind testmodel.Kind) oracle {
	return oracle{newRig(t, kind, func(s *config.Settings) { s.SaveConversations = false })}
}

// tolerance is twice what the bare engine's log-probabilities differ by between
// its kernels for small and large batches.
const tolerance = 0.1

// check sends req to r, and compares its log-probabilities with a cold engine's.
func (o oracle) check(r *rig, what string, req *infer.Request) reply {
	o.t.Helper()
	req.Logprobs, req.TopLogprobs = true, 10
	got := r.ask(req)
	first := *req
	first.Options.MaxTokens = new(1)
	want := o.ask(&first)
	o.unload("m")
	if d := distance(got, want); d > tolerance || want.CachedTokens != 0 {
		o.t.Fatalf("%s: log-probabilities are %.3f from a cold engine's", what, d)
	}
	return got
}

// distance is the most that the likeliest first tokens of two replies differ by.
func distance(a, b reply) (most float64) {
	for _, x := range a.top[:5] {
		at := slices.IndexFunc(b.top, func(y infer.Logprob) bool { return y.Token == x.Token })
		if at < 0 {
			return math.Inf(1)
		}
		most = max(most, math.Abs(x.Logprob-b.top[at].Logprob))
	}
	return most
}

func mostlyCached(t *testing.T, what string, got reply) {
	t.Helper()
	if got.CachedTokens*10 < got.PromptTokens*9 {
		t.Errorf("%s: %d of %d tokens were cached: %+v", what, got.CachedTokens, got.PromptTokens, got.record)
	}
}

var words = testmodel.Words

// plainTemplate knows neither tools nor thinking.
const plainTemplate = `{% for m in messages %}<|im_start|>{{ m.role }}
{{ m.content }}<|im_end|>
{% endfor %}{{ "<|im_start|>assistant\n" }}`
