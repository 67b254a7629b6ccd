package openaicompat

import (
	"encoding/base64"
	"encoding/json"
	"net/http"

	"github.com/evenpace/evenpace/internal/engine"
	"github.com/evenpace/evenpace/internal/infer"
)

// Sampling returns the keys that chat and text completions share, for a stream.
func Sampling(job engine.Job) Body {
	o := job.Request.Options
	body := Body{"stream": true, "stream_options": Body{"include_usage": true}}
	Set(body, "temperature", o.Temperature)
	Set(body, "top_p", o.TopP)
	Set(body, "top_k", o.TopK)
	Set(body, "min_p", o.MinP)
	Set(body, "presence_penalty", o.PresencePenalty)
	Set(body, "frequency_penalty", o.FrequencyPenalty)
	Set(body, "seed", o.Seed)
	if job.MaxTokens > 0 {
		body["max_tokens"] = job.MaxTokens
	}
	if len(o.Stop) > 0 {
		body["stop"] = o.Stop
	}
	if len(o.LogitBias) > 0 {
		body["logit_bias"] = o.LogitBias
	}
	return body
}

// Set adds an option to body unless it is unset.
func Set[T any](body Body, key string, value *T) {
	if value != nil {
		body[key] = *value
	}
}

// Chat returns the body of a streamed /v1/chat/completions call. A grammar is
// left to the caller, since each engine has its own key for one.
func Chat(job engine.Job) Body {
	req := job.Request
	body := Sampling(job)
	body["messages"] = messages(req.Messages)
	if len(req.Tools) > 0 {
		addTools(body, req.Tools, req.ToolChoice)
	}
	if req.Format != nil && req.Format.Grammar == "" {
		body["response_format"] = Body{"type": "json_schema", "json_schema": Body{"name": "answer", "schema": Schema(req.Format)}}
	}
	if req.Logprobs {
		body["logprobs"] = true
		body["top_logprobs"] = max(req.TopLogprobs, 1)
	}
	arguments := Body{}
	for name, value := range req.TemplateArguments {
		arguments[name] = value
	}
	Set(arguments, "enable_thinking", req.Think.Enabled)
	if req.Think.Effort != "" {
		arguments["reasoning_effort"] = req.Think.Effort
	}
	if len(arguments) > 0 {
		body["chat_template_kwargs"] = arguments
	}
	if n := len(req.Messages); n > 0 && req.Messages[n-1].Role == infer.Assistant && len(req.Messages[n-1].ToolCalls) == 0 {
		body["continue_final_message"] = true
		body["add_generation_prompt"] = false
	}
	return body
}

// Schema returns the JSON schema that a format stands for.
func Schema(format *infer.Format) json.RawMessage {
	if len(format.Schema) == 0 {
		return json.RawMessage(`{"type":"object"}`)
	}
	return format.Schema
}

// function is a struct, since templates print tools in the order of their keys.
type function struct {
	Name        string          `json:"name"`
	Description string          `json:"description"`
	Parameters  json.RawMessage `json:"parameters"`
}

type tool struct {
	Type     string   `json:"type"`
	Function function `json:"function"`
}

// Tools returns tools as a body has them. It forces a named tool by offering
// only that one, which every engine understands.
func Tools(offered []infer.Tool, choice infer.ToolChoice) any {
	var tools []tool
	for _, t := range offered {
		if choice.Name != "" && t.Name != choice.Name {
			continue
		}
		if len(t.Parameters) == 0 || string(t.Parameters) == "null" {
			t.Parameters = json.RawMessage(`{"type":"object","properties":{}}`)
		}
		tools = append(tools, tool{"function", function(t)})
	}
	return tools
}

func addTools(body Body, offered []infer.Tool, choice infer.ToolChoice) {
	body["tools"] = Tools(offered, choice)
	body["parallel_tool_calls"] = !choice.Single
	if choice.Mode != infer.ToolsAuto {
		body["tool_choice"] = choice.Mode
	}
}

func messages(chat []infer.Message) []Body {
	out := make([]Body, len(chat))
	for i, m := range chat {
		out[i] = Body{"role": m.Role, "content": content(m)}
		for key, value := range map[string]string{"reasoning_content": m.Reasoning, "tool_call_id": m.ToolCallID, "name": m.ToolName} {
			if value != "" {
				out[i][key] = value
			}
		}
		var calls []Body
		for _, call := range m.ToolCalls {
			if call.Arguments == "" {
				call.Arguments = "{}"
			}
			calls = append(calls, Body{"id": call.ID, "type": "function", "function": Body{"name": call.Name, "arguments": call.Arguments}})
		}
		if calls != nil {
			out[i]["tool_calls"] = calls
		}
	}
	return out
}

func content(m infer.Message) any {
	if len(m.Images) == 0 {
		return m.Content
	}
	var parts []Body
	for i, text := range SplitAtImages(m.Content, m.Images) {
		if text != "" {
			parts = append(parts, Body{"type": "text", "text": text})
		}
		if i < len(m.Images) {
			data := m.Images[i].Data
			url := "data:" + imageType(data) + ";base64," + base64.StdEncoding.EncodeToString(data)
			parts = append(parts, Body{"type": "image_url", "image_url": Body{"url": url}})
		}
	}
	return parts
}

// SplitAtImages returns the text before each image, and then the rest.
func SplitAtImages(text string, images []infer.Image) []string {
	var pieces []string
	from := 0
	for _, image := range images {
		to := min(max(image.At, from), len(text))
		pieces = append(pieces, text[from:to])
		from = to
	}
	return append(pieces, text[from:])
}

// imageType always names an image: engines refuse other types before they look
// at the bytes, and know more formats than net/http does.
func imageType(data []byte) string {
	switch kind := http.DetectContentType(data); kind {
	case "image/jpeg", "image/gif", "image/webp", "image/bmp":
		return kind
	}
	return "image/png"
}
