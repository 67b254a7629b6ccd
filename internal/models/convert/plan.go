package convert

import (
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/evenpace/evenpace/internal/models/gguf"
)

// plan is the GGUF file to be written. It is driven by what config.json
// promises, so a missing, misshapen or unknown tensor is found before any work.
type plan struct {
	*config
	weights *weights
	quant   gguf.Type
	onRead  func(bytes int) error

	keys       gguf.Metadata
	tensors    []gguf.Tensor
	totalBytes int64
	err        error // the first

	// Reused from tensor to tensor.
	raw              []byte
	values, shuffled []float32
}

// unneeded matches tensors that are derived, tied, or only used in training.
var unneeded = regexp.MustCompile(`\.inv_freq$|\.position_ids$|^(lm_head|pooler|cls)\.`)

func (p *plan) build() error {
	p.keys["general.architecture"] = p.Family
	p.keys["general.type"] = "model"
	p.keys["general.file_type"] = p.quant.FileType()
	p.keys["general.quantization_version"] = uint32(2)
	p.set("context_length", p.contextLength())
	p.set("block_count", p.Layers)
	p.set("embedding_length", p.Width)
	p.set("feed_forward_length", p.FeedForward)
	p.set("attention.head_count", p.Heads)
	if p.pooling != 0 {
		p.set("pooling_type", p.pooling)
	}
	if p.Family == bert {
		p.encoder()
	} else {
		p.decoder()
	}
	if p.err != nil {
		return p.err
	}
	for _, name := range slices.Sorted(maps.Keys(p.weights.tensors)) {
		if !unneeded.MatchString(name) {
			return unsupported("the tensor %s, which the %s model in config.json does not have", name, p.Family)
		}
	}
	return nil
}

// contextLength is the most tokens that the model takes.
func (p *plan) contextLength() int {
	length := p.Context
	if p.Family != bert && p.Rope.Type == "yarn" {
		// Qwen's instructions add yarn and leave max_position_embeddings alone.
		length = max(length, int(p.Rope.Factor*float64(p.Rope.Original)))
	}
	if p.inputLimit > 0 {
		length = min(length, p.inputLimit)
	}
	return length
}

// set stores a key under the architecture's prefix.
func (p *plan) set(key string, value any) {
	if n, ok := value.(int); ok {
		value = uint32(n)
	}
	p.keys[p.Family+"."+key] = value
}

// take moves a tensor from the weights to the plan. The shape is in PyTorch's order.
func (p *plan) take(from, to string, shape ...int) { p.takeRows(from, to, shape[0], shape...) }

// takeRows is take for only the first rows of a tensor.
func (p *plan) takeRows(from, to string, rows int, shape ...int) {
	source, ok := p.weights.tensors[from]
	switch {
	case p.err != nil:
	case !ok:
		p.err = fmt.Errorf("the weights have no %s, which config.json calls for; check that the download is whole", from)
	case !slices.Equal(source.Shape, shape):
		p.err = fmt.Errorf("%s has shape %v, but config.json calls for %v; check that both are from the same model", from, source.Shape, shape)
	case floatSizes[source.Type] == 0:
		p.err = unsupported("%s weights (%s), only F32, F16 and BF16", source.Type, from)
	}
	if p.err != nil {
		return
	}
	delete(p.weights.tensors, from)
	source.Offsets[1] = source.Offsets[0] + source.size()/int64(shape[0])*int64(rows)
	shape = append([]int{rows}, shape[1:]...)
	p.totalBytes += source.size()

	tensor := gguf.Tensor{Name: to, Shape: slices.Clone(shape), Type: p.storage(to, shape)}
	slices.Reverse(tensor.Shape)
	headLen := 0
	pairsNeighbours := p.Family == llama || p.Family == smollm3
	if pairsNeighbours && (strings.Contains(to, ".attn_q.") || strings.Contains(to, ".attn_k.")) {
		headLen = int(tensor.Len()) / shape[0] * p.HeadSize
	}
	tensor.Values = func(emit func([]float32) error) error { return p.stream(source, tensor.Type, headLen, emit) }
	p.tensors = append(p.tensors, tensor)
}

func (p *plan) storage(name string, shape []int) gguf.Type {
	switch {
	case len(shape) == 1, name == "token_types.weight", name == "position_embd.weight":
		return gguf.F32 // the engine adds or multiplies by these as they are
	case shape[1]%p.quant.BlockLen() != 0:
		return gguf.F16
	}
	return p.quant
}

// chunkLen is how many values are converted at a time: few enough to stay in
// the processor's cache.
const chunkLen = 64 << 10

// stream passes a tensor's values to emit. With a headLen, it reads one
// attention head at a time and interleaves its rows.
func (p *plan) stream(source storedTensor, target gguf.Type, headLen int, emit func([]float32) error) error {
	step := int64(chunkLen)
	if headLen > 0 {
		step = int64(headLen)
	}
	step *= floatSizes[source.Type]
	for at := int64(0); at < source.size(); at += step {
		p.raw = resize(p.raw, int(min(step, source.size()-at)))
		if _, err := source.file.ReadAt(p.raw, source.Offsets[0]+at); err != nil {
			return err
		}
		p.values = widen(p.values, p.raw, source.Type)
		if err := checkRange(p.values, target); err != nil {
			return err
		}
		values := p.values
		if headLen > 0 {
			p.shuffled = interleave(p.shuffled[:0], values, headLen/p.HeadSize)
			values = p.shuffled
		}
		if err := emit(values); err != nil {
			return err
		}
		if err := p.onRead(len(p.raw)); err != nil {
			return err
		}
	}
	return nil
}

// interleave reorders a head's rows. For rotary positions, transformers pairs
// row i with row i+half, and llama.cpp's Llama pairs neighbours.
func interleave(out, head []float32, rowLen int) []float32 {
	half := len(head) / 2
	for at := 0; at < half; at += rowLen {
		out = append(out, head[at:at+rowLen]...)
		out = append(out, head[half+at:half+at+rowLen]...)
	}
	return out
}

// checkRange refuses values that would load and then make every answer nonsense.
func checkRange(values []float32, target gguf.Type) error {
	limit := target.Largest()
	for _, v := range values {
		if v <= limit && v >= -limit {
			continue
		}
		if v <= gguf.F32.Largest() && v >= -gguf.F32.Largest() {
			return fmt.Errorf("the weight %g is too large for this quantization; convert to F32", v)
		}
		return fmt.Errorf("a weight is %g, so the checkpoint is damaged; download or save it again", v)
	}
	return nil
}

func resize[T any](s []T, n int) []T { return slices.Grow(s[:0], n)[:n] }
