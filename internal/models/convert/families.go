package convert

import "fmt"

// decoder plans a Llama, SmolLM3, Qwen2 or Qwen3 model.
func (p *plan) decoder() {
	p.set("vocab_size", p.Vocabulary)
	p.set("attention.head_count_kv", p.KVHeads)
	p.set("attention.key_length", p.HeadSize)
	p.set("attention.value_length", p.HeadSize)
	p.set("attention.layer_norm_rms_epsilon", p.RMSEpsilon)
	p.rope()

	queries := p.Heads * p.HeadSize
	keys := p.KVHeads * p.HeadSize
	outputBias := p.Family == llama && p.AttentionBias
	mlpBias := p.Family == llama && p.MLPBias
	inputBias := outputBias || p.Family == qwen2

	p.take("embed_tokens.weight", "token_embd.weight", p.Vocabulary, p.Width)
	for layer := 0; layer < p.Layers && p.err == nil; layer++ {
		from, to := fmt.Sprintf("layers.%d.", layer), fmt.Sprintf("blk.%d.", layer)
		p.take(from+"input_layernorm.weight", to+"attn_norm.weight", p.Width)
		p.linear(from+"self_attn.q_proj", to+"attn_q", inputBias, queries, p.Width)
		p.linear(from+"self_attn.k_proj", to+"attn_k", inputBias, keys, p.Width)
		p.linear(from+"self_attn.v_proj", to+"attn_v", inputBias, keys, p.Width)
		p.linear(from+"self_attn.o_proj", to+"attn_output", outputBias, p.Width, queries)
		if p.Family == qwen3 {
			p.take(from+"self_attn.q_norm.weight", to+"attn_q_norm.weight", p.HeadSize)
			p.take(from+"self_attn.k_norm.weight", to+"attn_k_norm.weight", p.HeadSize)
		}
		p.take(from+"post_attention_layernorm.weight", to+"ffn_norm.weight", p.Width)
		p.linear(from+"mlp.gate_proj", to+"ffn_gate", mlpBias, p.FeedForward, p.Width)
		p.linear(from+"mlp.up_proj", to+"ffn_up", mlpBias, p.FeedForward, p.Width)
		p.linear(from+"mlp.down_proj", to+"ffn_down", mlpBias, p.Width, p.FeedForward)
	}
	p.take("norm.weight", "output_norm.weight", p.Width)
	if !p.TiedOutput && p.pooling == 0 { // without it, the engine uses the token embeddings
		p.take("lm_head.weight", "output.weight", p.Vocabulary, p.Width)
	}
}

// encoder plans a BERT model.
func (p *plan) encoder() {
	p.set("attention.causal", false)
	p.set("attention.layer_norm_epsilon", p.NormEpsilon)
	p.keys["tokenizer.ggml.token_type_count"] = uint32(p.TokenTypes)

	p.take("embeddings.word_embeddings.weight", "token_embd.weight", p.Vocabulary, p.Width)
	p.take("embeddings.token_type_embeddings.weight", "token_types.weight", p.TokenTypes, p.Width)
	// The engine wants as many positions as the context length says.
	p.takeRows("embeddings.position_embeddings.weight", "position_embd.weight", p.contextLength(), p.Context, p.Width)
	p.layerNorm("embeddings.LayerNorm", "token_embd_norm")
	for layer := 0; layer < p.Layers && p.err == nil; layer++ {
		from, to := fmt.Sprintf("encoder.layer.%d.", layer), fmt.Sprintf("blk.%d.", layer)
		p.linear(from+"attention.self.query", to+"attn_q", true, p.Width, p.Width)
		p.linear(from+"attention.self.key", to+"attn_k", true, p.Width, p.Width)
		p.linear(from+"attention.self.value", to+"attn_v", true, p.Width, p.Width)
		p.linear(from+"attention.output.dense", to+"attn_output", true, p.Width, p.Width)
		p.layerNorm(from+"attention.output.LayerNorm", to+"attn_output_norm")
		p.linear(from+"intermediate.dense", to+"ffn_up", true, p.FeedForward, p.Width)
		p.linear(from+"output.dense", to+"ffn_down", true, p.Width, p.FeedForward)
		p.layerNorm(from+"output.LayerNorm", to+"layer_output_norm")
	}
}

func (p *plan) linear(from, to string, bias bool, out, in int) {
	p.take(from+".weight", to+".weight", out, in)
	if bias {
		p.take(from+".bias", to+".bias", out)
	}
}

func (p *plan) layerNorm(from, to string) {
	p.take(from+".weight", to+".weight", p.Width)
	p.take(from+".bias", to+".bias", p.Width)
}
