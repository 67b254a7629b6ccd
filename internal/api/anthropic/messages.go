package anthropic

import (
	"encoding/json"

	"github.com/evenpace/evenpace/internal/api/httpio"
	"github.com/evenpace/evenpace/internal/infer"
)

func (s *Routes) messages(x *httpio.Exchange) error {
	body, req, err := readRequest(x)
	switch {
	case err != nil:
		return err
	case body.MaxTokens == nil:
		return httpio.Required("max_tokens")
	case body.Stream:
		return s.stream(x, req)
	}
	var answer httpio.Answer
	result, err := x.Generate(s.Service, req, answer.Add)
	if err != nil {
		return err
	}
	calls, err := answer.WholeToolCalls(result.Finish)
	if err != nil {
		return err
	}
	var content []object
	if answer.Reasoning.Len() > 0 {
		content = append(content, thinking(answer.Reasoning.String()))
	}
	if answer.Text.Len() > 0 || len(content)+len(calls) == 0 {
		content = append(content, text(answer.Text.String()))
	}
	for _, call := range calls {
		content = append(content, toolUse(call))
	}
	reply := message(x.ID, body.Model, result.Usage)
	reply["content"] = content
	reply["stop_reason"], reply["stop_sequence"] = stopReason(result)
	return x.JSON(reply)
}

func text(said string) object { return object{"type": "text", "text": said} }

func thinking(thought string) object {
	return object{"type": "thinking", "thinking": thought, "signature": ""}
}

func toolUse(call infer.ToolCall) object {
	return object{"type": "tool_use", "id": call.ID, "name": call.Name, "input": json.RawMessage(call.Arguments)}
}

func message(id, model string, cost infer.Usage) object {
	return object{
		"id": "msg_" + id, "type": "message", "role": infer.Assistant, "model": model,
		"content": []object{}, "stop_reason": nil, "stop_sequence": nil, "usage": usage(cost),
	}
}

// usage counts cached tokens apart from input_tokens: clients add the two.
func usage(cost infer.Usage) object {
	return object{
		"input_tokens": cost.PromptTokens - cost.CachedTokens, "output_tokens": cost.AnswerTokens,
		"cache_read_input_tokens": cost.CachedTokens, "cache_creation_input_tokens": 0,
	}
}

func stopReason(result infer.Result) (reason string, sequence *string) {
	switch {
	case result.Finish == infer.FinishLength:
		return "max_tokens", nil
	case result.Finish == infer.FinishFiltered:
		return "refusal", nil
	case result.Finish == infer.FinishToolCalls:
		return "tool_use", nil
	case result.StopWord != "":
		return "stop_sequence", &result.StopWord
	}
	return "end_turn", nil
}

// streamer sends an answer as blocks, one open at a time.
type streamer struct {
	x      *httpio.Exchange
	model  string
	blocks int
	open   any         // the open block's type
	calls  map[int]int // from the engine's index to the block's
	err    error       // the first failed write; later ones are skipped
}

func (s *Routes) stream(x *httpio.Exchange, req *infer.Request) error {
	x.BreakStream = func(failure *httpio.Failure) error { return x.Event("error", Errors(failure)) }
	out := &streamer{x: x, model: req.Model, calls: map[int]int{}}
	result, err := x.Generate(s.Service, req, out.add)
	if err != nil {
		return err
	}
	if out.blocks == 0 {
		out.start(text(""))
	}
	out.send("content_block_stop", object{"index": out.blocks - 1})
	reason, sequence := stopReason(result)
	out.send("message_delta", object{"delta": object{"stop_reason": reason, "stop_sequence": sequence}, "usage": usage(result.Usage)})
	out.send("message_stop", object{})
	return out.err
}

func (s *streamer) send(name string, event object) {
	if s.err == nil {
		event["type"] = name
		s.err = s.x.Event(name, event)
	}
}

func (s *streamer) start(block object) {
	if s.blocks == 0 {
		// The counts are known only at the end, and message_delta carries them.
		s.send("message_start", object{"message": message(s.x.ID, s.model, infer.Usage{})})
	} else {
		s.send("content_block_stop", object{"index": s.blocks - 1})
	}
	s.send("content_block_start", object{"index": s.blocks, "content_block": block})
	s.blocks, s.open = s.blocks+1, block["type"]
}

func (s *streamer) delta(index int, kind, key, value string) {
	s.send("content_block_delta", object{"index": index, "delta": object{"type": kind, key: value}})
}

func (s *streamer) add(event infer.Event) error {
	if event.Reasoning != "" {
		if s.open != "thinking" {
			s.start(thinking(""))
		}
		s.delta(s.blocks-1, "thinking_delta", "thinking", event.Reasoning)
	}
	if event.Text != "" {
		if s.open != "text" {
			s.start(text(""))
		}
		s.delta(s.blocks-1, "text_delta", "text", event.Text)
	}
	for _, piece := range event.ToolCalls {
		if _, begun := s.calls[piece.Index]; !begun {
			s.calls[piece.Index] = s.blocks
			s.start(toolUse(infer.ToolCall{ID: httpio.CallID(piece.ID), Name: piece.Name, Arguments: "{}"}))
		}
		if piece.Arguments != "" {
			s.delta(s.calls[piece.Index], "input_json_delta", "partial_json", piece.Arguments)
		}
	}
	return s.err
}
