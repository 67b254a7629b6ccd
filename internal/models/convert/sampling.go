package convert

import "github.com/evenpace/evenpace/internal/models/gguf"

// addSampling stores how the model's makers want it sampled, under llama.cpp's keys.
func addSampling(keys gguf.Metadata, dir string) error {
	var generation struct {
		Sample        *bool    `json:"do_sample"`
		Temperature   *float32 `json:"temperature"`
		TopK          *int32   `json:"top_k"`
		TopP          *float32 `json:"top_p"`
		MinP          *float32 `json:"min_p"`
		RepeatPenalty *float32 `json:"repetition_penalty"`
	}
	if err := readOptional(dir, "generation_config.json", &generation); err != nil {
		return err
	}
	// transformers then takes the likeliest token, whatever the temperature. A file
	// without do_sample would too, but most such files just have no opinion.
	if isFalse(generation.Sample) {
		generation.Temperature = new(float32(0))
	}
	setSampling(keys, "temp", generation.Temperature)
	setSampling(keys, "top_k", generation.TopK)
	setSampling(keys, "top_p", generation.TopP)
	setSampling(keys, "min_p", generation.MinP)
	setSampling(keys, "penalty_repeat", generation.RepeatPenalty)
	return nil
}

func setSampling[T any](keys gguf.Metadata, name string, value *T) {
	if value != nil {
		keys["general.sampling."+name] = *value
	}
}
