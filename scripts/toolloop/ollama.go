package main

import (
	"context"
	"encoding/json"
	"net/http"
	"net/url"

	"github.com/ollama/ollama/api"
)

type ollamaChat struct {
	client  *api.Client
	request api.ChatRequest
}

func openOllama(address, question string, think bool) (conversation, error) {
	base, err := url.Parse(address)
	if err != nil {
		return nil, err
	}
	tool := api.Tool{Type: "function", Function: api.ToolFunction{Name: toolName, Description: toolDescription}}
	schema, err := json.Marshal(toolSchema)
	if err != nil {
		return nil, err
	}
	if err := json.Unmarshal(schema, &tool.Function.Parameters); err != nil {
		return nil, err
	}
	return &ollamaChat{api.NewClient(base, http.DefaultClient), api.ChatRequest{
		Model:    modelName,
		Messages: []api.Message{{Role: "user", Content: question}},
		Tools:    api.Tools{tool},
		Think:    &api.ThinkValue{Value: think},
		Options:  map[string]any{"temperature": 0, "num_predict": maxTokens},
	}}, nil
}

func (o *ollamaChat) ask(ctx context.Context) (step, error) {
	var s step
	var calls []api.ToolCall
	err := o.client.Chat(ctx, &o.request, func(part api.ChatResponse) error {
		s.text += part.Message.Content
		s.reasoning += part.Message.Thinking
		calls = append(calls, part.Message.ToolCalls...)
		s.prompt = int64(part.PromptEvalCount)
		if cached := part.PromptEvalCachedCount; cached != nil {
			s.cached = int64(*cached)
		}
		return nil
	})
	o.request.Messages = append(o.request.Messages, api.Message{Role: "assistant", Content: s.text, Thinking: s.reasoning, ToolCalls: calls})
	for _, made := range calls {
		s.calls = append(s.calls, call{made.ID, made.Function.Name, made.Function.Arguments.String()})
	}
	return s, err
}

func (o *ollamaChat) addResult(made call, result string) {
	o.request.Messages = append(o.request.Messages, api.Message{Role: "tool", Content: result, ToolName: made.name, ToolCallID: made.id})
}
