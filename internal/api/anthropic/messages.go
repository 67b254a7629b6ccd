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

func text(content string) object { return object{"type": "text", "text": content} }

func thinking(thought string) object {
	return object{"type": "thinking", "thinking": thought, "signature": ""}
}

func toolUse(call infer.ToolCall) object {
	return object{"type": "tool_use", "id": call.ID, "name": call.Name, "input": json.RawMessage(call.Arguments)}
}

func message(id, model string, used infer.Usage) object {
	return object{
		"id": "msg_" + id, "type": "message", "role": infer.Assistant, "model": model,
		"content": []object{}, "stop_reason": nil, "stop_sequence": nil, "usage": usage(used),
	}
}

// usage counts cached tokens apart from input_tokens: clients add the two.
func usage(used infer.Usage) object {
	return object{
		"input_tokens": used.PromptTokens - used.CachedTokens, "output_tokens": used.AnswerTokens,
		"cache_read_input_tokens": used.CachedTokens, "cache_creation_input_tokens": 0,
		"output_tokens_details": object{"thinking_tokens": used.ReasoningTokens},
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
