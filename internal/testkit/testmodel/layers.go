package testmodel

import (
	"fmt"
	"math"

	"github.com/evenpace/evenpace/internal/models/gguf"
)

const (
	headSize = 64

	// Attention that is sharper and louder than a plain initialisation's lets
	// distant tokens move the logits. Much more, and rounding errors would too.
	queryGain     = 2
	attentionGain = 3
	logitGain     = 3
)

func (m *model) random(name string, deviation float32, shape ...int) {
	m.add(name, shape, func(_ int, r float32) float32 { return r * deviation })
}

func (m *model) constant(name string, value float32, shape ...int) {
	m.add(name, shape, func(int, float32) float32 { return value })
}

// linear adds a matrix that multiplies the size of its input by gain, or one for each expert.
func (m *model) linear(name string, in, out int, gain float32, experts ...int) {
	m.random(name+".weight", gain/float32(math.Sqrt(float64(in))), append([]int{in, out}, experts...)...)
}

func (m *model) sizes() {
	m.set("context_length", m.Context)
	m.set("block_count", m.Layers)
	m.set("embedding_length", m.Embedding)
	m.set("feed_forward_length", m.FeedForward)
	m.set("attention.head_count", m.Embedding/headSize)
}

func (m *model) decoder() {
	m.sizes()
	m.set("attention.head_count_kv", m.Embedding/headSize/2)
	m.set("attention.key_length", headSize)
	m.set("attention.value_length", headSize)
	m.set("attention.layer_norm_rms_epsilon", float32(1e-6))
	m.set("rope.dimension_count", headSize)
	m.set("rope.freq_base", float32(10000))
	switch m.Kind {
	case Gemma3:
		m.set("attention.sliding_window", 512)
	case Qwen35:
		m.recurrentSizes()
	}

	size, firstWord, script := m.chatVocabulary()
	m.set("vocab_size", size)
	width := m.Embedding
	unit := float32(1 / math.Sqrt(float64(width)))
	scale := float32(1)
	if m.Kind == Gemma3 {
		scale = unit // the engine scales its embeddings up
	}
	// The first few dimensions carry a word's last letter, and favour words
	// that end in the next one. That keeps greedy text out of short loops.
	// The rest carry a script in the same way, far more strongly.
	const letters = len(consonants)
	m.add("token_embd.weight", []int{width, size}, func(i int, r float32) float32 {
		if word := i/width - firstWord; word >= 0 && i%width == word%letters {
			r = 8
		}
		if step := i%width - letters; step >= 0 && step < len(script)-1 && i/width == script[step] {
			r = 1000
		}
		if m.OpensString && i/width == '\n' && i%width == letters {
			r = 40
		}
		return r * scale
	})
	for layer := range m.Layers {
		m.decoderBlock(layer)
	}
	m.constant("output_norm.weight", 1, width)
	m.add("output.weight", []int{width, size}, func(i int, r float32) float32 {
		word := i/width - firstWord
		step := i%width - letters
		switch {
		case step >= 0 && step < len(script)-1 && i/width == script[step+1]:
			return 4
		case m.OpensString && i/width == '"' && step == 0:
			return 0.1 // above the other bytes, and far below the best word
		case word < 0 || word >= len(words):
			return 0 // so some word always wins
		case i%width == (word+letters-1)%letters:
			return 2
		}
		return r * unit * logitGain
	})
}

func (m *model) decoderBlock(layer int) {
	block := fmt.Sprintf("blk.%d.", layer)
	width := m.Embedding
	m.constant(block+"attn_norm.weight", 1, width)
	if m.Kind == Qwen35 && (layer+1)%attentionInterval != 0 {
		m.recurrence(block)
	} else {
		m.attention(block)
	}
	switch m.Kind {
	case Gemma3:
		m.constant(block+"post_attention_norm.weight", 0.3, width)
		m.constant(block+"ffn_norm.weight", 1, width)
		m.constant(block+"post_ffw_norm.weight", 0.3, width)
	case Qwen35:
		m.constant(block+"post_attention_norm.weight", 1, width)
	default:
		m.constant(block+"ffn_norm.weight", 1, width)
	}
	if m.Experts > 0 {
		m.mixture(block)
		return
	}
	m.linear(block+"ffn_gate", width, m.FeedForward, 1)
	m.linear(block+"ffn_up", width, m.FeedForward, 1)
	m.linear(block+"ffn_down", m.FeedForward, width, 1)
}

func (m *model) mixture(block string) {
	m.set("expert_count", m.Experts)
	m.set("expert_used_count", 2)
	width, inner := m.Embedding, m.FeedForward
	m.linear(block+"ffn_gate_inp", width, m.Experts, 1)
	m.linear(block+"ffn_gate_exps", width, inner, 1, m.Experts)
	m.linear(block+"ffn_up_exps", width, inner, 1, m.Experts)
	m.linear(block+"ffn_down_exps", inner, width, 1, m.Experts)
}

func (m *model) attention(block string) {
	width := m.Embedding
	queries := width
	if m.Kind == Qwen35 {
		queries *= 2 // each has a gate
	}
	m.linear(block+"attn_q", width, queries, queryGain)
	m.linear(block+"attn_k", width, width/2, 1)
	m.linear(block+"attn_v", width, width/2, 1)
	m.linear(block+"attn_output", width, width, attentionGain)
	if m.Kind != Llama {
		m.constant(block+"attn_q_norm.weight", queryGain, headSize)
		m.constant(block+"attn_k_norm.weight", 1, headSize)
	}
}

const (
	attentionInterval = 4
	convKernel        = 4
	stateSize         = 128
	stateHeads        = 2
	innerSize         = stateHeads * stateSize
)

func (m *model) recurrentSizes() {
	m.set("ssm.conv_kernel", convKernel)
	m.set("ssm.inner_size", innerSize)
	m.set("ssm.state_size", stateSize)
	m.set("ssm.time_step_rank", stateHeads)
	m.set("ssm.group_count", 1)
	m.set("full_attention_interval", attentionInterval)
	m.set("rope.dimension_sections", []int32{11, 11, 10, 0})
}

// recurrence adds a gated delta net that writes little and forgets slowly, so
// that a state left by another conversation shows hundreds of tokens later.
func (m *model) recurrence(block string) {
	const channels = 2*stateSize + innerSize
	width := m.Embedding
	m.linear(block+"attn_qkv", width, channels, 1)
	m.linear(block+"attn_gate", width, innerSize, 1)
	m.random(block+"ssm_conv1d.weight", 0.5, convKernel, channels)
	m.linear(block+"ssm_alpha", width, stateHeads, 1)
	m.linear(block+"ssm_beta", width, stateHeads, 1)
	m.constant(block+"ssm_dt.bias", 0, stateHeads)
	m.constant(block+"ssm_a", -0.0005, stateHeads)
	m.constant(block+"ssm_norm.weight", 1, stateSize)
	m.linear(block+"ssm_out", innerSize, width, 0.7)
}

func (m *model) encoder() {
	m.sizes()
	m.set("attention.causal", false)
	m.set("attention.layer_norm_epsilon", float32(1e-12))
	m.set("pooling_type", gguf.PoolingMean)

	width := m.Embedding
	m.random("token_embd.weight", 1, width, m.wordPieceVocabulary())
	m.random("token_types.weight", 0.1, width, 2)
	m.random("position_embd.weight", 0.3, width, m.Context)
	m.layerNorm("token_embd_norm")
	for layer := range m.Layers {
		block := fmt.Sprintf("blk.%d.", layer)
		for _, name := range []string{"attn_q", "attn_k", "attn_v", "attn_output"} {
			m.affine(block+name, width, width)
		}
		m.layerNorm(block + "attn_output_norm")
		m.affine(block+"ffn_up", width, m.FeedForward)
		m.affine(block+"ffn_down", m.FeedForward, width)
		m.layerNorm(block + "layer_output_norm")
	}
	if m.Kind == Reranker {
		m.set("pooling_type", gguf.PoolingRank)
		m.affine("cls", width, width)
		m.affine("cls.output", width, 1)
	}
}

func (m *model) affine(name string, in, out int) {
	m.linear(name, in, out, 1)
	m.constant(name+".bias", 0, out)
}

func (m *model) layerNorm(name string) {
	m.constant(name+".weight", 1, m.Embedding)
	m.constant(name+".bias", 0, m.Embedding)
}
