package catalog

import (
	"regexp"
	"slices"
	"strings"
)

// capabilities judges tools and thinking by the template that will be used.
func capabilities(w weights, m Model) []Capability {
	if w.purpose != Completion {
		return []Capability{w.purpose}
	}
	shown := jinjaCapabilities(m.ChatTemplate())
	if m.UseTemplate {
		shown = goCapabilities(m.Template)
	}
	all := []Capability{Completion}
	if m.Projector != "" {
		all = append(all, Vision)
	}
	if slices.Contains(shown, Tools) {
		all = append(all, Tools)
	}
	if w.fillsInMiddle || strings.Contains(m.Template, ".Suffix") {
		all = append(all, Insert)
	}
	if slices.Contains(shown, Thinking) {
		all = append(all, Thinking)
	}
	return all
}

// goCapabilities returns which of Tools, Thinking and Insert a Go template has.
func goCapabilities(template string) (shown []Capability) {
	if strings.Contains(template, ".Tools") {
		shown = append(shown, Tools)
	}
	if strings.Contains(template, ".Think") || opensThinking.MatchString(template) {
		shown = append(shown, Thinking)
	}
	if strings.Contains(template, ".Suffix") {
		shown = append(shown, Insert)
	}
	return shown
}

// opensThinking matches a template that may end a prompt inside the reasoning.
var opensThinking = regexp.MustCompile(`<think>\s*(?:\{\{|$)`)
