package openai

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"strings"

	"github.com/evenpace/evenpace/internal/api/httpio"
	"github.com/evenpace/evenpace/internal/infer"
)

// part is a piece of a message, in chat completions or in Responses.
type part struct {
	kind string
	text string
	raw  json.RawMessage // all of a part that is not text
}

type parts = httpio.Parts[part]

func textPart(text string) part { return part{kind: "text", text: text} }

// UnmarshalJSON accepts any value, since tools return whatever they like.
func (p *part) UnmarshalJSON(data []byte) error {
	if data[0] != '{' {
		*p = textPart(httpio.Text(data))
		return nil
	}
	var head struct {
		Type, Text, Refusal string
		Encrypted           string `json:"encrypted_content"`
	}
	if json.Unmarshal(data, &head) == nil {
		switch head.Type {
		case "text", "input_text", "output_text", "summary_text", "reasoning_text", "refusal":
			*p = textPart(head.Text + head.Refusal)
			return nil
		case "encrypted_content": // between Codex's agents on a local model, it is plain text
			*p = textPart(httpio.Readable(head.Encrypted))
			return nil
		}
	}
	*p = part{kind: head.Type, raw: bytes.Clone(data)}
	return nil
}

type file struct {
	Name string `json:"filename"`
	Data string `json:"file_data"`
	ID   string `json:"file_id"`
}

// attachment is the fields of images and files.
type attachment struct {
	ImageURL any `json:"image_url"` // a string, or an object that holds it
	file
	File *file `json:"file"`
}

func (a attachment) imageSource() string {
	if holder, ok := a.ImageURL.(map[string]any); ok {
		a.ImageURL = holder["url"]
	}
	source, _ := a.ImageURL.(string)
	return cmp.Or(source, "file "+a.ID)
}

func (p part) addTo(content *httpio.Content, field string) error {
	if p.raw == nil {
		content.AddText(p.text)
		return nil
	}
	var a attachment
	_ = json.Unmarshal(p.raw, &a) // a field of another type counts as missing
	switch p.kind {
	case "image_url", "input_image":
		return content.AddImage(field+".image_url", a.imageSource())
	case "file", "input_file":
		f := cmp.Or(a.File, &a.file)
		if content.AddFile(f.Name, f.Data) {
			return nil
		}
	}
	return content.AddOther(field, p.kind, p.raw)
}

// parseContent joins parts into a message. See httpio.Content for strict.
func parseContent(field string, role infer.Role, list parts, strict bool) (infer.Message, error) {
	content := httpio.Content{Role: role, Separator: "\n", Strict: strict}
	for i, p := range list.Items(textPart) {
		if err := p.addTo(&content, fmt.Sprintf("%s[%d]", field, i)); err != nil {
			return infer.Message{}, err
		}
	}
	return content.Message(), nil
}

// parseLeniently joins parts into a message, with a note in place of each part
// that a model cannot read.
func parseLeniently(role infer.Role, list parts) infer.Message {
	m, _ := parseContent("", infer.ToolRole, list, false)
	m.Role = role
	return m
}

func parseRole(field, role string) (infer.Role, error) {
	role = strings.ToLower(role)
	switch role {
	case "developer":
		return infer.System, nil
	case "function":
		return infer.ToolRole, nil
	case "system", "user", "assistant", "tool":
		return infer.Role(role), nil
	}
	return "", infer.Invalidf(field, "%s must be system, developer, user, assistant or tool, not %q", field, role)
}
