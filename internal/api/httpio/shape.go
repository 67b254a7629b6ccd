package httpio

import (
	"bytes"
	"maps"
	"net/http"
	"slices"
	"strings"

	"github.com/agnivade/levenshtein"

	"github.com/evenpace/evenpace/internal/infer"
)

// shape is what one pass over a body tells before anything is decoded.
type shape struct {
	items, members int // of all lists, and of all objects
	// fields has the top-level keys, and the start of each value without white space.
	fields map[string]string
}

// overhead is the memory that values take when decoded, beyond their text.
// An item may become a whole message.
func (s shape) overhead() int64 { return 512*int64(s.items) + 128*int64(s.members) }

// scan enforces MaxNesting and MaxValues. Syntax is left to the decoder.
func scan(data []byte) (shape, error) {
	s := shape{fields: map[string]string{}}
	var open []byte // the brackets around this place
	quoted, member := false, 0
	for i := 0; i < len(data); i++ {
		c := data[i]
		switch {
		case c == '\\':
			i++
		case c == '"':
			quoted = !quoted
		case quoted:
		case c == '{' || c == '[':
			open = append(open, c)
			if len(open) > MaxNesting {
				return s, infer.Invalidf("", "the request body is nested more than %d levels deep", MaxNesting)
			}
			s.count(c)
		case len(open) > 0 && (c == ',' || c == '}' || c == ']'):
			if len(open) == 1 {
				s.note(data[member+1 : i])
				member = i
			}
			if c == ',' {
				s.count(open[len(open)-1])
			} else {
				open = open[:len(open)-1]
			}
		}
	}
	if s.items+s.members > MaxValues {
		return s, Refuse(http.StatusRequestEntityTooLarge, "the request body holds more than %d values", MaxValues)
	}
	return s, nil
}

// CheckSize refuses JSON that came inside a string, if decoding it would take
// more memory than the string was charged for.
func CheckSize(data []byte) error {
	s, err := scan(data)
	if err == nil && s.overhead() > 1<<20+copies*int64(len(data)) {
		return infer.Invalidf("", "the text holds too many values")
	}
	return err
}

func (s *shape) count(bracket byte) {
	if bracket == '[' {
		s.items++
	} else {
		s.members++
	}
}

// note keeps enough of a top-level member to tell a default from anything else.
func (s *shape) note(member []byte) {
	const mostFields, mostBytes = 1000, 256
	key, value, ok := bytes.Cut(member[:min(len(member), mostBytes)], []byte(":"))
	if ok && len(s.fields) < mostFields {
		s.fields[string(bytes.Trim(key, "\" \t\r\n"))] = strings.Join(strings.Fields(string(value)), "")
	}
}

func (x *Exchange) has(field string) bool {
	return !slices.Contains([]string{"", "null", `""`, "[]", "{}"}, x.fields[field])
}

// textFields are where one API or another takes its input.
var textFields = []string{"content", "contents", "input", "inputs", "message", "messages", "prompt", "prompts", "query", "text", "texts"}

// Misplaced is for a request that has nothing in field. It is an error if the
// input seems to stand under another route's name for it, or under a typo.
func (x *Exchange) Misplaced(field string) error {
	for _, key := range slices.Sorted(maps.Keys(x.fields)) {
		name := strings.ToLower(key)
		if name == field || !x.has(key) || (name == "text" && x.fields[key][0] == '{') { // that is Responses' settings
			continue
		}
		if slices.Contains(textFields, name) || levenshtein.ComputeDistance(name, field) <= 2 {
			return infer.Invalidf(field, "%s takes its input in %q, but the request has it in %q", x.URL.Path, field, key)
		}
	}
	return nil
}

// Missing is the error for a request that has nothing in its input field.
func (x *Exchange) Missing(field string) error {
	if err := x.Misplaced(field); err != nil {
		return err
	}
	return Required(field)
}

// Unmet lists top-level fields that would change a result, and that evenpace
// cannot honour. Each comes with the values, in JSON, that ask for nothing.
type Unmet map[string][]string

// Check refuses a request that sets one of the fields.
func (u Unmet) Check(x *Exchange) error {
	for _, field := range slices.Sorted(maps.Keys(x.fields)) {
		harmless, listed := u[field]
		if listed && x.has(field) && !slices.Contains(harmless, strings.TrimSuffix(x.fields[field], ".0")) {
			return infer.Invalidf(field, "%s is not supported on %s, and ignoring it would change the result: leave it out", field, x.URL.Path)
		}
	}
	return nil
}
