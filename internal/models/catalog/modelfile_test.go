package catalog

import (
	"encoding/json"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"golang.org/x/text/encoding/unicode"

	"github.com/evenpace/evenpace/internal/infer"
)

const sampleModelfile = `# A comment, with a " in it.
from ./my model.gguf
ADAPTER "lora.gguf"
TEMPLATE """{{ if eq .System "x" }}
# not a comment
{{ end }}Q: {{ .Prompt }}
"""
  System	Say "arr", naïvely. # kept
PARAMETER temperature 0.5 # dropped
PARAMETER num_ctx 1048576
PARAMETER stop "A: "
PARAMETER stop <|end|>
PARAMETER use_mmap false
RENDERER qwen3
REQUIRES 0.14.0
MESSAGE user Hello
MESSAGE Assistant "Two
lines"
LICENSE MIT`

func TestParseModelfile(t *testing.T) {
	want := Modelfile{
		From: []string{"./my model.gguf"}, Adapters: []string{"lora.gguf"},
		Spec: Spec{
			Template: "{{ if eq .System \"x\" }}\n# not a comment\n{{ end }}Q: {{ .Prompt }}\n",
			Renderer: "qwen3",
			System:   `Say "arr", naïvely. # kept`,
			License:  []string{"MIT"},
			Parameters: map[string]json.RawMessage{
				"temperature": []byte("0.5"), "num_ctx": []byte("1048576"), "use_mmap": []byte("false"),
				"stop": must(json.Marshal([]string{"A: ", "<|end|>"})),
			},
			Messages: []infer.Message{{Role: infer.User, Content: "Hello"}, {Role: infer.Assistant, Content: "Two\nlines"}},
		},
		Ignored: []string{"line 13: use_mmap is a load setting, and those are the server's", "line 15: REQUIRES means something only to Ollama"},
	}
	windows := strings.ReplaceAll(sampleModelfile, "\n", "\r\n")
	for name, text := range map[string]string{
		"plain": sampleModelfile, "Notepad": "\ufeff" + windows,
		"PowerShell": must(unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(windows)),
	} {
		if diff := cmp.Diff(want, must(ParseModelfile([]byte(text)))); diff != "" {
			t.Errorf("%s:\n%s", name, diff)
		}
	}
}

func TestModelfileMistakes(t *testing.T) {
	for text, want := range map[string]string{
		"SYSTEM hello":              "no FROM line",
		"FROM":                      "line 1: FROM needs a value",
		"FROM m\n\nSYSTEM one\ntwo": `line 4: "two" is not one of`,
		"FROM m\nSYSTEM \"\"\"a\nb": `line 2: SYSTEM opens a """`,
		"FROM m\nSYSTEM \"a\nPARAMETER stop \"b\"": `line 2: SYSTEM opens a "`,
		"FROM m\nPARAMETER temprature 1":           `line 2: there is no parameter "temprature"`,
		"FROM m\nPARAMETER temperature 0,7":        "line 2: PARAMETER temperature needs a number",
		"FROM m\nPARAMETER top_k true":             `line 2: option "top_k" must be a number`,
		"FROM m\nMESSAGE robot beep":               "line 2: messages: the role",
		"FROM m\nTEMPLATE {{ .Prompt":              "line 2: template is not a Go template",
		"FROM m\nTEMPLATE ./chat.jinja":            "line 2: template \"./chat.jinja\" has no place for a prompt",
		"FROM m\nPARAMETER stop “A” # end":         "line 2: PARAMETER stop takes one text",
		"FROM m\nPARAMETER stop \"A\" # end":       "line 2: PARAMETER stop takes one text",
		"FROM m\nPARAMETER stop 'A'":               "line 2: PARAMETER stop takes one text",
		"FROM m\nPARAMETER stop \"A\", \"B\"":      "line 2: PARAMETER stop takes one text",
		"FROM m\nPARAMETER stop [\"A\"]":           "line 2: PARAMETER stop takes one text",
		"FROM “m”":                                 "line 1: FROM has curly quotes",
		"FROM m\nPARAMETER stop “User:”":           "line 2: PARAMETER stop has curly quotes",
		"FROM m\nPARAMETER stop ‘User:’":           "line 2: PARAMETER stop has curly quotes",
		"FROM m\nPARAMETER stop „User:“":           "line 2: PARAMETER stop has curly quotes",
		"FROM m\nPARAMETER stop “User:\"":          "line 2: PARAMETER stop has curly quotes",
		"FROM m\nPARAMETER stop \"User:”":          "line 2: PARAMETER stop has curly quotes",
		"FROM m\nSYSTEM “”“One\ntwo”“”":            "line 2: SYSTEM has curly quotes",
		"FROM m\nMESSAGE user “One\ntwo”":          "line 2: MESSAGE user has curly quotes",
		"FROM m\nSYSTEM na\xefve":                  "UTF-8",
	} {
		if _, err := ParseModelfile([]byte(text)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v, want %q", text, err, want)
		}
	}
}

func TestCurlyQuotesCanBeText(t *testing.T) {
	spec := must(ParseModelfile([]byte("FROM m\nSYSTEM “Arr” is what you say.\nPARAMETER stop \"”\""))).Spec
	if spec.System != "“Arr” is what you say." || string(spec.Parameters["stop"]) != `["”"]` {
		t.Errorf("got %+v", spec)
	}
}

func printed(spec Spec) Model {
	return Model{
		Name: "m:latest", Weights: "/store/blob", Template: spec.Template, UseTemplate: true,
		System: spec.System, Parameters: spec.Parameters, Messages: spec.Messages, License: spec.License,
	}
}

func TestParameterText(t *testing.T) {
	got := printed(must(ParseModelfile([]byte(sampleModelfile))).Spec).ParameterText()
	want := `num_ctx                        1048576
stop                           "A: "
stop                           "<|end|>"
temperature                    0.5
use_mmap                       false`
	if got != want {
		t.Errorf("got\n%s", got)
	}
}

// What parses must print as a Modelfile that means the same.
func FuzzModelfile(f *testing.F) {
	f.Add(sampleModelfile)
	f.Add("FROM m\nSYSTEM \"\"\"\"quoted\"\"\"\"\nPARAMETER stop \"\n\"\nMESSAGE user \"\"")
	f.Add("FROM m\nPARAMETER stop \"“a”\"\nPARAMETER stop \"'a'\"\nPARAMETER stop ### A:\nPARAMETER stop [INST]")
	f.Fuzz(func(t *testing.T, text string) {
		first, err := ParseModelfile([]byte(text))
		if err != nil {
			return
		}
		first.Spec.Renderer = ""
		first.Spec.Parser = "" // printed only in place of a template
		text = printed(first.Spec).Modelfile()
		second, err := ParseModelfile([]byte(text))
		if diff := cmp.Diff(first.Spec, second.Spec); err != nil || diff != "" {
			t.Errorf("%v\n%s\n%s", err, text, diff)
		}
	})
}
