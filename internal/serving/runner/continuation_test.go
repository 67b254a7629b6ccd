package runner

import (
	"encoding/json"
	"io"
	"log/slog"
	"strings"
	"testing"

	"github.com/evenpace/evenpace/internal/engine"
	"github.com/evenpace/evenpace/internal/engine/llamacpp"
	"github.com/evenpace/evenpace/internal/infer"
	"github.com/evenpace/evenpace/internal/models/catalog"
	"github.com/evenpace/evenpace/internal/testkit/testengine"
	"github.com/evenpace/evenpace/internal/testkit/testmodel"
)

var (
	textSchema = json.RawMessage(`{"type":"object","properties":{"text":{"type":"string"}},"required":["text"]}`)
	write      = []infer.Tool{{Name: "write", Description: "Writes.", Parameters: textSchema}}
)

// openReal runs a random model under a template. Inside a string, it says words for ever.
func openReal(t *testing.T, template string) *Runner {
	model := catalog.Model{
		Weights:      testmodel.New(t, testmodel.Spec{Layers: 1, Template: template}),
		Header:       catalog.Header{ChatTemplate: template, TrainedContext: 8192},
		Capabilities: []catalog.Capability{catalog.Completion, catalog.Tools, catalog.Thinking},
	}
	started, err := llamacpp.Start(t.Context(), llamacpp.Launch{
		Build: testengine.Build(t), Model: model, SaveDir: t.TempDir(),
		Spec: engine.Spec{Shape: engine.Shape{Window: 8192, KVTokens: 8192, Slots: 1}, Threads: 1, Output: io.Discard},
	})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(started.Stop)
	if !started.Info().ContinuesChats {
		t.Skip("this build cannot continue a chat")
	}
	r := Open(Config{Engine: started, Model: model, MaxWindow: 8192, History: &History{}, Log: slog.New(slog.DiscardHandler)})
	t.Cleanup(r.Close)
	return r
}

// pausedAfter returns a task whose answer has begun so, and all that it is sent from then on.
func pausedAfter(t *testing.T, r *Runner, req infer.Request, said infer.Event) (*Task, *infer.Event) {
	req.Messages = []infer.Message{{Role: infer.User, Content: "Go."}}
	req.Options = infer.Options{Temperature: new(0.0), MaxTokens: new(5)}
	var got infer.Event
	task := &Task{Model: r.Model, Request: &req, Stopwatch: StartStopwatch(infer.Call{}), Emit: func(e infer.Event) { got = got.Join(e) }}
	p, err := r.fit(t.Context(), task)
	if err != nil {
		t.Fatal(err)
	}
	task.answer.prompt = p
	task.take(said)
	got = infer.Event{}
	return task, &got
}

func TestAnAnswerGoesOnUnderEveryTemplate(t *testing.T) {
	templates := testmodel.PublishedTemplates(t)
	templates["ours"] = testmodel.ThinkingTemplate
	for name, template := range templates {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := openReal(t, template)
			const half = "half of it"
			thought := ""
			if text, _ := r.renderOnce(t.Context(), &infer.Request{Messages: []infer.Message{
				{Role: infer.User, Content: "Go."}, {Role: infer.Assistant, Reasoning: "First, "},
			}}); strings.HasSuffix(text, "First, ") {
				thought = "First, "
			}

			cases := map[string]struct {
				req  infer.Request
				said infer.Event
			}{
				"text":     {infer.Request{Tools: write}, infer.Event{Reasoning: thought, Text: "I will\n"}},
				"a format": {infer.Request{Format: &infer.Format{Schema: textSchema}}, infer.Event{Reasoning: thought, Text: `{"text": "` + half}},
			}
			if thought != "" {
				c := cases["text"]
				c.said.Text = ""
				cases["reasoning"] = c
			}
			for what, c := range cases {
				task, got := pausedAfter(t, r, c.req, c.said)
				_, err := r.Generate(t.Context(), task, Shared)
				if task.answer.fenced {
					_, err = r.Generate(t.Context(), task, Shared)
				}
				more, other := got.Text, got.Reasoning
				if what == "reasoning" {
					more, other = other, more
				}
				if err != nil || len(more) != 20 || len(strings.Fields(more)) != 5 || other != "" {
					t.Errorf("in %s: %+v, %v", what, *got, err)
				}
			}

			listed, loaded := infer.Request{Tools: write}, infer.Request{Tools: append(write[:1:1], infer.Tool{Name: "late"}), DeferredTools: []string{"late"}}
			before, _ := pausedAfter(t, r, listed, infer.Event{})
			if after, _ := pausedAfter(t, r, loaded, infer.Event{}); after.answer.prompt.text != before.answer.prompt.text {
				t.Errorf("a deferred tool changed the prompt to %q", after.answer.prompt.text)
			}

			// How the template writes a past call shows how the model would write one.
			call := infer.ToolCall{ID: "abcdefghi", Name: "write", Arguments: `{"text":"` + half + `"}`}
			task, got := pausedAfter(t, r, infer.Request{Tools: write}, infer.Event{ToolCalls: []infer.ToolCallDelta{{ToolCall: call}}})
			p := task.answer.prompt
			later := *p.job.Request
			later.Messages = append(later.Messages,
				infer.Message{Role: infer.Assistant, Reasoning: thought, ToolCalls: []infer.ToolCall{call}},
				infer.Message{Role: infer.ToolRole, ToolCallID: call.ID, ToolName: call.Name, Content: "Done."})
			text, _ := r.renderOnce(t.Context(), &later)
			transcript, extends := strings.CutPrefix(text, p.text)
			transcript, _, found := strings.Cut(transcript, half)
			if !extends || !found {
				t.Fatalf("a past call does not follow the prompt: %q after %q", text[max(len(text)-300, 0):], p.text[len(p.text)-60:])
			}
			if !r.keepCall(t.Context(), &task.answer, p, transcript+half) {
				t.Fatalf("the call would begin again after %q", transcript)
			}
			_, err := r.Generate(t.Context(), task, Shared)
			// The engine's grammar for this one does not take a call as the template writes it.
			if strings.HasPrefix(name, "Mistral-Small-3.2") && isPause(err) && task.lostWork && !task.answer.begun() {
				return
			}
			var whole infer.ToolCall
			for _, piece := range got.ToolCalls {
				whole.Name += piece.Name
				whole.Arguments += piece.Arguments
			}
			_, more, _ := strings.Cut(whole.Arguments, half)
			if err != nil || whole.Name != "write" || len(strings.Fields(more)) != 5 || got.Text != "" {
				t.Errorf("in a call, after %q: %+v, %v", transcript, *got, err)
			}
		})
	}
}
