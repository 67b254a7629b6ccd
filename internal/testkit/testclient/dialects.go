package testclient

import (
	"encoding/json"
	"fmt"
	"maps"
	"strings"

	"github.com/tidwall/gjson"
)

// Object is a JSON object.
type Object = map[string]any

// The tool that a request with Tools offers, and the schema of one with Format.
const (
	ToolName   = "note"
	toolSchema = `{"type":"object","properties":{"text":{"type":"string"}},"required":["text"]}`
	// A generated model opens the string, and never closes it.
	formatSchema = `{"type":"string"}`
)

// Dialect is how one route is spoken.
type Dialect struct {
	Path string

	end   string // what a finished stream has in its last line
	write func(Request) Object
	read  func(line gjson.Result, into *Reply) // an event of a stream, or a whole reply
}

// The routes that generate. The first four take tools, thinking and a format,
// OllamaGenerate all but tools, and Completions none of them.
var (
	OllamaChat     = &Dialect{"/api/chat", `"done":true`, writeOllamaChat, readOllama}
	Chat           = &Dialect{"/v1/chat/completions", "[DONE]", writeChat, readChat}
	Responses      = &Dialect{"/v1/responses", `"usage":{`, writeResponses, readResponses}
	Messages       = &Dialect{"/v1/messages", `"message_stop"`, writeMessages, readMessages}
	OllamaGenerate = &Dialect{"/api/generate", `"done":true`, writeOllamaGenerate, readOllama}
	Completions    = &Dialect{"/v1/completions", "[DONE]", writeCompletions, readChat}

	Chats      = []*Dialect{OllamaChat, Chat, Responses, Messages}
	Generating = append([]*Dialect{OllamaGenerate, Completions}, Chats...)
)

// The routes that return vectors or scores. A request's Turns are their inputs.
var (
	OllamaEmbed = &Dialect{"/api/embed", "", writeEmbed, expect("embeddings.0.0")}
	Embeddings  = &Dialect{"/v1/embeddings", "", writeEmbed, expect("data.0.embedding.0")}
	Rerank      = &Dialect{"/v1/rerank", "", writeRerank, expect("results.0.relevance_score")}
)

// Body is the request as its dialect writes it. Answers are greedy.
func (r Request) Body() Object {
	body := r.Dialect.write(r)
	body["model"] = r.Model
	maps.Copy(body, r.Extra)
	return body
}

// history writes the turns. call and result write those of a request with PastCalls.
func (r Request) history(call, result func(id, text string) Object) []Object {
	var messages []Object
	for i, turn := range r.Turns {
		id := fmt.Sprint("call_", (i+1)/2)
		switch {
		case r.PastCalls && i%2 == 1:
			messages = append(messages, call(id, turn))
		case r.PastCalls && i > 0:
			messages = append(messages, result(id, turn))
		case i%2 == 1:
			messages = append(messages, Object{"role": "assistant", "content": turn})
		default:
			messages = append(messages, Object{"role": "user", "content": turn})
		}
	}
	return messages
}

// setIf leaves out a field that the request does not use, as clients do.
func setIf(used bool, body Object, key string, value any) {
	if used {
		body[key] = value
	}
}

func (r Request) effort() string {
	if r.Think {
		return "medium"
	}
	return "none"
}

var chatTools = json.RawMessage(`[{"type":"function","function":{"name":"` + ToolName + `","description":"Take a note.","parameters":` + toolSchema + `}}]`)

func toolMessage(id, text string) Object {
	return Object{"role": "tool", "tool_call_id": id, "content": text}
}

func writeOllama(r Request) Object {
	options := Object{"temperature": 0}
	setIf(r.Limit > 0, options, "num_predict", r.Limit)
	body := Object{"stream": r.Stream, "think": r.Think, "options": options}
	setIf(r.Format, body, "format", json.RawMessage(formatSchema))
	return body
}

func writeOllamaChat(r Request) Object {
	body := writeOllama(r)
	body["messages"] = r.history(func(id, arguments string) Object {
		return Object{"role": "assistant", "tool_calls": []Object{{"id": id, "function": Object{"name": ToolName, "arguments": json.RawMessage(arguments)}}}}
	}, toolMessage)
	setIf(r.Tools, body, "tools", chatTools)
	return body
}

func writeOllamaGenerate(r Request) Object {
	body := writeOllama(r)
	body["prompt"] = strings.Join(r.Turns, " ")
	return body
}

func readOllama(line gjson.Result, into *Reply) {
	into.Text += line.Get("response").Str + line.Get("message.content").Str
	into.Reasoning += line.Get("thinking").Str + line.Get("message.thinking").Str
	for _, call := range line.Get("message.tool_calls").Array() {
		into.addToCall(call.Get("function.name").Str, call.Get("function.arguments").Raw)
	}
	into.Tokens += int(line.Get("eval_count").Int())
}

func writeOpenAI(r Request) Object {
	body := Object{"stream": r.Stream, "temperature": 0}
	setIf(r.Limit > 0, body, "max_tokens", r.Limit)
	setIf(r.Stream, body, "stream_options", Object{"include_usage": true})
	return body
}

func writeChat(r Request) Object {
	body := writeOpenAI(r)
	body["messages"] = r.history(func(id, arguments string) Object {
		return Object{"role": "assistant", "tool_calls": []Object{{"id": id, "type": "function", "function": Object{"name": ToolName, "arguments": arguments}}}}
	}, toolMessage)
	body["chat_template_kwargs"] = Object{"enable_thinking": r.Think} // which llama-server takes too
	setIf(r.Tools, body, "tools", chatTools)
	setIf(r.Format, body, "response_format", Object{"type": "json_schema", "json_schema": Object{"name": "answer", "schema": json.RawMessage(formatSchema)}})
	return body
}

func writeCompletions(r Request) Object {
	body := writeOpenAI(r)
	body["prompt"] = strings.Join(r.Turns, " ")
	return body
}

func readChat(line gjson.Result, into *Reply) {
	choice := line.Get("choices.0")
	into.Text += choice.Get("text").Str
	for _, message := range []gjson.Result{choice.Get("delta"), choice.Get("message")} {
		into.Text += message.Get("content").Str
		into.Reasoning += message.Get("reasoning").Str
		for _, call := range message.Get("tool_calls").Array() {
			into.addToCall(call.Get("function.name").Str, call.Get("function.arguments").Str)
		}
	}
	into.Tokens += int(line.Get("usage.completion_tokens").Int())
}

func writeResponses(r Request) Object {
	body := Object{"stream": r.Stream, "temperature": 0, "reasoning": Object{"effort": r.effort()}}
	body["input"] = r.history(func(id, arguments string) Object {
		return Object{"type": "function_call", "call_id": id, "name": ToolName, "arguments": arguments}
	}, func(id, text string) Object {
		return Object{"type": "function_call_output", "call_id": id, "output": text}
	})
	setIf(r.Limit > 0, body, "max_output_tokens", r.Limit)
	setIf(r.Tools, body, "tools", []Object{{"type": "function", "name": ToolName, "description": "Take a note.", "parameters": json.RawMessage(toolSchema)}})
	setIf(r.Format, body, "text", Object{"format": Object{"type": "json_schema", "name": "answer", "schema": json.RawMessage(formatSchema)}})
	return body
}

func readResponses(line gjson.Result, into *Reply) {
	switch line.Get("type").Str {
	case "response.output_text.delta":
		into.Text += line.Get("delta").Str
	case "response.reasoning_summary_text.delta":
		into.Reasoning += line.Get("delta").Str
	case "response.output_item.added":
		into.addToCall(line.Get("item.name").Str, "")
	case "response.function_call_arguments.delta":
		into.addToCall("", line.Get("delta").Str)
	}
	for _, item := range line.Get("output").Array() {
		into.Text += item.Get("content.0.text").Str
		into.Reasoning += item.Get("summary.0.text").Str
		into.addToCall(item.Get("name").Str, item.Get("arguments").Str)
	}
	into.Tokens += int(line.Get("usage.output_tokens").Int() + line.Get("response.usage.output_tokens").Int())
}

func writeMessages(r Request) Object {
	const claudeCodesLimit = 32000 // this API requires one
	body := Object{"stream": r.Stream, "temperature": 0, "max_tokens": claudeCodesLimit}
	body["messages"] = r.history(func(id, arguments string) Object {
		return Object{"role": "assistant", "content": []Object{{"type": "tool_use", "id": id, "name": ToolName, "input": json.RawMessage(arguments)}}}
	}, func(id, text string) Object {
		return Object{"role": "user", "content": []Object{{"type": "tool_result", "tool_use_id": id, "content": text}}}
	})
	setIf(r.Limit > 0, body, "max_tokens", r.Limit)
	setIf(r.Think, body, "thinking", Object{"type": "adaptive"})
	setIf(r.Tools, body, "tools", []Object{{"name": ToolName, "description": "Take a note.", "input_schema": json.RawMessage(toolSchema)}})
	setIf(r.Format, body, "output_config", Object{"format": Object{"type": "json_schema", "schema": json.RawMessage(formatSchema)}})
	return body
}

func readMessages(line gjson.Result, into *Reply) {
	into.Text += line.Get("delta.text").Str
	into.Reasoning += line.Get("delta.thinking").Str
	into.addToCall(line.Get("content_block.name").Str, line.Get("delta.partial_json").Str)
	for _, block := range line.Get("content").Array() {
		into.Text += block.Get("text").Str
		into.Reasoning += block.Get("thinking").Str
		into.addToCall(block.Get("name").Str, block.Get("input").Raw)
	}
	into.Tokens += int(line.Get("usage.output_tokens").Int())
}

func writeEmbed(r Request) Object { return Object{"input": r.Turns} }

func writeRerank(r Request) Object { return Object{"query": r.Turns[0], "documents": r.Turns[1:]} }

// expect reads a reply that must have a number at a path.
func expect(path string) func(gjson.Result, *Reply) {
	return func(line gjson.Result, into *Reply) {
		if into.Refusal == "" && line.Get(path).Type != gjson.Number {
			into.Err = fmt.Errorf("there is no %s in %.200s", path, line.Raw)
		}
	}
}
