package install

import (
	"errors"
	"fmt"
	"os"

	"github.com/evenpace/evenpace/internal/models/gguf"
)

// The proof model follows each byte with the next higher one, so wrong
// arithmetic shows. The prompt is long enough to take the kernels for batches.
const (
	proofPrompt = "The Latin alphabet has twenty-six letters, and it begins with abc"
	proofAnswer = "def"
)

// writeProofModel writes a one-layer Llama of less than a megabyte.
func writeProofModel(path string) error {
	const width = 256 // a dimension for each byte
	tokens := []string{"<unk>", "<s>", "</s>"}
	types := []int32{gguf.TokenUnknown, gguf.TokenControl, gguf.TokenControl}
	firstByte := len(tokens)
	for b := range width {
		tokens = append(tokens, fmt.Sprintf("<0x%02X>", b))
		types = append(types, gguf.TokenByte)
	}
	metadata := gguf.Metadata{
		"general.architecture":                   "llama",
		"llama.context_length":                   uint32(256),
		"llama.block_count":                      uint32(1),
		"llama.embedding_length":                 uint32(width),
		"llama.feed_forward_length":              uint32(width),
		"llama.attention.head_count":             uint32(4),
		"llama.attention.layer_norm_rms_epsilon": float32(1e-6),
		"tokenizer.ggml.model":                   "llama",
		"tokenizer.ggml.tokens":                  tokens,
		"tokenizer.ggml.token_type":              types,
	}

	oneHot := func(offset int) func(row, column int) float32 {
		return func(row, column int) float32 {
			if row == column+offset {
				return 1
			}
			return 0
		}
	}
	tensors := []gguf.Tensor{
		tensor("token_embd", gguf.Q8, oneHot(firstByte), width, len(tokens)),
		tensor("output", gguf.Q8, oneHot(firstByte+1), width, len(tokens)),
	}
	for _, name := range []string{"output_norm", "blk.0.attn_norm", "blk.0.ffn_norm"} {
		tensors = append(tensors, tensor(name, gguf.F32, func(int, int) float32 { return 1 }, width))
	}
	// These are too small to change the answer.
	for _, name := range []string{"attn_q", "attn_k", "attn_v", "attn_output", "ffn_gate", "ffn_up", "ffn_down"} {
		tensors = append(tensors, tensor("blk.0."+name, gguf.Q8, func(int, int) float32 { return 0.001 }, width, width))
	}

	file, err := os.Create(path)
	if err != nil {
		return err
	}
	return errors.Join(gguf.Write(file, metadata, tensors), file.Close())
}

func tensor(name string, kind gguf.Type, value func(row, column int) float32, shape ...int) gguf.Tensor {
	t := gguf.Tensor{Name: name + ".weight", Shape: shape, Type: kind}
	t.Values = func(emit func([]float32) error) error {
		values := make([]float32, t.Len())
		for i := range values {
			values[i] = value(i/shape[0], i%shape[0])
		}
		return emit(values)
	}
	return t
}
