package prompt

import (
	"crypto/rand"
	"encoding/json"
	"regexp"
	"slices"
	"strings"

	"github.com/evenpace/evenpace/internal/infer"
)

// The keys that models put in a call.
var (
	nameKeys     = []string{"name", "tool_name"}
	argumentKeys = []string{"arguments", "parameters"}
	idKeys       = []string{"id", "tool_call_id"}
	wrapperKeys  = []string{"function", "type"}
)

// opensBareCall reports whether text begins as a call without a tag does, and
// whether it still may. Other JSON is an answer, and should stream.
func opensBareCall(text string) (is, may bool) {
	const space = " \t\r\n"
	text = strings.TrimLeft(strings.TrimPrefix(text, "["), space)
	if text == "" {
		return false, true
	}
	text, isObject := strings.CutPrefix(text, "{")
	text = strings.TrimLeft(text, space)
	for _, key := range slices.Concat(nameKeys, argumentKeys, wrapperKeys) {
		key = `"` + key + `"`
		is = is || strings.HasPrefix(text, key)
		may = may || strings.HasPrefix(key, text)
	}
	return isObject && is, isObject && may
}

// callClosing is what templates write after a call.
var callClosing = regexp.MustCompile("^(?:[\\s\\],;]|```|" + tagPattern + ")*")

// parseCalls reads calls in the two shapes that templates teach: an object with
// a name and arguments, or a name and then an object of arguments. What follows
// the last call is text.
func parseCalls(text string, tools []infer.Tool) infer.Event {
	var event infer.Event
	for {
		open := strings.IndexByte(text, '{')
		if open < 0 {
			break
		}
		object, length := readObject(text[open:])
		if length == 0 {
			break
		}
		call := infer.ToolCall{Name: nameEnding(text[:open], tools), Arguments: string(object)}
		if whole, ok := wholeCall(object); ok && hasTool(tools, whole.Name) && (call.Name == "" || call.Name == whole.Name) {
			call = whole
		}
		if call.Name == "" {
			break
		}
		call.ID = "call_" + strings.ToLower(rand.Text()[:12])
		event.ToolCalls = append(event.ToolCalls, infer.ToolCallDelta{Index: len(event.ToolCalls), ToolCall: call})
		text = text[open+length:]
	}
	if event.ToolCalls != nil {
		text = text[len(callClosing.FindString(text)):]
	}
	event.Text = text
	return event
}

// callOpening is a call as far as its arguments.
var callOpening = regexp.MustCompile(`^\{\s*"name"\s*:\s*"[^"]+"\s*,\s*"(?:arguments|parameters)"\s*:\s*`)

// readObject returns the JSON that text begins with, and how long it was there.
// A call may lack its last brace, as Phi-4's template teaches.
func readObject(text string) (object json.RawMessage, length int) {
	if json.NewDecoder(strings.NewReader(text)).Decode(&object) == nil {
		return object, len(object)
	}
	opening := callOpening.FindString(text)
	if opening == "" || json.NewDecoder(strings.NewReader(text[len(opening):])).Decode(&object) != nil {
		return nil, 0
	}
	length = len(opening) + len(object)
	return json.RawMessage(text[:length] + "}"), length
}

func hasTool(tools []infer.Tool, name string) bool {
	return slices.ContainsFunc(tools, func(t infer.Tool) bool { return t.Name == name })
}

var (
	markup = regexp.MustCompile("```\\w*|<\\|[^<>\\s]+>|<｜[^<>\\s]+>|</?tool_calls?>|\\[/?[A-Z_]+\\]")
	word   = regexp.MustCompile(`[\w.-]+`)
)

// nameEnding returns the tool whose name is the last word of text, markup aside.
func nameEnding(text string, tools []infer.Tool) string {
	words := word.FindAllString(markup.ReplaceAllString(text, " "), -1)
	if len(words) > 0 && hasTool(tools, words[len(words)-1]) {
		return words[len(words)-1]
	}
	return ""
}

// wholeCall reads an object that holds both the name and the arguments.
func wholeCall(object json.RawMessage) (call infer.ToolCall, ok bool) {
	call.Arguments = "{}"
	for _, m := range members(object) {
		switch {
		case m.name == "function" && m.value[0] == '{':
			return wholeCall(m.value)
		case slices.Contains(nameKeys, m.name):
			_ = json.Unmarshal(m.value, &call.Name)
		case slices.Contains(argumentKeys, m.name) && string(m.value) != "null":
			// Some models write the arguments as a string of JSON.
			if json.Unmarshal(m.value, &call.Arguments) != nil {
				call.Arguments = string(m.value)
			}
		case m.name != "type" && !slices.Contains(idKeys, m.name) && string(m.value) != "null":
			return call, false
		}
	}
	return call, call.Name != "" && strings.HasPrefix(call.Arguments, "{") && json.Valid([]byte(call.Arguments))
}
