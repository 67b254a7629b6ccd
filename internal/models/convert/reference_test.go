package convert

import (
	"encoding/json"
	"math"
	"os"
	"path"
	"path/filepath"
	"slices"
	"testing"

	"gonum.org/v1/gonum/floats"

	"github.com/evenpace/evenpace/internal/testkit/testengine"
	"github.com/evenpace/evenpace/internal/testkit/testengine/bare"
)

// reference is what transformers computed; scripts/conversion/reference.py records it.
type reference struct {
	Messages  []bare.Object
	Text      string
	IDs       []int
	Top       []int // the five likeliest next tokens
	Logprobs  []float64
	Embedding []float64
}

// checkAgainstTransformers runs a converted model on the real engine. Each
// log-probability must be within tolerance.
func checkAgainstTransformers(t *testing.T, name, model string, tolerance float64, flags ...string) {
	var recorded struct{ Cases []reference }
	data, err := os.ReadFile(filepath.Join("testdata", path.Base(name)+".json"))
	if err != nil || json.Unmarshal(data, &recorded) != nil {
		t.Fatalf("no reference for %s: %v", name, err)
	}
	if recorded.Cases[0].Embedding != nil {
		flags = append(flags, "--embeddings")
	}
	engine := bare.Start(t, model, flags...)

	worstError, worstCosine := 0.0, 1.0
	for _, want := range recorded.Cases {
		if ids := engine.Tokenize(want.Text, true); !slices.Equal(ids, want.IDs) {
			t.Errorf("%q:\n got ids %v\nwant ids %v", want.Text, ids, want.IDs)
		}
		if want.Messages != nil {
			var rendered struct{ Prompt string }
			engine.Post("/apply-template", bare.Object{"messages": want.Messages}, &rendered)
			if rendered.Prompt != want.Text {
				t.Errorf("the chat is rendered as %q, want %q", rendered.Prompt, want.Text)
			}
		}
		if want.Embedding != nil {
			worstCosine = min(worstCosine, floats.Dot(engine.Embed(want.Text), want.Embedding)/floats.Norm(want.Embedding, 2))
			continue
		}
		top, logprobs := engine.Next(want.IDs)
		for i, id := range want.Top {
			worstError = max(worstError, math.Abs(logprobs[id]-want.Logprobs[i]))
		}
		// Rounding, which differs between processors, may settle a near tie either way.
		if tie := want.Logprobs[0]-want.Logprobs[1] < tolerance; top != want.Top[0] && !tie {
			t.Errorf("%q: the top token is %d, want %d", want.Text, top, want.Top[0])
		}
	}
	if worstError <= tolerance && worstCosine >= 0.999 {
		t.Logf("worst log-probability error %.3f, worst cosine %.6f", worstError, worstCosine)
	} else {
		t.Errorf("worst log-probability error %.3f (limit %g), worst cosine %.6f (limit 0.999)", worstError, tolerance, worstCosine)
	}
}

func convertToFile(t *testing.T, dir, quant string) string {
	t.Helper()
	file, err := os.Create(filepath.Join(t.TempDir(), "model.gguf"))
	if err != nil {
		t.Fatal(err)
	}
	defer file.Close()
	if err := Folder(t.Context(), dir, file, Options{Quant: quant}); err != nil {
		t.Fatal(err)
	}
	return file.Name()
}

func TestTinyModelsMatchTransformers(t *testing.T) {
	testengine.Essential(t)
	for _, name := range []string{"llama2", "llama3", "llama-biases", "llama-gpt2", "qwen2", "qwen3", "qwen3-embedding"} {
		t.Run(name, func(t *testing.T) {
			checkAgainstTransformers(t, name, convertToFile(t, wantedFiles(t, name), "f16"), 0.03)
		})
	}
	// Its five random layers magnify rounding, so nothing is rounded.
	t.Run("smollm3", func(t *testing.T) {
		checkAgainstTransformers(t, "smollm3", convertToFile(t, wantedFiles(t, "smollm3"), "f32"), 0.005,
			"--cache-type-k", "f32", "--cache-type-v", "f32", "--flash-attn", "off")
	})
	t.Run("qwen3 Q8_0", func(t *testing.T) {
		checkAgainstTransformers(t, "qwen3", convertToFile(t, wantedFiles(t, "qwen3"), ""), 0.2)
	})
}
