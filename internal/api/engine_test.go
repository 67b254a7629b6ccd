package api_test

import (
	"encoding/base64"
	"encoding/binary"
	"fmt"
	"io"
	"math"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/anthropics/anthropic-sdk-go/v2"
	"github.com/openai/openai-go/v3"
	"github.com/openai/openai-go/v3/responses"

	"github.com/evenpace/evenpace/internal/models/gguf"
	"github.com/evenpace/evenpace/internal/testkit/testengine"
	"github.com/evenpace/evenpace/internal/testkit/testmodel"
	"github.com/evenpace/evenpace/internal/testkit/testserver"
)

// These tests run the whole server on the real engine.

// post returns the body of an answer that must have the given status.
func post(t *testing.T, url string, status int, format string, args ...any) string {
	t.Helper()
	response, err := http.Post(url, "", strings.NewReader(fmt.Sprintf(format, args...)))
	must(t, err)
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	must(t, err)
	if response.StatusCode != status {
		t.Fatalf("%s: status %d, want %d: %s", url, response.StatusCode, status, body)
	}
	return string(body)
}

type ollamaAnswer struct {
	Response string
	Message  struct{ Content, Thinking string }
	Context  []int32
	Prompt   int `json:"prompt_eval_count"`
	Cached   int `json:"prompt_eval_cached_count"`
}

const greedy = `"stream":false,"options":{"temperature":0,"num_predict":8}`

func TestDialectsShareOneAnswerAndOneCache(t *testing.T) {
	testengine.Essential(t)
	s := testserver.Start(t)
	s.Add(t, "m", testmodel.Path(t, testmodel.Llama))
	question := testmodel.Words(1, 300)
	// The Anthropic dialect turns thinking off, which changes the prompt's end.
	first := decode[ollamaAnswer](t, post(t, s.URL+"/api/chat", 200, `{"model":"m","think":false,"messages":[{"role":"user","content":%q}],%s}`, question, greedy))
	equal(t, "words", len(strings.Fields(first.Message.Content)), 8)
	check := func(dialect, text string, prompt, cached int64) {
		t.Helper()
		equal(t, dialect+" text", strings.Fields(text), strings.Fields(first.Message.Content))
		equal(t, dialect+" prompt tokens", int(prompt), first.Prompt)
		equal(t, dialect+" reused the prompt", cached > 200, true)
	}

	chatting := chatParams("m", question)
	chatting.ReasoningEffort, chatting.Logprobs, chatting.TopLogprobs = "none", openai.Bool(true), openai.Int(2)
	chat, err := streamChat(t, s.URL, chatting)
	must(t, err)
	check("chat", chat.Choices[0].Message.Content, chat.Usage.PromptTokens, chat.Usage.PromptTokensDetails.CachedTokens)
	equal(t, "finish", chat.Choices[0].FinishReason, "length")
	equal(t, "alternatives", len(chat.Choices[0].Logprobs.Content[0].TopLogprobs), 2)

	responding := responseParams("m", question)
	responding.Reasoning.Effort = "none"
	_, response, err := streamResponse(t, s.URL, responding)
	must(t, err)
	check("responses", response.OutputText(), response.Usage.InputTokens, response.Usage.InputTokensDetails.CachedTokens)
	equal(t, "incomplete", response.IncompleteDetails.Reason, "max_output_tokens")

	asking := messageParams("m", question)
	message, err := streamMessage(t, s.URL, asking)
	must(t, err)
	check("messages", message.Content[0].Text, message.Usage.InputTokens+message.Usage.CacheReadInputTokens, message.Usage.CacheReadInputTokens)
	count, err := anthropicClient(s.URL).Messages.CountTokens(t.Context(), anthropic.MessageCountTokensParams{Model: "m", Messages: asking.Messages})
	must(t, err)
	equal(t, "count_tokens", int(count.InputTokens), first.Prompt)
}

// An agent's request changes at its top and gains a system message each turn.
func TestAnAgentsHabitsKeepTheCache(t *testing.T) {
	s := testserver.Start(t)
	s.Add(t, "m", testmodel.Path(t, testmodel.Llama))
	const request = `{"model":"m","max_tokens":1,"system":[{"type":"text","text":"x-anthropic-billing-header: cc_version=2.1; cch=%s;"},{"type":"text","text":%q}],
		"messages":[{"role":"user","content":%s},{"role":"system","content":"900 tokens left"}%s]}`
	system, task := testmodel.Words(1, 200), testmodel.Words(2, 200)
	marked := fmt.Sprintf(`[{"type":"text","text":%q,"cache_control":{"type":"ephemeral"}}]`, task)
	first := decode[anthropic.Message](t, post(t, s.URL+"/v1/messages?beta=true", 200, request, "a1b2c", system, marked, ""))
	second := decode[anthropic.Message](t, post(t, s.URL+"/v1/messages?beta=true", 200, request, "9f8e7", system, fmt.Sprintf("%q", task),
		fmt.Sprintf(`,{"role":"assistant","content":"Done"},{"role":"user","content":%q},{"role":"system","content":"800 tokens left"}`, testmodel.Words(3, 80))))
	if second.Usage.CacheReadInputTokens < 400 {
		t.Errorf("only %d of the first turn's %d tokens were reused", second.Usage.CacheReadInputTokens, first.Usage.InputTokens)
	}
}

// This model opens a call and knows nothing more. The tool's name and its
// arguments can come only from the engine's grammar.
func TestToolChoiceForcesACall(t *testing.T) {
	testengine.Essential(t)
	s := testserver.Start(t)
	s.Add(t, "m", testmodel.New(t, testmodel.Spec{Answer: []string{"<tool_call>\n"}}))
	properties := map[string]any{"zone": map[string]any{"type": "string", "enum": []string{"UTC"}}}
	parameters := map[string]any{"type": "object", "properties": properties, "required": []string{"zone"}, "additionalProperties": false}
	check := func(dialect, name, arguments string) {
		t.Helper()
		equal(t, dialect+" name", name, "clock")
		equal(t, dialect+" arguments", decode[map[string]string](t, arguments), map[string]string{"zone": "UTC"})
	}

	chatting, responding, asking := chatParams("m", "hi"), responseParams("m", "hi"), messageParams("m", "hi")
	chatting.MaxCompletionTokens, responding.MaxOutputTokens, asking.MaxTokens = openai.Int(500), openai.Int(500), 500
	for _, name := range []string{"weather", "clock"} {
		chatting.Tools = append(chatting.Tools, openai.ChatCompletionFunctionTool(openai.FunctionDefinitionParam{Name: name, Parameters: parameters}))
		responding.Tools = append(responding.Tools, responses.ToolParamOfFunction(name, parameters, false))
		asking.Tools = append(asking.Tools, anthropic.ToolUnionParamOfTool(anthropic.ToolInputSchemaParam{Properties: properties, Required: []string{"zone"}}, name))
	}
	chatting.ToolChoice = openai.ToolChoiceOptionFunctionToolChoice(openai.ChatCompletionNamedToolChoiceFunctionParam{Name: "clock"})
	chatting.ParallelToolCalls, responding.ParallelToolCalls = openai.Bool(false), openai.Bool(false)
	responding.ToolChoice.OfFunctionTool = &responses.ToolChoiceFunctionParam{Name: "clock"}
	asking.ToolChoice.OfTool = &anthropic.ToolChoiceToolParam{Name: "clock", DisableParallelToolUse: anthropic.Bool(true)}

	chat, err := streamChat(t, s.URL, chatting)
	must(t, err)
	equal(t, "finish", chat.Choices[0].FinishReason, "tool_calls")
	call := chat.Choices[0].Message.ToolCalls[0].Function
	check("chat", call.Name, call.Arguments)

	_, response, err := streamResponse(t, s.URL, responding)
	must(t, err)
	item := response.Output[len(response.Output)-1].AsFunctionCall()
	check("responses", item.Name, item.Arguments)

	message, err := streamMessage(t, s.URL, asking)
	must(t, err)
	block := message.Content[len(message.Content)-1]
	check("messages", block.Name, string(block.Input))
}

func TestKeyOrderReachesThePromptAndTheGrammar(t *testing.T) {
	s := testserver.Start(t)
	s.Add(t, "m", testmodel.Path(t, testmodel.Llama))
	tokens := post(t, s.URL+"/tokenize", 200, `{%s,"tools":[{"function":{"name":"f","parameters":%s}}]}`, hello, schema)
	prompt := decode[struct{ Content string }](t, post(t, s.URL+"/detokenize", 200, `{"model":"m",%s`, tokens[1:])).Content
	contains(t, strings.ReplaceAll(prompt, " ", ""), schema)

	answer := decode[ollamaAnswer](t, post(t, s.URL+"/api/chat", 200, `{%s,"stream":false,"think":false,"options":{"temperature":0,"num_predict":200},
		"format":{"type":"object","properties":{"z":{"const":1},"a":{"const":2}},"required":["z","a"],"additionalProperties":false}}`, hello))
	equal(t, "answer", strings.Join(strings.Fields(answer.Message.Content), ""), `{"z":1,"a":2}`)
}

func TestGenerate(t *testing.T) {
	testengine.Essential(t)
	s := testserver.Start(t)
	s.Add(t, "m", testmodel.New(t, testmodel.Spec{Template: testmodel.ThinkingTemplate, Metadata: fillsIn}))
	generate := func(fields string, args ...any) ollamaAnswer {
		t.Helper()
		return decode[ollamaAnswer](t, post(t, s.URL+"/api/generate", 200, `{"model":"m",`+greedy+`,`+fields+`}`, args...))
	}
	text := testmodel.Words(1, 20)
	raw := generate(`"raw":true,"prompt":%q`, text)
	equal(t, "a raw prompt has no template and no context", []int{raw.Prompt, len(raw.Context)}, []int{20, 0})
	equal(t, "a template that adds nothing", generate(`"template":"{{ .Prompt }}","prompt":%q`, text).Response, raw.Response)
	equal(t, "a suffix is read", generate(`"prompt":%q,"suffix":%q`, text, text).Prompt > 40, true)
	completion, err := openaiClient(s.URL).Completions.New(t.Context(), openai.CompletionNewParams{
		Model: "m", Prompt: openai.CompletionNewParamsPromptUnion{OfString: openai.String(text)}, Temperature: openai.Float(0), MaxTokens: openai.Int(8),
	})
	must(t, err)
	equal(t, "an OpenAI completion is raw", completion.Choices[0].Text, raw.Response)

	first := generate(`"think":false,"prompt":%q`, text)
	second := generate(`"think":false,"prompt":"more","context":%s`, strings.ReplaceAll(fmt.Sprint(first.Context), " ", ","))
	if len(first.Context) < 28 || second.Prompt <= len(first.Context) {
		t.Errorf("a context of %d tokens gave a prompt of %d", len(first.Context), second.Prompt)
	}
	thinker := decode[ollamaAnswer](t, post(t, s.URL+"/api/chat", 200, `{%s,%s}`, hello, greedy)).Message
	equal(t, "thinking is on unless turned off", []bool{thinker.Thinking != "", first.Response != ""}, []bool{true, true})

	for path, fields := range map[string]string{
		"/api/generate": `"prompt":"a","context":[999999]`, "/v1/completions": `"prompt":[999999]`, "/detokenize": `"tokens":[999999]`,
		"/api/chat": `"messages":[{"role":"user","content":"a"}],"format":{"type":"nonsense"}`, "/v1/rerank": `"query":"a","documents":["b"]`,
	} {
		post(t, s.URL+path, http.StatusBadRequest, `{"model":"m",%s}`, fields)
	}
}

var fillsIn = gguf.Metadata{
	"tokenizer.ggml.fim_pre_token_id": uint32(40), "tokenizer.ggml.fim_suf_token_id": uint32(41), "tokenizer.ggml.fim_mid_token_id": uint32(42),
}

func TestImagesReachTheModel(t *testing.T) {
	s := testserver.Start(t)
	s.Add(t, "m", testmodel.Path(t, testmodel.Llama), testmodel.Projector(t, testmodel.Spec{}))
	image := base64.StdEncoding.EncodeToString(testmodel.Image(1))
	const request = `{"model":"m","think":false,"messages":[{"role":"user","content":"hi","images":[%s]}],` + greedy + `}`
	without := decode[ollamaAnswer](t, post(t, s.URL+"/api/chat", 200, request, ""))
	with := decode[ollamaAnswer](t, post(t, s.URL+"/api/chat", 200, request, `"`+image+`"`))
	equal(t, "the image was read", with.Prompt >= without.Prompt+testmodel.ImageTokens, true)
	post(t, s.URL+"/api/chat", http.StatusBadRequest, request, `"aGk="`)

	asking := messageParams("m", "")
	asking.Messages[0] = anthropic.NewUserMessage(anthropic.NewImageBlockBase64("image/png", image), anthropic.NewTextBlock("hi"))
	message, err := anthropicClient(s.URL).Messages.New(t.Context(), asking)
	must(t, err)
	equal(t, "the answer in another dialect", message.Content[0].Text, with.Message.Content)
}

func TestEmbeddingsAndRanking(t *testing.T) {
	testengine.Essential(t)
	s := testserver.Start(t)
	s.Add(t, "e", testmodel.Path(t, testmodel.Bert))
	s.Add(t, "r", testmodel.Path(t, testmodel.Reranker))
	short, long := testmodel.Words(1, 5), testmodel.Words(2, 900)

	vector := decode[struct{ Embeddings [][]float32 }](t, post(t, s.URL+"/api/embed", 200, `{"model":"e","input":%q,"dimensions":32}`, short)).Embeddings[0]
	var square float64
	for _, value := range vector {
		square += float64(value * value)
	}
	equal(t, "a unit vector of 32", len(vector) == 32 && math.Abs(square-1) < 1e-4, true)
	packed := decode[struct{ Data []struct{ Embedding []byte } }](t,
		post(t, s.URL+"/v1/embeddings", 200, `{"model":"e","input":%q,"dimensions":32,"encoding_format":"base64"}`, short))
	unpacked := make([]float32, 32)
	_, err := binary.Decode(packed.Data[0].Embedding, binary.LittleEndian, unpacked)
	must(t, err)
	equal(t, "in base64", unpacked, vector)

	list, err := openaiClient(s.URL).Embeddings.New(t.Context(), openai.EmbeddingNewParams{
		Model: "e", Input: openai.EmbeddingNewParamsInputUnion{OfArrayOfStrings: []string{short, short}},
	})
	must(t, err)
	equal(t, "two whole vectors", []int{len(list.Data), len(list.Data[1].Embedding)}, []int{2, 128})
	post(t, s.URL+"/api/embed", http.StatusOK, `{"model":"e","input":%q}`, long)
	contains(t, post(t, s.URL+"/v1/embeddings", http.StatusBadRequest, `{"model":"e","input":%q}`, long), "context length")
	contains(t, post(t, s.URL+"/api/embeddings", http.StatusBadRequest, `{"model":"e","prompt":%q}`, long), "context length")
	post(t, s.URL+"/v1/rerank", http.StatusBadRequest, `{"model":"r","query":%q,"documents":[%q]}`, short, long)
	post(t, s.URL+"/v1/rerank", http.StatusOK, `{"model":"r","query":%q,"documents":[%q],"truncate":true}`, short, long)
	post(t, s.URL+"/api/embed", http.StatusBadRequest, `{"model":"e","input":%q,"truncate":false}`, long)

	type result struct {
		Score float64 `json:"relevance_score"`
	}
	ranking := decode[struct{ Results []result }](t, post(t, s.URL+"/v1/rerank", 200, `{"model":"r","query":%q,"documents":[%q,%q,%q]}`,
		short, short, testmodel.Words(3, 9), testmodel.Words(4, 9)))
	equal(t, "three different scores", len(slices.Compact(ranking.Results)), 3)
}
