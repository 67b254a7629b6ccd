package httpio

import (
	"bytes"
	"net/http"
	"strings"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/evenpace/evenpace/internal/infer"
)

// bodyStats is what one pass over a body tells before anything is decoded.
type bodyStats struct {
	items, members int // of all lists, and of all objects
	// fields has the top-level keys, and the start of each value without white space.
	fields map[string]string
}

// overhead is the memory that values take when decoded, beyond their text.
// An item may become a whole message.
func (s bodyStats) overhead() int64 { return 512*int64(s.items) + 128*int64(s.members) }

// scan enforces MaxNesting and MaxValues. It stops quietly at a syntax error,
// which Decode reports.
func scan(data []byte) (bodyStats, error) {
	stats := bodyStats{fields: map[string]string{}}
	decoder := jsontext.NewDecoder(bytes.NewBuffer(data), jsontext.AllowDuplicateNames(true), jsontext.AllowInvalidUTF8(true))
	var key string
	var keyEnd int64
	for {
		parent, length := decoder.StackIndex(decoder.StackDepth())
		token, err := decoder.ReadToken()
		if err != nil {
			return stats, nil
		}
		isKey := parent == '{' && length%2 == 0 && token.Kind() == '"'
		switch {
		case isKey:
			stats.members++
		case parent == '[' && token.Kind() != ']':
			stats.items++
		}
		switch depth := decoder.StackDepth(); {
		case depth > MaxNesting:
			return stats, infer.Invalidf("", "the request body is nested more than %d levels deep", MaxNesting)
		case stats.items+stats.members > MaxValues:
			return stats, Refuse(http.StatusRequestEntityTooLarge, "the request body holds more than %d values", MaxValues)
		case depth == 1 && isKey:
			key = token.String()
			keyEnd = decoder.InputOffset()
		case depth == 1 && keyEnd > 0: // the key's value has ended
			stats.addField(key, data[keyEnd:decoder.InputOffset()])
		}
	}
}

// addField keeps enough of a top-level value to tell a default from anything else.
func (s bodyStats) addField(key string, value []byte) {
	const maxFields, maxBytes = 1000, 256
	if len(s.fields) < maxFields && len(key) < maxBytes {
		value = bytes.TrimLeft(value, ": \t\r\n")
		s.fields[key] = strings.Join(strings.Fields(string(value[:min(len(value), maxBytes)])), "")
	}
}

// CheckSize refuses JSON that came inside a string, if decoding it would take
// more memory than the string was charged for.
func CheckSize(data []byte) error {
	stats, err := scan(data)
	if err == nil && stats.overhead() > 1<<20+copies*int64(len(data)) {
		return infer.Invalidf("", "the text holds too many values")
	}
	return err
}
