package prompt

import (
	"cmp"
	"crypto/rand"
	"encoding/json"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/evenpace/evenpace/internal/infer"
	"github.com/evenpace/evenpace/internal/models/catalog"
)

// Rendered is a prompt made by a Go template, to be sent as a plain completion.
type Rendered struct {
	Text   string
	Images []infer.Image // At is an offset in Text
	// Format replaces the request's own. It is how a tool call is forced.
	Format *infer.Format
	// AfterThought is set where the model thinks before Format binds it. It is
	// the text to put between the closed thought and the answer.
	AfterThought string
	// Markers are the tags that Parser looks for. The engine must not hide
	// them where they are special tokens.
	Markers []string
	Parser  *Parser
}

// UsesTemplate reports whether Render makes this request's prompt. Otherwise
// the engine does, or it is a raw one.
func UsesTemplate(model catalog.Model, req *infer.Request) bool {
	if c := req.Completion; c != nil {
		return c.Suffix != "" && strings.Contains(cmp.Or(req.Template, model.Template), ".Suffix")
	}
	return req.Template != "" || model.UseTemplate || model.NoTemplate
}

// bareTemplate is for a base model, which continues a text as it stands.
const bareTemplate = "{{ .Prompt }}"

// checkTemplate refuses a chat that the model has no template for. A base model
// still continues the prompt of /api/generate.
func checkTemplate(model catalog.Model, req *infer.Request) error {
	switch {
	case !model.NoTemplate || req.Completion != nil || req.Template != "":
		return nil
	case model.Renderer != "":
		return errNoTemplate(model, fmt.Sprintf("relies on Ollama's built-in %q renderer, and its GGUF file has no chat template", model.Renderer))
	case !req.WantContext:
		return errNoTemplate(model, "has no chat template")
	}
	return nil
}

func errNoTemplate(model catalog.Model, cause string) error {
	return infer.Invalidf("model", "%s %s: pull a GGUF build with a Jinja template from hf.co, "+
		"or give it its publisher's template with `evenpace create NAME --from %[1]s --template chat_template.jinja`; "+
		`to continue a text instead, use /v1/completions, or /api/generate with "raw": true`, model.Name, cause)
}

// Render makes the prompt of a prepared request for which UsesTemplate is true.
// A template that fails gives an Invalid error.
func Render(model catalog.Model, req *infer.Request) (Rendered, error) {
	if err := checkTemplate(model, req); err != nil {
		return Rendered{}, err
	}
	t, err := parseTemplate(cmp.Or(req.Template, model.Template, bareTemplate))
	if err != nil {
		return Rendered{}, err
	}
	r := Rendered{Format: req.Format, Parser: &Parser{}}
	if c := req.Completion; c != nil {
		endAtResponse(t.Root)
		r.Text, err = t.execute(blankValues(map[string]any{"Prompt": c.Text, "Suffix": c.Suffix}))
		return r, err
	}

	callable := allowedTools(req)
	forced := req.ToolChoice.Mode == infer.ToolsRequired
	switch {
	case forced:
		r.Format = callFormat(callable, nil)
	case r.Format == nil:
	case r.Format.Grammar != "":
		callable = nil
	case len(r.Format.Schema) > 0 && len(callable) > 0:
		r.Format = callFormat(callable, r.Format.Schema)
	}
	// A format binds a call to the engine from its first token. So a thought
	// before it takes a call of its own, which is made only if the request asks to think.
	canThink := model.Can(catalog.Thinking)
	thinks := canThink && *cmp.Or(req.Think.Enabled, new(r.Format == nil))
	values := blankValues(map[string]any{
		"Think": thinks, "ThinkLevel": req.Think.Effort, "IsThinkSet": canThink, "Tools": newTools(req.ListedTools()),
	})
	var tags tags
	if canThink {
		tags.think, tags.endThink = t.thinkingTags()
	}
	if len(callable) > 0 {
		if !t.writesReadableCalls(values) {
			return Rendered{}, errNoTemplate(model, "has a Go template whose tool calls are not JSON, and only a Jinja one can read those")
		}
		tags.call = t.callTag(values)
	}

	stand := placeholders{mark: rand.Text()}
	messages := stand.in(req.Messages)
	render := t.chat // A request's own template is taken at its word.
	if req.Template == "" {
		if !req.WantContext && slices.ContainsFunc(messages[:max(len(messages)-1, 0)], isAnswer) && t.isBare(values) {
			return Rendered{}, errNoTemplate(model, "has a template that does not mark who speaks, as base models do")
		}
		render = t.wholeChat
	}
	text, err := render(messages, values)
	if err != nil {
		return Rendered{}, err
	}
	r.Text, r.Images = stand.out(text)

	thinking := canThink && strings.HasSuffix(strings.TrimSpace(r.Text), tags.think)
	if thinking && !thinks {
		r.Text = r.Text + tags.endThink + "\n\n"
		thinking = false
	}
	if !thinks {
		tags.think = ""
		tags.endThink = ""
	}
	if thinks && r.Format != nil && tags.think != "" {
		if !thinking {
			r.Text += tags.think
			thinking = true
		}
		r.AfterThought = "\n\n"
	}
	switch {
	case forced && thinking:
		r.AfterThought += tags.call
	case forced:
		r.Text += tags.call
	case r.Format != nil:
		tags.call = "" // Under a schema a call is bare JSON, and a tag is part of a string.
	}
	r.Markers = slices.DeleteFunc([]string{tags.think, tags.endThink, tags.call}, func(tag string) bool { return tag == "" })
	r.Parser = newParser(tags, callable, req.ToolChoice, thinking)
	return r, nil
}

// placeholders carry images through a template as text that no client can guess.
type placeholders struct {
	mark   string
	images [][]byte
}

func (p *placeholders) in(messages []infer.Message) []infer.Message {
	messages = slices.Clone(messages)
	for i, m := range messages {
		messages[i].Content = imagesAsText(m, func(image infer.Image) string {
			p.images = append(p.images, image.Data)
			return p.mark + strconv.Itoa(len(p.images)-1) + p.mark
		})
	}
	return messages
}

func (p *placeholders) out(text string) (string, []infer.Image) {
	var plain strings.Builder
	var images []infer.Image
	for i, piece := range strings.Split(text, p.mark) {
		if n, err := strconv.Atoi(piece); i%2 == 1 && err == nil && n >= 0 && n < len(p.images) {
			images = append(images, infer.Image{Data: p.images[n], At: plain.Len()})
		} else {
			plain.WriteString(piece)
		}
	}
	return plain.String(), images
}

// callFormat allows exactly one call of one of the tools, or else an answer
// with the given schema, if there is one.
func callFormat(callable []infer.Tool, answer json.RawMessage) *infer.Format {
	var choices, definitions []string
	define := func(name string, schema json.RawMessage) (reference string) {
		// A schema's references start at its root, which has moved.
		root := "#/$defs/" + name
		definitions = append(definitions, fmt.Sprintf(`%q:%s`, name, strings.ReplaceAll(toJSON(schema), `"$ref":"#`, `"$ref":"`+root)))
		return fmt.Sprintf(`{"$ref":%q}`, root)
	}
	for i, t := range callable {
		arguments := define(fmt.Sprint("tool", i), parametersOf(t))
		choices = append(choices, fmt.Sprintf(
			`{"type":"object","properties":{"name":{"const":%s},"arguments":%s},"required":["name","arguments"]}`, toJSON(t.Name), arguments))
	}
	if answer != nil {
		choices = append(choices, define("answer", answer))
	}
	return &infer.Format{Schema: fmt.Appendf(nil, `{"anyOf":[%s],"$defs":{%s}}`, strings.Join(choices, ","), strings.Join(definitions, ","))}
}
