package openai

import (
	"strings"

	"github.com/evenpace/evenpace/internal/api/httpio"
	"github.com/evenpace/evenpace/internal/infer"
)

type toolCall struct {
	Index    int          `json:"index"`
	ID       string       `json:"id,omitempty"`
	Type     string       `json:"type,omitempty"`
	Function functionCall `json:"function"`
}

type functionCall struct {
	Name      string `json:"name,omitempty"`
	Arguments string `json:"arguments"`
}

type chatChoice struct {
	Index    int           `json:"index"`
	Message  *reply        `json:"message,omitempty"`
	Delta    *reply        `json:"delta,omitempty"`
	Logprobs *chatLogprobs `json:"logprobs,omitempty"`
	Finish   *infer.Finish `json:"finish_reason"`
}

type reply struct {
	Role      infer.Role    `json:"role,omitempty"`
	Content   string        `json:"content"`
	Reasoning string        `json:"reasoning,omitempty"`
	ToolCalls []toolCall    `json:"tool_calls,omitempty"`
	Function  *functionCall `json:"function_call,omitempty"`
}

// finishFunctionCall is how the older "functions" API ends with a call.
const finishFunctionCall infer.Finish = "function_call"

// choice shapes a whole answer, or a piece of one, for the API that offered the tools.
func (body *chatRequest) choice(answered *reply, finish *infer.Finish) chatChoice {
	if body.offersFunctions() {
		if len(answered.ToolCalls) > 0 && answered.ToolCalls[0].Index == 0 {
			answered.Function = &answered.ToolCalls[0].Function
		}
		answered.ToolCalls = nil
		if finish != nil && *finish == infer.FinishToolCalls {
			finish = new(finishFunctionCall)
		}
	}
	if body.Stream {
		return chatChoice{Delta: answered, Finish: finish}
	}
	return chatChoice{Message: answered, Finish: finish}
}

type chatLogprobs struct {
	Content []httpio.Logprob `json:"content"`
}

func (s *Routes) chat(x *httpio.Exchange) error {
	var body chatRequest
	if err := x.Read(&body); err != nil {
		return err
	}
	req, err := body.parse(x)
	if err != nil {
		return err
	}
	if body.Stream {
		return s.streamChat(x, &body, req)
	}
	head := newEnvelope("chatcmpl-"+x.ID, "chat.completion", body.Model)
	var answer httpio.Answer
	result, err := x.Generate(s.Service, req, answer.Add)
	if err != nil {
		return err
	}
	answered := &reply{Role: infer.Assistant, Content: answer.Text.String(), Reasoning: answer.Reasoning.String()}
	for i, call := range answer.ToolCalls() {
		answered.ToolCalls = append(answered.ToolCalls, toolCall{Index: i, ID: call.ID, Type: "function", Function: functionCall{call.Name, call.Arguments}})
	}
	choice := body.choice(answered, &result.Finish)
	if body.Logprobs {
		choice.Logprobs = &chatLogprobs{httpio.Logprobs(answer.Logprobs)}
	}
	return x.JSON(head.with(choice).withUsage(result.Usage))
}

func (s *Routes) streamChat(x *httpio.Exchange, body *chatRequest, req *infer.Request) error {
	head := newEnvelope("chatcmpl-"+x.ID, "chat.completion.chunk", req.Model)
	role := infer.Assistant // sent once: some clients join every string of a delta
	announced := map[int]bool{}
	// While a tool call is open, a heartbeat is an empty piece of that call. At any
	// other chunk, OpenAI's Go SDK would report the call as finished.
	var heartbeat infer.Event
	send := func(event infer.Event) error {
		heartbeat = infer.Event{}
		delta := &reply{Role: role, Content: event.Text, Reasoning: event.Reasoning}
		role = ""
		for _, piece := range event.ToolCalls {
			call := toolCall{Index: piece.Index, Function: functionCall{Arguments: piece.Arguments}}
			if !announced[piece.Index] {
				announced[piece.Index] = true
				call.ID = httpio.CallID(piece.ID)
				call.Type = "function"
				call.Function.Name = piece.Name
			}
			delta.ToolCalls = append(delta.ToolCalls, call)
			heartbeat.ToolCalls = []infer.ToolCallDelta{{Index: piece.Index}}
		}
		choice := body.choice(delta, nil)
		if len(event.Logprobs) > 0 {
			choice.Logprobs = &chatLogprobs{httpio.Logprobs(event.Logprobs)}
		}
		return x.Event("", head.with(choice))
	}
	x.Heartbeat = func() error { return send(heartbeat) }
	if strings.HasPrefix(x.UserAgent(), "opencode/") {
		x.BreakStream = func(failure *httpio.Failure) error { return x.Event("", opencodeError(failure)) }
	}
	result, err := x.Generate(s.Service, req, send)
	if err != nil {
		return err
	}
	return head.end(x, body.choice(&reply{Role: role}, &result.Finish), result.Usage, body.StreamOptions.IncludeUsage)
}
