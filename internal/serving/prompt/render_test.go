package prompt

import (
	"encoding/json"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/evenpace/evenpace/internal/infer"
	"github.com/evenpace/evenpace/internal/models/catalog"
)

const chatML = `{{ if or .System .Tools }}<|im_start|>system
{{ .System }}{{ range .Tools }}
{{ json .Function }}{{ end }}<|im_end|>
{{ end }}{{ range .Messages }}{{ if ne .Role "system" }}<|im_start|>{{ .Role }}
{{ if .Thinking }}<think>{{ .Thinking }}</think>{{ end }}{{ .Content }}
{{- range .ToolCalls }}<tool_call>
{"name": "{{ .Function.Name }}", "arguments": {{ .Function.Arguments }}}
</tool_call>{{ end }}<|im_end|>
{{ end }}{{ end }}<|im_start|>assistant
`

const oneExchange = `{{ if .System }}<<{{ .System }}>>{{ end }}[Q]{{ .Prompt }}[A]{{ .Response }}</s>`

var weather = infer.Tool{Name: "weather", Description: "Is it <0?", Parameters: json.RawMessage(`{
	"type": "object", "required": ["town"], "properties": {
		"town": {"type": "string", "description": "Where"},
		"days": {"type": ["integer", "null"]},
		"unit": {"anyOf": [{"type": "string", "enum": ["C"]}, {"type": "array"}]}}}`)}

func mustRender(t *testing.T, model catalog.Model, req *infer.Request) Rendered {
	t.Helper()
	r, err := Render(model, req)
	if err != nil {
		t.Fatal(err)
	}
	return r
}

func TestTemplatesRender(t *testing.T) {
	talk := infer.Request{Messages: chat("system: s", "user: a", "user: b", "assistant: c", "user: d")}
	called := infer.Request{Tools: []infer.Tool{weather}, Messages: []infer.Message{
		{Role: infer.Assistant, ToolCalls: []infer.ToolCall{{ID: "1", Name: "weather", Arguments: `{"town": "<Å>", "days": 12345678, "at": {"y": 1, "x": 2}}`}}},
		{Role: infer.ToolRole, ToolCallID: "1", Content: "cold"},
		{Role: infer.ToolRole, Content: "wet"},
	}}
	inCalls := func(body string) string {
		return `{{ range .Messages }}{{ range .ToolCalls }}` + body + `{{ end }}{{ end }}`
	}
	inTools := func(body string) string {
		return `{{ if .Messages }}{{ range .Tools }}{{ with .Function.Parameters }}` + body + `{{ end }}{{ end }}{{ end }}`
	}
	for _, c := range []struct {
		template string
		req      infer.Request
		want     string
	}{
		{oneExchange, talk, "<<s>>[Q]a\n\nb[A]c</s>[Q]d[A]"},
		{oneExchange, infer.Request{Messages: chat("user: a", "assistant: Well,")}, "[Q]a[A]Well,"},
		{oneExchange, infer.Request{Messages: chat("user: a", "assistant: b", "tool: c")}, "[Q]a[A]b</s>[Q]c[A]"},
		{chatML, infer.Request{Messages: chat("user: a", "assistant: Well,")}, "<|im_start|>user\na<|im_end|>\n<|im_start|>assistant\nWell,"},
		{`{{ range .Messages }}{{ .Role }}: {{ .Content }}. {{ end }}Safe?`, infer.Request{Messages: chat("user: a", "assistant: b")}, "user: a. assistant: b. Safe?"},
		{`[Q]{{ .Prompt }}[A]`, talk, "[Q]s\n\na\n\nb[A]c[Q]d[A]"},
		{`{{ .Prompt }}>{{ if .Response }}{{ .Response }}.{{ end }}|`, talk, "s\n\na\n\nb>c.|d>"},
		{`{{ .System }}|{{ .Prompt }}|{{ range $.Messages }}{{ .Role }} {{ end }}`, talk, "s||system user assistant user "},
		{`{{ if .Suffix }}<pre>{{ .Prompt }}<suf>{{ .Suffix }}<mid>{{ else }}{{ .Prompt }}{{ end }}`,
			infer.Request{Completion: &infer.Completion{Text: "f(", Suffix: ")"}}, "<pre>f(<suf>)<mid>"},
		{`{{ .Think }} {{ .IsThinkSet }} {{ .ThinkLevel }}`, infer.Request{Think: infer.Think{Effort: "low"}}, "true true low"},
		{`{{ .Think }} {{ .IsThinkSet }}`, infer.Request{Think: infer.Think{Enabled: new(false)}}, "false true"},
		{`{{ len currentDate }} {{ lt yesterdayDate currentDate }} {{ printf "%-3s|%q" "a" "b" }}`, infer.Request{}, `10 true a  |"b"`},

		{`{{ range .Messages }}{{ .ToolName }}:{{ .Content }} {{ end }}`, called, ": weather:cold :wet "},
		{inCalls(`{{ .Function.Arguments }}`), called, `{"town":"<Å>","days":12345678,"at":{"y":1,"x":2}}`},
		{inCalls(`{{ json .Function }}`), called, `{"name":"weather","arguments":{"town":"<Å>","days":12345678,"at":{"y":1,"x":2}}}`},
		{inCalls(`{{ range $k, $v := .Function.Arguments }}{{ $k }}={{ $v }} {{ end }}`), called, `town=<Å> days=12345678 at={"y":1,"x":2} `},
		{inCalls(`{{ len .Function.Arguments }} {{ index .Function.Arguments "days" }} {{ .Function.Arguments.town }}`), called, "3 12345678 <Å>"},
		{`{{ if .Messages }}{{ .Tools }}{{ end }}`, infer.Request{Messages: talk.Messages, Tools: []infer.Tool{{Name: "f", Description: "<"}}},
			`[{"type":"function","function":{"name":"f","description":"<","parameters":{"type":"object","properties":{}}}}]`},
		{`{{ if .Messages }}{{ range .Tools }}{{ .Function }}{{ end }}{{ end }}`, infer.Request{Messages: talk.Messages, Tools: []infer.Tool{{Name: "f"}}},
			`{"name":"f","description":"","parameters":{"type":"object","properties":{}}}`},
		{inTools(`{{ eq .Type "object" }} {{ .Required }} {{ slice (json .Properties) 0 8 }}`), called, `true [town] {"town":`},
		{inTools(`{{ range $name, $p := .Properties }}{{ $name }} {{ $p.Type }} {{ $p.Description }}: {{ toTypeScriptType $p }};{{ end }}`), called,
			"days [integer null] : number | null;town string Where: string;unit  : string | any[];"},
	} {
		if got := mustRender(t, able(c.template), &c.req).Text; got != c.want {
			t.Errorf("%s\n got %q\nwant %q", c.template, got, c.want)
		}
	}
}

func TestImagesKeepTheirPlace(t *testing.T) {
	req := &infer.Request{Messages: chat("user: this and", "user: that")}
	req.Messages[0].Images = []infer.Image{{Data: []byte("1"), At: 4}}
	req.Messages[1].Images = []infer.Image{{Data: []byte("2")}, {Data: []byte("3"), At: 99}}
	r := mustRender(t, able(oneExchange), req)
	want := []infer.Image{{Data: []byte("1"), At: 7}, {Data: []byte("2"), At: 13}, {Data: []byte("3"), At: 17}}
	if diff := cmp.Diff("[Q]this and\n\nthat[A]", r.Text) + cmp.Diff(want, r.Images); diff != "" {
		t.Error(diff)
	}
}

func TestAFormatLeavesNoThinkingOpen(t *testing.T) {
	r := mustRender(t, able("{{ .Prompt }}{{ if .Think }}!{{ end }}<think>"), &infer.Request{Format: &infer.Format{}})
	if event := r.Parser.Feed("{}"); r.Text != "<think></think>\n\n" || event.Text != "{}" {
		t.Errorf("prompt %q, answer %+v", r.Text, event)
	}
}

func TestAFormatLeavesTheToolsCallable(t *testing.T) {
	req := &infer.Request{Messages: chat("user: ?"), Tools: offered, Format: &infer.Format{Schema: []byte(`{"items": {"$ref": "#"}}`)}}
	if schema := string(mustRender(t, able(chatML), req).Format.Schema); !strings.Contains(schema, `"answer":{"items":{"$ref":"#/$defs/answer"}}`) {
		t.Errorf("the schema is %s", schema)
	}
	for text, want := range map[string]answer{
		`{"name": "time", "arguments": {}}`: {Calls: []string{"time{}"}},
		`{"name": "Ada"}`:                   {Text: `{"name": "Ada"}`},
		`["<tool_call>"]`:                   {Text: `["<tool_call>"]`},
	} {
		if diff := cmp.Diff(want, parseInPieces(mustRender(t, able(chatML), req).Parser, text, 2)); diff != "" {
			t.Error(diff)
		}
	}
}

func TestAChatWithoutATemplateIsRefused(t *testing.T) {
	none := catalog.Model{Name: "m:latest", NoTemplate: true}
	renderer := catalog.Model{Name: "m:latest", NoTemplate: true, Renderer: "qwen3.5", Template: bareTemplate}
	base := able("{{ if .Suffix }}<fim>{{ else }}{{ .Prompt }}{{ end }}")
	const refused = "evenpace create NAME --from m:latest --template"
	for _, c := range []struct {
		model catalog.Model
		req   infer.Request
		want  string
	}{
		{none, infer.Request{Messages: chat("user: a")}, refused},
		{none, infer.Request{Messages: chat("system: s", "user: a"), WantContext: true}, "s\n\na"},
		{renderer, infer.Request{Messages: chat("user: a")}, refused},
		{renderer, infer.Request{Messages: chat("user: a"), WantContext: true}, refused},
		{renderer, infer.Request{Messages: chat("system: s", "user: a"), WantContext: true, Template: "<{{ .Prompt }}>"}, "<a>"},
		{base, infer.Request{Messages: chat("user: a")}, "a"},
		{base, infer.Request{Messages: chat("user: a", "assistant: b", "user: c")}, refused},
	} {
		r, err := Render(c.model, &c.req)
		isRefused := err != nil && infer.AsError(err).Kind == infer.Invalid && strings.Contains(err.Error(), refused)
		if !UsesTemplate(c.model, &c.req) || isRefused != (c.want == refused) || !isRefused && r.Text != c.want {
			t.Errorf("%+v: got %q and %v, want %q", c.req.Messages, r.Text, err, c.want)
		}
	}
	if UsesTemplate(renderer, &infer.Request{Completion: &infer.Completion{Text: "a"}}) {
		t.Error("a raw prompt needs a template")
	}
}

func TestBadTemplatesAreInvalid(t *testing.T) {
	for template, want := range map[string]string{
		"{{ .Prompt ":                      "unclosed action",
		"{{ upper .Prompt }}":              `"upper" not defined`,
		"{% if x %}y{% endif %}":           "Jinja",
		"{{ .Prompt.Length }}":             "can't evaluate field Length",
		`{{ template "none" }}`:            "not defined",
		strings.Repeat(" ", maxTemplate+1): "larger than",

		`{{ $a := "x" }}{{ range 64 }}{{ $a = print $a $a }}{{ end }}`:     "too much text",
		`{{ printf "` + strings.Repeat("%[1]999999d", 9999) + `" 1 }}`:     "too much text",
		`{{ define "a" }}{{ template "a" }}{{ end }}{{ template "a" }}`:    "depth",
		`{{ $a := "\"" }}{{ range 64 }}{{ $a = printf "%q" $a }}{{ end }}`: "",
	} {
		parsed, err := parseTemplate(template)
		if err == nil {
			parsed.budget.bytes = 1 << 20
			_, err = parsed.execute(blankValues(nil))
		}
		if err == nil || infer.AsError(err).Kind != infer.Invalid || !strings.Contains(err.Error(), want) {
			t.Errorf("%.60s: got %.200v, want %q", template, err, want)
		}
	}
}

func TestASilentLoopEnds(t *testing.T) {
	parsed, err := parseTemplate(`{{ range 9000000000000 }}{{ end }}`)
	if err != nil {
		t.Fatal(err)
	}
	parsed.budget.deadline = time.Now().Add(20 * time.Millisecond)
	if _, err := parsed.execute(nil); err == nil || !strings.Contains(err.Error(), "takes too long") {
		t.Errorf("got %v", err)
	}
}

func FuzzRender(f *testing.F) {
	f.Add(chatML, `{"a":[1]}`)
	f.Add(oneExchange, `{"properties":{"a":{"anyOf":[{}]}}}`)
	f.Fuzz(func(t *testing.T, template, object string) {
		_, err := Render(able(template), &infer.Request{
			Tools:    []infer.Tool{{Name: "f", Parameters: json.RawMessage(object)}},
			Messages: []infer.Message{{Role: infer.User, Images: []infer.Image{{}}}, {Role: infer.Assistant, ToolCalls: []infer.ToolCall{{Arguments: object}}}},
		})
		if err != nil && infer.AsError(err).Kind != infer.Invalid {
			t.Errorf("not the request's fault: %v", err)
		}
	})
}
