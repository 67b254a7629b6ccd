package main

import (
	"context"
	"encoding/json"

	"github.com/openai/openai-go/v3"
	"github.com/openai/openai-go/v3/option"
	"github.com/openai/openai-go/v3/packages/param"
	"github.com/openai/openai-go/v3/responses"
)

func openaiClient(url string) openai.Client {
	return openai.NewClient(option.WithBaseURL(url+"/v1"), option.WithAPIKey("unused"), option.WithMaxRetries(0))
}

func effort(think bool) openai.ReasoningEffort {
	if think {
		return openai.ReasoningEffortMedium
	}
	return openai.ReasoningEffortNone
}

type chatCompletions struct {
	client openai.Client
	params openai.ChatCompletionNewParams
}

func openChat(url, question string, think bool) (conversation, error) {
	tool := openai.FunctionDefinitionParam{Name: toolName, Description: openai.String(toolDescription), Parameters: toolSchema}
	return &chatCompletions{openaiClient(url), openai.ChatCompletionNewParams{
		Model:               modelName,
		Messages:            []openai.ChatCompletionMessageParamUnion{openai.UserMessage(question)},
		Tools:               []openai.ChatCompletionToolUnionParam{openai.ChatCompletionFunctionTool(tool)},
		ReasoningEffort:     effort(think),
		Temperature:         openai.Float(0),
		MaxCompletionTokens: openai.Int(maxTokens),
	}}, nil
}

func (c *chatCompletions) ask(ctx context.Context) (step, error) {
	reply, err := c.client.Chat.Completions.New(ctx, c.params)
	if err != nil {
		return step{}, err
	}
	message := reply.Choices[0].Message
	c.params.Messages = append(c.params.Messages, message.ToParam())

	var extra struct{ Reasoning string } // which the SDK has no field for
	err = json.Unmarshal([]byte(message.RawJSON()), &extra)
	s := step{text: message.Content, reasoning: extra.Reasoning, prompt: reply.Usage.PromptTokens, cached: reply.Usage.PromptTokensDetails.CachedTokens}
	for _, made := range message.ToolCalls {
		s.calls = append(s.calls, call{made.ID, made.Function.Name, made.Function.Arguments})
	}
	return s, err
}

func (c *chatCompletions) addResult(made call, result string) {
	c.params.Messages = append(c.params.Messages, openai.ToolMessage(result, made.id))
}

type responsesAPI struct {
	client openai.Client
	params responses.ResponseNewParams
}

func openResponses(url, question string, think bool) (conversation, error) {
	tool := responses.ToolParamOfFunction(toolName, toolSchema, false)
	tool.OfFunction.Description = openai.String(toolDescription)
	r := &responsesAPI{openaiClient(url), responses.ResponseNewParams{
		Model:           modelName,
		Tools:           []responses.ToolUnionParam{tool},
		Reasoning:       openai.ReasoningParam{Effort: effort(think)},
		Temperature:     openai.Float(0),
		MaxOutputTokens: openai.Int(maxTokens),
	}}
	r.add(responses.ResponseInputItemParamOfMessage(question, responses.EasyInputMessageRoleUser))
	return r, nil
}

func (r *responsesAPI) add(item responses.ResponseInputItemUnionParam) {
	r.params.Input.OfInputItemList = append(r.params.Input.OfInputItemList, item)
}

func (r *responsesAPI) ask(ctx context.Context) (step, error) {
	reply, err := r.client.Responses.New(ctx, r.params)
	if err != nil {
		return step{}, err
	}
	s := step{text: reply.OutputText(), prompt: reply.Usage.InputTokens, cached: reply.Usage.InputTokensDetails.CachedTokens}
	for _, item := range reply.Output {
		r.add(param.Override[responses.ResponseInputItemUnionParam](json.RawMessage(item.RawJSON())))
		switch item.Type {
		case "function_call":
			made := item.AsFunctionCall()
			s.calls = append(s.calls, call{made.CallID, made.Name, made.Arguments})
		case "reasoning":
			for _, part := range item.AsReasoning().Summary {
				s.reasoning += part.Text
			}
		}
	}
	return s, nil
}

func (r *responsesAPI) addResult(made call, result string) {
	output := &responses.ResponseInputItemFunctionCallOutputParam{CallID: openai.String(made.id)}
	output.Output.OfString = openai.String(result)
	r.add(responses.ResponseInputItemUnionParam{OfFunctionCallOutput: output})
}
