package main

import (
	"context"
	"encoding/json"
	"fmt"
	"strings"
)

const (
	modelName = "agent"
	maxTokens = 2048

	toolName        = "get_temperature"
	toolDescription = "Get the current temperature in a city."
	degrees         = "23"
	toolResult      = `{"celsius": ` + degrees + `}`

	// turnOpening is how much of a prompt's end may differ once its answer is
	// history: the tokens that open the assistant's turn.
	turnOpening = 8
)

var (
	toolProperties = map[string]any{"city": map[string]any{"type": "string"}}
	toolRequired   = []string{"city"}
	toolSchema     = map[string]any{"type": "object", "properties": toolProperties, "required": toolRequired}
)

// step is an answer, in any dialect.
type step struct {
	text, reasoning string
	calls           []call
	prompt, cached  int64 // in tokens; prompt includes the cached ones
}

type call struct{ id, name, arguments string }

// conversation is one SDK's history of a chat.
type conversation interface {
	// ask sends the history, and adds the answer to it as that SDK's users do.
	ask(ctx context.Context) (step, error)
	addResult(c call, result string)
}

type opener func(url, question string, think bool) (conversation, error)

type loop struct {
	name  string
	open  opener
	think bool
	city  string // its own, so that no other loop's prompt can be what is reused
}

func allLoops() []loop {
	return []loop{
		{"chat/plain", openChat, false, "Oslo"},
		{"responses/plain", openResponses, false, "Lima"},
		{"messages/plain", openMessages, false, "Cairo"},
		{"ollama/plain", openOllama, false, "Tokyo"},
		{"chat/thinking", openChat, true, "Paris"},
		{"responses/thinking", openResponses, true, "Madrid"},
		{"messages/thinking", openMessages, true, "Sydney"},
		{"ollama/thinking", openOllama, true, "Berlin"},
	}
}

// run sends no system prompt. With one of its own, SmolLM3 leaves its thought empty.
func (l loop) run(ctx context.Context, url string) (summary string, err error) {
	chat, err := l.open(url, "I am in "+l.city+" today, and about to go out. What is the temperature here?", l.think)
	if err != nil {
		return "", err
	}
	first, err := chat.ask(ctx)
	if err != nil {
		return "", fmt.Errorf("first step: %w", err)
	}
	if fault := l.checkCall(first); fault != "" {
		return "", fmt.Errorf("first step: %s: %+v", fault, first)
	}
	chat.addResult(first.calls[0], toolResult)
	second, err := chat.ask(ctx)
	if err != nil {
		return "", fmt.Errorf("second step: %w", err)
	}
	if fault := l.checkAnswer(first, second); fault != "" {
		return "", fmt.Errorf("second step: %s: %+v", fault, second)
	}
	return fmt.Sprintf("first prompt %d tokens, second %d with %d cached: %q", first.prompt, second.prompt, second.cached, second.text), nil
}

func (l loop) checkCall(first step) (fault string) {
	if len(first.calls) != 1 || first.calls[0].name != toolName {
		return "want one call of " + toolName
	}
	var arguments struct{ City string }
	if json.Unmarshal([]byte(first.calls[0].arguments), &arguments) != nil || !strings.Contains(arguments.City, l.city) {
		return "the call does not name " + l.city
	}
	if l.think && first.reasoning == "" {
		return "it did not think"
	}
	return l.checkText(first)
}

func (l loop) checkAnswer(first, second step) (fault string) {
	switch {
	case len(second.calls) > 0 || !strings.Contains(second.text, degrees):
		return "the answer does not give the tool's result"
	case second.cached < first.prompt-turnOpening:
		return fmt.Sprintf("the first step's %d tokens were not reused", first.prompt)
	}
	return l.checkText(second)
}

func (l loop) checkText(s step) (fault string) {
	switch {
	case !l.think && strings.TrimSpace(s.reasoning) != "":
		return "it thought, with thinking off"
	case strings.Contains(s.text, "think>") || strings.Contains(s.text, "tool_call>"):
		return "the template's tags are in the text"
	}
	return ""
}
