package openai

import (
	"encoding/json"
	"strings"

	"github.com/evenpace/evenpace/internal/api/httpio"
	"github.com/evenpace/evenpace/internal/infer"
)

// The types of output item.
const (
	messageItem    = "message"
	reasoningItem  = "reasoning"
	functionItem   = "function_call"
	customItem     = "custom_tool_call"
	searchItem     = "tool_search_call"
	compactionItem = "compaction"
)

// outputItem is one item of a response, as it grows.
type outputItem struct {
	kind, id, status string
	index            int
	text             strings.Builder // or a call's arguments
	logprobs         []infer.Logprob
	callID           string
	tool             offeredTool
}

// location is the fields that tie an event to its item.
func (item *outputItem) location() object {
	location := object{"item_id": item.id, "output_index": item.index}
	switch item.kind {
	case messageItem:
		location["content_index"] = 0
	case reasoningItem:
		location["summary_index"] = 0
	}
	return location
}

// part is the one part of a message or of reasoning.
func (item *outputItem) part() object {
	if item.kind == reasoningItem {
		return object{"type": "summary_text", "text": item.text.String()}
	}
	return object{"type": "output_text", "text": item.text.String(), "annotations": []any{}, "logprobs": httpio.Logprobs(item.logprobs)}
}

func (item *outputItem) object() object {
	out := object{"id": item.id, "type": item.kind, "status": item.status}
	text := item.text.String()
	parts := []object{}
	if text != "" || item.status != "in_progress" {
		parts = append(parts, item.part())
	}
	switch item.kind {
	case messageItem:
		out["role"] = infer.Assistant
		out["content"] = parts
		return out
	case reasoningItem:
		out["summary"] = parts
		return out
	case functionItem:
		if text == "" && item.status == "completed" {
			text = "{}"
		}
		out["arguments"] = text
	case compactionItem:
		out["encrypted_content"] = text
		return out
	case searchItem:
		if !json.Valid([]byte(text)) { // not whole yet
			text = "{}"
		}
		out["call_id"] = item.callID
		out["execution"] = "client"
		out["arguments"] = json.RawMessage(text)
		return out
	case customItem:
		var arguments customArguments
		_ = json.Unmarshal([]byte(text), &arguments) // a call that is not whole has no input
		out["input"] = arguments.Input
	}
	out["call_id"] = item.callID
	out["name"] = item.tool.name
	if item.tool.namespace != "" {
		out["namespace"] = item.tool.namespace
	}
	return out
}
