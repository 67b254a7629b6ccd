package prompt

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/evenpace/evenpace/internal/infer"
	"github.com/evenpace/evenpace/internal/models/catalog"
	"github.com/evenpace/evenpace/internal/models/chattemplate"
)

// randomChat has messages in any order, and every text in it is unique.
func randomChat(random *rand.Rand) (messages []infer.Message, texts []string) {
	text := func() string {
		if random.IntN(5) == 0 {
			return ""
		}
		texts = append(texts, fmt.Sprintf("text%d.", len(texts)))
		return texts[len(texts)-1]
	}
	id := func() string { return []string{"", "call_a", "call_b", "abcdefghi"}[random.IntN(4)] }
	roles := []infer.Role{infer.System, infer.User, infer.User, infer.Assistant, infer.Assistant, infer.ToolRole, infer.ToolRole}
	for range 1 + random.IntN(12) {
		m := infer.Message{Role: roles[random.IntN(len(roles))], Content: text()}
		if m.Role == infer.ToolRole {
			m.ToolCallID = id()
		}
		for m.Role == infer.Assistant && random.IntN(2) == 0 {
			form := []string{`{"q":"%s"}`, `{"q":"%s`, `["%s"]`}[random.IntN(3)]
			m.ToolCalls = append(m.ToolCalls, infer.ToolCall{ID: id(), Name: "lookup", Arguments: fmt.Sprintf(form, text())})
		}
		messages = append(messages, m)
	}
	return messages, texts
}

func randomTraits(random *rand.Rand) chattemplate.Traits {
	flip := func() bool { return random.IntN(2) == 0 }
	calls := random.IntN(4) > 0
	return chattemplate.Traits{
		WithoutTools:  chattemplate.History{Calls: calls, Results: calls || flip()},
		ParallelCalls: flip(), TextWithCalls: flip(), LongIDs: flip(), DropsSystem: flip(), Alternates: flip(), OpensWithUser: flip(),
	}
}

// strictly renders as a template with these traits does, and fails where one would.
func strictly(messages []infer.Message, traits chattemplate.Traits) (string, error) {
	var text strings.Builder
	turn := 0
	for i, m := range messages {
		counts := m.Role == infer.User || m.Role == infer.Assistant && !hasCalls(m)
		switch {
		case isSystem(m) && (i > 0 || traits.DropsSystem),
			m.Role == infer.ToolRole && !traits.WithoutTools.Results,
			hasCalls(m) && (!traits.WithoutTools.Calls || m.Content != "" && !traits.TextWithCalls),
			len(m.ToolCalls) > 1 && !traits.ParallelCalls,
			turn == 0 && traits.OpensWithUser && !isSystem(m) && !isUser(m),
			counts && traits.Alternates && isUser(m) != (turn%2 == 0):
			return "", fmt.Errorf("message %d is refused", i)
		case counts:
			turn++
		}
		fmt.Fprintf(&text, "<%s %s>%s", m.Role, m.ToolCallID, m.Content)
		for n, call := range m.ToolCalls {
			if messages[i+1+n].ToolCallID != call.ID || len(call.ID) != 9 && !traits.LongIDs || !isPlainObject(call.Arguments) {
				return "", fmt.Errorf("call %d of message %d is refused", n, i)
			}
			fmt.Fprint(&text, call)
		}
	}
	return text.String(), nil
}

func TestAnyChatIsTakenWholeAndKeepsItsPrefix(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for range 3000 {
		messages, texts := randomChat(random)
		traits := randomTraits(random)
		render := func(messages []infer.Message) string {
			adapted := Adapt(mustPrepare(t, able(""), &infer.Request{Messages: messages}, false), traits)
			text, err := strictly(adapted.Messages, traits)
			if err != nil {
				t.Fatalf("%v\n%+v\n%+v\n%+v", err, traits, messages, adapted.Messages)
			}
			return text
		}
		whole := render(messages)
		for _, text := range texts {
			if !strings.Contains(whole, text) {
				t.Fatalf("%s is lost from %+v\n%+v\n%s", text, messages, traits, whole)
			}
		}
		// Each of the assistant's turns was an answer to the chat before it.
		for i := 1; i < len(messages); i++ {
			if messages[i].Role != infer.Assistant || messages[i-1].Role == infer.Assistant {
				continue
			}
			if earlier := render(messages[:i]); !strings.HasPrefix(whole, earlier) {
				t.Fatalf("%s\ndoes not begin with\n%s\n%+v", whole, earlier, traits)
			}
		}
	}
}

func TestResultsFindTheirCalls(t *testing.T) {
	result := func(id, name, text string) infer.Message {
		return infer.Message{Role: infer.ToolRole, ToolCallID: id, ToolName: name, Content: text}
	}
	calling := infer.Message{Role: infer.Assistant, ToolCalls: []infer.ToolCall{{ID: "1", Name: "a"}, {ID: "2", Name: "b"}}}
	for name, c := range map[string]struct {
		results  []infer.Message
		want     []string
		rewrites []string
	}{
		"by id":    {[]infer.Message{result("2", "", "B"), result("1", "", "A")}, []string{"A", "B"}, []string{"result-order"}},
		"by name":  {[]infer.Message{result("", "b", "B"), result("", "a", "A")}, []string{"A", "B"}, []string{"result-order"}},
		"by order": {[]infer.Message{result("x", "", "A"), result("", "", "B")}, []string{"A", "B"}, nil},
		"one twice": {
			[]infer.Message{result("1", "", "A"), result("1", "", "again")},
			[]string{"A", noResult, "[Result of a tool]\nagain"}, []string{"result-without-call", "call-without-result"}},
	} {
		got := mustPrepare(t, able(""), &infer.Request{Messages: append([]infer.Message{calling}, c.results...)}, false)
		var texts []string
		for _, m := range got.Messages[1:] {
			texts = append(texts, m.Content)
		}
		if diff := cmp.Diff(c.want, texts) + cmp.Diff(c.rewrites, got.Rewrites); diff != "" {
			t.Errorf("%s: %s", name, diff)
		}
	}
}

func TestOnlyAnImageThatAwaitsAnAnswerIsRefused(t *testing.T) {
	blind := catalog.Model{Capabilities: []catalog.Capability{catalog.Completion}}
	for i, lines := range [][]string{
		{"user: see"}, {"user: see", "assistant: It is"}, {"user: see", "system: 9 left"}, // refused
		{"user: see", "assistant: A dot.", "user: more"}, {"user: see", "calls: a", "tool: b"}, {"tool: see"},
	} {
		messages := chat(lines...)
		messages[0].Images = []infer.Image{{At: 3}}
		got, err := Prepare(blind, &infer.Request{Messages: messages}, false)
		if refused := i < 3; refused != (err != nil) {
			t.Errorf("%q: %v", lines, err)
		} else if !refused && (got.HasImages() || !strings.HasSuffix(got.Messages[0].Content, "see"+noImage) || !slices.Contains(got.Rewrites, "image-left-out")) {
			t.Errorf("%q: %+v", lines, got)
		}
	}
}

func TestTemplateArgumentsTakeEffectOrAreRefused(t *testing.T) {
	req := &infer.Request{TemplateArguments: map[string]json.RawMessage{"enable_thinking": []byte("false"), "unset": []byte("null")}}
	if got := mustPrepare(t, able(chatML), req, false); got.Think.Enabled == nil || *got.Think.Enabled {
		t.Errorf("thinking is %+v", got.Think)
	}
	req.TemplateArguments["tone"] = []byte(`"dry"`)
	if _, err := Prepare(able(chatML), req, false); err == nil || !strings.Contains(err.Error(), "chat_template_kwargs.tone") {
		t.Errorf("under a Go template: %v", err)
	}
	if got := mustPrepare(t, able(""), req, false); string(got.TemplateArguments["tone"]) != `"dry"` {
		t.Errorf("under a Jinja template: %s", got.TemplateArguments)
	}
}
