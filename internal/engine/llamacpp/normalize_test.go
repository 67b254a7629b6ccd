package llamacpp

import (
	"encoding/json"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"gonum.org/v1/gonum/floats"

	"github.com/evenpace/evenpace/internal/engine"
	"github.com/evenpace/evenpace/internal/infer"
	"github.com/evenpace/evenpace/internal/models/catalog"
	"github.com/evenpace/evenpace/internal/models/convert"
	"github.com/evenpace/evenpace/internal/models/gguf"
	"github.com/evenpace/evenpace/internal/testkit/testengine"
	"github.com/evenpace/evenpace/internal/testkit/testhub"
	"github.com/evenpace/evenpace/internal/testkit/testmodel"
)

const (
	composed   = "caf\u00e9 \ud55c\uae00"
	decomposed = "cafe\u0301 \u1112\u1161\u11ab\u1100\u1173\u11af"
	references = "../../models/convert/testdata"
)

func succeed(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// stored registers the GGUF file that write makes.
func stored(t *testing.T, write func(io.Writer) error) catalog.Model {
	t.Helper()
	models, err := catalog.Open(t.TempDir(), "")
	succeed(t, err)
	digest, err := models.WriteBlob(write)
	succeed(t, err)
	model, err := models.Create("m", catalog.Spec{Files: map[string]string{"m.gguf": digest}})
	succeed(t, err)
	return model
}

func generated(t *testing.T, spec testmodel.Spec) catalog.Model {
	t.Helper()
	data, err := os.ReadFile(testmodel.New(t, spec))
	succeed(t, err)
	return stored(t, func(w io.Writer) error {
		_, err := w.Write(data)
		return err
	})
}

func started(t *testing.T, model catalog.Model) *Engine {
	t.Helper()
	e, err := Start(t.Context(), Launch{
		Build: testengine.Build(t), Model: model, SaveDir: t.TempDir(),
		Spec: engine.Spec{Shape: engine.Shape{Window: 512, KVTokens: 512, Slots: 1}, Threads: 1, Output: io.Discard},
	})
	succeed(t, err)
	t.Cleanup(e.Stop)
	return e
}

// scripts/conversion/tokens.py records the ids.
func TestTokensAreTheOriginalTokenizers(t *testing.T) {
	testengine.Essential(t)
	var cases []struct {
		Text string
		IDs  map[string][]int32
	}
	data, err := os.ReadFile(filepath.Join(references, "tokens.json"))
	succeed(t, err)
	succeed(t, json.Unmarshal(data, &cases))

	for name := range cases[0].IDs {
		t.Run(name, func(t *testing.T) {
			var model catalog.Model
			if filepath.Base(testhub.Embedder) == name {
				model = testhub.Model(t, testhub.Embedder)
			} else {
				model = stored(t, func(w io.Writer) error {
					return convert.Folder(t.Context(), filepath.Join(references, name), w, convert.Options{})
				})
			}
			e := started(t, model)
			for _, want := range cases {
				ids, err := e.Tokenize(t.Context(), want.Text, true)
				if err != nil || !slices.Equal(ids, want.IDs[name]) {
					t.Errorf("%+q: %v\n got %v\nwant %v", want.Text, err, ids, want.IDs[name])
				}
			}
		})
	}
}

func TestEveryPartOfAPromptIsComposedForQwen(t *testing.T) {
	const template = `{{ note }}{% for tool in tools %}{{ tool | tojson }}{% endfor %}{% for m in messages %}<|im_start|>{{ m.role }}
{{ m.reasoning_content }}{{ m.content }}{% for call in m.tool_calls %}<tool_call>{{ call.function | tojson }}</tool_call>{% endfor %}<|im_end|>
{% endfor %}{% if add_generation_prompt %}<|im_start|>assistant
{% endif %}`
	e := started(t, generated(t, testmodel.Spec{Template: template, Metadata: gguf.Metadata{"tokenizer.ggml.pre": "qwen2"}}))
	hello := infer.Message{Role: infer.User, Content: "hello"}
	after := func(m infer.Message) infer.Request {
		m.Role = infer.Assistant
		return infer.Request{Messages: []infer.Message{hello, m, hello}}
	}
	offering := func(tool infer.Tool) infer.Request {
		tool.Name = "f"
		return infer.Request{Messages: []infer.Message{hello}, Tools: []infer.Tool{tool}}
	}
	// %+q writes \u escapes, as Python's json does.
	for part, with := range map[string]func(text string) infer.Request{
		"content":   func(text string) infer.Request { return after(infer.Message{Content: text}) },
		"reasoning": func(text string) infer.Request { return after(infer.Message{Content: "a", Reasoning: text}) },
		"arguments": func(text string) infer.Request {
			return after(infer.Message{ToolCalls: []infer.ToolCall{{ID: "1", Name: "f", Arguments: fmt.Sprintf(`{"a":%+q}`, text)}}})
		},
		"tool": func(text string) infer.Request { return offering(infer.Tool{Description: text}) },
		"schema": func(text string) infer.Request {
			return offering(infer.Tool{Parameters: fmt.Appendf(nil, `{"type":"object","properties":{},"description": %+q}`, text)})
		},
		"template argument": func(text string) infer.Request {
			return infer.Request{Messages: []infer.Message{hello}, TemplateArguments: map[string]json.RawMessage{"note": fmt.Appendf(nil, `"%s"`, text)}}
		},
		"infill": func(text string) infer.Request {
			return infer.Request{Completion: &infer.Completion{Text: text, Suffix: text}}
		},
	} {
		length := func(text string) int {
			outcome, err := e.Generate(t.Context(), engine.Job{Request: new(with(text)), MaxTokens: 1}, func(engine.Progress) {})
			succeed(t, err)
			return outcome.PromptTokens
		}
		if got, want, short := length(decomposed), length(composed), length("a"); got != want || want <= short {
			t.Errorf("%s: %d tokens decomposed, %d composed, %d with one letter", part, got, want, short)
		}
	}
}

func TestComposingKeepsImagesInPlaceAndWhatAnAnswerMustMatch(t *testing.T) {
	request := func(text string) *infer.Request {
		return &infer.Request{
			Messages: []infer.Message{{Content: text + text, Images: []infer.Image{{At: len(text)}, {At: 2 * len(text)}}}},
			Tools:    []infer.Tool{{Parameters: fmt.Appendf(nil, `{"title":"%s","enum":["%s"]}`, text, decomposed)}},
			Options:  infer.Options{Stop: []string{decomposed}},
		}
	}
	raw := func(text string) engine.Job {
		return engine.Job{Request: &infer.Request{Completion: &infer.Completion{Text: text + "?"}}, Images: []infer.Image{{At: len(text)}}}
	}
	n, given := normalizerFor(catalog.Header{Tokenizer: "gpt2", PreTokenizer: "qwen2"}), request(decomposed)
	for what, diff := range map[string]string{
		"a chat":               cmp.Diff(request(composed), n.job(engine.Job{Request: given}).Request),
		"the caller's request": cmp.Diff(request(decomposed), given),
		"a raw prompt":         cmp.Diff(raw(composed), n.job(raw(decomposed))),
	} {
		if diff != "" {
			t.Errorf("%s: %s", what, diff)
		}
	}
}

func TestEmbeddingAndRankingReadTheSameTokens(t *testing.T) {
	testengine.Essential(t)
	embedder := started(t, testhub.Model(t, testhub.Embedder))
	vectors, _, err := embedder.Embed(t.Context(), []infer.Completion{{Text: composed}, {Text: decomposed}, {Text: "caf\u00e9 \ud638\uac00"}})
	succeed(t, err)
	if !floats.EqualApprox(widen(vectors[0]), widen(vectors[1]), 0.01) || floats.EqualApprox(widen(vectors[0]), widen(vectors[2]), 0.01) {
		t.Error("want one vector for a word in both forms, and another for another word")
	}

	reranker := started(t, generated(t, testmodel.Spec{Kind: testmodel.Reranker}))
	length := func(text string) int {
		_, tokens, err := reranker.Rerank(t.Context(), text, []string{text})
		succeed(t, err)
		return tokens
	}
	word := strings.TrimSpace(testmodel.Words(1, 1))
	if got, want := length(word+"\f"+word), length(word+word); got != want {
		t.Errorf("a control character, which BERT drops, makes %d tokens of %d", got, want)
	}
}

func widen(vector []float32) (wide []float64) {
	for _, value := range vector {
		wide = append(wide, float64(value))
	}
	return wide
}
