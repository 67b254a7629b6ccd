package httpio

import (
	"maps"
	"slices"
	"strings"

	"github.com/agnivade/levenshtein"

	"github.com/evenpace/evenpace/internal/infer"
)

func (x *Exchange) has(field string) bool {
	return !slices.Contains([]string{"", "null", `""`, "[]", "{}"}, x.fields[field])
}

// textFields are where one API or another takes its input.
var textFields = []string{"content", "contents", "input", "inputs", "message", "messages", "prompt", "prompts", "query", "text", "texts"}

// CheckMisnamed is for a request that has nothing in field. It is an error if the
// input seems to stand under another route's name for it, or under a typo.
func (x *Exchange) CheckMisnamed(field string) error {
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
	if err := x.CheckMisnamed(field); err != nil {
		return err
	}
	return Required(field)
}

// Unsupported lists top-level fields that would change a result, and that evenpace
// cannot honour. Each comes with the values, in JSON, that ask for nothing.
type Unsupported map[string][]string

// Check refuses a request that sets one of the fields.
func (u Unsupported) Check(x *Exchange) error {
	for _, field := range slices.Sorted(maps.Keys(x.fields)) {
		defaults, listed := u[field]
		if listed && x.has(field) && !slices.Contains(defaults, strings.TrimSuffix(x.fields[field], ".0")) {
			return infer.Invalidf(field, "%s is not supported on %s, and ignoring it would change the result: leave it out", field, x.URL.Path)
		}
	}
	return nil
}
