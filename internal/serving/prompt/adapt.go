package prompt

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"slices"
	"strconv"

	"github.com/evenpace/evenpace/internal/infer"
	"github.com/evenpace/evenpace/internal/models/catalog"
	"github.com/evenpace/evenpace/internal/models/chattemplate"
)

// What is said in a turn that a template insists on, and the chat lacks.
const (
	userFiller      = "Go ahead."
	assistantFiller = "One moment."
)

// IsPlainChat reports whether a prepared chat needs no adapting, so that its
// template need not be probed: it has no tools, and user and assistant take turns.
func IsPlainChat(req *infer.Request) bool {
	_, turns := splitSystem(req.Messages)
	for i, m := range turns {
		if m.Role != []infer.Role{infer.User, infer.Assistant}[i%2] || hasCalls(m) || m.Content == "" {
			return false
		}
	}
	return len(turns) > 0 && len(req.Tools) == 0
}

// TemplateTraits probes the Go template that renders a request.
func TemplateTraits(model catalog.Model, req *infer.Request) chattemplate.Traits {
	return chattemplate.Probe(func(probe *infer.Request) string {
		probe.Template = req.Template
		rendered, _ := Render(model, probe)
		return rendered.Text
	})
}

// Adapt returns a copy of a prepared chat in a form that a template with these
// traits takes whole, and adds what it changed to Rewrites. No change depends
// on a later step of the chat, so the prefix holds from turn to turn.
func Adapt(req *infer.Request, traits chattemplate.Traits) *infer.Request {
	noted := rewrites(req.Rewrites)
	history := traits.WithoutTools
	if len(req.Tools) > 0 && traits.Tools {
		history = traits.WithTools
	}
	if traits.Alternates && !history.Calls {
		history.Results = false // calls as text take the assistant's turn, so results must take the user's
	}
	system, turns := splitSystem(req.Messages)
	turns = withCallIDs(turns, history.Calls && !traits.LongIDs, &noted)
	if history.Calls && !traits.TextWithCalls {
		turns = textIntoResults(turns, &noted)
	}
	if history.Calls && !traits.ParallelCalls {
		turns = oneCallEach(turns, &noted)
	}
	turns = toolsAsText(turns, history, traits.Form, &noted)
	needsUser := traits.OpensWithUser || traits.Alternates || traits.DropsSystem
	if needsUser && (len(turns) == 0 || !isUser(turns[0])) {
		turns = slices.Insert(turns, 0, infer.Message{Role: infer.User, Content: userFiller})
		noted.add("no-opening-user")
	}
	if traits.DropsSystem && len(system) > 0 {
		turns[0] = join(system[0], turns[0])
		turns[0].Role = infer.User
		system = nil
		noted.add("system-as-user")
	}
	if traits.Alternates {
		turns = alternating(turns, &noted)
	}
	adapted := *req
	adapted.Messages = slices.Concat(system, turns)
	adapted.Rewrites = noted
	return &adapted
}

// withCallIDs returns a copy in which each call and its result share an id and
// a name. It relies on Prepare, which put the results in the order of the calls.
func withCallIDs(turns []infer.Message, short bool, noted *rewrites) []infer.Message {
	const shortLength = 9
	turns = slices.Clone(turns)
	count := 0
	for i := range turns {
		calls := slices.Clone(turns[i].ToolCalls)
		for n, call := range calls {
			count++
			if call.ID == "" || short && len(call.ID) != shortLength {
				digest := sha256.Sum256([]byte(cmp.Or(call.ID, strconv.Itoa(count))))
				calls[n].ID = fmt.Sprintf("%x", digest)[:shortLength]
			}
			if call.ID != "" && calls[n].ID != call.ID {
				noted.add("call-ids")
			}
			result := &turns[i+1+n]
			result.ToolCallID = calls[n].ID
			result.ToolName = call.Name
		}
		turns[i].ToolCalls = calls
	}
	return turns
}

// textIntoResults moves what the assistant said with its calls into the first
// result. As a turn of its own, it would teach the model to stop before calling.
func textIntoResults(turns []infer.Message, noted *rewrites) []infer.Message {
	turns = joinBeforeCalls(turns)
	for i, m := range turns {
		if hasCalls(m) && m.Content != "" {
			turns[i+1] = prefixed("[With this call you wrote: "+m.Content+"]\n", turns[i+1])
			turns[i].Content = ""
			noted.add("text-with-calls")
		}
	}
	return turns
}

// joinBeforeCalls makes one message of calls and the assistant's messages just
// before them, as would otherwise happen later, in a template or for one.
func joinBeforeCalls(turns []infer.Message) []infer.Message {
	var out []infer.Message
	for _, m := range turns {
		from := len(out)
		for hasCalls(m) && from > 0 && out[from-1].Role == infer.Assistant {
			from--
		}
		out = append(out[:from], join(append(out[from:], m)...))
	}
	return out
}

func oneCallEach(turns []infer.Message, noted *rewrites) []infer.Message {
	var out []infer.Message
	for i := 0; i < len(turns); i++ {
		m := turns[i]
		calls := m.ToolCalls
		if len(calls) < 2 {
			out = append(out, m)
			continue
		}
		for n := range calls {
			m.ToolCalls = calls[n : n+1]
			out = append(out, m, turns[i+1+n])
			m = infer.Message{Role: infer.Assistant}
		}
		i += len(calls)
		noted.add("one-call-per-message")
	}
	return out
}

func toolsAsText(turns []infer.Message, shown chattemplate.History, form chattemplate.CallForm, noted *rewrites) []infer.Message {
	for i, m := range turns {
		switch {
		case hasCalls(m) && !shown.Calls:
			turns[i] = join(m, infer.Message{Content: form.Write(m.ToolCalls)})
			turns[i].ToolCalls = nil
			noted.add("tools-as-text")
		case m.Role == infer.ToolRole && !shown.Results:
			turns[i] = resultAsUser(m)
			noted.add("tools-as-text")
		}
	}
	return turns
}

// alternating makes user and assistant take turns, in a chat that the user
// opens. Calls and their results count as neither's turn.
func alternating(turns []infer.Message, noted *rewrites) []infer.Message {
	kept := slices.DeleteFunc(slices.Clone(turns), func(m infer.Message) bool { return m.Role == infer.Assistant && isEmpty(m) })
	var out []infer.Message
	for _, m := range joinNeighbours(kept) {
		if isUser(m) && len(out) > 0 && out[len(out)-1].Role == infer.ToolRole {
			out = append(out, infer.Message{Role: infer.Assistant, Content: assistantFiller})
			noted.add("alternating-roles")
		}
		out = append(out, m)
	}
	if len(out) != len(turns) {
		noted.add("alternating-roles")
	}
	return out
}
