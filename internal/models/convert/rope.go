package convert

import (
	"cmp"
	"errors"
	"math"

	"github.com/evenpace/evenpace/internal/models/gguf"
)

// rope describes rotary positions, and how they were stretched after training.
type rope struct {
	Type     string  `json:"rope_type"`
	OldType  string  `json:"type"`
	Theta    float64 `json:"rope_theta"`
	Factor   float64 `json:"factor"`
	Original int     `json:"original_max_position_embeddings"`

	LowFactor  float64 `json:"low_freq_factor"` // llama3
	HighFactor float64 `json:"high_freq_factor"`

	AttentionFactor float64 `json:"attention_factor"` // yarn
	MScale          float64 `json:"mscale"`
	BetaFast        float64 `json:"beta_fast"`
	BetaSlow        float64 `json:"beta_slow"`
}

// checkRope leaves the whole description in c.Rope.
func (c *config) checkRope() error {
	r := cmp.Or(c.RopeScaling, c.Rope)
	r.Type = cmp.Or(r.Type, r.OldType, "default")
	r.Theta = cmp.Or(r.Theta, c.Rope.Theta, c.RopeTheta)
	r.Original = cmp.Or(r.Original, c.Context)
	c.Rope = r
	switch {
	case r.Theta <= 0:
		return errors.New("config.json: rope_theta must be positive")
	case r.Type == "default", r.Type == "dynamic": // the same, up to the trained length
		return nil
	case r.Type != "linear" && r.Type != "yarn" && (r.Type != "llama3" || c.Family != llama):
		return unsupported("a %s model with %s rope scaling", c.Family, r.Type)
	case r.Factor < 1 || r.Original < 1 || r.Factor*float64(r.Original) > 1<<31:
		return errors.New("config.json: the rope scaling's factor or original length is missing or out of range")
	case r.Type == "llama3" && (r.LowFactor <= 0 || r.HighFactor < r.LowFactor):
		return errors.New("config.json: llama3 rope scaling needs low_freq_factor, and a high_freq_factor no lower")
	case r.Type == "yarn" && (r.AttentionFactor != 0 || r.MScale != 0 || cmp.Or(r.BetaFast, 32) != 32 || cmp.Or(r.BetaSlow, 1) != 1):
		return unsupported("a model with its own yarn parameters")
	}
	return nil
}

// noRopeInterval is built into the engine: every fourth layer of a SmolLM3 model
// has no positions, and a file cannot say otherwise.
const noRopeInterval = 4

func (c *config) checkNoRopeLayers() error {
	if c.Family != smollm3 {
		return nil
	}
	refusal := unsupported("a smollm3 model unless every fourth layer, and no other, is without rotary positions")
	if c.RopeByLayer == nil {
		if c.NoRopeInterval != noRopeInterval {
			return refusal
		}
		return nil
	}
	if len(c.RopeByLayer) < c.Layers {
		return errors.New("config.json: no_rope_layers is shorter than num_hidden_layers")
	}
	for layer, rotates := range c.RopeByLayer[:c.Layers] {
		if (rotates == 0) != ((layer+1)%noRopeInterval == 0) {
			return refusal
		}
	}
	return nil
}

func (p *plan) rope() {
	r := p.Rope
	p.set("rope.dimension_count", p.HeadSize)
	p.set("rope.freq_base", float32(r.Theta))
	switch r.Type {
	case "yarn":
		p.set("rope.scaling.original_context_length", r.Original)
		fallthrough
	case "linear":
		p.set("rope.scaling.type", r.Type)
		p.set("rope.scaling.factor", float32(r.Factor))
	case "llama3":
		p.tensors = append(p.tensors, gguf.Tensor{
			Name: "rope_freqs.weight", Shape: []int{p.HeadSize / 2}, Type: gguf.F32,
			Values: func(emit func([]float32) error) error { return emit(r.llama3Divisors(p.HeadSize)) },
		})
	}
}

// llama3Divisors says how much each frequency is slowed: the fast ones not at
// all, the slow ones by the whole factor, with a ramp between.
func (r rope) llama3Divisors(headSize int) []float32 {
	divisors := make([]float32, headSize/2)
	for i := range divisors {
		wavelength := 2 * math.Pi * math.Pow(r.Theta, float64(2*i)/float64(headSize))
		switch turns := float64(r.Original) / wavelength; {
		case turns >= r.HighFactor:
			divisors[i] = 1
		case turns <= r.LowFactor:
			divisors[i] = float32(r.Factor)
		default:
			ramp := (turns - r.LowFactor) / (r.HighFactor - r.LowFactor)
			divisors[i] = float32(1 / ((1-ramp)/r.Factor + ramp))
		}
	}
	return divisors
}
