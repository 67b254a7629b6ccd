package ollama

import (
	"cmp"
	"encoding/json"
	"time"

	"github.com/evenpace/evenpace/internal/api/httpio"
	"github.com/evenpace/evenpace/internal/infer"
)

// chunk is a line of a streamed answer, or a whole answer. Chat fills Message,
// and generate fills Response and Thinking.
type chunk struct {
	Model      string           `json:"model"`
	CreatedAt  time.Time        `json:"created_at"`
	Message    *message         `json:"message,omitempty"`
	Response   *string          `json:"response,omitempty"`
	Thinking   string           `json:"thinking,omitempty"`
	Done       bool             `json:"done"`
	DoneReason string           `json:"done_reason,omitempty"`
	Context    []int32          `json:"context,omitempty"`
	Logprobs   []httpio.Logprob `json:"logprobs,omitempty"`
	// DroppedTurns is our addition. Unlike the header, it also reaches a client that has had a heartbeat.
	DroppedTurns int `json:"dropped_turns,omitempty"`
	*metrics
}

type metrics struct {
	Total        time.Duration `json:"total_duration"`
	Load         time.Duration `json:"load_duration"`
	PromptTokens int           `json:"prompt_eval_count"`
	CachedTokens int           `json:"prompt_eval_cached_count"`
	Prompt       time.Duration `json:"prompt_eval_duration"`
	AnswerTokens int           `json:"eval_count"`
	Answer       time.Duration `json:"eval_duration"`
}

// layout puts what the model said into a route's own fields.
type layout func(c *chunk, reply message)

func chatLayout(c *chunk, reply message) {
	reply.Role = string(infer.Assistant)
	c.Message = &reply
}

func generateLayout(c *chunk, reply message) {
	c.Response = &reply.Content
	c.Thinking = reply.Thinking
}

func (l layout) chunk(model string, reply message, logprobs []infer.Logprob) chunk {
	c := chunk{Model: model, CreatedAt: time.Now().UTC(), Logprobs: httpio.Logprobs(logprobs)}
	for i := range c.Logprobs {
		if len(c.Logprobs[i].Top) == 0 {
			c.Logprobs[i].Top = nil
		}
	}
	l(&c, reply)
	return c
}

var unsupportedFields = httpio.Unsupported{"_debug_render_only": {"false"}}

func (s *Routes) answer(x *httpio.Exchange, req *infer.Request, fields *generationFields, l layout) error {
	if err := cmp.Or(unsupportedFields.Check(x), fields.Extend(x, req)); err != nil {
		return err
	}
	stream := unlessFalse(fields.Stream)
	// unsent is what the client has yet to get: in a stream, only the tool calls.
	var unsent httpio.Answer
	model := req.Model
	emit := unsent.Add
	if stream {
		x.Heartbeat = func() error { return x.Line(l.chunk(model, message{}, nil)) }
		emit = func(event infer.Event) error {
			_ = unsent.Add(infer.Event{ToolCalls: event.ToolCalls})
			if event.Text == "" && event.Reasoning == "" && len(event.Logprobs) == 0 {
				return nil
			}
			return x.Line(l.chunk(model, message{Content: event.Text, Thinking: event.Reasoning}, event.Logprobs))
		}
	}
	result, err := x.Generate(s.Service, req, emit)
	if err != nil {
		return explainCloud(model, err)
	}
	calls, err := unsent.WholeToolCalls(result.Finish)
	if err != nil {
		return err
	}
	reply := message{Content: unsent.Text.String(), Thinking: unsent.Reasoning.String(), ToolCalls: toolCalls(calls)}
	if !stream {
		return x.JSON(finalChunk(l.chunk(model, reply, unsent.Logprobs), result, x.DroppedTurns))
	}
	if len(calls) > 0 {
		if err := x.Line(l.chunk(model, reply, nil)); err != nil {
			return err
		}
	}
	return x.Line(finalChunk(l.chunk(model, message{}, nil), result, x.DroppedTurns))
}

func toolCalls(calls []infer.ToolCall) []toolCall {
	var list []toolCall
	for i, call := range calls {
		list = append(list, toolCall{ID: call.ID, Function: functionCall{Index: i, Name: call.Name, Arguments: json.RawMessage(call.Arguments)}})
	}
	return list
}

func finalChunk(c chunk, result infer.Result, droppedTurns int) chunk {
	c.Done = true
	c.DoneReason = "stop"
	c.Context = result.Context
	c.DroppedTurns = droppedTurns
	if httpio.Incomplete(result.Finish) {
		c.DoneReason = string(result.Finish)
	}
	// Clients divide by the durations, so none is zero.
	c.metrics = &metrics{
		Total: max(result.Total, 1), Load: max(result.Load, 1), Prompt: max(result.Prompt, 1), Answer: max(result.Answer, 1),
		PromptTokens: result.PromptTokens, CachedTokens: result.CachedTokens, AnswerTokens: result.AnswerTokens,
	}
	return c
}
