package openai

import (
	"time"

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

// envelope is a completion of either kind, or a chunk of one.
type envelope struct {
	ID          string `json:"id"`
	Object      string `json:"object"`
	Created     int64  `json:"created"`
	Model       string `json:"model"`
	Fingerprint string `json:"system_fingerprint"`
	Choices     []any  `json:"choices"`
	Usage       *usage `json:"usage,omitempty"`
}

type usage struct {
	PromptTokens     int `json:"prompt_tokens"`
	CompletionTokens int `json:"completion_tokens"`
	TotalTokens      int `json:"total_tokens"`
	PromptDetails    struct {
		CachedTokens int `json:"cached_tokens"`
	} `json:"prompt_tokens_details"`
}

func newEnvelope(id, object, model string) envelope {
	return envelope{ID: id, Object: object, Created: time.Now().Unix(), Model: model, Fingerprint: "fp_evenpace", Choices: []any{}}
}

func (e envelope) with(choice any) envelope {
	e.Choices = []any{choice}
	return e
}

func (e envelope) costing(cost infer.Usage) envelope {
	e.Usage = &usage{PromptTokens: cost.PromptTokens, CompletionTokens: cost.AnswerTokens, TotalTokens: cost.PromptTokens + cost.AnswerTokens}
	e.Usage.PromptDetails.CachedTokens = cost.CachedTokens
	return e
}

// end closes a complete stream with its last choice.
func (e envelope) end(x *httpio.Exchange, choice any, cost infer.Usage, includeUsage bool) error {
	if err := x.Event("", e.with(choice)); err != nil {
		return err
	}
	if includeUsage {
		if err := x.Event("", e.costing(cost)); err != nil {
			return err
		}
	}
	return x.Done()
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
func (body *chatRequest) choice(said *reply, finish *infer.Finish) chatChoice {
	if body.offersFunctions() {
		if len(said.ToolCalls) > 0 && said.ToolCalls[0].Index == 0 {
			said.Function = &said.ToolCalls[0].Function
		}
		said.ToolCalls = nil
		if finish != nil && *finish == infer.FinishToolCalls {
			finish = new(finishFunctionCall)
		}
	}
	if body.Stream {
		return chatChoice{Delta: said, Finish: finish}
	}
	return chatChoice{Message: said, Finish: finish}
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
	said := &reply{Role: infer.Assistant, Content: answer.Text.String(), Reasoning: answer.Reasoning.String()}
	for i, call := range answer.ToolCalls() {
		said.ToolCalls = append(said.ToolCalls, toolCall{Index: i, ID: call.ID, Type: "function", Function: functionCall{call.Name, call.Arguments}})
	}
	choice := body.choice(said, &result.Finish)
	if body.Logprobs {
		choice.Logprobs = &chatLogprobs{httpio.Logprobs(answer.Logprobs)}
	}
	return x.JSON(head.with(choice).costing(result.Usage))
}

func (s *Routes) streamChat(x *httpio.Exchange, body *chatRequest, req *infer.Request) error {
	head := newEnvelope("chatcmpl-"+x.ID, "chat.completion.chunk", req.Model)
	role := infer.Assistant // sent once: some clients join every string of a delta
	announced := map[int]bool{}
	result, err := x.Generate(s.Service, req, func(event infer.Event) error {
		delta := &reply{Role: role, Content: event.Text, Reasoning: event.Reasoning}
		role = ""
		for _, piece := range event.ToolCalls {
			call := toolCall{Index: piece.Index, Function: functionCall{Arguments: piece.Arguments}}
			if !announced[piece.Index] {
				announced[piece.Index] = true
				call.ID, call.Type, call.Function.Name = httpio.CallID(piece.ID), "function", piece.Name
			}
			delta.ToolCalls = append(delta.ToolCalls, call)
		}
		choice := body.choice(delta, nil)
		if len(event.Logprobs) > 0 {
			choice.Logprobs = &chatLogprobs{httpio.Logprobs(event.Logprobs)}
		}
		return x.Event("", head.with(choice))
	})
	if err != nil {
		return err
	}
	return head.end(x, body.choice(&reply{Role: role}, &result.Finish), result.Usage, body.StreamOptions.IncludeUsage)
}
