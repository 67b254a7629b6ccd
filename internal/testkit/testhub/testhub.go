// Package testhub gives tests real models from Hugging Face.
package testhub

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/evenpace/evenpace/internal/models/catalog"
	"github.com/evenpace/evenpace/internal/models/convert"
	"github.com/evenpace/evenpace/internal/models/pull"
)

// Small models that the tests use.
const (
	Chat     = "hf.co/HuggingFaceTB/SmolLM2-135M-Instruct"
	Embedder = "hf.co/sentence-transformers/all-MiniLM-L6-v2"
)

// Agent thinks and calls tools. It is a download of 6 GB, so only scripts use it.
const Agent = "hf.co/HuggingFaceTB/SmolLM3-3B"

// Fetch returns a model, pulling it into a store in the user's cache folder if
// no earlier run did. Its file, Weights, is shared: do not modify it.
func Fetch(ctx context.Context, name string) (catalog.Model, error) {
	if cacheErr != nil {
		return catalog.Model{}, cacheErr
	}
	// A store for each version of the converter, so that no test runs on what an earlier one made.
	models, err := catalog.Open(filepath.Join(cache, "evenpace-test", fmt.Sprint("hub-", convert.Version)), "")
	if err != nil {
		return catalog.Model{}, err
	}
	if model, err := models.Get(name); err == nil {
		return model, nil
	}
	return pull.New(models).Pull(ctx, name, nil)
}

// Model is Fetch for a test, which is skipped only if the hub cannot be reached
// or refuses the model.
func Model(t testing.TB, name string) catalog.Model {
	t.Helper()
	model, err := Fetch(t.Context(), name)
	if errors.Is(err, pull.ErrUnavailable) {
		fmt.Fprintf(os.Stderr, "SKIPPED %s, which needs %s: %v\n", t.Name(), name, err)
		t.Skipf("the hub did not give %s: %v", name, err)
	} else if err != nil {
		t.Fatal(err)
	}
	return model
}

// Read at start, before a test can point HOME elsewhere.
var cache, cacheErr = os.UserCacheDir()
