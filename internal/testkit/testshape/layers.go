package testshape

import (
	"fmt"

	"github.com/evenpace/evenpace/internal/models/gguf"
)

// norms lists each architecture's norms in a block, beside the one before attention.
var norms = map[string][]string{
	"llama":     {"ffn_norm"},
	"qwen3":     {"ffn_norm"},
	"qwen3moe":  {"ffn_norm"},
	"deepseek2": {"ffn_norm"},
	"qwen35":    {"post_attention_norm"},
	"gpt-oss":   {"post_attention_norm"},
	"gemma3":    {"post_attention_norm", "post_ffw_norm", "ffn_norm"},
	"gemma4":    {"post_attention_norm", "post_ffw_norm", "ffn_norm"},
}

func (f *file) model() {
	f.sizes()
	switch f.Architecture {
	case "gemma4":
		f.gemma4Sizes()
	case "deepseek2":
		f.latentSizes()
	case "qwen35":
		f.recurrentSizes()
	}
	f.vector("output_norm", f.Embedding)
	if f.Tied {
		f.matrix("token_embd", gguf.Q6K, f.Embedding, f.Vocabulary)
	} else {
		f.matrix("token_embd", gguf.Q4K, f.Embedding, f.Vocabulary)
		f.matrix("output", gguf.Q6K, f.Embedding, f.Vocabulary)
	}
	for layer := range f.Layers {
		f.block(layer)
	}
}

func (f *file) sizes() {
	f.set("block_count", f.Layers)
	f.set("context_length", f.Context)
	f.set("embedding_length", f.Embedding)
	f.set("feed_forward_length", f.FeedForward)
	f.set("vocab_size", f.Vocabulary)
	f.set("attention.head_count", f.Heads)
	f.set("attention.head_count_kv", f.KVHeads)
	f.set("attention.key_length", f.HeadSize)
	f.set("attention.value_length", f.HeadSize)
	f.set("attention.layer_norm_rms_epsilon", float32(1e-6))
	if f.Experts > 0 {
		f.set("expert_count", f.Experts)
		f.set("expert_used_count", f.ExpertsUsed)
		f.set("expert_feed_forward_length", f.ExpertFeedForward)
	}
	if f.SlidingWindow > 0 {
		f.set("attention.sliding_window", f.SlidingWindow)
	}
}

func (f *file) block(layer int) {
	block := fmt.Sprintf("blk.%d.", layer)
	// Q4_K_M keeps the tensors that matter most finer in half of the layers.
	finer := gguf.Q4K
	if layer%2 == 1 {
		finer = gguf.Q6K
	}
	f.vector(block+"attn_norm", f.Embedding)
	for _, norm := range norms[f.Architecture] {
		f.vector(block+norm, f.Embedding)
	}
	switch {
	case f.Architecture == "qwen35" && (layer+1)%attentionInterval != 0:
		f.recurrence(block, finer)
	case f.Architecture == "deepseek2":
		f.latentAttention(block)
	case f.Architecture == "gemma4" && !gemma4Slides(layer):
		f.attention(block, finer, f.GlobalKVHeads, gemma4GlobalHeadSize)
	default:
		f.attention(block, finer, f.KVHeads, f.HeadSize)
	}
	if f.PerLayerInput > 0 {
		f.matrix(block+"inp_gate", gguf.Q4K, f.Embedding, f.PerLayerInput)
		f.matrix(block+"proj", gguf.Q4K, f.PerLayerInput, f.Embedding)
		f.vector(block+"post_norm", f.Embedding)
	}
	if f.Experts == 0 || f.Architecture == "deepseek2" && layer == 0 {
		f.feedForward(block, "", gguf.Q4K, finer, f.FeedForward)
	} else {
		f.mixture(block, finer)
	}
}

func (f *file) attention(block string, values gguf.Type, kvHeads, headSize int) {
	queries := f.Heads * headSize
	f.matrix(block+"attn_output", gguf.Q4K, queries, f.Embedding)
	if f.Architecture == "qwen35" {
		queries *= 2 // each has a gate
	}
	f.matrix(block+"attn_q", gguf.Q4K, f.Embedding, queries)
	f.matrix(block+"attn_k", gguf.Q4K, f.Embedding, kvHeads*headSize)
	f.matrix(block+"attn_v", values, f.Embedding, kvHeads*headSize)
	switch f.Architecture {
	case "llama":
	case "gpt-oss":
		f.vector(block+"attn_sinks", f.Heads)
		f.add(block+"attn_output.bias", gguf.F32, f.Embedding)
	default:
		f.vector(block+"attn_q_norm", headSize)
		f.vector(block+"attn_k_norm", headSize)
	}
}

// feedForward adds one network, or one for each expert.
func (f *file) feedForward(block, suffix string, up, down gguf.Type, width int, experts ...int) {
	in := append([]int{f.Embedding, width}, experts...)
	out := append([]int{width, f.Embedding}, experts...)
	f.matrix(block+"ffn_gate"+suffix, up, in...)
	f.matrix(block+"ffn_up"+suffix, up, in...)
	f.matrix(block+"ffn_down"+suffix, down, out...)
}

func (f *file) mixture(block string, down gguf.Type) {
	up := gguf.Q4K
	switch f.Architecture {
	case "deepseek2":
		f.feedForward(block, "_shexp", gguf.Q4K, gguf.Q4K, f.ExpertFeedForward)
	case "gpt-oss":
		up, down = gguf.MXFP4, gguf.MXFP4
		f.add(block+"ffn_gate_inp.bias", gguf.F32, f.Experts)
		for _, name := range []string{"ffn_gate_exps", "ffn_up_exps", "ffn_down_exps"} {
			f.add(block+name+".bias", gguf.F32, f.Embedding, f.Experts)
		}
	}
	f.matrix(block+"ffn_gate_inp", gguf.F32, f.Embedding, f.Experts)
	f.feedForward(block, "_exps", up, down, f.ExpertFeedForward, f.Experts)
}
