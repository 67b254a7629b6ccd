package ollama

import (
	"cmp"
	"encoding/json"
	"strings"
	"time"

	"github.com/evenpace/evenpace/internal/api/httpio"
	"github.com/evenpace/evenpace/internal/infer"
	"github.com/evenpace/evenpace/internal/models/catalog"
)

type chatRequest struct {
	generationFields
	Messages []message `json:"messages"`
	Tools    []tool    `json:"tools"`
}

type generateRequest struct {
	generationFields
	Prompt   string   `json:"prompt"`
	Suffix   string   `json:"suffix"`
	System   string   `json:"system"`
	Template string   `json:"template"`
	Context  []int32  `json:"context"`
	Images   []string `json:"images"`
	Raw      bool     `json:"raw"`
}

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
type layout func(c *chunk, said message)

func chatLayout(c *chunk, said message) {
	said.Role = string(infer.Assistant)
	c.Message = &said
}

func generateLayout(c *chunk, said message) { c.Response, c.Thinking = &said.Content, said.Thinking }

func (l layout) chunk(model string, said message, logprobs []infer.Logprob) chunk {
	c := chunk{Model: model, CreatedAt: time.Now().UTC(), Logprobs: httpio.Logprobs(logprobs)}
	for i := range c.Logprobs {
		if len(c.Logprobs[i].Top) == 0 {
			c.Logprobs[i].Top = nil
		}
	}
	l(&c, said)
	return c
}

func (s *Routes) chat(x *httpio.Exchange) error {
	var body chatRequest
	if err := x.Read(&body); err != nil {
		return err
	}
	req, err := body.request(x)
	if err != nil {
		return err
	}
	if len(body.Messages) == 0 {
		if err := x.Misplaced("messages"); err != nil {
			return err
		}
		return s.loadOrUnload(x, req.Call, chatLayout)
	}
	if req.Messages, err = parseMessages(body.Messages); err != nil {
		return err
	}
	if req.Tools, err = parseTools(body.Tools); err != nil {
		return err
	}
	return s.answer(x, req, &body.generationFields, chatLayout)
}

func (s *Routes) generate(x *httpio.Exchange) error {
	var body generateRequest
	if err := x.Read(&body); err != nil {
		return err
	}
	req, err := body.request(x)
	if err == nil && body.Prompt == "" {
		err = x.Misplaced("prompt")
	}
	switch {
	case err != nil:
		return err
	case body.Raw && (body.System != "" || body.Template != "" || len(body.Context) > 0):
		return infer.Invalidf("raw", "raw mode does not support template, system, or context")
	case body.Prompt == "" && body.Suffix == "" && len(body.Images) == 0:
		return s.loadOrUnload(x, req.Call, generateLayout)
	case body.Raw || body.Suffix != "":
		if len(body.Images) > 0 {
			return infer.Invalidf("images", "images cannot be used with raw or suffix")
		}
		req.Completion = &infer.Completion{Text: body.Prompt, Suffix: body.Suffix}
	default:
		turn, err := message{Role: "user", Content: body.Prompt, Images: body.Images}.parse("")
		if err != nil {
			return err
		}
		if body.System != "" {
			req.Messages = append(req.Messages, infer.Message{Role: infer.System, Content: body.System})
		}
		req.Messages = append(req.Messages, turn)
		req.Context = body.Context
	}
	req.Template, req.WantContext = body.Template, !body.Raw
	return s.answer(x, req, &body.generationFields, generateLayout)
}

// move loads a model, or with a keep_alive of 0 unloads it, and says which.
func (s *Routes) move(x *httpio.Exchange, call infer.Call) (string, error) {
	unload := call.KeepAlive != nil && *call.KeepAlive == 0
	if _, err := s.Catalog.Get(call.Model); err != nil {
		// One that was removed while resident still holds memory.
		if name, ok := s.resident(call.Model); ok && unload {
			return "unload", s.Service.Unload(x.Context(), name)
		}
		return "", explainCloud(call.Model, err)
	}
	if unload {
		return "unload", s.Service.Unload(x.Context(), call.Model)
	}
	return "load", s.Service.Load(x.Context(), call)
}

// resident returns the full name of the resident model that text means.
func (s *Routes) resident(text string) (string, bool) {
	name, err := catalog.ParseName(text)
	if err != nil {
		return "", false
	}
	for _, m := range s.Service.Status() {
		if m.State.Resident() && strings.EqualFold(m.Name, name.String()) {
			return m.Name, true
		}
	}
	return "", false
}

// loadOrUnload serves a request without a prompt.
func (s *Routes) loadOrUnload(x *httpio.Exchange, call infer.Call, l layout) error {
	reason, err := s.move(x, call)
	if err != nil {
		return err
	}
	last := l.chunk(call.Model, message{}, nil)
	last.Done, last.DoneReason = true, reason
	return x.JSON(last)
}

var unmet = httpio.Unmet{"_debug_render_only": {"false"}}

func (s *Routes) answer(x *httpio.Exchange, req *infer.Request, fields *generationFields, l layout) error {
	if err := cmp.Or(unmet.Check(x), fields.Extend(x, req)); err != nil {
		return err
	}
	stream := unlessFalse(fields.Stream)
	// held is what the client has yet to get: in a stream, only the tool calls.
	var held httpio.Answer
	model := req.Model
	emit := held.Add
	if stream {
		emit = func(event infer.Event) error {
			_ = held.Add(infer.Event{ToolCalls: event.ToolCalls})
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
	calls, err := held.WholeToolCalls(result.Finish)
	if err != nil {
		return err
	}
	said := message{Content: held.Text.String(), Thinking: held.Reasoning.String(), ToolCalls: toolCalls(calls)}
	if !stream {
		return x.JSON(closing(l.chunk(model, said, held.Logprobs), result))
	}
	if len(calls) > 0 {
		if err := x.Line(l.chunk(model, said, nil)); err != nil {
			return err
		}
	}
	return x.Line(closing(l.chunk(model, message{}, nil), result))
}

func toolCalls(calls []infer.ToolCall) []toolCall {
	var list []toolCall
	for i, call := range calls {
		list = append(list, toolCall{ID: call.ID, Function: functionCall{Index: i, Name: call.Name, Arguments: json.RawMessage(call.Arguments)}})
	}
	return list
}

func closing(c chunk, result infer.Result) chunk {
	c.Done, c.DoneReason, c.Context = true, "stop", result.Context
	if httpio.CutShort(result.Finish) {
		c.DoneReason = string(result.Finish)
	}
	// Clients divide by the durations, so none is zero.
	c.metrics = &metrics{
		Total: max(result.Total, 1), Load: max(result.Load, 1), Prompt: max(result.Prompt, 1), Answer: max(result.Answer, 1),
		PromptTokens: result.PromptTokens, CachedTokens: result.CachedTokens, AnswerTokens: result.AnswerTokens,
	}
	return c
}
