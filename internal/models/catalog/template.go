package catalog

import (
	"cmp"
	"regexp"
	"slices"
	"strings"
	"text/template/parse"

	"github.com/evenpace/evenpace/internal/infer"
)

// ChatTemplate is the Jinja template that the model's engine has, if any.
func (m Model) ChatTemplate() string { return cmp.Or(m.Jinja, m.Header.ChatTemplate) }

var (
	jinjaSyntax = regexp.MustCompile(`\{%[-+]?\s*(?:for|if|set|macro)\b|\{\{-?\s*(?:messages|bos_token)\b`)
	goSyntax    = regexp.MustCompile(`\{\{[^{}]*\.(?:Prompt|Messages)\b`)
	// placeholder is what Ollama prints for a model that has no Go template.
	placeholder = regexp.MustCompile(`^\s*\{\{-?\s*\.Prompt\s*-?\}\}\s*$`)
	// spelledArguments matches a Go template whose tool calls are not JSON.
	spelledArguments = regexp.MustCompile(`\{\{-?\s*range[^{}]*\.Arguments\b`)
)

// IsJinja tells a Jinja template from a Go one.
func IsJinja(template string) bool {
	return jinjaSyntax.MatchString(template) && !goSyntax.MatchString(template)
}

// checkTemplate leaves the syntax of Jinja to the engine, which reads it.
func checkTemplate(template string) error {
	if template == "" || IsJinja(template) {
		return nil
	}
	if !strings.Contains(template, "{{") {
		return infer.Invalidf("template", "template %.60q has no place for a prompt: give a template's text, or its file with `evenpace create --template`", template)
	}
	tree := parse.New("template")
	tree.Mode = parse.SkipFuncCheck
	if _, err := tree.Parse(template, "", "", map[string]*parse.Tree{}); err != nil {
		return infer.Invalidf("template", "template is not a Go template, nor a Jinja one: %v", err)
	}
	return nil
}

// setTemplate takes the template, renderer and parser of a new model.
func (d *definition) setTemplate(spec Spec) {
	d.Renderer = cmp.Or(spec.Renderer, d.Renderer)
	d.Parser = cmp.Or(spec.Parser, d.Parser)
	switch {
	case IsJinja(spec.Template):
		d.Jinja = spec.Template
	case placeholder.MatchString(spec.Template):
		d.Template = spec.Template
		d.OwnTemplate = false
	case spec.Template != "":
		d.Jinja = ""
		// Ollama prints a template that it does not use beside a renderer.
		d.Template = spec.Template
		d.OwnTemplate = spec.Renderer == ""
	}
}

// chooseTemplate decides what renders the model's chats. The Jinja template
// stands in for the renderers and parsers that are built into Ollama.
func chooseTemplate(d definition, m *Model) {
	if d.Jinja != "" {
		m.Jinja = d.Jinja
		m.FilesDigest = hashOf([]byte(m.FilesDigest + d.Jinja))
		return
	}
	jinja := m.Header.ChatTemplate
	m.Renderer = d.Renderer
	// Only the engine can parse gpt-oss's answers, whoever wrote the template.
	harmony := slices.Contains([]string{"gptoss", "gpt-oss"}, m.Header.Architecture) && containsAll(d.Template, "<|start|>", "<|end|>")
	switch {
	case harmony:
		m.Renderer = cmp.Or(m.Renderer, "harmony")
	case d.Template == "":
	case placeholder.MatchString(d.Template):
		m.UseTemplate = jinja == "" && d.Renderer == ""
	case d.OwnTemplate || jinja == "":
		m.UseTemplate = true
	case d.Renderer == "" && d.Parser == "":
		m.UseTemplate = !prefersJinja(jinja, d.Template)
	}
	m.NoTemplate = jinja == "" && !m.UseTemplate
}

// prefersJinja follows Ollama's shouldPreferChatTemplate: the Go template wins
// unless the Jinja one can do more.
func prefersJinja(jinja, goTemplate string) bool {
	jinjaCan := jinjaCapabilities(jinja)
	goCan := goCapabilities(goTemplate)
	goLoops := containsAll(goTemplate, ".Tools", ".ToolCalls") && containsAny(goTemplate, `eq .Role "tool"`, "tool_response", "TOOL_RESULTS")
	jinjaLoops := containsAny(jinja, "tool_calls", "assistant_tool_call") && jinjaResults.MatchString(jinja)
	switch {
	case slices.Contains(jinjaCan, Tools) && spelledArguments.MatchString(goTemplate):
		return true
	case len(jinjaCan) > len(goCan):
		return jinjaLoops || !goLoops
	case !slices.Equal(jinjaCan, goCan) || !slices.Contains(goCan, Tools):
		return false
	}
	return containsAll(jinja, "[CALL_ID]", "tool_call.id") || jinjaLoops && !goLoops
}

var jinjaResults = regexp.MustCompile(`tool_response|tool_results|ipython|(?:role['"]\]|message\.role) == ['"]tool['"]`)

func containsAny(text string, words ...string) bool {
	return slices.ContainsFunc(words, func(word string) bool { return strings.Contains(text, word) })
}

func containsAll(text string, words ...string) bool {
	return !slices.ContainsFunc(words, func(word string) bool { return !strings.Contains(text, word) })
}
