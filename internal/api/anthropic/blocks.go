package anthropic

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"

	"github.com/evenpace/evenpace/internal/api/httpio"
	"github.com/evenpace/evenpace/internal/infer"
)

// block is a piece of content. Its cache_control and signature are not read:
// they move from turn to turn, and must not move the prompt.
type block struct {
	Type string
	Text string
	raw  json.RawMessage // all of a block that is not text
}

func textBlock(text string) block { return block{Type: "text", Text: text} }

// UnmarshalJSON accepts any value, since tools return whatever they like.
func (b *block) UnmarshalJSON(data []byte) error {
	var head struct{ Type, Text string }
	err := json.Unmarshal(data, &head)
	switch {
	case data[0] != '{':
		*b = textBlock(httpio.Text(data))
	case err == nil && head.Type == "text":
		*b = textBlock(head.Text)
	default:
		*b = block{Type: head.Type, raw: bytes.Clone(data)}
	}
	return nil
}

// details are the fields of the blocks that we know.
type details struct {
	Thinking  string              `json:"thinking"`
	ID        string              `json:"id"`
	Name      string              `json:"name"`
	Input     json.RawMessage     `json:"input"`
	ToolUseID string              `json:"tool_use_id"`
	ToolName  string              `json:"tool_name"`
	Content   httpio.Parts[block] `json:"content"`
	IsError   bool                `json:"is_error"`
	Title     string              `json:"title"`
	Context   string              `json:"context"`
	Data      string              `json:"data"` // of an image as MCP writes it
	Source    struct {
		Type    string              `json:"type"`
		Data    string              `json:"data"`
		URL     string              `json:"url"`
		FileID  string              `json:"file_id"`
		Content httpio.Parts[block] `json:"content"`
	} `json:"source"`
}

// turn gathers a message's blocks. Tool results become messages of their own,
// ahead of the rest.
type turn struct {
	content, reasoning httpio.Content
	calls              []infer.ToolCall
	results            []infer.Message
	deferred           map[string]infer.Tool // by name: the tools that a tool_reference loads
}

func newTurn(role infer.Role, strict bool) *turn {
	return &turn{content: httpio.Content{Role: role, Separator: "\n\n", Strict: strict}, reasoning: httpio.Content{Separator: "\n\n"}}
}

func (t *turn) whole() infer.Message {
	m := t.content.Message()
	m.Reasoning = t.reasoning.Text()
	m.ToolCalls = t.calls
	return m
}

func (t *turn) add(field string, content httpio.TextOr[block]) error {
	for i, b := range content.Items(textBlock) {
		if err := t.addBlock(fmt.Sprintf("%s[%d]", field, i), b); err != nil {
			return err
		}
	}
	return nil
}

func (t *turn) addBlock(field string, b block) error {
	if b.raw == nil {
		t.content.AddText(b.Text)
		return nil
	}
	var d details
	known := json.Unmarshal(b.raw, &d) == nil
	switch {
	case b.Type == "search_result":
		t.content.AddText(httpio.Describe(b.raw))
	case !known:
		return t.content.AddOther(field, b.Type, b.raw)
	case b.Type == "tool_reference":
		t.addReference(d.ToolName)
	case b.Type == "thinking":
		t.reasoning.AddText(d.Thinking)
	case b.Type == "redacted_thinking": // only Anthropic can read it
	case b.Type == "image":
		return t.content.AddImage(field+".source", cmp.Or(d.Source.Data, d.Data, d.Source.URL, "file "+d.Source.FileID))
	case b.Type == "document":
		return t.addDocument(field, b, &d)
	case b.Type == "tool_use" && t.content.Role == infer.Assistant:
		t.calls = append(t.calls, httpio.ToolCall(d.ID, d.Name, d.Input))
	case b.Type == "tool_result" && t.content.Role == infer.User:
		return t.addResult(field+".content", &d)
	default:
		return t.content.AddOther(field, b.Type, b.raw)
	}
	return nil
}

// addReference describes a deferred tool at the place where it is loaded, as
// Anthropic does, so that all of the prompt before that stays as it was.
func (t *turn) addReference(name string) {
	tool, ok := t.deferred[name]
	if !ok {
		t.content.AddText(name)
		return
	}
	t.content.AddText(httpio.DescribeTool(tool))
	delete(t.deferred, name) // once, so that many references cannot multiply a request's size
}

func (t *turn) addResult(field string, d *details) error {
	result := newTurn(infer.ToolRole, false)
	result.deferred = t.deferred
	if d.IsError { // chat templates have no such flag
		result.content.AddText("The tool failed.")
	}
	err := result.add(field, d.Content.TextOr)
	m := result.whole()
	m.ToolCallID = d.ToolUseID
	t.results = append(t.results, m)
	return err
}

func (t *turn) addDocument(field string, b block, d *details) error {
	heading := httpio.Content{Separator: "\n"}
	heading.AddText(d.Title)
	heading.AddText(d.Context)
	title := heading.Text()
	switch d.Source.Type {
	case "text":
		t.content.AddText(title)
		t.content.AddText(d.Source.Data)
		return nil
	case "content":
		t.content.AddText(title)
		return t.addPages(field+".source.content", d.Source.Content.Items(textBlock))
	}
	if t.content.AddFile(title, d.Source.Data) {
		return nil
	}
	return t.content.AddOther(field, b.Type, b.raw)
}

// addPages adds the blocks inside a document, which hold no further documents.
func (t *turn) addPages(field string, pages []block) error {
	for i, page := range pages {
		if page.raw != nil && page.Type != "image" {
			page = textBlock(httpio.Describe(page.raw))
		}
		if err := t.addBlock(fmt.Sprintf("%s[%d]", field, i), page); err != nil {
			return err
		}
	}
	return nil
}
