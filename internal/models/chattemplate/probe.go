// Package chattemplate finds out what a chat template can do by rendering small
// chats with it, and seeing what reaches the prompt.
package chattemplate

import (
	"regexp"
	"slices"
	"strings"

	"github.com/evenpace/evenpace/internal/infer"
)

// Render makes the prompt of a chat. It is empty where the template refuses.
type Render func(*infer.Request) string

// Traits are the forms of a chat that a template takes without losing any of it.
type Traits struct {
	// Tools is true where the prompt shows the tools on offer.
	Tools bool
	// Some templates show past calls only while tools are on offer.
	WithTools, WithoutTools History

	ParallelCalls bool // several calls in one message
	TextWithCalls bool // text in a message that has calls
	LongIDs       bool // call ids of any length, not only nine characters

	DropsSystem   bool // it leaves out the system message, or refuses one
	Alternates    bool // user and assistant must take turns, calls and results aside
	OpensWithUser bool // the first turn must be the user's

	// Form is how the prompt tells the model to write a call.
	Form CallForm
}

// CanCall reports whether llama-server can offer tools with the template, and parse the calls.
func (t Traits) CanCall() bool { return t.Tools && (t.WithTools.Calls || t.Form.Python) }

// History says which parts of past tool use reach the prompt.
type History struct{ Calls, Results bool }

// The probes' texts, which no template has of its own.
const (
	question, followUp = "Quorvex", "Fellmund"
	answer, aside      = "Anthelby", "Asprodel"
	rule, thought      = "Rulmarch", "Thoskery"
	offered            = "offrenda"
	argument, second   = "Argusheld", "Secundor"
	result             = "Resolvane"
	shortID, secondID  = "a1b2c3d4e", "f5g6h7i8j"
)

var tools = []infer.Tool{
	{Name: "lookup", Description: "Looks up.", Parameters: []byte(parameters)},
	{Name: offered, Description: "Is never used.", Parameters: []byte(parameters)},
}

const parameters = `{"type":"object","properties":{"q":{"type":"string","description":"What."}},"required":["q"]}`

func user(text string) infer.Message      { return infer.Message{Role: infer.User, Content: text} }
func assistant(text string) infer.Message { return infer.Message{Role: infer.Assistant, Content: text} }

func call(id, value string) infer.ToolCall {
	return infer.ToolCall{ID: id, Name: "lookup", Arguments: `{"q":"` + value + `"}`}
}

func calling(calls ...infer.ToolCall) infer.Message {
	return infer.Message{Role: infer.Assistant, ToolCalls: calls}
}

func answering(id string) infer.Message {
	return infer.Message{Role: infer.ToolRole, Content: result, ToolCallID: id, ToolName: "lookup"}
}

func (render Render) chat(tools []infer.Tool, messages ...infer.Message) string {
	return render(&infer.Request{Tools: tools, Messages: messages})
}

func shows(prompt string, texts ...string) bool {
	return !slices.ContainsFunc(texts, func(text string) bool { return !strings.Contains(prompt, text) })
}

// Probe finds a template's traits.
func Probe(render Render) Traits {
	t := probeTools(render)
	t.WithoutTools = probeHistory(render, nil)
	var offer []infer.Tool
	if t.Tools {
		offer = tools
	}
	system := infer.Message{Role: infer.System, Content: rule}
	t.DropsSystem = dropsSystem(render)
	t.OpensWithUser = !shows(render.chat(nil, system), rule) || !shows(render.chat(nil, assistant(answer)), answer) ||
		!shows(render.chat(nil, assistant(answer), user(question)), answer, question) ||
		t.Tools && !shows(render.chat(offer, system), offered)
	t.Alternates = !shows(render.chat(nil, user(question), user(followUp), assistant(aside), assistant(answer), user(second)),
		question, followUp, aside, answer)
	if !t.WithTools.Calls && !t.WithoutTools.Calls {
		return t
	}

	const longID = "call_0123456789abcdef"
	asks := user(question)
	one := call(shortID, argument)
	t.LongIDs = shows(render.chat(offer, asks, calling(call(longID, argument)), answering(longID)), argument)
	t.ParallelCalls = shows(render.chat(offer, asks, calling(one, call(secondID, second)), answering(shortID), answering(secondID)), argument, second)
	talking := infer.Message{Role: infer.Assistant, Content: aside, Reasoning: thought, ToolCalls: []infer.ToolCall{one}}
	t.TextWithCalls = shows(render.chat(offer, asks, talking, answering(shortID), assistant(answer), user(followUp)), aside, argument)
	return t
}

func dropsSystem(render Render) bool {
	return !shows(render.chat(nil, infer.Message{Role: infer.System, Content: rule}, user(question)), rule)
}

func probeTools(render Render) Traits {
	prompt := render.chat(tools, user(question))
	if !shows(prompt, offered) {
		return Traits{}
	}
	return Traits{Tools: true, WithTools: probeHistory(render, tools), Form: taughtForm(prompt)}
}

func probeHistory(render Render, tools []infer.Tool) History {
	prompt := render.chat(tools, user(question), calling(call(shortID, argument)), answering(shortID))
	return History{Calls: shows(prompt, argument), Results: shows(prompt, result)}
}

var thinkingTag = regexp.MustCompile(`(?i)[<\[][|\w:]*(think|thought)\w*\|?[>\]]`)

// Thinks reports whether a template is that of a model which reasons: it has a
// switch for that, asks for it, or treats past reasoning apart from the answer.
func Thinks(render Render) bool {
	with := func(think infer.Think) string {
		return render(&infer.Request{Messages: []infer.Message{user(question)}, Think: think})
	}
	on := with(infer.Think{Enabled: new(true)})
	if thinkingTag.MatchString(on) || on != with(infer.Think{Enabled: new(false)}) ||
		with(infer.Think{Effort: "low"}) != with(infer.Think{Effort: "high"}) {
		return true
	}
	tagged := render.chat(nil, user(question), assistant("<think>"+thought+"</think>"+answer), user(followUp))
	if shows(tagged, answer) && !shows(tagged, thought) {
		return true
	}
	reasoned := calling(call(shortID, argument))
	reasoned.Reasoning = thought
	return shows(render.chat(tools, user(question), reasoned, answering(shortID)), thought)
}
