package httpio

import (
	"bytes"
	"encoding/base64"
	"encoding/json"
	"strings"
	"unicode/utf8"

	"github.com/evenpace/evenpace/internal/infer"
)

// Content gathers the parts of a message.
type Content struct {
	Role      infer.Role
	Separator string
	// Strict refuses a part that no model can be shown. It is for what a person
	// has just sent, and can change. An agent sends its history again at every
	// turn, so there a note takes the part's place.
	Strict bool

	text   strings.Builder
	images []infer.Image
}

// Message returns the parts as a message.
func (c *Content) Message() infer.Message {
	return infer.Message{Role: c.Role, Content: c.Text(), Images: c.images}
}

// Text returns the parts that are text.
func (c *Content) Text() string { return c.text.String() }

// AddText adds a part that is text.
func (c *Content) AddText(text string) {
	if c.text.Len() > 0 && text != "" {
		c.text.WriteString(c.Separator)
	}
	c.text.WriteString(text)
}

// AddImage adds an image in base64. One given in another way is refused in a
// user's message, and noted in a tool's, which the client cannot change.
func (c *Content) AddImage(field, source string) error {
	data, err := Image(field, source)
	switch {
	case err == nil:
		c.images = append(c.images, infer.Image{Data: data, At: c.text.Len()})
	case c.Role == infer.User:
		return err
	default:
		c.AddText(ImageNote(source))
	}
	return nil
}

// AddFile adds a file in base64 under its name, if it is text.
func (c *Content) AddFile(name, source string) bool {
	data, ok := decodeBase64(source)
	if !ok || !utf8.Valid(data) || bytes.IndexByte(data, 0) >= 0 || bytes.HasPrefix(data, []byte("%PDF-")) {
		return false
	}
	c.AddText(name)
	c.AddText(string(data))
	return true
}

// AddOther adds a part that is neither text nor an image, as its JSON.
func (c *Content) AddOther(field, kind string, part json.RawMessage) error {
	if c.Strict {
		return infer.Invalidf(field+".type", "%s.type is %q, which cannot be read here: send its text, or images", field, kind)
	}
	c.AddText(Describe(part))
	return nil
}

// Image decodes base64, bare or in a data URL. It never fetches or opens anything.
func Image(field, source string) ([]byte, error) {
	data, ok := decodeBase64(source)
	if !ok {
		return nil, infer.Invalidf(field, "%s must be an image in base64: evenpace does not fetch URLs or read paths", field)
	}
	return data, nil
}

// ImageNote stands for an image that Image refuses.
func ImageNote(source string) string {
	return "[An image that cannot be shown: " + Readable(source) + "]"
}

func decodeBase64(source string) ([]byte, bool) {
	if strings.HasPrefix(source, "data:") {
		_, source, _ = strings.Cut(source, ";base64,")
	}
	data, err := base64.RawStdEncoding.DecodeString(strings.TrimRight(source, "=\r\n"))
	return data, err == nil && len(data) > 0
}

// Unreadable takes the place of binary or encrypted data.
const Unreadable = "(data that cannot be read here)"

// Readable returns text, unless it is a data URL or a long run of base64.
func Readable(text string) string {
	const alphabet = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/-_="
	const longestWord = 128 // a SHA-512 in hex
	head := text[:min(len(text), longestWord)]
	isURL := strings.HasPrefix(head, "data:") && strings.Contains(head, ";base64,")
	if isURL || (len(text) > longestWord && strings.Trim(text, alphabet) == "") {
		return Unreadable
	}
	return text
}

// Describe returns JSON with all that a model can read in it, and nothing that
// changes from turn to turn.
func Describe(raw json.RawMessage) string {
	var value any
	decoder := json.NewDecoder(bytes.NewReader(raw))
	decoder.UseNumber()
	_ = decoder.Decode(&value) // it was part of a valid body
	return Encode(readable(value))
}

func readable(value any) any {
	switch value := value.(type) {
	case string:
		return Readable(value)
	case []any:
		for i := range value {
			value[i] = readable(value[i])
		}
	case map[string]any:
		delete(value, "cache_control")
		for key := range value {
			value[key] = readable(value[key])
		}
	}
	return value
}

// Parts is a message's content: a string, a list of parts, or, as some tools
// return, any other value, which counts as text.
type Parts[T any] struct{ TextOr[T] }

// UnmarshalJSON accepts any value.
func (p *Parts[T]) UnmarshalJSON(data []byte) error {
	if c := data[0]; c == '"' || c == '[' || c == 'n' {
		return p.TextOr.UnmarshalJSON(data)
	}
	p.TextOr = TextOr[T]{Text: new(compact(data))}
	return nil
}

// Absent reports whether the content was left out or is null.
func (p Parts[T]) Absent() bool { return p.Text == nil && p.List == nil }
