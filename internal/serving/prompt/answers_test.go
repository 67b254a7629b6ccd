package prompt_test

import (
	"encoding/json"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/evenpace/evenpace/internal/testkit/testmodel"
)

func say(text string) []any { return []any{object{"role": "user", "content": text}} }

var lookup = []any{object{"type": "function", "function": object{
	"name": "lookup", "parameters": json.RawMessage(`{"type":"object","properties":{"q":{"type":"string"}},"required":["q"]}`),
}}}

func TestCallsAreParsedAndKeptWhereTheTemplateShowsNone(t *testing.T) {
	s := serve(t, testmodel.Spec{Template: testmodel.NoCallsTemplate, Answer: testmodel.ToolCall("lookup", `{"q": "tea"}`)})
	messages := say("Find tea.")
	for step := range 2 {
		body := object{"messages": messages, "tools": lookup}
		before := s.prompt(t, body)
		a := s.chat(t, body, 20)
		if len(a.Message.ToolCalls) != 1 || a.Message.Content != "" || a.Finish != "tool_calls" || step > 0 && a.cached == 0 {
			t.Fatalf("step %d: %+v", step, a)
		}
		call := a.Message.ToolCalls[0].Function
		messages = append(messages,
			object{"role": "assistant", "tool_calls": []any{object{"id": "c", "type": "function", "function": object{"name": call.Name, "arguments": call.Arguments}}}},
			object{"role": "tool", "tool_call_id": "c", "content": "In the tin."})
		want := before + "<tool_call>\n" + `{"name": "lookup", "arguments": {"q": "tea"}}` + "\n</tool_call><|im_end|>\n" +
			"<|im_start|>user\nIn the tin.<|im_end|>\n<|im_start|>assistant\n"
		if got := s.prompt(t, object{"messages": messages, "tools": lookup}); got != want {
			t.Fatalf("step %d:\n%s\nwant:\n%s", step, got, want)
		}
	}
}

func TestACallIsForcedWhereTheTemplateShowsNone(t *testing.T) {
	s := serve(t, testmodel.Spec{Template: testmodel.NoCallsTemplate, Answer: []string{"No", " tools."}})
	body := object{"messages": say("Find tea."), "tools": []any{object{"type": "function", "function": object{"name": "ping"}}}}
	if a := s.chat(t, body, 60); a.Message.Content != "No tools." || a.Finish != "stop" {
		t.Fatalf("left to the model: %+v", a)
	}
	// A random model never thinks of a call, but it may no longer end without one.
	body["tool_choice"] = "required"
	if a := s.chat(t, body, 60); a.Finish == "stop" {
		t.Errorf("required: %+v", a)
	}

	s = serve(t, testmodel.Spec{Template: testmodel.NoCallsTemplate, Answer: testmodel.ToolCall("other", "{}")})
	body["tools"] = append(body["tools"].([]any), object{"type": "function", "function": object{"name": "other"}})
	body["tool_choice"] = object{"type": "function", "function": object{"name": "ping"}}
	if a := s.chat(t, body, 60); len(a.Message.ToolCalls) == 0 || a.Message.ToolCalls[0].Function.Name != "ping" {
		t.Errorf("a named tool: %+v", a)
	}
}

// channels makes the engine use its parser for gpt-oss, which wants every part
// of an answer under a header.
const channels = `{% for m in messages %}<|start|>{{ m.role }}<|channel|>final<|message|>{{ m.content }}<|end|>{% endfor %}` +
	`{{ reasoning_effort }}{% if add_generation_prompt %}<|start|>assistant{% endif %}`

func TestAnAnswerThatTheParserRejectsComesAsText(t *testing.T) {
	s := serve(t, testmodel.Spec{Template: channels})
	for _, question := range []string{"Hello.", "Something else."} {
		body := object{"messages": say(question)}
		var raw struct{ Choices []struct{ Text string } }
		s.post(t, "/v1/completions", object{"prompt": s.prompt(t, body), "max_tokens": 9, "temperature": 0}, &raw)
		if a := s.chat(t, body, 9); a.Message.Content != raw.Choices[0].Text || a.tokens != 9 || a.Finish != "length" {
			t.Errorf("got %+v, want %q", a, raw.Choices[0].Text)
		}
	}
}

func TestWhatWasParsedOfARejectedAnswerIsNotRepeated(t *testing.T) {
	s := serve(t, testmodel.Spec{
		Template: strings.Replace(channels, "<|start|>assistant", "<|start|>assistant<|channel|>analysis<|message|>{{ '\\n' }}", 1),
		Answer:   []string{"Let me", " think.", "<|en", "d|>", "No", " header."},
	})
	a := s.chat(t, object{"messages": say("Hello.")}, 20)
	if strings.TrimSpace(a.Message.Reasoning) != "Let me think." || a.Message.Content != "<|end|>No header." || a.Finish != "stop" {
		t.Errorf("got %+v", a)
	}
}

func withSchema(schema string) object {
	format := object{"type": "json_schema", "json_schema": object{"name": "answer", "schema": json.RawMessage(schema)}}
	return object{"messages": say("Hello."), "response_format": format}
}

func TestAFormatIsEnforcedOrRefused(t *testing.T) {
	s := serve(t, testmodel.Spec{Template: testmodel.NoCallsTemplate}) // which has no room to think
	for schema, allowed := range map[string][]string{
		`{"type":"string","pattern":"^7\\.[\\d]{0}x\"\\\\$"}`:                            {`"7.x\"\\"`},
		`{"type":"string","pattern":"^(?i)k$|^(?:K)$"}`:                                  {`"k"`, `"K"`},
		`{"allOf":[{"type":"integer","minimum":4}],"maximum":5,"exclusiveMaximum":true}`: {`4`},
		`{"$ref":"#/$defs/a~1b","$defs":{"a/b":{"const":"x"}}}`:                          {`"x"`},
		`{"type":"array","prefixItems":[{"const":1}],"items":false,"uniqueItems":false}`: {`[1]`},
	} {
		a := s.chat(t, withSchema(schema), 60)
		if !slices.Contains(allowed, strings.Join(strings.Fields(a.Message.Content), "")) {
			t.Errorf("%s gave %+v", schema, a)
		}
	}
	for keyword, schema := range map[string]string{
		"pattern":     `{"type":"string","pattern":"^(?!x)\\w+$"}`,
		"maxLength":   `{"type":"object","properties":{"a":{"type":"string","maxLength":5000}}}`,
		"maximum":     `{"type":"number","maximum":1}`,
		"uniqueItems": `{"type":"array","items":{"type":"string"},"uniqueItems":true}`,
		"$ref":        `{"$ref":"#/$defs/a","$defs":{"a":{"allOf":[{"$ref":"#/$defs/a"}]}}}`,
		"anyOf":       `{"type":"object","properties":{"a":{}},"anyOf":[{"required":["a"]}]}`,
	} {
		if response, text := s.try(t, "/v1/chat/completions", withSchema(schema)); response.StatusCode != http.StatusBadRequest || !strings.Contains(string(text), keyword) {
			t.Errorf("%s: %s: %s", schema, response.Status, text)
		}
	}
}
