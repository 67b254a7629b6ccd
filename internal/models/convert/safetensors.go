package convert

import (
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/evenpace/evenpace/internal/models/gguf"
)

// storedTensor is a tensor in a safetensors file.
type storedTensor struct {
	Type    string   `json:"dtype"`
	Shape   []int    `json:"shape"`
	Offsets [2]int64 `json:"data_offsets"` // from the file's start, once parsed
	file    io.ReaderAt
}

func (t storedTensor) size() int64 { return t.Offsets[1] - t.Offsets[0] }

var floatSizes = map[string]int64{"F32": 4, "F16": 2, "BF16": 2}

// weights is the tensors of all of a model's shards, by canonical name.
type weights struct {
	tensors map[string]storedTensor
	files   []*os.File
}

func openWeights(dir string) (*weights, error) {
	shards, err := listShards(dir)
	if err != nil {
		return nil, err
	}
	w := &weights{tensors: map[string]storedTensor{}}
	for _, shard := range shards {
		if err := w.open(dir, shard); err != nil {
			w.close()
			return nil, err
		}
	}
	return w, nil
}

// listShards prefers a single file to an index, as transformers does.
func listShards(dir string) ([]string, error) {
	const single, indexName = "model.safetensors", "model.safetensors.index.json"
	if _, err := os.Stat(filepath.Join(dir, single)); err == nil {
		return []string{single}, nil
	}
	var index struct {
		Shards map[string]string `json:"weight_map"`
	}
	if err := readOptional(dir, indexName, &index); err != nil {
		return nil, err
	}
	shards := slices.Compact(slices.Sorted(maps.Values(index.Shards)))
	if len(shards) == 0 {
		return nil, unsupported("a model with neither %s nor %s", single, indexName)
	}
	for _, shard := range shards {
		if !filepath.IsLocal(shard) {
			return nil, fmt.Errorf("%s: the path %q is outside the model's folder", indexName, shard)
		}
	}
	return shards, nil
}

func (w *weights) open(dir, shard string) error {
	file, err := os.Open(filepath.Join(dir, shard))
	if errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("the shard %s is missing; download the model again", shard)
	} else if err != nil {
		return err
	}
	w.files = append(w.files, file)
	info, err := file.Stat()
	if err != nil {
		return err
	}
	tensors, err := parseSafetensors(file, info.Size())
	if err != nil {
		return fmt.Errorf("%s: %w", shard, err)
	}
	for name, tensor := range tensors {
		name = canonicalName(name)
		if _, twice := w.tensors[name]; twice {
			return fmt.Errorf("%s: the tensor %s is stored twice", shard, name)
		}
		w.tensors[name] = tensor
	}
	return nil
}

func (w *weights) close() {
	for _, file := range w.files {
		file.Close()
	}
}

var oldNormNames = strings.NewReplacer("LayerNorm.gamma", "LayerNorm.weight", "LayerNorm.beta", "LayerNorm.bias")

// canonicalName drops the prefix that a model has only when saved with a head.
func canonicalName(name string) string {
	return oldNormNames.Replace(strings.TrimPrefix(strings.TrimPrefix(name, "model."), "bert."))
}

// parseSafetensors reads a file's header: its length in 8 bytes, then JSON.
// Every tensor returned lies within the file.
func parseSafetensors(file io.ReaderAt, size int64) (map[string]storedTensor, error) {
	const maxHeader = 100_000_000 // the format's own limit
	errShort := errors.New("the file is cut short; download it again")

	var prefix [8]byte
	if _, err := file.ReadAt(prefix[:], 0); errors.Is(err, io.EOF) {
		return nil, errShort
	} else if err != nil {
		return nil, err
	}
	length := binary.LittleEndian.Uint64(prefix[:])
	switch {
	case string(prefix[:]) == "version ":
		return nil, errors.New("this is a Git LFS pointer, not the weights; run `git lfs pull` in its folder")
	case length > maxHeader:
		return nil, errors.New("this is not a safetensors file")
	case int64(length) > size-8:
		return nil, errShort
	}
	header := make([]byte, length)
	if _, err := file.ReadAt(header, 8); err != nil {
		return nil, err
	}
	var entries map[string]json.RawMessage
	if err := decode("the header", header, &entries); err != nil {
		return nil, err
	}
	delete(entries, "__metadata__")

	start := 8 + int64(length)
	tensors := make(map[string]storedTensor, len(entries))
	for name, entry := range entries {
		t := storedTensor{file: file}
		if err := decode(name, entry, &t); err != nil {
			return nil, err
		}
		switch {
		case t.Offsets[0] < 0 || t.Offsets[1] < t.Offsets[0] || !t.shapeFitsSize():
			return nil, fmt.Errorf("%s: bytes %v cannot hold shape %v of %s", name, t.Offsets, t.Shape, t.Type)
		case t.Offsets[1] > size-start:
			return nil, errShort
		}
		t.Offsets = [2]int64{start + t.Offsets[0], start + t.Offsets[1]}
		tensors[name] = t
	}
	return tensors, nil
}

// shapeFitsSize passes any type that is never read.
func (t storedTensor) shapeFitsSize() bool {
	size, ok := floatSizes[t.Type]
	for _, dimension := range t.Shape {
		if dimension < 0 || (dimension > 0 && size > math.MaxInt64/int64(dimension)) {
			return false
		}
		size *= int64(dimension)
	}
	return !ok || size == t.size()
}

// widen decodes raw, reusing the memory of values.
func widen(values []float32, raw []byte, dtype string) []float32 {
	values = resize(values, len(raw)/int(floatSizes[dtype]))
	switch dtype {
	case "BF16":
		for i := range values {
			values[i] = math.Float32frombits(uint32(binary.LittleEndian.Uint16(raw[2*i:])) << 16)
		}
	case "F16":
		for i := range values {
			values[i] = gguf.FromHalf(binary.LittleEndian.Uint16(raw[2*i:]))
		}
	default:
		for i := range values {
			values[i] = math.Float32frombits(binary.LittleEndian.Uint32(raw[4*i:]))
		}
	}
	return values
}
