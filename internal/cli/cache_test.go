package cli

import (
	"io"
	"os"
	"path/filepath"
	"testing"

	"github.com/spf13/cobra"

	"github.com/evenpace/evenpace/internal/serving/promptcache"
	"github.com/evenpace/evenpace/internal/testkit/testmodel"
)

func TestClearingADerivedModelClearsTheEngineThatItRanOn(t *testing.T) {
	home := t.TempDir()
	t.Setenv("EVENPACE_HOME", home)
	t.Setenv("OLLAMA_MODELS", t.TempDir())
	run := func(cmd *cobra.Command, args ...string) {
		cmd.SetOut(io.Discard)
		cmd.SetErr(io.Discard)
		cmd.SetArgs(args)
		if err := cmd.ExecuteContext(t.Context()); err != nil {
			t.Fatal(err)
		}
	}
	modelfile := filepath.Join(home, "Modelfile")
	if err := os.WriteFile(modelfile, []byte("FROM base\nSYSTEM Arr.\n"), 0o600); err != nil {
		t.Fatal(err)
	}
	run(newCreateCommand(), "base", "--from", testmodel.Path(t, testmodel.Llama))
	run(newCreateCommand(), "pirate", "-f", modelfile)

	cache, err := promptcache.Open(promptcache.Dir(home), promptcache.Limits{Size: 1 << 20})
	for i, model := range []string{"base:latest", "other:latest"} {
		if err == nil {
			entry := promptcache.Entry{Model: model, Tokens: []int32{int32(i)}, Prompt: 1}
			err = cache.Save(entry, "", func(string) (int, error) { return 1, nil })
		}
	}
	if err != nil {
		t.Fatal(err)
	}
	run(newCacheCommand(), "clear", "pirate")
	cache.Prune()
	if left := cache.List(); len(left) != 1 || left[0].Model != "other:latest" {
		t.Errorf("%+v", left)
	}
}
