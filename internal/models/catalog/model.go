// Package catalog maps model names to files: evenpace's own store, and an
// Ollama store read in place.
package catalog

import (
	"encoding/json"
	"fmt"
	"slices"
	"time"

	"github.com/evenpace/evenpace/internal/config"
	"github.com/evenpace/evenpace/internal/infer"
)

// Capability is something that a model can do, under Ollama's name for it.
type Capability string

// The capabilities.
const (
	Completion Capability = "completion"
	Embedding  Capability = "embedding"
	Rerank     Capability = "rerank"
	Vision     Capability = "vision"
	Tools      Capability = "tools"
	Thinking   Capability = "thinking"
	Insert     Capability = "insert"
)

// Attention is how a model remembers, which decides how its state can be
// saved and rewound.
type Attention int

// The kinds of attention. A hybrid with any recurrent layer is Recurrent.
const (
	FullAttention Attention = iota
	SlidingWindow
	Recurrent
)

// Header is what the server needs from a GGUF header.
type Header struct {
	Architecture   string
	Attention      Attention
	TrainedContext int
	Layers         int
	Embedding      int // the width of the residual stream
	FeedForward    int // the widest such block, apart from experts
	Vocabulary     int
	Parameters     int64
	Quantization   string
	ChatTemplate   string // Jinja; empty when the file has none
	// Tokenizer and PreTokenizer are llama.cpp's names, such as "gpt2" and "qwen2".
	Tokenizer, PreTokenizer string
	// Cased is true where a BERT tokenizer says that it keeps case or accents.
	Cased bool
	// KVBytesPerToken is the F16 cache for one token, over the full-attention layers.
	KVBytesPerToken int64
	// StateBytes is what one conversation costs whatever its length: its recurrent
	// state, and the F16 cache of its sliding-window layers.
	StateBytes int64
	// SlidingBytesPerToken is the part of that which each token in the window takes.
	SlidingBytesPerToken int64
	// WeightBytes is the size of its tensors. InputBytes of those are embeddings,
	// which stay in RAM, and GPUWeightBytes can go on a GPU: embeddings that also
	// make the output count in both. ExpertBytes is for a mixture's experts.
	WeightBytes, InputBytes, GPUWeightBytes, ExpertBytes int64
}

// ParameterSize is the parameter count as Ollama writes it, such as "8.0B".
func (h Header) ParameterSize() string {
	n := float64(h.Parameters)
	switch {
	case n >= 1e9:
		return fmt.Sprintf("%.1fB", n/1e9)
	case n >= 1e6:
		return fmt.Sprintf("%.2fM", n/1e6)
	case n >= 1e3:
		return fmt.Sprintf("%.0fK", n/1e3)
	case n > 0:
		return fmt.Sprint(h.Parameters)
	}
	return ""
}

// Model is a registered model. Its slices are shared: do not modify them.
type Model struct {
	Name     string // with its tag, in the case it was stored with
	Digest   string // SHA-256 of the manifest, bare hex
	Size     int64  // of all its files
	Modified time.Time
	Parent   string // the model that it was created from, if any
	Source   string // what Spec.Source said
	InOllama bool   // it is read in place from Ollama's store

	Weights   string // path of the GGUF file, or of the first shard
	Projector string
	Adapters  []string
	// FilesDigest identifies weights, projector and adapters together. Names
	// that share it can share one engine.
	FilesDigest string
	Header      Header
	// MetadataOverrides are llama.cpp --override-kv values that the file needs.
	MetadataOverrides []string
	// NeedsOllamaEngine, when set, says why only Ollama's patched engine loads
	// these files, and what to get instead.
	NeedsOllamaEngine string

	// Template is the model's Go template. UseTemplate is true where it renders
	// prompts.
	Template    string
	UseTemplate bool
	// NoTemplate is true where nothing at hand can render a chat.
	NoTemplate bool
	// Renderer names the code that Ollama would render a chat with, if any.
	Renderer string
	// Jinja, when set, is given to the engine in place of Header.ChatTemplate.
	// FilesDigest then covers it too, since an engine has only one.
	Jinja      string
	System     string
	Messages   []infer.Message
	Options    infer.Options              // Parameters, laid over FileParameters
	Parameters map[string]json.RawMessage // as they were written, unknown keys included
	// FileParameters is the sampling that the GGUF file recommends, under Ollama's names.
	FileParameters map[string]json.RawMessage
	License        []string

	// Settings are its own in config.yaml, and Draft the model that they name to guess ahead for it.
	Settings config.ModelSettings
	Draft    *Model

	Capabilities []Capability
	// External is true for a model that config.yaml hands to another engine.
	// It has a name and capabilities, and no files.
	External bool
	// ExternalKey is an external model's key in config.Settings.Models.
	ExternalKey string
}

// Can reports whether the model has a capability. An external model may be
// asked anything, since only its engine knows.
func (m Model) Can(c Capability) bool { return m.External || slices.Contains(m.Capabilities, c) }
