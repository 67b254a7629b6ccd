package api_test

import (
	"slices"
	"testing"

	"github.com/anthropics/anthropic-sdk-go/v2"
	anthropicoption "github.com/anthropics/anthropic-sdk-go/v2/option"
	"github.com/openai/openai-go/v3"
	openaioption "github.com/openai/openai-go/v3/option"
	"github.com/openai/openai-go/v3/responses"

	"github.com/evenpace/evenpace/internal/config"
	"github.com/evenpace/evenpace/internal/infer"
)

func openaiClient(url string) *openai.Client {
	return new(openai.NewClient(openaioption.WithBaseURL(url+"/v1"), openaioption.WithAPIKey("unused"), openaioption.WithMaxRetries(0)))
}

func anthropicClient(url string) *anthropic.Client {
	return new(anthropic.NewClient(anthropicoption.WithBaseURL(url), anthropicoption.WithAPIKey("unused"), anthropicoption.WithMaxRetries(0)))
}

func chatParams(model, text string) openai.ChatCompletionNewParams {
	return openai.ChatCompletionNewParams{
		Model: model, Messages: []openai.ChatCompletionMessageParamUnion{openai.UserMessage(text)},
		Temperature: openai.Float(0), MaxCompletionTokens: openai.Int(8),
	}
}

func responseParams(model, text string) responses.ResponseNewParams {
	return responses.ResponseNewParams{
		Model: model, Input: responses.ResponseNewParamsInputUnion{OfString: openai.String(text)},
		Temperature: openai.Float(0), MaxOutputTokens: openai.Int(8),
	}
}

func messageParams(model, text string) anthropic.MessageNewParams {
	params := anthropic.MessageNewParams{
		Model: model, MaxTokens: 8, Messages: []anthropic.MessageParam{anthropic.NewUserMessage(anthropic.NewTextBlock(text))},
	}
	params.SetExtraFields(map[string]any{"temperature": 0})
	return params
}

// streamChat returns what the SDK's own accumulator makes of a stream.
func streamChat(t *testing.T, url string, params openai.ChatCompletionNewParams) (openai.ChatCompletion, error) {
	params.StreamOptions.IncludeUsage = openai.Bool(true)
	stream := openaiClient(url).Chat.Completions.NewStreaming(t.Context(), params)
	defer stream.Close()
	var whole openai.ChatCompletionAccumulator
	for stream.Next() {
		equal(t, "the SDK took the chunk", whole.AddChunk(stream.Current()), true)
	}
	return whole.ChatCompletion, stream.Err()
}

// streamResponse returns the types of a stream's events, and its last response.
func streamResponse(t *testing.T, url string, params responses.ResponseNewParams) (types []string, last responses.Response, err error) {
	stream := openaiClient(url).Responses.NewStreaming(t.Context(), params)
	defer stream.Close()
	for stream.Next() {
		event := stream.Current()
		equal(t, "sequence number", int(event.SequenceNumber), len(types))
		types, last = append(types, event.Type), event.Response
	}
	return types, last, stream.Err()
}

func streamMessage(t *testing.T, url string, params anthropic.MessageNewParams) (anthropic.Message, error) {
	stream := anthropicClient(url).Messages.NewStreaming(t.Context(), params)
	defer stream.Close()
	var whole anthropic.Message
	for stream.Next() {
		must(t, whole.Accumulate(stream.Current()))
	}
	return whole, stream.Err()
}

func TestChatCompletionsCarryARichAnswer(t *testing.T) {
	url := listen(t, richAnswer())
	streamed, err := streamChat(t, url, chatParams("m", "hi"))
	must(t, err)
	whole, err := openaiClient(url).Chat.Completions.New(t.Context(), chatParams("m", "hi"))
	must(t, err)
	for _, got := range []openai.ChatCompletion{streamed, *whole} {
		said := got.Choices[0].Message
		equal(t, "answer", []string{said.Content, got.Choices[0].FinishReason}, []string{"One <moment>", "tool_calls"})
		first, second := said.ToolCalls[0], said.ToolCalls[1]
		equal(t, "first call", []string{first.ID, first.Function.Name, first.Function.Arguments}, []string{"call_1", "weather", `{"z":1,"a":2}`})
		equal(t, "second call", second.Function.Name == "clock" && second.ID != "", true)
		equal(t, "usage", []int64{got.Usage.PromptTokens, got.Usage.PromptTokensDetails.CachedTokens, got.Usage.TotalTokens}, []int64{30, 20, 37})
		equal(t, "reasoning tokens", got.Usage.CompletionTokensDetails.ReasoningTokens, 2)
	}
}

func TestResponsesCarryARichAnswer(t *testing.T) {
	types, got, err := streamResponse(t, listen(t, richAnswer()), responseParams("m", "hi"))
	must(t, err)
	want := []string{
		"created", "in_progress",
		"output_item.added", "reasoning_summary_part.added", "reasoning_summary_text.delta", "reasoning_summary_text.done", "reasoning_summary_part.done", "output_item.done",
		"output_item.added", "content_part.added", "output_text.delta", "output_text.done", "content_part.done", "output_item.done",
		"output_item.added", "function_call_arguments.delta", "output_item.added",
		"function_call_arguments.done", "output_item.done", "function_call_arguments.done", "output_item.done", "completed",
	}
	for i := range want {
		want[i] = "response." + want[i]
	}
	equal(t, "events", slices.Compact(types), want)
	equal(t, "output",
		[]string{got.Output[0].AsReasoning().Summary[0].Text, got.OutputText(), got.Output[2].AsFunctionCall().Arguments, got.Output[3].AsFunctionCall().Arguments},
		[]string{"Let me see.", "One <moment>", `{"z":1,"a":2}`, "{}"})
	equal(t, "cached tokens", got.Usage.InputTokensDetails.CachedTokens, 20)
	equal(t, "reasoning tokens", got.Usage.OutputTokensDetails.ReasoningTokens, 2)
}

func TestResponsesToolsKeepTheirNamespaceAndKind(t *testing.T) {
	service := &script{events: []infer.Event{piece(0, "c1", "files__patch", `{"input":"+line"}`)}}
	w := send(handler(t, service, config.Settings{}), "POST /v1/responses",
		`{"model":"m","input":"hi","tools":[{"type":"namespace","name":"files","tools":[{"type":"custom","name":"patch"}]}]}`)
	item := decode[responses.Response](t, w.Body.String()).Output[0]
	call := item.AsCustomToolCall()
	equal(t, "call", []string{item.Type, call.Namespace, call.Name, call.Input}, []string{"custom_tool_call", "files", "patch", "+line"})
	again := translate(t, "/v1/responses", `{"model":"m","input":[`+item.RawJSON()+`]}`)
	equal(t, "the call, sent back", again.Messages[0].ToolCalls, []infer.ToolCall{service.events[0].ToolCalls[0].ToolCall})
}

func TestMessagesCarryARichAnswer(t *testing.T) {
	url := listen(t, richAnswer())
	streamed, err := streamMessage(t, url, messageParams("m", "hi"))
	must(t, err)
	whole, err := anthropicClient(url).Messages.New(t.Context(), messageParams("m", "hi"))
	must(t, err)
	for _, got := range []anthropic.Message{streamed, *whole} {
		c := got.Content
		equal(t, "answer", []string{c[0].Thinking, c[1].Text, c[2].ID, string(c[2].Input), c[3].Name, string(c[3].Input), string(got.StopReason)},
			[]string{"Let me see.", "One <moment>", "call_1", `{"z":1,"a":2}`, "clock", "{}", "tool_use"})
		equal(t, "usage", []int64{got.Usage.InputTokens, got.Usage.CacheReadInputTokens, got.Usage.OutputTokens}, []int64{10, 20, 7})
		equal(t, "thinking tokens", got.Usage.OutputTokensDetails.ThinkingTokens, 2)
	}
}

func TestTheSDKsNoticeABrokenStream(t *testing.T) {
	url := listen(t, &script{events: []infer.Event{{Text: "half"}}, err: infer.Errorf(infer.Interrupted, "the engine died")})
	_, chatErr := streamChat(t, url, chatParams("m", "hi"))
	_, messageErr := streamMessage(t, url, messageParams("m", "hi"))
	if chatErr == nil || messageErr == nil {
		t.Fatalf("errors: %v, %v", chatErr, messageErr)
	}
	contains(t, chatErr.Error(), "the engine died")
	contains(t, messageErr.Error(), "the engine died")
	_, response, err := streamResponse(t, url, responseParams("m", "hi"))
	must(t, err)
	equal(t, "response", []string{string(response.Status), response.Error.Message}, []string{"failed", "the engine died"})
}
