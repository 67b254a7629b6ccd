package convert

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"testing"

	"github.com/evenpace/evenpace/internal/testkit/testengine"
)

func TestHubModelsMatchTransformers(t *testing.T) {
	testengine.Build(t) // which skips a short run, before the download
	common := []string{"config.json", "tokenizer.json", "tokenizer_config.json", "special_tokens_map.json", "model.safetensors"}
	for repository, others := range map[string][]string{
		"HuggingFaceTB/SmolLM2-135M-Instruct":    {"generation_config.json"},
		"sentence-transformers/all-MiniLM-L6-v2": {"modules.json", "sentence_bert_config.json", "1_Pooling/config.json"},
	} {
		t.Run(repository, func(t *testing.T) {
			dir := filepath.Join(must(os.UserCacheDir()), "evenpace-test", "safetensors", repository)
			for _, name := range append(others, common...) {
				fetch(t, repository+"/resolve/main/"+name, filepath.Join(dir, name))
			}
			checkAgainstTransformers(t, repository, convertToFile(t, dir, ""), 0.4)
		})
	}
}

// fetch keeps a hub's file between runs. Package testhub would not do here: it
// keeps what an earlier converter made of it.
func fetch(t *testing.T, source, path string) {
	if _, err := os.Stat(path); err == nil {
		return
	}
	response, err := http.Get(cmp.Or(os.Getenv("HF_ENDPOINT"), "https://huggingface.co") + "/" + source)
	if err == nil {
		defer response.Body.Close()
		if response.StatusCode != http.StatusOK {
			err = errors.New(response.Status)
		}
	}
	if err != nil {
		fmt.Fprintf(os.Stderr, "SKIPPED %s: the hub did not give %s: %v\n", t.Name(), source, err)
		t.SkipNow()
	}
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		t.Fatal(err)
	}
	partial := must(os.CreateTemp(filepath.Dir(path), "partial"))
	defer os.Remove(partial.Name())
	_, err = io.Copy(partial, response.Body)
	if err = errors.Join(err, partial.Close()); err == nil {
		err = os.Rename(partial.Name(), path)
	}
	if err != nil {
		t.Fatal(err)
	}
}
