package prompt

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"regexp"
	"strings"
	"testing"

	"github.com/evenpace/evenpace/internal/infer"
)

func mended(schema string) (string, bool) {
	var noted rewrites
	tools := mendTools([]infer.Tool{{Parameters: json.RawMessage(schema)}}, &noted)
	return string(tools[0].Parameters), len(noted) > 0
}

func TestASoundSchemaIsLeftAlone(t *testing.T) {
	const schema = `{"type": "object", "required": ["z"], "additionalProperties": false, "properties": {
		"z": {"type": ["string", "null"], "pattern": "^[a-z]+(-[0-9]{2})?$", "maxLength": 80, "default": null},
		"required": {"type": "boolean"}, "n": {"type": "number", "minimum": 0.5}, "tree": {"$ref": "#/$defs/Tree"}},
		"$defs": {"Tree": {"type": "array", "uniqueItems": true, "items": {"anyOf": [{"$ref": "#/$defs/Tree"}, {"enum": ["<\ud83d\ude00>"]}]}}}}`
	if got, noted := mended(schema); got != schema || noted {
		t.Errorf("got %s", got)
	}
}

func TestABrokenSchemaKeepsItsMeaning(t *testing.T) {
	for properties, want := range map[string]string{
		`{"z":true,"a":"int","no":false}`:                                  `{"z":{},"a":{"type":"integer"}}`,
		`{"q":{"type":"string"},"required":["q"]}`:                         `{"q":{"type":"string"}},"required":["q"]`,
		`{"q":{"type":"str","required":true}}`:                             `{"q":{"type":"string"}},"required":["q"]`,
		`{"q":{"description":"A day.","pattern":"^\\d+$"}}`:                `{"q":{"description":"A day. (pattern: \"^\\\\d+$\")"}}`,
		`{"q":{"type":"string","maxLength":2000}}`:                         `{"q":{"type":"string","description":"(maxLength: 2000)"}}`,
		`{"q":{"$ref":"#/$defs/Gone"}}`:                                    `{"q":{"description":"($ref: \"#/$defs/Gone\")"}}`,
		`{"q":{"allOf":[{"type":"string"}],"title":"Q"}}`:                  `{"q":{"title":"Q","type":"string"}}`,
		`{"a":true,"b":{"$ref":"#/properties/a"}}`:                         `{"a":{},"b":{"$ref":"#/$defs/referenced-1"}},"$defs":{"referenced-1":{}}`,
		`{"q":{"type":"integer","minimum":0,"exclusiveMinimum":true}}`:     `{"q":{"type":"integer","exclusiveMinimum":0}}`,
		`{"q":{"properties":{"a":{}},"oneOf":[{"required":["a"]}]},"r":1}`: `{"q":{"properties":{"a":{}},"description":"(oneOf: [{\"required\":[\"a\"]}])"},"r":{"description":"(schema: 1)"}}`,
	} {
		const start = `{"type":"object","properties":`
		if got, noted := mended(start + properties + "}"); got != start+want+"}" || !noted {
			t.Errorf("%s\n got %s\nwant %s", properties, got, start+want+"}")
		}
	}
}

func TestAHugeSchemaDoesNotGrow(t *testing.T) {
	var many, chain []string
	for i := range 5000 {
		many = append(many, fmt.Sprintf(`"p%d":{"type":"string"}`, i))
		chain = append(chain, fmt.Sprintf(`"d%d":{"properties":{"next":{"$ref":"#/$defs/d%d"}}}`, i, i+1))
	}
	for name, schema := range map[string]string{
		"wide":    `{"properties":{` + strings.Join(many, ",") + `}}`,
		"deep":    strings.Repeat(`{"items":`, 5000) + "{}" + strings.Repeat("}", 5000),
		"chained": `{"properties":{"a":{"$ref":"#/$defs/d0"}},"$defs":{` + strings.Join(chain, ",") + `}}`,
	} {
		got, noted := mended(schema)
		if !noted || !isPlainObject(got) || len(got) > 2*len(schema) || !strings.Contains(got, `"description"`) {
			t.Errorf("%s: %d bytes became %d: %.200s", name, len(schema), len(got), got)
		}
	}
}

func TestASpelledOutPatternMatchesTheSameStrings(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	const letters = "ab1A-\"\\\n é"
	for _, pattern := range []string{`^\d+$`, `a\w`, `^a|b$`, `^(?i)a+?$`, `^[^a]{1,2}$`, `^.\s?$`, `^(a|b)*-$`, `["\\]$`, `^\p{L}{2,}$`, `^`} {
		spelled, ok := spellOut(pattern)
		if !ok {
			t.Fatalf("%s was not spelled out", pattern)
		}
		original := regexp.MustCompile(pattern)
		ours := regexp.MustCompile(regexp.MustCompile(`\\U(.{8})`).ReplaceAllString(spelled, `\x{$1}`))
		for range 2000 {
			text := ""
			for range random.IntN(4) {
				text += string([]rune(letters)[random.IntN(10)])
			}
			quoted := toJSON(text)
			got := ours.MatchString(quoted[1 : len(quoted)-1])
			want := original.MatchString(text)
			// Text around an unanchored match may be held to one line.
			if got != want && (got || !strings.Contains(text, "\n")) {
				t.Fatalf("%s on %q: got %v", pattern, text, got)
			}
		}
	}
}
