package catalog

import (
	"regexp"

	"github.com/evenpace/evenpace/internal/models/chattemplate"
)

var (
	readsTools    = regexp.MustCompile(`\btools\b`)
	readsThinking = regexp.MustCompile(`</think>|\b(enable_thinking|reasoning_content|reasoning_effort)\b`)
)

// jinjaCapabilities returns which of Tools and Thinking a Jinja template has.
func jinjaCapabilities(template string) (shown []Capability) {
	found := chattemplate.Inspect(template)
	if !found.Rendered {
		// The engine may render it. A request with tools is refused there if
		// its prompt does not show them, so a wrong guess gives no wrong answer.
		found.Tools = readsTools.MatchString(template)
		found.Thinks = readsThinking.MatchString(template)
	}
	if found.Tools {
		shown = append(shown, Tools)
	}
	if found.Thinks {
		shown = append(shown, Thinking)
	}
	return shown
}
