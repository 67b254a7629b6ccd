package catalog

import (
	"slices"
	"strings"
)

// jinjaCapabilities returns which of Tools and Thinking a Jinja template has.
func jinjaCapabilities(template string) (shown []Capability) {
	uses := func(word string) bool { return strings.Contains(template, word) }
	if slices.ContainsFunc([]string{"tools", "tool_call"}, uses) {
		shown = append(shown, Tools)
	}
	if slices.ContainsFunc([]string{"<think>", "[THINK]", "thinking", "THINKING", "reasoning_content", "reasoning_effort"}, uses) {
		shown = append(shown, Thinking)
	}
	return shown
}
