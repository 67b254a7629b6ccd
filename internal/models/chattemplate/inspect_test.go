package chattemplate

import (
	"strings"
	"testing"

	"github.com/evenpace/evenpace/internal/infer"
)

const plain = `{% for m in messages %}<{{ m.role }}>{{ m.content }}{% endfor %}`

func TestCapabilitiesComeFromThePrompt(t *testing.T) {
	for name, c := range map[string]struct {
		template string
		want     Inspection
	}{
		"words alone":        {`{# tools, thinking #}No tools, no thinking.` + plain, Inspection{}},
		"calls but no tools": {plain + `{% for m in messages if m.tool_calls %}{{ m.tool_calls | tojson }}{% endfor %}`, Inspection{}},
		"refuses tools":      {`{% if tools %}{{ raise_exception('no') }}{% endif %}` + plain, Inspection{}},
		"tools and calls":    {`{{ tools | tojson }}{{ messages | tojson }}`, Inspection{Tools: true, Thinks: true}},
		"a switch":           {plain + `{% if enable_thinking %}/deep{% endif %}`, Inspection{Thinks: true}},
		"an open thought":    {plain + `<think>`, Inspection{Thinks: true}},
		"strips thoughts":    {strings.Replace(plain, "m.content", "m.content.split('</think>')[-1]", 1), Inspection{Thinks: true}},
		"typed parts":        {strings.Replace(plain, "m.content", "m.content[0].text", 1), Inspection{}},
		"no system":          {strings.Replace(plain, "messages", "messages if m.role != 'system'", 1), Inspection{DropsSystem: true}},
		"tools but no calls": {
			`{{ tools | tojson }} Write <|call|> and a list of calls.` + plain,
			Inspection{Tools: true, DropsCalls: true, Form: CallForm{Open: "<|call|>", List: true}}},
	} {
		c.want.Rendered = true
		if got := Inspect(c.template); got != c.want {
			t.Errorf("%s: got %+v, want %+v", name, got, c.want)
		}
	}
}

func TestARunawayTemplateIsOnlyNotRendered(t *testing.T) {
	for _, template := range []string{
		`{% if`,
		`{% macro again() %}{{ again() }}{% endmacro %}{{ again() }}`,
		`{% for a in range(99999) %}{% for b in range(99999) %}{% endfor %}{% endfor %}`,
		`{% set ns = namespace(s='x') %}{% for a in range(60) %}{% set ns.s = ns.s + ns.s %}{% endfor %}`,
	} {
		if got := Inspect(template + plain); got.Rendered {
			t.Errorf("%s: %+v", template, got)
		}
	}
}

func TestCallsAreWrittenAsThePromptTeaches(t *testing.T) {
	calls := []infer.ToolCall{{Name: "a", Arguments: `{"z":1,"y":"x"}`}, {Name: "b", Arguments: "{}"}}
	const a, b = `{"name": "a", "arguments": {"z":1,"y":"x"}}`, `{"name": "b", "arguments": {}}`
	for prompt, want := range map[string]string{
		"Use <tool_call></tool_call>:\n<tool_call>\n{}\n</tool_call>": "<tool_call>\n" + a + "\n</tool_call>\n<tool_call>\n" + b + "\n</tool_call>",
		"Answer <TOOLCALL>[{}]</TOOLCALL>":                            "<TOOLCALL>[" + a + ", " + b + "]</TOOLCALL>",
		"List of tools: [{}]":                                         `<|tool_call_start|>[a(z=1, y="x"), b()]<|tool_call_end|>`,
		"Nothing.":                                                    a + "\n" + b,
	} {
		if got := taughtForm(prompt).Write(calls); got != want {
			t.Errorf("%q: got %s", prompt, got)
		}
	}
}
