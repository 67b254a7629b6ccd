package httpio

import (
	"cmp"
	"encoding/json"
	"slices"
	"strings"

	"github.com/evenpace/evenpace/internal/infer"
)

// Answer gathers a stream of events, for what a dialect sends whole.
type Answer struct {
	Text, Reasoning strings.Builder
	Logprobs        []infer.Logprob
	calls           []*gatheredCall
}

type gatheredCall struct {
	infer.ToolCallDelta
	arguments strings.Builder
}

// Add takes the next event. It has the form of an emit function, and never fails.
func (a *Answer) Add(event infer.Event) error {
	a.Text.WriteString(event.Text)
	a.Reasoning.WriteString(event.Reasoning)
	a.Logprobs = append(a.Logprobs, event.Logprobs...)
	for _, delta := range event.ToolCalls {
		i := slices.IndexFunc(a.calls, func(call *gatheredCall) bool { return call.Index == delta.Index })
		if i < 0 {
			i = len(a.calls)
			a.calls = append(a.calls, &gatheredCall{ToolCallDelta: delta})
		}
		a.calls[i].arguments.WriteString(delta.Arguments)
	}
	return nil
}

// ToolCalls returns the calls as the model wrote them.
func (a *Answer) ToolCalls() []infer.ToolCall {
	var calls []infer.ToolCall
	for _, call := range a.calls {
		calls = append(calls, infer.ToolCall{ID: CallID(call.ID), Name: call.Name, Arguments: cmp.Or(call.arguments.String(), "{}")})
	}
	return calls
}

// WholeToolCalls returns the calls for a dialect that sends arguments as an
// object. One that was cut short is left out: it must not be run.
func (a *Answer) WholeToolCalls(finish infer.Finish) ([]infer.ToolCall, error) {
	var whole []infer.ToolCall
	for i, call := range a.ToolCalls() {
		valid := json.Valid([]byte(call.Arguments))
		if Incomplete(finish) && i == len(a.calls)-1 && (!valid || a.calls[i].arguments.Len() == 0) {
			break
		}
		if !valid {
			return nil, infer.Errorf(infer.Internal, "the model called %s with arguments that are not JSON; try again", call.Name)
		}
		whole = append(whole, call)
	}
	return whole, nil
}

// Incomplete reports whether an answer was ended before the model had finished.
func Incomplete(finish infer.Finish) bool {
	return finish == infer.FinishLength || finish == infer.FinishFiltered
}

// CallID returns id, or a new one for a call that came without.
func CallID(id string) string {
	if id == "" {
		return "call_" + NewID()
	}
	return id
}

// Logprob is a token's log-probability, as Ollama and OpenAI both write it.
type Logprob struct {
	Token   string    `json:"token"`
	Logprob float64   `json:"logprob"`
	Bytes   []int     `json:"bytes"`
	Top     []Logprob `json:"top_logprobs,omitzero"`
}

// Logprobs converts log-probabilities. The result and each token's
// alternatives are lists even when empty, as OpenAI's clients require.
func Logprobs(tokens []infer.Logprob) []Logprob {
	list := make([]Logprob, len(tokens))
	for i, token := range tokens {
		list[i] = logprob(token)
		list[i].Top = make([]Logprob, len(token.Top))
		for j, other := range token.Top {
			list[i].Top[j] = logprob(other)
		}
	}
	return list
}

func logprob(token infer.Logprob) Logprob {
	raw := token.Bytes
	if raw == nil {
		raw = []byte(token.Token)
	}
	numbers := make([]int, len(raw))
	for i, b := range raw {
		numbers[i] = int(b)
	}
	// JSON has no infinity.
	return Logprob{Token: token.Token, Logprob: max(token.Logprob, -9999), Bytes: numbers}
}
