package prompt

import (
	"bytes"
	"cmp"
	"encoding/json"
	"regexp"
	"slices"
	"strings"

	"github.com/evenpace/evenpace/internal/infer"
)

// What stands in for the parts of a chat that are missing or can't be shown.
const (
	noImage     = "[An image is left out here: this model cannot see images.]"
	noResult    = "[This call has no result.]"
	unparsedKey = "unparsed_arguments"
)

// rewrites names the changes made to a request, each once.
type rewrites []string

func (r *rewrites) add(name string) {
	if !slices.Contains(*r, name) {
		*r = append(slices.Clip(*r), name)
	}
}

func isUser(m infer.Message) bool { return m.Role == infer.User }

func isEmpty(m infer.Message) bool {
	return m.Content == "" && m.Reasoning == "" && len(m.Images) == 0 && len(m.ToolCalls) == 0
}

// asksAboutImage reports whether the user's newest message has an image and no
// answer yet. Any other image is history, which the client will keep sending.
func asksAboutImage(messages []infer.Message) bool {
	for i, m := range slices.Backward(messages) {
		switch {
		case isUser(m):
			return len(m.Images) > 0
		case m.Role == infer.Assistant && i < len(messages)-1:
			return false
		}
	}
	return false
}

func withoutImages(messages []infer.Message, noted *rewrites) []infer.Message {
	messages = slices.Clone(messages)
	for i, m := range messages {
		if len(m.Images) > 0 {
			messages[i].Content = imagesAsText(m, func(infer.Image) string { return noImage })
			messages[i].Images = nil
			noted.add("image-left-out")
		}
	}
	return messages
}

// imagesAsText returns a message's content, with a text where each image stands.
func imagesAsText(m infer.Message, text func(infer.Image) string) string {
	if len(m.Images) == 0 {
		return m.Content
	}
	var content strings.Builder
	from := 0
	for _, image := range m.Images {
		to := min(max(image.At, from), len(m.Content))
		content.WriteString(m.Content[from:to] + text(image))
		from = to
	}
	return content.String() + m.Content[from:]
}

// withObjectArguments gives every call a JSON object, as templates expect.
func withObjectArguments(messages []infer.Message, noted *rewrites) []infer.Message {
	messages = slices.Clone(messages)
	for i := range messages {
		calls := slices.Clone(messages[i].ToolCalls)
		for n, call := range calls {
			calls[n].Name = cmp.Or(call.Name, "unnamed")
			calls[n].Arguments = objectArguments(call.Arguments)
			if calls[n] != call && call.Arguments != "" {
				noted.add("call-arguments")
			}
		}
		messages[i].ToolCalls = calls
	}
	return messages
}

func objectArguments(arguments string) string {
	text := strings.TrimSpace(arguments)
	var inner string
	switch {
	case text == "" || text == "null":
		return "{}"
	case isPlainObject(text):
		return arguments
	case json.Unmarshal([]byte(text), &inner) == nil && isPlainObject(strings.TrimSpace(inner)):
		return inner // it was encoded twice
	}
	return toJSON(map[string]string{unparsedKey: arguments})
}

func isPlainObject(text string) bool {
	return strings.HasPrefix(text, "{") && isPlainJSON([]byte(text))
}

// deepestJSON is far more than real values have, and far less than overflows the engine's stack.
const deepestJSON = 100

var stringEscape = regexp.MustCompile(`(?i)\\ud[89ab]..\\ud[c-f]..|\\ud[89a-f]..|\\.`)

// isPlainJSON reports whether text is JSON that the engine reads too. It does
// not read half a surrogate pair, or a number that no float can hold.
func isPlainJSON(text []byte) bool {
	var value any
	if json.Unmarshal(text, &value) != nil || depth(value) > deepestJSON {
		return false
	}
	return bytes.Equal(text, withoutHalfPairs(text))
}

func withoutHalfPairs(text []byte) []byte {
	if !bytes.Contains(text, []byte(`\ud`)) && !bytes.Contains(text, []byte(`\uD`)) {
		return text
	}
	return stringEscape.ReplaceAllFunc(text, func(escape []byte) []byte {
		if len(escape) == len(`\ud800`) {
			return []byte(`\ufffd`)
		}
		return escape
	})
}

func depth(value any) int {
	deepest := 0
	switch value := value.(type) {
	case map[string]any:
		for _, inner := range value {
			deepest = max(deepest, depth(inner))
		}
	case []any:
		for _, inner := range value {
			deepest = max(deepest, depth(inner))
		}
	}
	return deepest + 1
}

// withPairedResults puts one result after each call, in the order of the calls,
// since many templates tell them apart only by that. A result without a call
// becomes the user's text. Nothing moves past a later answer, so the prompts
// that earlier answers were made from stay as they were.
func withPairedResults(turns []infer.Message, noted *rewrites) []infer.Message {
	var out []infer.Message
	for len(turns) > 0 {
		// A step is what the assistant said, and all that came in reply.
		said := 0
		for said < len(turns) && turns[said].Role == infer.Assistant {
			said++
		}
		end := said
		for end < len(turns) && turns[end].Role != infer.Assistant {
			end++
		}
		var calls []infer.ToolCall
		if first := slices.IndexFunc(turns[:said], hasCalls); first >= 0 {
			calling := join(turns[first:said]...)
			out = append(append(out, turns[:first]...), calling)
			calls = calling.ToolCalls
		} else {
			out = append(out, turns[:said]...)
		}
		out = append(out, paired(calls, turns[said:end], noted)...)
		turns = turns[end:]
	}
	return out
}

func hasCalls(m infer.Message) bool { return len(m.ToolCalls) > 0 }

func paired(calls []infer.ToolCall, replies []infer.Message, noted *rewrites) []infer.Message {
	owners := findOwners(calls, replies)
	out := make([]infer.Message, len(calls), len(calls)+len(replies))
	previous := 0
	for i, reply := range replies {
		n, owned := owners[i]
		switch {
		case owned:
			out[n] = reply
			out[n].ToolCallID = cmp.Or(calls[n].ID, reply.ToolCallID)
			if n < previous || len(out) > len(calls) {
				noted.add("result-order")
			}
			previous = n
		case reply.Role == infer.ToolRole:
			out = append(out, resultAsUser(reply))
			noted.add("result-without-call")
		default:
			out = append(out, reply)
		}
	}
	for n, call := range calls {
		if out[n].Role == "" {
			out[n] = infer.Message{Role: infer.ToolRole, Content: noResult, ToolCallID: call.ID}
			noted.add("call-without-result")
		}
	}
	return out
}

// findOwners maps the index of a result to that of its call. Not every client
// sends ids, so it goes by id, then by the tool's name, and then by order.
func findOwners(calls []infer.ToolCall, replies []infer.Message) map[int]int {
	owners := map[int]int{}
	answered := map[int]bool{}
	match := func(ofCall func(infer.ToolCall) string, ofResult func(infer.Message) string) {
		waiting := map[string][]int{}
		for n, call := range calls {
			if key := ofCall(call); key != "" && !answered[n] {
				waiting[key] = append(waiting[key], n)
			}
		}
		for i, reply := range replies {
			key := ofResult(reply)
			if _, owned := owners[i]; !owned && reply.Role == infer.ToolRole && len(waiting[key]) > 0 {
				owners[i] = waiting[key][0]
				answered[waiting[key][0]] = true
				waiting[key] = waiting[key][1:]
			}
		}
	}
	ids := map[string]bool{}
	for _, call := range calls {
		ids[call.ID] = call.ID != ""
	}
	// A second result for one call must not be taken for another call's.
	unlessRepeated := func(m infer.Message, key string) string {
		if ids[m.ToolCallID] {
			return ""
		}
		return key
	}
	match(func(c infer.ToolCall) string { return c.ID }, func(m infer.Message) string { return m.ToolCallID })
	match(func(c infer.ToolCall) string { return c.Name }, func(m infer.Message) string { return unlessRepeated(m, m.ToolName) })
	match(func(infer.ToolCall) string { return "any" }, func(m infer.Message) string { return unlessRepeated(m, "any") })
	return owners
}

func resultAsUser(result infer.Message) infer.Message {
	label := "[Result of a tool]\n"
	if result.ToolName != "" {
		label = "[Result of the tool " + result.ToolName + "]\n"
	}
	return prefixed(label, infer.Message{Role: infer.User, Content: result.Content, Images: result.Images})
}

func prefixed(text string, m infer.Message) infer.Message {
	m.Content = text + m.Content
	m.Images = shifted(m.Images, len(text))
	return m
}
