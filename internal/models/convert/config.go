package convert

import (
	"cmp"
	"errors"
	"fmt"
	"strings"

	"github.com/evenpace/evenpace/internal/models/gguf"
)

// The families, by the name that both transformers and llama.cpp give them.
const (
	llama   = "llama"
	smollm3 = "smollm3"
	qwen2   = "qwen2"
	qwen3   = "qwen3"
	bert    = "bert"
)

// config is a checked config.json, with transformers' defaults filled in.
type config struct {
	Family        string   `json:"model_type"`
	Architectures []string `json:"architectures"`

	Layers      int `json:"num_hidden_layers"`
	Width       int `json:"hidden_size"`
	FeedForward int `json:"intermediate_size"`
	Heads       int `json:"num_attention_heads"`
	KVHeads     int `json:"num_key_value_heads"`
	HeadSize    int `json:"head_dim"`
	Context     int `json:"max_position_embeddings"`
	Vocabulary  int `json:"vocab_size"`
	TokenTypes  int `json:"type_vocab_size"`

	Activation    string  `json:"hidden_act"`
	RMSEpsilon    float32 `json:"rms_norm_eps"`
	NormEpsilon   float32 `json:"layer_norm_eps"`
	AttentionBias bool    `json:"attention_bias"`
	MLPBias       bool    `json:"mlp_bias"`
	TiedOutput    bool    `json:"tie_word_embeddings"`
	SlidingWindow bool    `json:"use_sliding_window"`
	Positions     string  `json:"position_embedding_type"`

	// SmolLM3 leaves positions out of some layers. The list has 0 for those, and wins.
	NoRopeInterval int   `json:"no_rope_layer_interval"`
	RopeByLayer    []int `json:"no_rope_layers"`

	// Version 5 of transformers moved the first two into the third.
	RopeTheta   float64 `json:"rope_theta"`
	RopeScaling rope    `json:"rope_scaling"`
	Rope        rope    `json:"rope_parameters"`

	Quantization map[string]any `json:"quantization_config"`
	BOS          tokenIDs       `json:"bos_token_id"`
	EOS          tokenIDs       `json:"eos_token_id"`

	pooling    uint32 // zero for a model that generates text
	inputLimit int    // where sentence-transformers cuts an input, or zero
}

func loadConfig(dir string) (*config, error) {
	data, err := readRequired(dir, "config.json")
	if err != nil {
		return nil, err
	}
	c, err := parseConfig(data)
	if err != nil {
		return nil, err
	}
	return c, c.loadModules(dir)
}

func parseConfig(data []byte) (*config, error) {
	// The family comes first, because others give the same keys other types.
	var kind struct {
		Family string `json:"model_type"`
	}
	if err := decode("config.json", data, &kind); err != nil {
		return nil, err
	}
	c := &config{Activation: "silu", RMSEpsilon: 1e-6, NormEpsilon: 1e-12, RopeTheta: 10000, TokenTypes: 2, Positions: "absolute"}
	switch kind.Family {
	case llama, qwen2:
	case smollm3:
		c.KVHeads = 4
		c.RopeTheta = 2e6
		c.TiedOutput = true
		c.NoRopeInterval = noRopeInterval
	case qwen3:
		c.HeadSize = 128
	case bert:
		c.Activation = "gelu"
	case "":
		return nil, errors.New("config.json has no model_type, so this is not a whole transformers model")
	default:
		return nil, unsupported("a %s model: only the Llama, SmolLM3, Qwen2, Qwen3 and BERT families are converted", kind.Family)
	}
	if err := decode("config.json", data, c); err != nil {
		return nil, err
	}
	for _, check := range []func() error{c.checkTask, c.checkFeatures, c.checkSizes, c.checkRope, c.checkNoRopeLayers} {
		if err := check(); err != nil {
			return nil, err
		}
	}
	return c, nil
}

// checkTask looks at the head on top of the layers, and sets the default pooling.
func (c *config) checkTask() error {
	class := ""
	if len(c.Architectures) > 0 {
		class = c.Architectures[0]
	}
	_, task, _ := strings.Cut(class, "For")
	switch {
	case c.Family == bert && (task == "" || task == "MaskedLM" || task == "PreTraining"):
		c.pooling = gguf.PoolingMean
	case c.Family == bert && task == "SequenceClassification":
		return errors.New("cannot convert a BERT classifier or cross-encoder: the engine reads a pair of texts as one segment, " +
			"which changes the scores; to rerank, use a GGUF build of a model without segments, such as bge-reranker-v2-m3")
	case c.Family != bert && (task == "CausalLM" || class == ""):
	case c.Family != bert && task == "":
		c.pooling = gguf.PoolingLast
	default:
		return fmt.Errorf("cannot serve a %s: choose a model that generates or embeds text", class)
	}
	return nil
}

func (c *config) checkFeatures() error {
	switch {
	case c.Quantization != nil:
		return fmt.Errorf("cannot convert weights that are already quantized (%v); use the original model, or %s",
			cmp.Or(c.Quantization["quant_method"], "see quantization_config"), useGGUF)
	case c.Family == bert && !strings.HasPrefix(c.Activation, "gelu"), c.Family != bert && c.Activation != "silu":
		return unsupported("a %s model with the %s activation", c.Family, c.Activation)
	case c.Family == bert && c.Positions != "absolute":
		return unsupported("a BERT model with %s positions", c.Positions)
	case c.SlidingWindow:
		return unsupported("a %s model with a sliding window", c.Family)
	case c.Family == smollm3 && (c.AttentionBias || c.MLPBias):
		return unsupported("a smollm3 model with biases")
	case c.Family == qwen3 && c.AttentionBias:
		return unsupported("a qwen3 model with attention biases")
	}
	return nil
}

func (c *config) checkSizes() error {
	c.KVHeads = cmp.Or(c.KVHeads, c.Heads)
	c.HeadSize = cmp.Or(c.HeadSize, c.Width/max(c.Heads, 1))
	for _, size := range []struct {
		key   string
		value int
	}{
		{"num_hidden_layers", c.Layers}, {"hidden_size", c.Width}, {"intermediate_size", c.FeedForward},
		{"num_attention_heads", c.Heads}, {"num_key_value_heads", c.KVHeads}, {"head_dim", c.HeadSize},
		{"max_position_embeddings", c.Context}, {"vocab_size", c.Vocabulary}, {"type_vocab_size", c.TokenTypes},
	} {
		if size.value < 1 || size.value > 1<<30 {
			return fmt.Errorf("config.json: %s is missing or out of range (%d)", size.key, size.value)
		}
	}
	switch {
	case c.Heads%c.KVHeads != 0:
		return fmt.Errorf("config.json: %d attention heads cannot share %d key-value heads", c.Heads, c.KVHeads)
	case c.Family != bert && c.HeadSize%2 != 0:
		return fmt.Errorf("config.json: head_dim is %d, but rotary positions need it even", c.HeadSize)
	case (c.Family == qwen2 || c.Family == bert) && c.HeadSize*c.Heads != c.Width:
		return unsupported("a %s model whose heads do not add up to hidden_size", c.Family)
	}
	return nil
}
