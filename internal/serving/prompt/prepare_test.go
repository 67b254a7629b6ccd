package prompt

import (
	"fmt"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/evenpace/evenpace/internal/infer"
	"github.com/evenpace/evenpace/internal/models/catalog"
)

// chat reads "system: be brief" and the like.
func chat(lines ...string) []infer.Message {
	messages := make([]infer.Message, len(lines))
	for i, line := range lines {
		role, content, _ := strings.Cut(line, ": ")
		messages[i] = infer.Message{Role: infer.Role(role), Content: content}
		if role == "calls" { // "calls: a b" calls two tools
			messages[i] = infer.Message{Role: infer.Assistant}
			for name := range strings.FieldsSeq(content) {
				messages[i].ToolCalls = append(messages[i].ToolCalls, infer.ToolCall{Name: name, Arguments: "{}"})
			}
		}
	}
	return messages
}

func able(template string) catalog.Model {
	return catalog.Model{
		Name: "m:latest", Template: template, UseTemplate: template != "",
		Capabilities: []catalog.Capability{catalog.Completion, catalog.Tools, catalog.Thinking, catalog.Vision},
	}
}

func mustPrepare(t *testing.T, model catalog.Model, req *infer.Request, sortTools bool) *infer.Request {
	t.Helper()
	before := fmt.Sprintf("%+v %+v", req, model)
	prepared, err := Prepare(model, req, sortTools)
	if err != nil {
		t.Fatal(err)
	}
	if after := fmt.Sprintf("%+v %+v", req, model); after != before {
		t.Errorf("Prepare changed its arguments:\n%s\n%s", before, after)
	}
	return prepared
}

func TestMessagesAreShaped(t *testing.T) {
	const billing = "system: x-anthropic-billing-header: cc_version=2.1.7.a1f; cc_entrypoint=cli; cch=9c2e1;"
	late := []string{"late-system-message"}
	for name, c := range map[string]struct {
		in, want []infer.Message
		rewrites []string
	}{
		"the model's system prompt": {chat("user: hi"), chat("system: ours", "user: hi"), nil},
		"the request's own":         {chat("system: a", "system: b", "user: hi"), chat("system: a\n\nb", "user: hi"), nil},
		"a billing line":            {chat(billing+"\nBe brief.", "user: hi"), chat("system: Be brief.", "user: hi"), []string{"billing-line"}},
		"a billing line, joined on": {chat(billing+"Be brief; x=1;", "user: hi"), chat("system: Be brief; x=1;", "user: hi"), []string{"billing-line"}},
		"a billing line alone":      {chat(billing, "user: hi"), chat("system: ours", "user: hi"), []string{"billing-line"}},
		"a user who quotes one":     {chat("user: " + billing[8:]), chat("system: ours", "user: "+billing[8:]), nil},
		"late, beside the user": {
			chat("user: a", "system: 9 left", "assistant: b", "system: 8 left", "user: c"),
			chat("system: ours", "user: a\n\n9 left", "assistant: b", "user: 8 left\n\nc"), late},
		"late, among tool results": {
			chat("user: a", "calls: b c", "tool: 1", "system: 9 left", "tool: 2", "assistant: c"),
			chat("system: ours", "user: a", "calls: b c", "tool: 1", "tool: 2", "user: 9 left", "assistant: c"), late},
	} {
		model := able("")
		model.System = "ours"
		got := mustPrepare(t, model, &infer.Request{Messages: c.in}, false)
		if diff := cmp.Diff(c.want, got.Messages) + cmp.Diff(c.rewrites, got.Rewrites); diff != "" {
			t.Errorf("%s: %s", name, diff)
		}
	}
}

func TestAnAgentsTurnsExtendOneAnother(t *testing.T) {
	var history []infer.Message
	var previous string
	for turn := range 5 {
		history = append(history, chat(fmt.Sprint("user: step ", turn), fmt.Sprint("system: tokens left: ", 900-turn))...)
		req := &infer.Request{
			Messages: append(chat(fmt.Sprintf("system: x-anthropic-billing-header: cch=%d;\nYou code.", turn)), history...),
			Tools:    []infer.Tool{{Name: "ab"[turn%2:][:1]}, {Name: "ba"[turn%2:][:1]}},
		}
		text := mustRender(t, able(chatML), mustPrepare(t, able(chatML), req, true)).Text
		if !strings.HasPrefix(text, previous) {
			t.Fatalf("turn %d:\n%s\ndoes not begin with:\n%s", turn, text, previous)
		}
		history = append(history, chat("assistant: done")...)
		previous = text
	}
}

func TestTheModelLiesUnderTheRequest(t *testing.T) {
	model := able("")
	model.System = "ours"
	model.Messages = chat("user: 1+1", "assistant: 2")
	model.Options = infer.Options{Temperature: new(0.1), TopK: new(5), LoadHints: []string{"num_batch"}}
	req := &infer.Request{
		Messages: chat("system: theirs", "user: 2+2"),
		Options:  infer.Options{TopK: new(9), LoadHints: []string{"num_gpu"}},
		Tools:    []infer.Tool{{Name: "b"}, {Name: "a"}},
	}
	want := &infer.Request{
		Messages: chat("system: theirs", "user: 1+1", "assistant: 2", "user: 2+2"),
		Options:  infer.Options{Temperature: new(0.1), TopK: new(9), LoadHints: []string{"num_gpu"}},
		Tools:    req.Tools, Rewrites: []string{"ignored:num_gpu"},
	}
	if diff := cmp.Diff(want, mustPrepare(t, model, req, false)); diff != "" {
		t.Error(diff)
	}
	continued := mustPrepare(t, model, &infer.Request{Messages: chat("user: 3+3"), Context: []int32{1}}, false)
	if diff := cmp.Diff(chat("system: ours", "user: 3+3"), continued.Messages); diff != "" {
		t.Errorf("with a context: %s", diff)
	}
	if raw := mustPrepare(t, model, &infer.Request{Completion: &infer.Completion{Text: "x"}}, false); raw.Messages != nil {
		t.Errorf("a raw prompt got %v", raw.Messages)
	}
}

func TestWhatAModelCannotDoIsRefused(t *testing.T) {
	plain := catalog.Model{Name: "m:latest", Capabilities: []catalog.Capability{catalog.Completion}}
	tools := []infer.Tool{{Name: "a"}}
	for want, c := range map[string]struct {
		model catalog.Model
		req   infer.Request
	}{
		"does not support chat":     {catalog.Model{}, infer.Request{}},
		"does not support generate": {catalog.Model{}, infer.Request{WantContext: true}},
		"does not support tools":    {plain, infer.Request{Tools: tools}},
		"does not support thinking": {plain, infer.Request{Think: infer.Think{Enabled: new(true), Strict: true}}},
		"does not support insert":   {plain, infer.Request{Completion: &infer.Completion{Suffix: "}"}}},
		"does not support images":   {plain, infer.Request{Messages: []infer.Message{{Role: infer.User, Images: []infer.Image{{}}}}}},
		"not in tools":              {able(""), infer.Request{Tools: tools, ToolChoice: infer.ToolChoice{Mode: infer.ToolsRequired, Name: "b"}}},
		"template does not work":    {plain, infer.Request{Template: "{{ .Prompt"}},
	} {
		_, err := Prepare(c.model, &c.req, false)
		if err == nil || infer.AsError(err).Kind != infer.Invalid || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
	wish := &infer.Request{Think: infer.Think{Enabled: new(true)}, Tools: tools, ToolChoice: infer.ToolChoice{Mode: infer.ToolsNone}}
	if got := mustPrepare(t, plain, wish, false); got.Think.Enabled != nil || got.Tools != nil {
		t.Errorf("wishes that may be ignored were kept: %+v", got)
	}
}
