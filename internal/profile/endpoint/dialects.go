package endpoint

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"github.com/evenpace/evenpace/internal/profile/results"
)

func openAIBody(request Request) object {
	return object{
		"model": request.Model, "messages": request.Messages, "max_tokens": request.MaxTokens, "temperature": 0,
		"stream": true, "stream_options": object{"include_usage": true},
	}
}

// parseOpenAI reads one line of server-sent events.
func parseOpenAI(line []byte) (chunk, error) {
	field, data, _ := bytes.Cut(line, []byte(":"))
	data = bytes.TrimSpace(data)
	switch {
	case string(field) == "error": // older builds of llama-server
		return chunk{}, errors.New(errorMessage(data))
	case line[0] == '{':
		return chunk{}, fmt.Errorf("the answer is not a stream: %s", errorMessage(line))
	case string(field) != "data" || len(data) == 0:
		return chunk{}, nil
	case string(data) == "[DONE]":
		return chunk{last: true}, nil
	}
	var event struct {
		Choices []struct {
			Delta struct {
				Content          string
				Reasoning        string
				ReasoningContent string `json:"reasoning_content"`
			}
			FinishReason string `json:"finish_reason"`
		}
		Usage *results.Usage
		Error any
	}
	if err := json.Unmarshal(data, &event); err != nil {
		return chunk{}, fmt.Errorf("unreadable chunk: %w", err)
	}
	if event.Error != nil {
		return chunk{}, errors.New(errorMessage(data))
	}
	c := chunk{usage: event.Usage}
	if len(event.Choices) > 0 {
		choice := event.Choices[0]
		c.content = choice.Delta.Content
		c.finish = choice.FinishReason
		c.reasoning = cmp.Or(choice.Delta.ReasoningContent, choice.Delta.Reasoning)
	}
	return c, nil
}

func ollamaBody(request Request) object {
	options := object{"num_predict": request.MaxTokens, "temperature": 0}
	if request.NumCtx > 0 {
		options["num_ctx"] = request.NumCtx
	}
	return object{"model": request.Model, "messages": request.Messages, "stream": true, "options": options}
}

func parseOllama(line []byte) (chunk, error) {
	var event struct {
		Message    struct{ Content, Thinking string }
		Done       bool
		DoneReason string        `json:"done_reason"`
		Load       time.Duration `json:"load_duration"`
		Prompt     int           `json:"prompt_eval_count"`
		Cached     *int          `json:"prompt_eval_cached_count"`
		Completion int           `json:"eval_count"`
		Error      any
	}
	if err := json.Unmarshal(line, &event); err != nil {
		return chunk{}, fmt.Errorf("unreadable chunk: %w", err)
	}
	if event.Error != nil {
		return chunk{}, errors.New(errorMessage(line))
	}
	c := chunk{content: event.Message.Content, reasoning: event.Message.Thinking}
	if event.Done {
		c.last = true
		c.finish = cmp.Or(event.DoneReason, "stop")
		c.load = event.Load
		c.usage = &results.Usage{PromptTokens: event.Prompt, CompletionTokens: event.Completion, TotalTokens: event.Prompt + event.Completion}
		if event.Cached != nil {
			c.usage.Prompt = &results.PromptDetails{CachedTokens: *event.Cached}
		}
	}
	return c, nil
}
