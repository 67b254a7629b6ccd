package chattemplate

import (
	"encoding/json"
	"fmt"
	"regexp"
	"strings"

	"github.com/tidwall/gjson"

	"github.com/evenpace/evenpace/internal/infer"
)

// CallForm is the markup around a call, which is an object with a name and
// arguments. The zero value has none.
type CallForm struct {
	Open, Close string
	List        bool // the calls of a message stand in one JSON list
	// Python is set where the list holds name(key=value) in place of objects.
	// llama-server parses that form without having seen a call.
	Python bool
}

var (
	callTag = regexp.MustCompile(`(?i)<\|?\w*calls?\|?>|\[\w*calls?\]`)
	// Models whose prompts list tools this way are trained on Python calls, so the prompt does not describe the form.
	pythonFamily = regexp.MustCompile(`List of tools: (\[|<\|tool_list_start\|>)`)
	listing      = regexp.MustCompile(`^\s*\[|^[^.\n]*\b(list|array)\b`)
)

// taughtForm reads the instructions in a prompt that offers tools.
func taughtForm(prompt string) CallForm {
	if pythonFamily.MatchString(prompt) {
		return CallForm{Open: "<|tool_call_start|>", Close: "<|tool_call_end|>", List: true, Python: true}
	}
	open := callTag.FindString(prompt)
	if open == "" {
		return CallForm{}
	}
	form := CallForm{Open: open}
	name := strings.TrimLeft(open, "<|[")
	if closing := strings.TrimSuffix(open, name) + "/" + name; strings.Contains(prompt, closing) {
		form.Close = closing
	}
	for _, after := range strings.Split(prompt, open)[1:] {
		form.List = form.List || listing.MatchString(after)
	}
	if strings.Contains(prompt, open+"\n") && form.Close != "" {
		form.Open = open + "\n"
		form.Close = "\n" + form.Close
	}
	return form
}

// markup returns what stands before the first call, between two, and after the last.
func (f CallForm) markup() (before, between, after string) {
	if f.List {
		return f.Open + "[", ", ", "]" + f.Close
	}
	return f.Open, f.Close + "\n" + f.Open, f.Close
}

// Write returns calls as the model would have written them.
func (f CallForm) Write(calls []infer.ToolCall) string {
	before, between, after := f.markup()
	objects := make([]string, len(calls))
	for i, call := range calls {
		name, _ := json.Marshal(call.Name)
		objects[i] = fmt.Sprintf(`{"name": %s, "arguments": %s}`, name, call.Arguments)
		if f.Python {
			objects[i] = pythonCall(call)
		}
	}
	return before + strings.Join(objects, between) + after
}

func pythonCall(call infer.ToolCall) string {
	var arguments []string
	for key, value := range gjson.Parse(call.Arguments).ForEach {
		arguments = append(arguments, key.Str+"="+value.Raw)
	}
	return call.Name + "(" + strings.Join(arguments, ", ") + ")"
}

// preamble rewrites the messages before the template proper reads them.
const preamble = `{%%- set evenpace = namespace(messages=[], text='') -%%}
{%%- for message in messages -%%}
  {%%- if message.tool_calls -%%}
    {%%- set evenpace.text = message.content if message.content is string else '' -%%}
    {%%- for call in message.tool_calls -%%}
      {%%- set arguments = call.function.arguments | tojson -%%}
      {%%- set evenpace.text = evenpace.text + (%q if loop.first else %q) + '{"name": "' + call.function.name + '", "arguments": ' + arguments + '}' -%%}
    {%%- endfor -%%}
    {%%- set evenpace.messages = evenpace.messages + [{'role': 'assistant', 'content': evenpace.text + %q, 'reasoning_content': message.reasoning_content or ''}] -%%}
  {%%- elif message.role == 'tool' and %t -%%}
    {%%- set evenpace.messages = evenpace.messages + [{'role': 'user', 'content': message.content}] -%%}
  {%%- else -%%}
    {%%- set evenpace.messages = evenpace.messages + [message] -%%}
  {%%- endif -%%}
{%%- endfor -%%}
{%%- set messages = evenpace.messages -%%}
`

// WithCalls returns a Jinja template that shows past calls, if it shows tools.
// llama-server learns the form of a call from those, so without them it would
// neither parse a call nor force one.
func WithCalls(template string) string {
	found := Inspect(template)
	if !found.Tools || !found.DropsCalls || found.Form.Python {
		return template
	}
	before, between, after := found.Form.markup()
	return fmt.Sprintf(preamble, before, between, after, found.DropsResults) + template
}
