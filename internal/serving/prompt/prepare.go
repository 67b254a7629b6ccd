// Package prompt shapes a request into what a model reads, so that each turn of
// a conversation begins with the one before. It also renders Ollama's Go
// templates, and parses the answers to them. It does no I/O.
package prompt

import (
	"cmp"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/evenpace/evenpace/internal/infer"
	"github.com/evenpace/evenpace/internal/models/catalog"
)

// Prepare returns a copy of req for this model: checked against what the model
// can do, and with its system prompt, messages and options laid underneath.
// What would defeat the prompt cache is undone, what no template takes is
// mended, and both are named in Rewrites. Afterwards a system message can stand
// only at the start, and each call is followed by one result.
func Prepare(model catalog.Model, req *infer.Request, sortTools bool) (*infer.Request, error) {
	if err := check(model, req); err != nil {
		return nil, err
	}
	r := *req
	noted := rewrites(req.Rewrites)
	r.Options = req.Options.Or(model.Options)
	r.Options.Stop = slices.DeleteFunc(slices.Clone(r.Options.Stop), func(stop string) bool { return stop == "" })
	for _, hint := range req.Options.LoadHints {
		noted.add("ignored:" + hint)
	}
	if err := takeTemplateArguments(model, &r); err != nil {
		return nil, err
	}
	if err := prepareFormat(model, &r); err != nil {
		return nil, err
	}
	if budget := r.Options.ThinkingBudget; budget != nil && *budget == 0 {
		r.Think = infer.Think{Enabled: new(false)} // the engine misses a budget that the template has spent
	}
	if !model.Can(catalog.Thinking) {
		r.Think = infer.Think{}
	}
	r.Tools = prepareTools(model, r.Tools, sortTools, &noted)
	if r.Completion == nil {
		r.Messages = prepareMessages(model, req, &noted)
	}
	r.Rewrites = noted
	return &r, nil
}

// takeTemplateArguments moves the arguments that Think stands for into it. The
// others can take effect only in a Jinja template.
func takeTemplateArguments(model catalog.Model, r *infer.Request) error {
	const field = "chat_template_kwargs"
	r.TemplateArguments = maps.Clone(r.TemplateArguments)
	for _, name := range slices.Sorted(maps.Keys(r.TemplateArguments)) {
		value := r.TemplateArguments[name]
		enabled, isFlag := as[bool](value)
		effort, isText := as[string](value)
		switch {
		case string(value) == "null":
		case name == "enable_thinking" && isFlag:
			r.Think.Enabled = cmp.Or(r.Think.Enabled, &enabled)
		case name == "reasoning_effort" && isText:
			r.Think.Effort = cmp.Or(r.Think.Effort, effort)
		case !isPlainJSON(value):
			return infer.Invalidf(field, "%s.%s is nested too deeply, or has a number or an escape that the engine cannot read", field, name)
		case UsesTemplate(model, r):
			return infer.Invalidf(field, "%s.%s cannot take effect: the prompt of %s comes from a Go template, which has no such variables; "+
				"leave it out, or give the model a Jinja TEMPLATE in a Modelfile", field, name, model.Name)
		default:
			continue
		}
		delete(r.TemplateArguments, name)
	}
	return nil
}

func prepareFormat(model catalog.Model, r *infer.Request) (err error) {
	switch {
	case r.Format == nil:
	case r.Format.Grammar != "" && len(allowedTools(r)) > 0:
		return infer.Invalidf("grammar", "a grammar leaves the model no way to call tools; leave out one of the two, or set tool_choice to none")
	case model.External: // its engine has limits of its own
	case r.Format.Grammar != "":
		r.Think = infer.Think{Enabled: new(false)} // it binds the answer from the first token
	case r.ToolChoice.Mode == infer.ToolsRequired:
		r.Format = nil // the answer is a call, and the engine would let the format win
	default:
		r.Format, err = mendFormat(r.Format)
	}
	return err
}

func prepareTools(model catalog.Model, tools []infer.Tool, sort bool, noted *rewrites) []infer.Tool {
	if !model.Can(catalog.Tools) {
		return nil
	}
	byName := func(a, b infer.Tool) int { return cmp.Compare(a.Name, b.Name) }
	if sort && !slices.IsSortedFunc(tools, byName) {
		tools = slices.SortedStableFunc(slices.Values(tools), byName)
		noted.add("sorted-tools")
	}
	if model.External {
		return tools
	}
	return mendTools(tools, noted)
}

func prepareMessages(model catalog.Model, req *infer.Request, noted *rewrites) []infer.Message {
	messages, stripped := withoutBillingLine(req.Messages)
	if stripped {
		noted.add("billing-line")
	}
	if !model.Can(catalog.Vision) {
		messages = withoutImages(messages, noted)
	}
	system, turns := splitSystem(withOneOpenAnswer(messages))
	if slices.ContainsFunc(turns, isSystem) {
		turns = systemAsUser(turns)
		noted.add("late-system-message")
	}
	messages = withModel(model, system, turns, len(req.Context) > 0)
	return withPairedResults(withObjectArguments(messages, noted), noted)
}

// withOneOpenAnswer joins the assistant's messages that end a chat, since only
// one can be continued. An empty one is no answer: templates would leave out its opening.
func withOneOpenAnswer(messages []infer.Message) []infer.Message {
	n := len(messages)
	for n > 0 && messages[n-1].Role == infer.Assistant {
		n--
	}
	open := joinNeighbours(messages[n:])
	if n > 0 {
		open = slices.DeleteFunc(open, isEmpty)
	}
	return slices.Concat(messages[:n], open)
}

// check words its refusals as Ollama does, since clients match on them.
func check(model catalog.Model, req *infer.Request) error {
	lacks := func(field, what string) error {
		return infer.Invalidf(field, "%s does not support %s", model.Name, what)
	}
	unrenderable := checkTemplate(model, req)
	fillsIn := req.Completion != nil && req.Completion.Suffix != ""
	wantsThinking := req.Think.Effort != "" || req.Think.Enabled != nil && *req.Think.Enabled
	switch {
	case !model.Can(catalog.Completion) && (req.Completion != nil || req.WantContext):
		return lacks("model", "generate")
	case !model.Can(catalog.Completion):
		return lacks("model", "chat")
	case unrenderable != nil:
		return unrenderable
	case len(req.Tools) > 0 && req.ToolChoice.Mode != infer.ToolsNone && !model.Can(catalog.Tools):
		return lacks("tools", "tools")
	case wantsThinking && req.Think.Strict && !model.Can(catalog.Thinking):
		return lacks("think", "thinking")
	case fillsIn && !model.Can(catalog.Insert) && !UsesTemplate(model, req):
		return lacks("suffix", "insert")
	case asksAboutImage(req.Messages) && !model.Can(catalog.Vision):
		return lacks("images", "images")
	case req.Template != "" && model.External:
		return lacks("template", "a template in the request: its engine applies its own")
	case req.ToolChoice.Mode == infer.ToolsRequired && len(allowedTools(req)) == 0:
		return infer.Invalidf("tool_choice", "tool_choice asks for a tool that is not in tools")
	case req.Template != "":
		return Validate(req.Template)
	}
	return nil
}

// allowedTools returns the tools that the answer may call.
func allowedTools(req *infer.Request) []infer.Tool {
	choice := req.ToolChoice
	return slices.DeleteFunc(slices.Clone(req.Tools), func(tool infer.Tool) bool {
		return choice.Mode == infer.ToolsNone || choice.Name != "" && tool.Name != choice.Name
	})
}

// billingLine opens Claude Code's system prompt, and differs in every request.
// Proxies carry it into the other dialects. It ends with its last key=value
// pair, since some join the next block on without a line break.
var billingLine = regexp.MustCompile(`^\s*x-anthropic-billing-header:(?: *\w+=[^;\s]*;?)*\s*`)

func withoutBillingLine(messages []infer.Message) (_ []infer.Message, stripped bool) {
	kept := make([]infer.Message, 0, len(messages))
	for _, m := range messages {
		if isSystem(m) {
			if n := len(billingLine.FindString(m.Content)); n > 0 {
				stripped = true
				m.Content = m.Content[n:]
				m.Images = shifted(m.Images, -n)
				if m.Content == "" && len(m.Images) == 0 {
					continue
				}
			}
		}
		kept = append(kept, m)
	}
	return kept, stripped
}

func isSystem(m infer.Message) bool { return m.Role == infer.System }

// splitSystem parts the system messages that open a chat from the rest.
func splitSystem(messages []infer.Message) (system, turns []infer.Message) {
	n := 0
	for n < len(messages) && isSystem(messages[n]) {
		n++
	}
	return messages[:n:n], messages[n:]
}

// systemAsUser keeps a late system message in its place, as the user's text.
// Templates either refuse one or hoist it to the top, which rewrites the whole
// prefix. It joins a neighbouring user message, for templates that insist on
// alternation, and waits for tool results, which must follow their call.
func systemAsUser(turns []infer.Message) []infer.Message {
	var out, run []infer.Message // run is user and system messages in a row
	flush := func() {
		if slices.ContainsFunc(run, isSystem) {
			run = []infer.Message{join(run...)}
			run[0].Role = infer.User
		}
		out = append(out, run...)
		run = nil
	}
	onlySystem := true
	for _, m := range turns {
		switch {
		case m.Role == infer.System || m.Role == infer.User:
			run = append(run, m)
			onlySystem = onlySystem && isSystem(m)
			continue
		case m.Role != infer.ToolRole || !onlySystem:
			flush()
		}
		out = append(out, m)
		onlySystem = true
	}
	flush()
	return out
}

// withModel opens the chat with one system message, the request's or else the
// model's, and then the model's example turns, unless a context has had them.
func withModel(model catalog.Model, system, turns []infer.Message, hasContext bool) []infer.Message {
	modelSystem, examples := splitSystem(model.Messages)
	if hasContext {
		modelSystem = nil
		examples = nil
	}
	if len(system) == 0 {
		if model.System != "" {
			system = []infer.Message{{Role: infer.System, Content: model.System}}
		}
		system = append(system, modelSystem...)
	}
	return slices.Concat(joinNeighbours(system), systemAsUser(examples), turns)
}

// joinNeighbours makes one message of each run with the same role. Tool results
// stay apart, as each answers its own call.
func joinNeighbours(messages []infer.Message) []infer.Message {
	var out []infer.Message
	for len(messages) > 0 {
		role := messages[0].Role
		n := 1
		for role != infer.ToolRole && n < len(messages) && messages[n].Role == role {
			n++
		}
		out = append(out, join(messages[:n]...))
		messages = messages[n:]
	}
	return out
}

// join puts a blank line between the texts of messages.
func join(messages ...infer.Message) infer.Message {
	joined := messages[0]
	if len(messages) == 1 {
		return joined
	}
	joined.Images = nil
	joined.ToolCalls = nil
	var content strings.Builder
	var thoughts []string
	for _, m := range messages {
		if content.Len() > 0 && m.Content != "" {
			content.WriteString("\n\n")
		}
		joined.Images = append(joined.Images, shifted(m.Images, content.Len())...)
		joined.ToolCalls = append(joined.ToolCalls, m.ToolCalls...)
		if m.Reasoning != "" {
			thoughts = append(thoughts, m.Reasoning)
		}
		content.WriteString(m.Content)
	}
	joined.Content = content.String()
	joined.Reasoning = strings.Join(thoughts, "\n\n")
	return joined
}

func shifted(images []infer.Image, by int) []infer.Image {
	images = slices.Clone(images)
	for i := range images {
		images[i].At = max(0, images[i].At+by)
	}
	return images
}
