package openai

import (
	"cmp"
	"fmt"
	"maps"
	"net/http"
	"time"

	"github.com/evenpace/evenpace/internal/api/httpio"
	"github.com/evenpace/evenpace/internal/infer"
)

// object is a JSON object. Responses has dozens of small ones, each used once.
type object = map[string]any

// responder builds a response, and in a stream announces each step.
type responder struct {
	x        *httpio.Exchange
	body     *responsesRequest
	created  int64
	items    []*outputItem
	openText *outputItem         // the message or reasoning that is open
	calls    map[int]*outputItem // by the engine's index
	sequence int
	err      error // the first failed write; later ones are skipped
}

func (s *Routes) responses(x *httpio.Exchange) error {
	var body responsesRequest
	if err := x.Read(&body); err != nil {
		return err
	}
	req, err := body.parse(x)
	if err != nil {
		return err
	}
	r := &responder{x: x, body: &body, created: time.Now().Unix(), calls: map[int]*outputItem{}}
	if body.Stream {
		x.BreakStream = r.fail
		x.Heartbeat = r.heartbeat
	}
	if body.compacts {
		return r.compact(s.Service, req)
	}
	result, err := x.Generate(s.Service, req, r.add)
	if err != nil {
		return err
	}
	return r.finish(result)
}

func (r *responder) send(name string, fields ...object) {
	if !r.body.Stream || r.err != nil {
		return
	}
	event := object{"type": "response." + name, "sequence_number": r.sequence}
	for _, more := range fields {
		maps.Copy(event, more)
	}
	r.sequence++
	r.err = r.x.Event("response."+name, event)
}

func (r *responder) begin() {
	if r.body.Stream && r.sequence == 0 {
		r.send("created", object{"response": r.response("in_progress")})
		r.send("in_progress", object{"response": r.response("in_progress")})
	}
}

// heartbeat is an event, since Codex does not count a comment as a sign of life.
// It carries the output so far, which SDKs may take in place of their own copy.
func (r *responder) heartbeat() error {
	if r.sequence == 0 {
		r.begin()
	} else {
		r.send("in_progress", object{"response": r.response("in_progress")})
	}
	return r.err
}

func (r *responder) add(event infer.Event) error {
	r.begin()
	if event.Reasoning != "" {
		item := r.textItem(reasoningItem)
		item.text.WriteString(event.Reasoning)
		r.send("reasoning_summary_text.delta", item.location(), object{"delta": event.Reasoning})
	}
	if event.Text != "" {
		item := r.textItem(messageItem)
		item.text.WriteString(event.Text)
		item.logprobs = append(item.logprobs, event.Logprobs...)
		r.send("output_text.delta", item.location(), object{"delta": event.Text, "logprobs": httpio.Logprobs(event.Logprobs)})
	}
	for _, piece := range event.ToolCalls {
		item := r.call(piece)
		item.text.WriteString(piece.Arguments)
		if item.kind == functionItem && piece.Arguments != "" {
			r.send("function_call_arguments.delta", item.location(), object{"delta": piece.Arguments})
		}
	}
	return r.err
}

// textItem returns the open message or reasoning item, as kind says, starting one if need be.
func (r *responder) textItem(kind string) *outputItem {
	if r.openText != nil && r.openText.kind == kind {
		return r.openText
	}
	item := &outputItem{kind: kind}
	r.open(item)
	r.openText = item
	if kind == reasoningItem {
		r.send("reasoning_summary_part.added", item.location(), object{"part": item.part()})
	} else {
		r.send("content_part.added", item.location(), object{"part": item.part()})
	}
	return item
}

// call returns the item that a piece belongs to. Calls stay open to the end,
// since an engine may interleave them.
func (r *responder) call(piece infer.ToolCallDelta) *outputItem {
	if r.calls[piece.Index] == nil {
		tool := cmp.Or(r.body.offered[piece.Name], offeredTool{name: piece.Name, item: functionItem})
		item := &outputItem{kind: tool.item, callID: httpio.CallID(piece.ID), tool: tool}
		r.open(item)
		r.calls[piece.Index] = item
	}
	return r.calls[piece.Index]
}

var itemPrefixes = map[string]string{
	messageItem: "msg", reasoningItem: "rs", functionItem: "fc", customItem: "ctc", searchItem: "tsc", compactionItem: "cmp",
}

func (r *responder) open(item *outputItem) {
	if r.openText != nil {
		r.close(r.openText, "completed")
		r.openText = nil
	}
	item.index = len(r.items)
	item.status = "in_progress"
	item.id = fmt.Sprintf("%s_%s_%d", itemPrefixes[item.kind], r.x.ID, item.index)
	r.items = append(r.items, item)
	r.send("output_item.added", object{"output_index": item.index, "item": item.object()})
}

func (r *responder) close(item *outputItem, status string) {
	item.status = status
	whole := item.object()
	switch item.kind {
	case reasoningItem:
		r.send("reasoning_summary_text.done", item.location(), object{"text": item.text.String()})
		r.send("reasoning_summary_part.done", item.location(), object{"part": item.part()})
	case messageItem:
		r.send("output_text.done", item.location(), object{"text": item.text.String(), "logprobs": httpio.Logprobs(item.logprobs)})
		r.send("content_part.done", item.location(), object{"part": item.part()})
	case functionItem:
		r.send("function_call_arguments.done", item.location(), object{"name": item.tool.name, "arguments": whole["arguments"]})
	case customItem:
		r.send("custom_tool_call_input.delta", item.location(), object{"delta": whole["input"]})
		r.send("custom_tool_call_input.done", item.location(), object{"input": whole["input"]})
	}
	r.send("output_item.done", object{"output_index": item.index, "item": whole})
}

var incompleteReasons = map[infer.Finish]string{infer.FinishLength: "max_output_tokens", infer.FinishFiltered: "content_filter"}

func (r *responder) finish(result infer.Result) error {
	r.begin()
	if len(r.items) == 0 {
		r.textItem(messageItem)
	}
	status := "completed"
	if httpio.Incomplete(result.Finish) {
		status = "incomplete"
	}
	for i, item := range r.items {
		if i == len(r.items)-1 {
			r.close(item, status)
		} else if item.status == "in_progress" {
			r.close(item, "completed")
		}
	}
	response := r.response(status)
	if status == "incomplete" {
		response["incomplete_details"] = object{"reason": incompleteReasons[result.Finish]}
	} else {
		response["completed_at"] = time.Now().Unix()
	}
	response["usage"] = object{
		"input_tokens": result.PromptTokens, "input_tokens_details": object{"cached_tokens": result.CachedTokens, "cache_write_tokens": 0},
		"output_tokens": result.AnswerTokens, "output_tokens_details": object{"reasoning_tokens": result.ReasoningTokens},
		"total_tokens": result.PromptTokens + result.AnswerTokens,
	}
	if !r.body.Stream {
		return r.x.JSON(response)
	}
	r.send(status, object{"response": response})
	return r.err
}

// fail ends a broken stream. Codex reads the code: it shortens the conversation
// at context_length_exceeded, gives up at invalid_prompt, and otherwise retries.
func (r *responder) fail(failure *httpio.Failure) error {
	code := "server_error"
	switch {
	case failure.Cause.Kind == infer.TooLong:
		code = errorCodes[infer.TooLong]
	case failure.Status < http.StatusInternalServerError:
		code = "invalid_prompt"
	}
	response := r.response("failed")
	response["error"] = object{"code": code, "message": errorMessage(failure.Cause)}
	r.send("failed", object{"response": response})
	return r.err
}

func (r *responder) response(status string) object {
	output := make([]object, len(r.items))
	for i, item := range r.items {
		output[i] = item.object()
	}
	b := r.body
	return object{
		"id": "resp_" + r.x.ID, "object": "response", "created_at": r.created, "completed_at": nil, "status": status,
		"model": b.Model, "output": output, "usage": nil, "error": nil, "incomplete_details": nil,
		"instructions": b.Instructions, "max_output_tokens": b.MaxOutputTokens, "reasoning": b.Reasoning,
		"tools": orElse(b.Tools, "[]"), "tool_choice": orElse(b.ToolChoice, `"auto"`), "parallel_tool_calls": cmp.Or(b.Parallel, new(true)),
		"temperature": b.Temperature, "top_p": b.TopP, "top_logprobs": b.TopLogprobs,
		"text": object{"format": orElse(b.Text.Format, `{"type":"text"}`)}, "truncation": cmp.Or(b.Truncation, "disabled"),
		"presence_penalty": cmp.Or(b.PresencePenalty, new(0.0)), "frequency_penalty": cmp.Or(b.FrequencyPenalty, new(0.0)), "service_tier": "default",
		"metadata": orElse(b.Metadata, "{}"), "store": false, "background": false, "previous_response_id": nil,
	}
}
