package catalog

import (
	"math"

	parser "github.com/gpustack/gguf-parser-go"
)

// longArray is the length beyond which an array is a vocabulary, not a value
// for each layer.
const longArray = 1024

// Metadata is a model's GGUF header, ready for JSON, as /api/show gives it.
type Metadata struct {
	Values  map[string]any `json:"model_info"` // never nil
	Tensors []Tensor       `json:"tensors,omitempty"`
}

// Tensor describes one tensor of a model.
type Tensor struct {
	Name  string   `json:"name"`
	Type  string   `json:"type"`
	Shape []uint64 `json:"shape"`
}

// Metadata reads a model's header. Long arrays are nil unless verbose is set.
func (c *Catalog) Metadata(m Model, verbose bool) (meta Metadata, err error) {
	meta.Values = map[string]any{}
	if m.External {
		meta.Values["general.architecture"] = "external"
		return meta, nil
	}
	defer recoverMalformed(&err)
	var options []parser.GGUFReadOption
	if !verbose {
		options = append(options, parser.SkipLargeMetadata())
	}
	file, err := parseGGUF(m.Weights, options...)
	if err != nil {
		return Metadata{}, err
	}
	for _, kv := range file.Header.MetadataKV {
		meta.Values[kv.Key] = plainValue(kv.Value, verbose)
	}
	delete(meta.Values, "tokenizer.chat_template")
	meta.Values["general.parameter_count"] = m.Header.Parameters
	for _, t := range file.TensorInfos {
		meta.Tensors = append(meta.Tensors, Tensor{t.Name, t.Type.String(), t.Dimensions})
	}
	return meta, nil
}

func plainValue(value any, verbose bool) any {
	switch v := value.(type) {
	case parser.GGUFMetadataKVArrayValue:
		if uint64(len(v.Array)) < v.Len || !verbose && v.Len > longArray {
			return nil
		}
		items := make([]any, len(v.Array))
		for i, item := range v.Array {
			items[i] = plainValue(item, verbose)
		}
		return items
	case float32:
		if plainValue(float64(v), verbose) == nil {
			return nil
		}
	case float64:
		if math.IsNaN(v) || math.IsInf(v, 0) {
			return nil // JSON has neither.
		}
	}
	return value
}
