package main

import (
	"crypto/sha256"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// model is one copy of the model file.
type model struct {
	name, path string
	digest     string // SHA-256, in hex
}

func modelName(i int) string { return fmt.Sprintf("model-%02d", i) }

// copies makes n models of the one file. Each differs in the low bits of one
// weight, or a server would see the same digest and never swap.
func (b *bench) copies(n int) ([]model, error) {
	info, err := os.Stat(b.model)
	if err != nil {
		return nil, err
	}
	folder := filepath.Join(b.dir, fmt.Sprintf("models-%d-%d", info.Size(), info.ModTime().Unix()))
	if err := os.MkdirAll(folder, 0o755); err != nil {
		return nil, err
	}
	models := make([]model, n)
	for i := range models {
		m := &models[i]
		m.name = modelName(i)
		found, _ := filepath.Glob(filepath.Join(folder, m.name+".*.gguf"))
		if len(found) > 0 {
			m.path = found[0]
		} else {
			m.path, err = b.copy(folder, i)
			if err != nil {
				return nil, err
			}
		}
		m.digest = strings.Split(filepath.Base(m.path), ".")[1]
	}
	return models, nil
}

func (b *bench) copy(folder string, i int) (string, error) {
	content, err := os.ReadFile(b.model)
	if err != nil {
		return "", err
	}
	if len(content) < 1024 || !slices.Equal(content[:4], []byte("GGUF")) {
		return "", fmt.Errorf("%s is not a GGUF file", b.model)
	}
	// In the last tensor, before any padding; an even offset is a number's low byte.
	content[(len(content)-64)&^3] ^= byte(i)
	partial, err := os.CreateTemp(folder, "partial")
	if err != nil {
		return "", err
	}
	defer partial.Close()
	if _, err := partial.Write(content); err != nil {
		return "", err
	}
	// Otherwise the disk would be busy with it during a measurement.
	if err := partial.Sync(); err != nil {
		return "", err
	}
	path := filepath.Join(folder, fmt.Sprintf("%s.%x.gguf", modelName(i), sha256.Sum256(content)))
	return path, os.Rename(partial.Name(), path)
}
