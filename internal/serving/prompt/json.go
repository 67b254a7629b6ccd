package prompt

import (
	"bytes"
	"encoding/json"
	"strings"

	"github.com/tidwall/gjson"
)

// member is one key of a JSON object.
type member struct {
	name  string
	value json.RawMessage
}

// members lists an object's keys in order. Anything else has none.
func members(object json.RawMessage) []member {
	parsed := gjson.ParseBytes(object)
	if !parsed.IsObject() || !json.Valid(object) {
		return nil
	}
	var all []member
	for key, value := range parsed.ForEach {
		all = append(all, member{name: key.Str, value: json.RawMessage(value.Raw)})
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
