package catalog

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/evenpace/evenpace/internal/models/gguf"
)

const (
	goPlain = "Q: {{ .Prompt }} A:"
	goTools = `{{ .Tools }}{{ range .Messages }}{{ if eq .Role "tool" }}>{{ end }}{{ .Content }}{{ .ToolCalls }}{{ end }}`

	jinjaPlain = "{% for message in messages %}{{ message.content }}{% endfor %}"
	jinjaTools = "{{ tools | tojson }}{% for message in messages %}{% if message.role == 'tool' %}>{% endif %}{{ message.content }}" +
		"{% for tool_call in message.tool_calls %}{{ tool_call.function | tojson }}{% endfor %}{% endfor %}"
)

func chosen(m Model) string {
	switch {
	case m.NoTemplate:
		return "none"
	case m.UseTemplate:
		return "go"
	case m.Jinja != "":
		return "own jinja"
	}
	return "jinja"
}

// The layers' origins are as Ollama records them.
func TestTemplatesAreChosenAsInOllama(t *testing.T) {
	dir := t.TempDir()
	imported := filepath.Join(dir, "blobs", "sha256-0")
	c := must(Open(t.TempDir(), dir))
	for _, test := range []struct{ name, jinja, template, config, weightsFrom, templateFrom, want string }{
		{"equal", jinjaPlain, goPlain, "{}", "", "", "go"},
		{"equal-with-tools", jinjaTools, goTools, "{}", "", "", "go"},
		{"go-does-more", jinjaPlain, goTools, "{}", "", "", "go"},
		{"published", jinjaTools, goPlain, "{}", "/publisher/blobs/sha256-0", "", "jinja"},
		{"go-drops-results", jinjaTools, "{{ .Tools }}" + goPlain, "{}", "", "", "jinja"},
		{"call-ids", jinjaTools + "[CALL_ID]{{ tool_call.id }}", goTools, "{}", "", "", "jinja"},
		{"calls-not-json", jinjaTools, goTools + "{{ range $k, $v := .Function.Arguments }}{{ end }}", "{}", "", "", "jinja"},
		{"base-for-code", jinjaTools, "{{ .Prompt }}{{ .Suffix }}", "{}", "", "", "go"},
		{"no-jinja", "", goPlain, "{}", "", "", "go"},
		{"base", "", "{{ .Prompt }}", "{}", "", "", "go"},
		{"neither", "", "", "{}", "", "", "none"},
		{"placeholder", jinjaPlain, "{{ .Prompt }}", "{}", "published:latest", "", "jinja"},
		{"renderer", jinjaPlain, goTools, `{"renderer":"qwen3-coder"}`, "", "", "jinja"},
		{"renderer-alone", "", "{{ .Prompt }}", `{"renderer":"qwen3-coder"}`, "", "", "none"},
		{"inherited", jinjaTools, goPlain, "{}", "published:latest", "published:latest", "jinja"},
		{"replaced", jinjaTools, goPlain, "{}", "published:latest", "", "go"},
		{"inherited-from-user", jinjaTools, goPlain, "{}", "replaced:latest", "replaced:latest", "go"},
		{"imported", jinjaPlain, goPlain, "{}", imported, "", "go"},
		{"imported-able", jinjaTools, goPlain, "{}", imported, "", "jinja"},
		{"loop", jinjaTools, goPlain, "{}", "loop:latest", "loop:latest", "jinja"},
	} {
		writeOllama(dir, library+test.name+"/latest", test.config,
			ollamaLayer{"model", string(llama(test.jinja)), test.weightsFrom}, ollamaLayer{"template", test.template, test.templateFrom})
		if got := chosen(must(c.Get(test.name))); got != test.want {
			t.Errorf("%s: got %s, want %s", test.name, got, test.want)
		}
	}
}

func TestAModelfileChoosesATemplateAndPrintsIt(t *testing.T) {
	c := must(Open(t.TempDir(), ""))
	gptOSS := tinyGGUF(gguf.Metadata{"general.architecture": "gpt-oss", "tokenizer.chat_template": jinjaTools})
	create := func(weights []byte, modelfile string) Model {
		spec := must(ParseModelfile([]byte(modelfile))).Spec
		spec.Files = map[string]string{"m.gguf": put(c, weights)}
		return must(c.Create("m", spec))
	}
	for _, test := range []struct {
		weights     []byte
		lines, want string
	}{
		{llama(jinjaTools), "TEMPLATE " + goPlain, "go"},
		{llama(jinjaTools), "TEMPLATE " + jinjaPlain, "own jinja"},
		{llama(jinjaPlain), "TEMPLATE {{ .Prompt }}", "jinja"},
		{llama(jinjaPlain), "TEMPLATE {{ .Prompt }}\nRENDERER qwen3.5\nPARSER qwen3.5", "jinja"},
		{llama(jinjaPlain), "RENDERER qwen3.5\nTEMPLATE " + goTools, "jinja"},
		{llama(""), "TEMPLATE {{ .Prompt }}\nRENDERER qwen3.5", "none"},
		{llama(""), "RENDERER qwen3.5\nTEMPLATE " + jinjaTools, "own jinja"},
		{gptOSS, "TEMPLATE <|start|>user<|message|>{{ .Prompt }}<|end|>", "jinja"},
	} {
		m := create(test.weights, "FROM ./m.gguf\n"+test.lines)
		again := create(test.weights, m.Modelfile())
		if chosen(m) != test.want || chosen(again) != test.want || again.FilesDigest != m.FilesDigest || again.Modelfile() != m.Modelfile() {
			t.Errorf("%s\ngave %s and then %s, want %s", test.lines, chosen(m), chosen(again), test.want)
		}
	}
}

func TestAJinjaTemplateIsInheritedAndNeedsItsOwnEngine(t *testing.T) {
	c := must(Open(t.TempDir(), ""))
	base := must(c.Create("base", Spec{Files: map[string]string{"m.gguf": put(c, llama(""))}, Renderer: "qwen3.5"}))
	own := must(c.Create("own", Spec{From: "base", Template: jinjaTools}))
	if own.ChatTemplate() != jinjaTools || own.FilesDigest == base.FilesDigest || !slices.Contains(own.Capabilities, Tools) {
		t.Errorf("got %+v", own)
	}
	if child := must(c.Create("child", Spec{From: "own", System: "s"})); child.Jinja != jinjaTools || child.FilesDigest != own.FilesDigest {
		t.Errorf("got %+v", child)
	}
	if child := must(c.Create("child", Spec{From: "own", Template: goPlain})); chosen(child) != "go" || child.FilesDigest != base.FilesDigest {
		t.Errorf("got %+v", child)
	}
}

// The records are as the first release wrote them.
func TestEarlierRecordsGetTheRightTemplate(t *testing.T) {
	c := must(Open(t.TempDir(), ""))
	weights := llama(jinjaPlain)
	base := must(createFrom(c, "m", weights))
	for fields, want := range map[string]string{
		`"template":"Q: {{ .Prompt }}"`:                          "go",
		`"template":"Q: {{ .Prompt }}","own_template":true`:      "go",
		`"template":"{{ .Prompt }}","own_template":true`:         "jinja",
		`"template":"Q: {{ .Prompt }}","renderer":"qwen3-coder"`: "jinja",
	} {
		record := fmt.Sprintf(`{"name":"m:latest","digest":%q,"weights":[{"digest":"sha256:%s","size":%d}],%s}`, base.Digest, hashOf(weights), len(weights), fields)
		check(os.WriteFile(c.recordPath(must(ParseName("m"))), []byte(record), 0o600))
		m := must(must(Open(filepath.Dir(c.dir), "")).Get("m"))
		if chosen(m) != want || m.FilesDigest != base.FilesDigest || m.Digest != base.Digest {
			t.Errorf("%s: got %s, want %s: %+v", fields, chosen(m), want, m)
		}
	}
}
