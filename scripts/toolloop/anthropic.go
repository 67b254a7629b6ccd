package main

import (
	"context"

	"github.com/anthropics/anthropic-sdk-go/v2"
	"github.com/anthropics/anthropic-sdk-go/v2/option"
)

type messages struct {
	client anthropic.Client
	params anthropic.MessageNewParams
}

func openMessages(url, question string, think bool) (conversation, error) {
	tool := anthropic.ToolUnionParamOfTool(anthropic.ToolInputSchemaParam{Properties: toolProperties, Required: toolRequired}, toolName)
	tool.OfTool.Description = anthropic.String(toolDescription)
	params := anthropic.MessageNewParams{
		Model:     modelName,
		MaxTokens: maxTokens,
		Messages:  []anthropic.MessageParam{anthropic.NewUserMessage(anthropic.NewTextBlock(question))},
		Tools:     []anthropic.ToolUnionParam{tool},
	}
	params.SetExtraFields(map[string]any{"temperature": 0})
	if think {
		params.Thinking = anthropic.ThinkingConfigParamOfEnabled(maxTokens / 2)
	}
	client := anthropic.NewClient(option.WithBaseURL(url), option.WithAPIKey("unused"), option.WithMaxRetries(0))
	return &messages{client, params}, nil
}

func (m *messages) ask(ctx context.Context) (step, error) {
	stream := m.client.Messages.NewStreaming(ctx, m.params)
	defer stream.Close()
	var reply anthropic.Message
	for stream.Next() {
		if err := reply.Accumulate(stream.Current()); err != nil {
			return step{}, err
		}
	}
	m.params.Messages = append(m.params.Messages, reply.ToParam())

	s := step{prompt: reply.Usage.InputTokens + reply.Usage.CacheReadInputTokens, cached: reply.Usage.CacheReadInputTokens}
	for _, block := range reply.Content {
		s.text += block.Text
		s.reasoning += block.Thinking
		if block.Type == "tool_use" {
			s.calls = append(s.calls, call{block.ID, block.Name, string(block.Input)})
		}
	}
	return s, stream.Err()
}

func (m *messages) addResult(made call, result string) {
	m.params.Messages = append(m.params.Messages, anthropic.NewUserMessage(anthropic.NewToolResultBlock(made.id, result, false)))
}
