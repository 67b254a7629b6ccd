package prompt

import (
	"bytes"
	"encoding/json"
	"strings"
)

// member is one key of a JSON object.
type member struct {
	name  string
	value json.RawMessage
}

// members lists an object's keys in order. Anything else has none.
func members(object json.RawMessage) []member {
	decoder := json.NewDecoder(bytes.NewReader(object))
	if open, _ := decoder.Token(); open != json.Delim('{') {
		return nil
	}
	var all []member
	for decoder.More() {
		key, _ := decoder.Token()
		name, isName := key.(string)
		m := member{name: name}
		if !isName || decoder.Decode(&m.value) != nil {
			return nil
		}
		all = append(all, m)
	}
	return all
}

// decode keeps numbers as they were written.
func decode(raw json.RawMessage) (value any) {
	decoder := json.NewDecoder(bytes.NewReader(raw))
	decoder.UseNumber()
	_ = decoder.Decode(&value)
	return value
}

// toJSON leaves < and > alone: a model did not write them as escapes.
func toJSON(value any) string {
	var text strings.Builder
	encoder := json.NewEncoder(&text)
	encoder.SetEscapeHTML(false)
	_ = encoder.Encode(value)
	return strings.TrimSuffix(text.String(), "\n")
}
