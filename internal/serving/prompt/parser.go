package prompt

import (
	"strings"
	"unicode"

	"github.com/evenpace/evenpace/internal/infer"
)

// Parser splits an answer into reasoning, text and tool calls, with the same
// result however it is cut into pieces. The zero value passes text through.
type Parser struct {
	tags   tags
	tools  []infer.Tool
	single bool
	forced bool // the answer is a call

	state state
	held  string // what may yet turn out to be a tag, or the space before one
	calls strings.Builder
}

type state int

const (
	inText state = iota
	beforeThinking
	startingThinking
	inThinking
	afterThinking
	beforeText // where a call may stand without a tag
	inCalls
)

func newParser(tags tags, tools []infer.Tool, choice infer.ToolChoice, thinking bool) *Parser {
	p := &Parser{tags: tags, tools: tools, single: choice.Single, forced: choice.Mode == infer.ToolsRequired, state: beforeText}
	switch {
	case thinking:
		p.state = startingThinking
	case p.forced:
		p.state = inCalls
	case tags.think != "":
		p.state = beforeThinking
	}
	if len(tools) == 0 {
		p.tags.call = ""
	}
	return p
}

// Feed takes the next piece of the answer, and returns what has become certain.
// That may be nothing. Tool calls come whole, from Close.
func (p *Parser) Feed(text string) infer.Event {
	var event infer.Event
	p.held += text
	for {
		before := p.state
		p.step(&event)
		if p.state == before {
			return event
		}
	}
}

func (p *Parser) step(event *infer.Event) {
	start := strings.TrimLeftFunc(p.held, unicode.IsSpace)
	switch p.state {
	case beforeThinking:
		if rest, ok := strings.CutPrefix(start, p.tags.think); ok {
			p.held = rest
			p.state = startingThinking
		} else if !strings.HasPrefix(p.tags.think, start) {
			p.state = beforeText
		}
	case startingThinking:
		p.held = start
		if start != "" {
			p.state = inThinking
		}
	case inThinking:
		if p.release(p.tags.endThink, &event.Reasoning) {
			p.held = strings.TrimPrefix(strings.TrimLeftFunc(p.held, unicode.IsSpace), p.tags.endThink)
			p.state = afterThinking
		}
	case afterThinking:
		p.held = start
		if start != "" {
			p.state = beforeText
		}
	case beforeText:
		if p.forced {
			p.state = inCalls
		} else if len(p.tools) == 0 {
			p.state = inText
		} else if is, may := opensBareCall(start); is {
			p.state = inCalls
		} else if !may {
			p.state = inText
		}
	case inText:
		if p.release(p.tags.call, &event.Text) {
			p.state = inCalls
		}
	case inCalls:
		p.calls.WriteString(p.held)
		p.held = ""
	}
}

// release moves held text to out, up to where tag begins or may begin, less the
// space before that. It reports whether the whole tag has come.
func (p *Parser) release(tag string, out *string) bool {
	end := len(p.held)
	found := false
	if tag != "" {
		if at := strings.Index(p.held, tag); at >= 0 {
			end = at
			found = true
		} else {
			end = max(0, len(p.held)-len(tag))
			for !strings.HasPrefix(tag, p.held[end:]) {
				end++
			}
		}
		end = len(strings.TrimRightFunc(p.held[:end], unicode.IsSpace))
	}
	*out += p.held[:end]
	p.held = p.held[end:]
	return found
}

// ThoughtEnd returns the text that would close the answer's reasoning, or
// nothing if it is not reasoning now.
func (p *Parser) ThoughtEnd() string {
	if p.state != startingThinking && p.state != inThinking {
		return ""
	}
	return "\n" + p.tags.endThink + "\n\n"
}

// Close ends the answer and returns the rest. What looked like a tool call and
// was none comes back as text. With ToolCalls set, the answer's Finish is
// FinishToolCalls.
func (p *Parser) Close() infer.Event {
	held := p.held
	calls := p.calls.String()
	state := p.state
	p.held = ""
	p.state = inText
	p.calls.Reset()
	switch state {
	case inThinking:
		return infer.Event{Reasoning: held}
	case inCalls:
		event := parseCalls(calls, p.tools)
		if p.single && len(event.ToolCalls) > 1 {
			event.ToolCalls = event.ToolCalls[:1]
		}
		return event
	}
	return infer.Event{Text: held}
}
