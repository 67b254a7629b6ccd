package convert

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	parser "github.com/gpustack/gguf-parser-go"
)

// keysUnder returns a converted model's keys that have a prefix, without it.
func keysUnder(t *testing.T, dir, prefix string) map[string]any {
	keys := map[string]any{}
	for _, key := range must(parser.ParseGGUFFile(convertToFile(t, dir, ""))).Header.MetadataKV {
		if name, ok := strings.CutPrefix(key.Key, prefix); ok {
			keys[name] = key.Value
		}
	}
	return keys
}

func TestTheGenerationConfigIsKept(t *testing.T) {
	for config, want := range map[string]map[string]any{
		`{"top_k":null}`: {},
		`{"do_sample":true,"temperature":0.6,"top_k":20,"top_p":0.95,"min_p":0,"repetition_penalty":1.05}`: {
			"temp": float32(0.6), "top_k": int32(20), "top_p": float32(0.95), "min_p": float32(0), "penalty_repeat": float32(1.05),
		},
		`{"temperature":1}`: {"temp": float32(1)},
		`{"do_sample":false,"temperature":0.6,"top_p":0.9}`: {"temp": float32(0), "top_p": float32(0.9)},
	} {
		got := keysUnder(t, changed(t, "qwen3", put("generation_config.json", config)), "general.sampling.")
		if diff := cmp.Diff(want, got); diff != "" {
			t.Errorf("%s: %s", config, diff)
		}
	}
}

func TestAnEmbeddingModelsInputLimitIsItsContextLength(t *testing.T) {
	limit := put("sentence_bert_config.json", `{"max_seq_length":128}`)
	tokenizerLimit := set("tokenizer_config.json", `{"model_max_length":300}`)
	for name, test := range map[string]struct {
		model   string
		changes []change
		want    uint32
	}{
		"none":                  {"qwen3-embedding", nil, 1024},
		"max_seq_length":        {"qwen3-embedding", []change{limit, tokenizerLimit}, 128},
		"the tokenizer's":       {"qwen3-embedding", []change{tokenizerLimit}, 300},
		"beyond the positions":  {"qwen3-embedding", []change{put("sentence_bert_config.json", `{"max_seq_length":4096}`)}, 1024},
		"a chat model has none": {"qwen3", []change{limit, tokenizerLimit}, 1024},
	} {
		if got := keysUnder(t, changed(t, test.model, test.changes...), "qwen3.")["context_length"]; got != test.want {
			t.Errorf("%s: got %v, want %d", name, got, test.want)
		}
	}
}

func TestSmolLM3NeedsTheEnginesLayersWithoutPositions(t *testing.T) {
	check := func(keys string) error {
		return Check(must(os.ReadFile(filepath.Join(changed(t, "smollm3", set("config.json", keys)), "config.json"))))
	}
	for keys, want := range map[string]string{
		`{"no_rope_layers":[1,1,1,1,1]}`:                     "every fourth layer",
		`{"no_rope_layers":[1,0,1,0,1]}`:                     "every fourth layer",
		`{"no_rope_layers":null,"no_rope_layer_interval":2}`: "every fourth layer",
		`{"no_rope_layers":[1]}`:                             "shorter",
		`{"mlp_bias":true}`:                                  "biases",
	} {
		wantError(t, check(keys), want)
	}
	if err := check(`{"no_rope_layers":null}`); err != nil {
		t.Error(err)
	}
}
