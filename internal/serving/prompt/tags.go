package prompt

import (
	"cmp"
	"regexp"
	"strings"
	"text/template/parse"

	"github.com/evenpace/evenpace/internal/infer"
)

// tags mark the parts of an answer. A model writes them as its template writes
// them for earlier answers. Any may be empty.
type tags struct {
	think, endThink string
	call            string // opens the tool calls; without one they are bare JSON
}

const tagPattern = `<[^<>\s]+>|\[/?[A-Za-z_]+\]`

var (
	firstTag = regexp.MustCompile(`^(?:` + tagPattern + `)`)
	lastTag  = regexp.MustCompile(`(?:` + tagPattern + `)$`)
)

// thinkingTags returns what the template writes on each side of .Thinking.
func (t *goTemplate) thinkingTags() (open, end string) {
	open = "<think>"
	end = "</think>"
	walk(t.Root, func(node parse.Node) {
		list, ok := node.(*parse.ListNode)
		for i := 1; ok && i < len(list.Nodes)-1; i++ {
			before, after := textOf(list.Nodes[i-1]), textOf(list.Nodes[i+1])
			if before != "" && after != "" && list.Nodes[i].Type() == parse.NodeAction && mentions(list.Nodes[i], "Thinking") {
				open = cmp.Or(lastTag.FindString(before), before)
				end = cmp.Or(firstTag.FindString(after), after)
			}
		}
	})
	return open, end
}

func textOf(node parse.Node) string {
	if text, ok := node.(*parse.TextNode); ok {
		return strings.TrimSpace(string(text.Text))
	}
	return ""
}

// callTag renders one answer as text and one as a tool call. The tag is where
// the second begins to differ.
func (t *goTemplate) callTag(values map[string]any) string {
	const name = "\uE000"
	if !t.fields["Messages"] || !t.fields["ToolCalls"] {
		return ""
	}
	render := func(answer infer.Message) string {
		answer.Role = infer.Assistant
		text, _, _ := strings.Cut(t.sample(values, sampleQuestion, answer), name)
		if _, turn, ok := strings.Cut(text, sampleQuestion.Content); ok {
			return turn // A tool's description may look like the start of a tag.
		}
		return text
	}
	plain := render(infer.Message{Content: name})
	call := render(infer.Message{ToolCalls: []infer.ToolCall{{Name: name}}})
	same := 0
	for same < min(len(plain), len(call)) && plain[same] == call[same] {
		same++
	}
	// The two may part inside a tag, as <|text|> and <|tool|> do.
	if open := strings.LastIndexAny(call[:same], "<>"); same < len(plain) && open >= 0 && call[open] == '<' {
		same = open
	}
	opening := strings.TrimSpace(call[same:])
	if tag := firstTag.FindString(opening); tag != "" {
		return tag
	}
	if end := strings.IndexAny(opening, "{[\n"); end >= 0 {
		opening = opening[:end]
	}
	return strings.TrimSpace(opening)
}

// writesReadableCalls is false where the template teaches a form of call that
// parseCalls does not know, so that each call would come back as text.
func (t *goTemplate) writesReadableCalls(values map[string]any) bool {
	const name, value = "sample_tool", "sample_value"
	call := infer.Message{Role: infer.Assistant, ToolCalls: []infer.ToolCall{{Name: name, Arguments: `{"key":"` + value + `"}`}}}
	_, turn, _ := strings.Cut(t.sample(values, sampleQuestion, call), sampleQuestion.Content)
	return !strings.Contains(turn, name) || !strings.Contains(turn, value) || jsonArgument.MatchString(turn)
}

var jsonArgument = regexp.MustCompile(`\{\s*"key"\s*:`)
