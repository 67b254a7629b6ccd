package testshape

import "github.com/evenpace/evenpace/internal/models/gguf"

// Gemma 4's every sixth layer sees the whole context, with fewer and larger heads.
const gemma4GlobalHeadSize = 512

func gemma4Slides(layer int) bool { return (layer+1)%6 != 0 }

func (f *file) gemma4Sizes() {
	slides, heads := make([]bool, f.Layers), make([]int32, f.Layers)
	for layer := range f.Layers {
		slides[layer] = gemma4Slides(layer)
		heads[layer] = int32(f.GlobalKVHeads)
		if slides[layer] {
			heads[layer] = int32(f.KVHeads)
		}
	}
	f.set("attention.sliding_window_pattern", slides)
	f.set("attention.head_count_kv", heads)
	for _, key := range []string{"attention.key_length", "attention.value_length", "rope.dimension_count"} {
		f.set(key, gemma4GlobalHeadSize)
		f.set(key+"_swa", f.HeadSize)
	}
	f.set("embedding_length_per_layer_input", f.PerLayerInput)
	f.set("attention.shared_kv_layers", f.SharedKVLayers)
	f.vector("rope_freqs", gemma4GlobalHeadSize/2)
	if f.PerLayerInput > 0 {
		f.matrix("per_layer_token_embd", gguf.Q5K, f.PerLayerInput*f.Layers, f.Vocabulary)
		f.matrix("per_layer_model_proj", gguf.F16, f.Embedding, f.PerLayerInput*f.Layers)
		f.vector("per_layer_proj_norm", f.PerLayerInput)
	}
}

// Latent attention, as in GLM 4.7 Flash.
const (
	queryRank = 768
	kvRank    = 512
	ropeSize  = 64
)

func (f *file) latentSizes() {
	f.set("attention.key_length", kvRank+ropeSize)
	f.set("attention.value_length", kvRank)
	f.set("attention.key_length_mla", f.HeadSize)
	f.set("attention.value_length_mla", f.HeadSize)
	f.set("attention.q_lora_rank", queryRank)
	f.set("attention.kv_lora_rank", kvRank)
	f.set("rope.dimension_count", ropeSize)
	f.set("expert_shared_count", 1)
	f.set("leading_dense_block_count", 1)
}

func (f *file) latentAttention(block string) {
	f.vector(block+"attn_q_a_norm", queryRank)
	f.vector(block+"attn_kv_a_norm", kvRank)
	f.matrix(block+"attn_q_a", gguf.Q4K, f.Embedding, queryRank)
	f.matrix(block+"attn_q_b", gguf.Q4K, queryRank, f.Heads*f.HeadSize)
	f.matrix(block+"attn_kv_a_mqa", gguf.Q4K, f.Embedding, kvRank+ropeSize)
	f.matrix(block+"attn_k_b", gguf.Q4K, f.HeadSize-ropeSize, kvRank, f.Heads)
	f.matrix(block+"attn_v_b", gguf.Q4K, kvRank, f.HeadSize, f.Heads)
	f.matrix(block+"attn_output", gguf.Q4K, f.Heads*f.HeadSize, f.Embedding)
}

// A gated delta net, as in three of every four layers of Qwen3.5 27B.
const (
	attentionInterval = 4
	convKernel        = 4
	stateSize         = 128
	stateHeads        = 48
	stateGroups       = 16
	innerSize         = stateHeads * stateSize
)

func (f *file) recurrentSizes() {
	f.set("rope.dimension_sections", []int32{11, 11, 10, 0})
	f.set("rope.dimension_count", 64)
	f.set("ssm.conv_kernel", convKernel)
	f.set("ssm.inner_size", innerSize)
	f.set("ssm.state_size", stateSize)
	f.set("ssm.time_step_rank", stateHeads)
	f.set("ssm.group_count", stateGroups)
	f.set("full_attention_interval", attentionInterval)
}

func (f *file) recurrence(block string, finer gguf.Type) {
	const channels = 2*stateGroups*stateSize + innerSize
	f.matrix(block+"attn_qkv", finer, f.Embedding, channels)
	f.matrix(block+"attn_gate", gguf.Q4K, f.Embedding, innerSize)
	f.matrix(block+"ssm_conv1d", gguf.F32, convKernel, channels)
	f.matrix(block+"ssm_alpha", gguf.Q4K, f.Embedding, stateHeads)
	f.matrix(block+"ssm_beta", gguf.Q4K, f.Embedding, stateHeads)
	f.matrix(block+"ssm_out", gguf.Q4K, innerSize, f.Embedding)
	f.add(block+"ssm_dt.bias", gguf.F32, stateHeads)
	f.add(block+"ssm_a", gguf.F32, stateHeads)
	f.vector(block+"ssm_norm", stateSize)
}
