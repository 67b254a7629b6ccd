package prompt

import (
	"cmp"
	"crypto/rand"
	"slices"
	"strings"

	"github.com/evenpace/evenpace/internal/infer"
)

// wholeChat renders like chat, and puts back what many published templates leave out.
func (t *goTemplate) wholeChat(messages []infer.Message, values map[string]any) (string, error) {
	messages = t.withSystemInPlace(messages, values)
	if len(messages) == 0 {
		return t.chat(messages, values)
	}
	last := messages[len(messages)-1]
	switch {
	case last.Role == infer.ToolRole && t.fields["Messages"]:
		return t.toolLoop(messages, values)
	case isAnswer(last) && last.Content != "" && len(last.ToolCalls) == 0 && t.answersAtTheEnd(values):
		// The model is to continue this answer, so its turn must stay open.
		before, _, err := t.splitAfter(len(messages)-1, messages, values)
		return before, err
	}
	return t.chat(messages, values)
}

func isAnswer(m infer.Message) bool { return m.Role == infer.Assistant }

// toolLoop renders the question as it was when it came last. Llama's and
// Mistral's templates show the tools, and some the system prompt, only then.
func (t *goTemplate) toolLoop(messages []infer.Message, values map[string]any) (string, error) {
	for i, m := range slices.Backward(messages) {
		if m.Role != infer.User {
			continue
		}
		opening, _, err := t.splitAfter(i, messages[:i+1], values)
		if err != nil {
			return "", err
		}
		whole, steps, err := t.splitAfter(i, messages, values)
		if steps == "" {
			return whole, err
		}
		return opening + steps, err
	}
	return t.chat(messages, values)
}

// splitAfter renders a chat, and parts it where the text of message i ends. If
// the template does not write that text exactly once, all comes before.
func (t *goTemplate) splitAfter(i int, messages []infer.Message, values map[string]any) (before, after string, err error) {
	mark := rand.Text()
	marked := slices.Clone(messages)
	marked[i].Content += mark
	text, err := t.chat(marked, values)
	if err == nil && strings.Count(text, mark) != 1 {
		text, err = t.chat(messages, values)
	}
	before, after, _ = strings.Cut(text, mark)
	return before, after, err
}

// Texts that no template has of its own.
var (
	sampleSystem   = infer.Message{Role: infer.System, Content: "\uE001"}
	sampleQuestion = infer.Message{Role: infer.User, Content: "\uE002"}
	sampleAnswer   = infer.Message{Role: infer.Assistant, Content: "\uE003"}
)

func (t *goTemplate) sample(values map[string]any, messages ...infer.Message) string {
	text, _ := t.chat(messages, values) // The real chat will meet the error too.
	return text
}

// withSystemInPlace moves a system prompt that the template has no place for
// into the first question, and adds one where the tools are shown only with it.
func (t *goTemplate) withSystemInPlace(messages []infer.Message, values map[string]any) []infer.Message {
	system, turns := splitSystem(messages)
	if len(system) > 0 && !t.fields["System"] && !strings.Contains(t.sample(values, sampleSystem, sampleQuestion), sampleSystem.Content) {
		asUser := join(system...)
		asUser.Role = infer.User
		return slices.Concat([]infer.Message{asUser}, turns)
	}
	if offered, _ := values["Tools"].(tools); len(system) == 0 && len(offered) > 0 {
		name := offered[0].Function.Name
		if !strings.Contains(t.sample(values, sampleQuestion), name) && strings.Contains(t.sample(values, sampleSystem, sampleQuestion), name) {
			return slices.Concat([]infer.Message{{Role: infer.System, Content: " "}}, turns)
		}
	}
	return messages
}

// answersAtTheEnd tells a chat model's template from a guard model's, which
// quotes an answer in order to ask about it.
func (t *goTemplate) answersAtTheEnd(values map[string]any) bool {
	asked := t.sample(values, sampleQuestion)
	beforeAnswer, _, _ := strings.Cut(t.sample(values, sampleQuestion, sampleAnswer), sampleAnswer.Content)
	return lastTagOrWord(asked) == lastTagOrWord(beforeAnswer)
}

func lastTagOrWord(text string) string {
	text = strings.TrimSpace(text)
	word := text[strings.LastIndexAny(text, " \n")+1:]
	return cmp.Or(lastTag.FindString(word), word)
}

// isBare reports whether the template would run the turns of a chat together.
func (t *goTemplate) isBare(values map[string]any) bool {
	text := t.sample(values, sampleQuestion, sampleAnswer, sampleQuestion)
	return !t.fields["Messages"] && strings.Join(strings.Fields(text), "") == sampleQuestion.Content+sampleAnswer.Content+sampleQuestion.Content
}
