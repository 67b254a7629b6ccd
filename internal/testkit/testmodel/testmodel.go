// Package testmodel makes tiny random-weight models that the real llama-server
// loads in a fraction of a second.
//
// A chat model's greedy answer is an endless run of three-letter words, one
// token each, which tokenizes back to the same ids. It never ends by itself,
// so always limit it. Its logits depend on the whole context.
package testmodel

import (
	"cmp"
	_ "embed" // for the template
	"errors"
	"fmt"
	"hash/fnv"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/evenpace/evenpace/internal/models/gguf"
)

// Kind is a family of models.
type Kind string

// The kinds differ in what the engine remembers of a conversation, or in what
// they return.
const (
	Llama    Kind = "llama"    // full attention
	Gemma3   Kind = "gemma3"   // a sliding window of 512 tokens; prompts start with BOS
	Qwen35   Kind = "qwen35"   // three recurrent layers to one of attention
	Bert     Kind = "bert"     // embeddings, mean-pooled
	Reranker Kind = "reranker" // BERT with a scoring head
)

// Template is the default chat template: ChatML with tools and thinking.
//
//go:embed chat.jinja
var Template string

// ToolCall is an Answer that calls a tool, with arguments given as JSON.
func ToolCall(name, arguments string) []string {
	return []string{"<tool_call>", "\n{\"name\": \"", name, `", "arguments": `, arguments, "}\n", "</tool_call>"}
}

// ThinkingTemplate opens a thought unless thinking is off. A model without an
// Answer never closes it, so all that it says is reasoning.
var ThinkingTemplate = "{%- set opens_thought = true %}\n" + Template

// Spec describes a model. Every zero field has a default.
type Spec struct {
	Kind        Kind   // Llama
	Seed        int    // another seed gives other weights of the same shape
	Context     int    // trained length: 32768, or 512 for Bert and Reranker
	Layers      int    // 2, or 6 for Gemma3 and 4 for Qwen35
	Embedding   int    // 128; a multiple of 128
	FeedForward int    // twice Embedding
	Experts     int    // none; they make a Llama a mixture that uses two at a time
	Template    string // Template, for chat kinds
	// Answer scripts a chat model: after a line break, such as the one that ends
	// a chat's prompt, it says these pieces, a token each, and stops. They must
	// differ, none may be a bare line break, and there may be up to 100.
	Answer []string
	// OpensString makes a model without an Answer begin with a quote where a format
	// rules out words. Otherwise it may write white space first, which the engine drops.
	OpensString bool
	// Metadata adds or replaces keys. A nil value removes one.
	Metadata gguf.Metadata
}

func (s Spec) withDefaults() Spec {
	s.Kind = cmp.Or(s.Kind, Llama)
	if s.Kind == Bert || s.Kind == Reranker {
		s.Context = cmp.Or(s.Context, 512)
	}
	s.Context = cmp.Or(s.Context, 32768)
	s.Layers = cmp.Or(s.Layers, map[Kind]int{Gemma3: 6, Qwen35: 4}[s.Kind], 2)
	s.Embedding = cmp.Or(s.Embedding, 128)
	s.FeedForward = cmp.Or(s.FeedForward, 2*s.Embedding)
	s.Template = cmp.Or(s.Template, Template)
	return s
}

// Path writes the default model of a kind and returns its path. That takes
// milliseconds, so each caller gets its own copy, to damage if it likes.
func Path(t testing.TB, kind Kind) string {
	t.Helper()
	return New(t, Spec{Kind: kind})
}

// New writes a model into the test's temporary directory and returns its path.
func New(t testing.TB, spec Spec) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), string(spec.withDefaults().Kind)+".gguf")
	if err := Write(path, spec); err != nil {
		t.Fatal(err)
	}
	return path
}

// Write writes a model. The same Spec gives the same bytes.
func Write(path string, spec Spec) error {
	m := newModel(spec)
	switch m.Kind {
	case Llama, Gemma3, Qwen35:
		m.decoder()
	case Bert, Reranker:
		m.encoder()
	default:
		return fmt.Errorf("no test model of kind %q", m.Kind)
	}
	return m.write(path)
}

// Words returns text of exactly n tokens in every kind, not counting the
// special ones that the engine adds. Join two texts with one space.
func Words(seed, n int) string {
	random := rand.New(rand.NewPCG(uint64(seed), 0))
	picked := make([]string, n)
	for i := range picked {
		picked[i] = words[random.IntN(len(words))]
	}
	return strings.Join(picked, " ")
}

// model is a file being put together.
type model struct {
	Spec
	architecture string
	keys         gguf.Metadata
	tensors      []gguf.Tensor
}

func newModel(spec Spec) *model {
	m := &model{Spec: spec.withDefaults(), keys: gguf.Metadata{}}
	m.architecture = string(m.Kind)
	if m.Kind == Reranker {
		m.architecture = string(Bert)
	}
	return m
}

func (m *model) write(path string) error {
	m.keys["general.architecture"] = m.architecture
	m.keys["general.name"] = fmt.Sprintf("test-%s-%d", m.Kind, m.Seed)
	m.keys["general.file_type"] = gguf.F32.FileType()
	for key, value := range m.Metadata {
		m.keys[key] = value
		if value == nil {
			delete(m.keys, key)
		}
	}
	file, err := os.Create(path)
	if err != nil {
		return err
	}
	return errors.Join(gguf.Write(file, m.keys, m.tensors), file.Close())
}

// set stores a key under the architecture's prefix.
func (m *model) set(key string, value any) {
	if n, ok := value.(int); ok {
		value = uint32(n)
	}
	m.keys[m.architecture+"."+key] = value
}

// add appends a tensor whose i-th value is value(i, r), r being random with
// mean 0 and variance 1. It is F32, which is the fastest type on engine builds
// without vector instructions.
func (m *model) add(name string, shape []int, value func(i int, r float32) float32) {
	tensor := gguf.Tensor{Name: name, Shape: shape, Type: gguf.F32}
	tensor.Values = func(emit func([]float32) error) error {
		hash := fnv.New64a()
		hash.Write([]byte(name))
		random := rand.New(rand.NewPCG(uint64(m.Seed), hash.Sum64()))
		row := make([]float32, shape[0])
		for start := 0; int64(start) < tensor.Len(); start += len(row) {
			for i := range row {
				row[i] = value(start+i, float32(random.NormFloat64()))
			}
			if err := emit(row); err != nil {
				return err
			}
		}
		return nil
	}
	m.tensors = append(m.tensors, tensor)
}
