package prompt

import (
	"cmp"
	"encoding/json"
	"fmt"
	"math"
	"slices"
	"strings"
)

// The engine makes a rule for each repetition, and stops counting at 2,000.
const (
	longestRepeat = 1990
	mostRepeats   = 20_000 // in one tool or format
)

var (
	annotations = []string{"description", "title", "default", "examples", "$schema", "$id", "$comment", "$defs", "definitions"}
	// ignored are the constraints that the engine's grammar builder passes over.
	ignored = []string{
		"multipleOf", "uniqueItems", "contains", "minProperties", "maxProperties", "patternProperties", "propertyNames",
		"dependencies", "dependentRequired", "dependentSchemas", "not", "if", "$dynamicRef",
	}
	bounds = []string{"minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"}
	counts = [][2]string{{"minLength", "maxLength"}, {"minItems", "maxItems"}}

	typeNames = map[string]string{
		"string": "string", "str": "string", "text": "string",
		"integer": "integer", "int": "integer", "long": "integer",
		"number": "number", "float": "number", "double": "number",
		"boolean": "boolean", "bool": "boolean",
		"array": "array", "list": "array", "tuple": "array",
		"object": "object", "dict": "object", "map": "object",
		"null": "null", "none": "null",
	}
)

// mendValues checks the keywords that hold a plain value.
func (m *mender) mendValues(p *place) {
	for _, k := range slices.Clone(p.node) {
		if string(k.value) == "null" && k.name != "const" && k.name != "default" {
			m.drop(p, k.name)
		}
	}
	for _, keyword := range []string{"description", "title", "format"} {
		if _, isText := as[string](p.get(keyword)); !isText && p.has(keyword) {
			m.replace(p, keyword, string(p.get(keyword)))
		}
	}
	if values, _ := as[[]json.RawMessage](p.get("enum")); len(values) == 0 {
		m.giveUp(p, "enum", "it lists no value")
	}
}

func (p *place) types() []string {
	if name, ok := as[string](p.get("type")); ok {
		return []string{name}
	}
	names, _ := as[[]string](p.get("type"))
	return names
}

func (m *mender) mendType(p *place) {
	written := p.types()
	names := make([]string, len(written))
	for i, name := range written {
		names[i] = typeNames[strings.ToLower(cmp.Or(name, "null"))]
	}
	switch {
	case slices.Equal(written, []string{"any"}):
		m.drop(p, "type")
	case len(names) == 0 || slices.Contains(names, ""):
		m.giveUp(p, "type", "JSON has no such type")
	case slices.Equal(names, written):
	case len(names) == 1:
		m.replace(p, "type", names[0])
	default:
		m.replace(p, "type", names)
	}
}

func (m *mender) mendBounds(p *place) {
	for _, pair := range counts {
		least := m.mendCount(p, pair[0])
		if most := m.mendCount(p, pair[1]); p.has(pair[1]) && most < least {
			m.giveUp(p, pair[1], "it is less than "+pair[0])
		}
	}
	for i, exclusive := range bounds[2:] { // in draft 4 it is a flag on the other bound
		if flag, isFlag := as[bool](p.get(exclusive)); isFlag {
			m.drop(p, exclusive)
			if bound := p.get(bounds[i]); flag && bound != nil {
				p.remove(bounds[i])
				p.set(exclusive, bound)
			}
		}
	}
	const largest = 1 << 62
	low, high := math.Inf(-1), math.Inf(1)
	for _, keyword := range bounds {
		bound, ok := as[float64](p.get(keyword))
		isLow := strings.HasSuffix(keyword, "inimum")
		switch {
		case ok && m.strict && (isLow && bound < -largest || !isLow && bound > largest):
			m.drop(p, keyword) // the engine writes no number that long
		case !ok || math.Abs(bound) > largest:
			m.giveUp(p, keyword, "it is not a number that the engine can hold")
		case keyword == "minimum":
			low = max(low, math.Ceil(bound))
		case keyword == "maximum":
			high = min(high, math.Floor(bound))
		case isLow:
			low = max(low, math.Floor(bound)+1)
		default:
			high = min(high, math.Ceil(bound)-1)
		}
	}
	if low > high && slices.Contains(p.types(), "integer") {
		for _, keyword := range bounds {
			m.giveUp(p, keyword, "no integer lies within the bounds")
		}
	}
}

func (m *mender) mendCount(p *place, keyword string) int {
	number, ok := as[float64](p.get(keyword))
	switch {
	case !ok || number < 0 || number != math.Trunc(number):
		m.giveUp(p, keyword, "it is not a count")
		return 0
	case number > longestRepeat || m.repeats > mostRepeats:
		m.giveUp(p, keyword, fmt.Sprintf("it counts only to %d, and to %d in all", longestRepeat, mostRepeats))
		return 0
	}
	count := int(number)
	if _, isInteger := as[int](p.get(keyword)); !isInteger {
		m.replace(p, keyword, count)
	}
	m.repeats += count
	return count
}

// refuseIgnored gives up the constraints that the engine would take and not enforce.
func (m *mender) refuseIgnored(p *place) {
	saysNothing := func(keyword string) bool {
		value := toJSON(p.get(keyword))
		return keyword == "uniqueItems" && value == "false" ||
			keyword == "minProperties" && value == "0" ||
			keyword == "propertyNames" && value == `{"type":"string"}`
	}
	for _, keyword := range ignored {
		if p.has(keyword) && !saysNothing(keyword) {
			m.giveUp(p, keyword, "it has no rule for that")
		}
	}
	if p.has("enum", "const") {
		return
	}
	if types := p.types(); len(types) == 0 || slices.Contains(types, "number") {
		for _, keyword := range bounds {
			m.giveUp(p, keyword, `it bounds only the type "integer"`)
		}
	}
	if p.has("$ref", "anyOf", "oneOf") {
		for _, keyword := range slices.Concat(bounds, []string{"properties", "items", "pattern", "minLength", "maxLength", "minItems", "maxItems"}) {
			m.giveUp(p, keyword, "it stands beside $ref, anyOf or oneOf")
		}
	}
}
