package testmodel_test

import (
	"bytes"
	"encoding/base64"
	"math"
	"os"
	"slices"
	"strings"
	"testing"

	"gonum.org/v1/gonum/floats"

	"github.com/evenpace/evenpace/internal/testkit/testengine/bare"
	"github.com/evenpace/evenpace/internal/testkit/testmodel"
)

func TestChatKinds(t *testing.T) {
	for _, kind := range []testmodel.Kind{testmodel.Llama, testmodel.Gemma3, testmodel.Qwen35} {
		t.Run(string(kind), func(t *testing.T) {
			engine := bare.Start(t, testmodel.Path(t, kind))
			checkWords(t, engine)

			const anyText = "Grüße, 世界 🙂\n"
			var back struct{ Content string }
			engine.Post("/detokenize", bare.Object{"tokens": engine.Tokenize(anyText, false)}, &back)
			if back.Content != anyText {
				t.Errorf("%q came back as %q", anyText, back.Content)
			}

			var answer struct {
				Content string
				Tokens  []int
			}
			engine.Post("/completion", bare.Object{"prompt": anyText, "n_predict": 200, "temperature": 0, "return_tokens": true}, &answer)
			if len(answer.Tokens) != 200 || !slices.Equal(engine.Tokenize(answer.Content, false), answer.Tokens) {
				t.Errorf("the answer ended early, or does not tokenize back: %q", answer.Content)
			}
			if tail := answer.Content[len(answer.Content)-100:]; strings.Count(answer.Content, tail) > 1 {
				t.Errorf("the answer loops: %q", answer.Content)
			}

			// The change lies beyond Gemma3's window.
			rest := " " + testmodel.Words(0, 600)
			_, before := engine.Next(testmodel.Words(1, 50) + rest)
			_, after := engine.Next(testmodel.Words(2, 50) + rest)
			var moved float64
			for id, logprob := range before {
				if other, ok := after[id]; ok && logprob > -6 {
					moved = max(moved, math.Abs(logprob-other))
				}
			}
			if moved < 0.1 {
				t.Errorf("distant context moves the likely tokens by only %.3f", moved)
			}
		})
	}
}

func checkWords(t *testing.T, engine *bare.Server) {
	t.Helper()
	for _, n := range []int{0, 1, 5000} {
		if got := len(engine.Tokenize(testmodel.Words(n, n), false)); got != n {
			t.Errorf("%d words are %d tokens", n, got)
		}
	}
}

func TestBert(t *testing.T) {
	engine := bare.Start(t, testmodel.Path(t, testmodel.Bert), "--embeddings")
	checkWords(t, engine)
	text := engine.Embed(testmodel.Words(1, 20))
	near, far := engine.Embed(testmodel.Words(1, 18)), engine.Embed(testmodel.Words(2, 20))
	if floats.Dot(text, near) <= floats.Dot(text, far) {
		t.Error("a text is no closer to its own beginning than to another text")
	}
}

func TestReranker(t *testing.T) {
	engine := bare.Start(t, testmodel.Path(t, testmodel.Reranker), "--reranking")
	var ranked struct {
		Results []struct {
			Score float64 `json:"relevance_score"`
		}
	}
	engine.Post("/v1/rerank", bare.Object{"query": "which?", "documents": []string{"this", "that"}}, &ranked)
	if len(ranked.Results) != 2 || ranked.Results[0].Score == ranked.Results[1].Score {
		t.Errorf("want two different scores, got %v", ranked.Results)
	}
}

type message struct {
	Content   string
	Reasoning string `json:"reasoning_content"`
	ToolCalls []struct {
		Function struct{ Name, Arguments string }
	} `json:"tool_calls"`
}

func chat(engine *bare.Server, content any, request bare.Object) message {
	request["messages"] = []bare.Object{{"role": "user", "content": content}}
	request["temperature"] = 0
	request["max_tokens"] = 20
	var reply struct{ Choices []struct{ Message message } }
	engine.Post("/v1/chat/completions", request, &reply)
	return reply.Choices[0].Message
}

func TestThinkingTemplate(t *testing.T) {
	engine := bare.Start(t, testmodel.New(t, testmodel.Spec{Template: testmodel.ThinkingTemplate}))
	if got := chat(engine, "hi", bare.Object{}); got.Reasoning == "" || got.Content != "" {
		t.Errorf("thinking on: %+v", got)
	}
	off := bare.Object{"chat_template_kwargs": bare.Object{"enable_thinking": false}}
	if got := chat(engine, "hi", off); got.Reasoning != "" || got.Content == "" {
		t.Errorf("thinking off: %+v", got)
	}
}

func TestScriptedToolCall(t *testing.T) {
	const arguments = `{"city": "Köln"}`
	answer := append([]string{"<think>", "Let me", " see.", "</think>"}, testmodel.ToolCall("weather", arguments)...)
	for _, kind := range []testmodel.Kind{testmodel.Llama, testmodel.Gemma3, testmodel.Qwen35} {
		engine := bare.Start(t, testmodel.New(t, testmodel.Spec{Kind: kind, Answer: answer}))
		parameters := bare.Object{"type": "object", "properties": bare.Object{"city": bare.Object{"type": "string"}}}
		got := chat(engine, "hi", bare.Object{
			"tools": []bare.Object{{"type": "function", "function": bare.Object{"name": "weather", "parameters": parameters}}},
		})
		if got.Reasoning != "Let me see." || got.Content != "" || len(got.ToolCalls) != 1 ||
			got.ToolCalls[0].Function.Name != "weather" || got.ToolCalls[0].Function.Arguments != arguments {
			t.Errorf("%s: got %+v", kind, got)
		}
	}
}

func TestProjectorAndAdapter(t *testing.T) {
	var spec testmodel.Spec
	engine := bare.Start(t, testmodel.New(t, spec), "--mmproj", testmodel.Projector(t, spec), "--lora", testmodel.Adapter(t, spec))
	describe := func(seed int) string {
		url := "data:image/png;base64," + base64.StdEncoding.EncodeToString(testmodel.Image(seed))
		return chat(engine, []bare.Object{{"type": "image_url", "image_url": bare.Object{"url": url}}}, bare.Object{}).Content
	}
	if one := describe(1); one == describe(2) {
		t.Errorf("two images give the same answer, %q", one)
	}
	without := chat(engine, "hi", bare.Object{"lora": []bare.Object{{"id": 0, "scale": 0}}}).Content
	if chat(engine, "hi", bare.Object{}).Content == without {
		t.Errorf("the adapter does not change the answer, %q", without)
	}
}

func TestSeedDecidesTheBytes(t *testing.T) {
	read := func(seed int) []byte {
		data, err := os.ReadFile(testmodel.New(t, testmodel.Spec{Seed: seed}))
		if err != nil {
			t.Fatal(err)
		}
		return data
	}
	first := read(1)
	again := read(1)
	other := read(2)
	weights := len(first) / 2
	if !bytes.Equal(first, again) || len(first) != len(other) || bytes.Equal(first[weights:], other[weights:]) {
		t.Error("want the same bytes for one seed, and other weights of the same size for another")
	}
}
