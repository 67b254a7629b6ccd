package catalog

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"

	parser "github.com/gpustack/gguf-parser-go"
)

// role is the part that a GGUF file plays in a model.
type role string

const (
	roleWeights   role = "a model"
	roleProjector role = "a vision projector"
	roleAdapter   role = "a LoRA adapter"
)

// weights is what one reading of a GGUF header tells.
type weights struct {
	role          role
	shards        int
	header        Header
	purpose       Capability // Completion, Embedding or Rerank
	fillsInMiddle bool
	builtInVision bool
	ollamaOnly    string // the sign that stock llama.cpp will not load it
	overrides     []string
	sampling      map[string]json.RawMessage
}

// maxCachedHeaders bounds the cache in a server that sees models come and go.
const maxCachedHeaders = 256

func (c *Catalog) weights(path string) (weights, error) {
	c.mu.RLock()
	w, ok := c.headers[path]
	c.mu.RUnlock()
	if ok {
		return w, nil
	}
	read, err, _ := c.reading.Do(path, func() (any, error) { return readWeights(path) })
	if err != nil {
		return weights{}, err
	}
	w = read.(weights)
	c.mu.Lock()
	defer c.mu.Unlock()
	if len(c.headers) >= maxCachedHeaders {
		clear(c.headers)
	}
	c.headers[path] = w
	return w, nil
}

// CheckGGUF returns an error unless path is a GGUF file with a sound header.
func CheckGGUF(path string) error {
	_, err := readWeights(path)
	return err
}

func readWeights(path string) (w weights, err error) {
	defer recoverMalformed(&err)
	start, err := readStart(path)
	if err != nil {
		return weights{}, err
	}
	if !bytes.HasPrefix(start, []byte("GGUF")) {
		return weights{}, notGGUF(start)
	}
	// The parser refuses the old projectors that Ollama still has, and there is
	// nothing else to learn from one. The value is a string of four bytes.
	if bytes.Contains(start, []byte("general.architecture\x08\x00\x00\x00\x04\x00\x00\x00\x00\x00\x00\x00clip")) {
		return weights{role: roleProjector}, nil
	}
	file, err := parseGGUF(path, parser.SkipLargeMetadata())
	if err != nil {
		return weights{}, err
	}
	return describe(ggufFile{file})
}

// readStart returns enough of a file to hold all of a projector's metadata.
func readStart(path string) ([]byte, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	return io.ReadAll(io.LimitReader(file, 256<<10))
}

func notGGUF(start []byte) error {
	switch {
	case len(start) == 0:
		return errors.New("not a GGUF file: it is empty")
	case bytes.HasPrefix(start, []byte("version https://git-lfs")):
		return errors.New("not a GGUF file, but a Git LFS pointer to one: run `git lfs pull`")
	case bytes.HasPrefix(bytes.TrimSpace(start), []byte("<")):
		return errors.New("not a GGUF file, but a web page: download it again")
	case len(start) > 8 && start[8] == '{':
		return errors.New("not a GGUF file, but safetensors: give the folder that holds it and its config.json")
	}
	return errors.New("not a GGUF file")
}

func parseGGUF(path string, options ...parser.GGUFReadOption) (*parser.GGUFFile, error) {
	// Unmapped, the parser makes three system calls for each token.
	file, err := parser.ParseGGUFFile(path, append(options, parser.UseMMap())...)
	if err != nil {
		return nil, fmt.Errorf("the GGUF file is damaged, incomplete or of an unknown kind: %w", err)
	}
	return file, nil
}

// recoverMalformed is needed because the parser's accessors panic on a value
// of an unexpected type.
func recoverMalformed(err *error) {
	if cause := recover(); cause != nil {
		*err = fmt.Errorf("the GGUF header is malformed: %v", cause)
	}
}

// ggufFile is a parsed header. A "*" in a key stands for the architecture.
type ggufFile struct{ *parser.GGUFFile }

func (g ggufFile) get(key string) (parser.GGUFMetadataKV, bool) {
	if rest, ok := strings.CutPrefix(key, "*"); ok {
		key = g.text("general.architecture") + rest
	}
	return g.Header.MetadataKV.Get(key)
}

func (g ggufFile) has(key string) bool {
	_, ok := g.get(key)
	return ok
}

func (g ggufFile) text(key string) string {
	kv, _ := g.get(key)
	text, _ := kv.Value.(string)
	return text
}

func (g ggufFile) number(key string) int {
	if kv, ok := g.get(key); ok && kv.ValueType.IsNumeric() {
		return parser.ValueNumeric[int](kv)
	}
	return 0
}

func (g ggufFile) isFalse(key string) bool {
	kv, _ := g.get(key)
	return kv.Value == false
}

func (g ggufFile) hasTensor(prefix string) bool {
	return slices.ContainsFunc(g.TensorInfos, func(t parser.GGUFTensorInfo) bool { return strings.HasPrefix(t.Name, prefix) })
}

const rankPooling = 4

func describe(g ggufFile) (weights, error) {
	w := weights{role: roleWeights, shards: g.number("split.count"), purpose: Completion}
	name := g.text("general.architecture")
	switch kind := g.text("general.type"); {
	case kind == "adapter":
		return weights{role: roleAdapter}, nil
	case kind == "projector" || kind == "mmproj":
		return weights{role: roleProjector}, nil
	case name == "" && w.shards > 1:
		return w, nil // Only the first shard has metadata.
	case name == "" || kind == "imatrix" || len(g.TensorInfos) == 0 && w.shards <= 1:
		return weights{}, errors.New("the GGUF file holds no language model")
	}
	a := g.Architecture()
	w.header = Header{
		Architecture:   name,
		TrainedContext: int(a.MaximumContextLength),
		Layers:         int(a.BlockCount),
		Embedding:      int(a.EmbeddingLength),
		Vocabulary:     int(a.VocabularyLength),
		Parameters:     int64(g.ModelParameters),
		Quantization:   quantization(g),
		ChatTemplate:   g.text("tokenizer.chat_template"),
		Tokenizer:      g.text("tokenizer.ggml.model"),
		PreTokenizer:   g.text("tokenizer.ggml.pre"),
		Cased:          g.isFalse("tokenizer.ggml.normalizer.lowercase") || g.isFalse("tokenizer.ggml.normalizer.strip_accents"),
	}
	if err := measureMemory(&w.header, a); err != nil {
		return weights{}, err
	}
	measureWeights(&w.header, g)
	switch {
	case a.PoolingType == rankPooling || g.hasTensor("cls.output.") || g.hasTensor("cls.weight") && !g.has("*.pooling_type"):
		w.purpose = Rerank
	case g.has("*.pooling_type") || strings.Contains(name, "bert"):
		w.purpose = Embedding
	}
	w.fillsInMiddle = g.has("tokenizer.ggml.fim_pre_token_id") || g.has("tokenizer.ggml.prefix_token_id")
	w.builtInVision = g.hasTensor("v.")
	w.ollamaOnly = ollamaSign(g)
	w.overrides = overrides(g, w.header)
	w.sampling = sampling(g)
	return w, nil
}

// samplingKeys maps the keys under general.sampling to Ollama's names.
var samplingKeys = map[string]string{
	"temp": "temperature", "top_k": "top_k", "top_p": "top_p", "min_p": "min_p", "typ_p": "typical_p",
	"penalty_last_n": "repeat_last_n", "penalty_repeat": "repeat_penalty",
	"penalty_present": "presence_penalty", "penalty_freq": "frequency_penalty",
}

func sampling(g ggufFile) map[string]json.RawMessage {
	parameters := map[string]json.RawMessage{}
	for key, name := range samplingKeys {
		kv, ok := g.get("general.sampling." + key)
		if !ok || !kv.ValueType.IsNumeric() {
			continue
		}
		// Printed as a float32, 0.6 stays 0.6. NaN and infinity give an error.
		if text, err := json.Marshal(kv.Value); err == nil {
			parameters[name] = text
		}
	}
	return parameters
}

func quantization(g ggufFile) string {
	kind := g.TensorInfos.GetFileType()
	if g.has("general.file_type") {
		kind = parser.GGUFFileType(g.number("general.file_type"))
	}
	if name, ok := strings.CutPrefix(kind.String(), "MOSTLY_"); ok {
		return name
	}
	return "unknown"
}
