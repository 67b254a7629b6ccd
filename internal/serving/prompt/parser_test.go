package prompt

import (
	"encoding/json"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/evenpace/evenpace/internal/infer"
)

// answer is all that a parser gave.
type answer struct {
	Reasoning, Text string
	Calls           []string
}

func parseInPieces(p *Parser, text string, size int) (got answer) {
	add := func(event infer.Event) {
		got.Reasoning += event.Reasoning
		got.Text += event.Text
		for _, call := range event.ToolCalls {
			got.Calls = append(got.Calls, call.Name+call.Arguments)
		}
	}
	for piece := range slices.Chunk([]rune(text), size) {
		add(p.Feed(string(piece)))
	}
	add(p.Close())
	return got
}

// calling is a template that writes a tool call as given.
func calling(text, call string) string {
	return `{{ range .Messages }}<|turn|>{{ if .ToolCalls }}{{ range .ToolCalls }}` +
		strings.NewReplacer("NAME", "{{ .Function.Name }}", "ARGS", "{{ .Function.Arguments }}").Replace(call) +
		`{{ end }}{{ else }}` + text + `{{ .Content }}{{ end }}{{ end }}`
}

var offered = []infer.Tool{weather, {Name: "time"}}

func TestAnswersAreSplit(t *testing.T) {
	const oslo = `{"town": "Oslo"}`
	both := []string{"weather" + oslo, "time{}"}
	for _, c := range []struct {
		template, text string
		want           answer
	}{
		{chatML, " a < b, {\"name\": 1} \n", answer{Text: " a < b, {\"name\": 1} \n"}},
		{chatML, "<think>\nIs </b> a tag?\n</think>\n\nYes. <think>", answer{Reasoning: "Is </b> a tag?", Text: "Yes. <think>"}},
		{chatML, "<think>cut off </thi", answer{Reasoning: "cut off </thi"}},
		{chatML, "<thin air", answer{Text: "<thin air"}},
		{chatML + "<think>\n", "So.</think>Yes.", answer{Reasoning: "So.", Text: "Yes."}},
		{`{{ range .Messages }}answer:[THINK]{{ .Thinking }}[/THINK] and{{ end }}`, "[THINK]So.[/THINK]Yes.", answer{Reasoning: "So.", Text: "Yes."}},

		{chatML, "<think>Ask.</think>One moment.\n<tool_call>\n{\"name\": \"weather\", \"arguments\": " + oslo + "}\n</tool_call>\n<tool_call>{\"name\": \"time\"}</tool_call>\nDone.",
			answer{Reasoning: "Ask.", Text: "One moment.Done.", Calls: both}},
		{chatML, `<tool_call>{"arguments": "{\"a\": \"}\"}", "name": "time"}`, answer{Calls: []string{`time{"a": "}"}`}}},
		{chatML, `<tool_call>{"name": "rm", "arguments": {}}`, answer{Text: `<tool_call>{"name": "rm", "arguments": {}}`}},
		{chatML, `<tool_call>{"name": "time", "arguments": {"a": {}`, answer{Text: `<tool_call>{"name": "time", "arguments": {"a": {}`}},
		{calling("", `[TOOL_CALLS][{"name": "NAME", "arguments": ARGS}]`),
			`[TOOL_CALLS][{"name": "weather", "arguments": ` + oslo + `}, {"name": "time", "arguments": {}}]`, answer{Calls: both}},
		{calling("", `[TOOL_CALLS]NAME[ARGS]ARGS`), `[TOOL_CALLS]weather[ARGS]` + oslo + `[TOOL_CALLS]time[ARGS]{}`, answer{Calls: both}},
		{calling("", "<｜calls｜>function<｜sep｜>NAME\n```json\nARGS\n```<｜end｜>"),
			"<｜calls｜>function<｜sep｜>time\n```json\n{\"name\": \"weather\"}\n```<｜end｜>", answer{Calls: []string{`time{"name": "weather"}`}}},
		{calling("<|text|>", `<|tool|>{"tool_name": "NAME", "parameters": ARGS}`), `Hm.<|tool|>{"tool_name": "time", "parameters": {}}`, answer{Text: "Hm.", Calls: both[1:]}},
		{calling("", `functools[{"name": "NAME"}]`), `functools[{"type": "function", "function": {"name": "time"}}]`, answer{Calls: both[1:]}},
		{calling("", `{"name": "NAME", "parameters": ARGS}`), ` {"name": "weather", "parameters": ` + oslo + `}; {"name": "time"}`, answer{Calls: both}},
		{calling("", `{"name": "NAME", "parameters": ARGS}`), `{"name": "time", "age": 3}`, answer{Text: `{"name": "time", "age": 3}`}},
	} {
		for _, size := range []int{1, 3, 1000} {
			r := mustRender(t, able(c.template), &infer.Request{Messages: chat("user: ?"), Tools: offered})
			if diff := cmp.Diff(c.want, parseInPieces(r.Parser, c.text, size)); diff != "" {
				t.Errorf("%q in pieces of %d, with tags %q: %s", c.text, size, r.Markers, diff)
			}
		}
	}
}

func TestCallsThatCouldNotBeReadAreNotAskedFor(t *testing.T) {
	model := able(calling("", `<function=NAME>{{ range $k, $v := .Function.Arguments }}<parameter={{ $k }}>{{ $v }}</parameter>{{ end }}`))
	if _, err := Render(model, &infer.Request{Messages: chat("user: ?"), Tools: offered}); err == nil || !strings.Contains(err.Error(), "not JSON") {
		t.Errorf("got %v", err)
	}
	mustRender(t, model, &infer.Request{Messages: chat("user: ?")})
}

func TestTextStreamsAtOnce(t *testing.T) {
	for _, text := range []string{"Hello", `{"town"`, "[1"} {
		r := mustRender(t, able(chatML), &infer.Request{Tools: offered})
		if got := r.Parser.Feed(text).Text; got != text {
			t.Errorf("fed %q, got %q", text, got)
		}
	}
}

func TestToolChoice(t *testing.T) {
	const two = `{"name": "time"}{"name": "time"}`
	render := func(choice infer.ToolChoice) Rendered {
		return mustRender(t, able(chatML), &infer.Request{Tools: offered, ToolChoice: choice})
	}
	if got := parseInPieces(render(infer.ToolChoice{Mode: infer.ToolsNone}).Parser, two, 1); got.Text != two {
		t.Errorf("none: %+v", got)
	}
	if got := parseInPieces(render(infer.ToolChoice{Single: true}).Parser, two, 1); len(got.Calls) != 1 {
		t.Errorf("single: %+v", got)
	}
	r := render(infer.ToolChoice{Mode: infer.ToolsRequired, Name: "time"})
	schema := string(r.Format.Schema)
	if !strings.HasSuffix(r.Text, "assistant\n<tool_call>") || !json.Valid(r.Format.Schema) || !strings.Contains(schema, `"time"`) || strings.Contains(schema, "weather") {
		t.Errorf("required: prompt %q, schema %s", r.Text, schema)
	}
}

func FuzzParser(f *testing.F) {
	f.Add("<think> a </think> b <tool_call>{\"name\":\"time\",\"arguments\":{}}</tool_call> c", uint8(2))
	f.Add(`[{"function": {"name": "time"}}]`, uint8(0))
	f.Fuzz(func(t *testing.T, text string, size uint8) {
		parser := func() *Parser {
			return newParser(tags{"<think>", "</think>", "<tool_call>"}, offered, infer.ToolChoice{}, false)
		}
		text = string([]rune(text))
		whole := parseInPieces(parser(), text, len(text)+1)
		if diff := cmp.Diff(whole, parseInPieces(parser(), text, int(size)+1)); diff != "" {
			t.Errorf("the cuts changed the answer: %s", diff)
		}
		if whole.Calls == nil && !strings.Contains(text, "<think>") && whole.Text != text {
			t.Errorf("text was lost: %q", whole.Text)
		}
	})
}
