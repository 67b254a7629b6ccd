package testshape

import (
	"crypto/sha256"
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/evenpace/evenpace/internal/models/catalog"
	"github.com/evenpace/evenpace/internal/models/gguf"
)

// Model returns the shape as a catalog describes it, from a store of its own.
func (s Shape) Model(t testing.TB) catalog.Model {
	t.Helper()
	model, err := s.register(t.TempDir())
	if err != nil {
		t.Fatal(err)
	}
	return model
}

func (s Shape) register(home string) (catalog.Model, error) {
	store, err := catalog.Open(home, "")
	if err != nil {
		return catalog.Model{}, err
	}
	path := filepath.Join(home, s.Name+".gguf")
	if err := s.Write(path); err != nil {
		return catalog.Model{}, err
	}
	digest := fmt.Sprintf("sha256:%x", sha256.Sum256([]byte(s.Name))) // of the name, so as not to read the file
	if err := store.AdoptBlob(digest, path); err != nil {
		return catalog.Model{}, err
	}
	return store.Create(s.Name, catalog.Spec{Files: map[string]string{"model.gguf": digest}})
}

// Write writes the header, and leaves the rest of the file a hole.
func (s Shape) Write(path string) error {
	const q4KM = 15
	f := &file{Shape: s, keys: gguf.Metadata{
		"general.architecture": s.Architecture, "general.file_type": uint32(q4KM), "tokenizer.ggml.model": "none",
	}}
	f.model()
	header, size, err := gguf.Header(f.keys, f.tensors)
	if err != nil {
		return err
	}
	if err := os.WriteFile(path, header, 0o644); err != nil {
		return err
	}
	return os.Truncate(path, size)
}

// file is a header being put together.
type file struct {
	Shape
	keys    gguf.Metadata
	tensors []gguf.Tensor
}

// set stores a key under the architecture's prefix.
func (f *file) set(key string, value any) {
	if n, ok := value.(int); ok {
		value = uint32(n)
	}
	f.keys[f.Architecture+"."+key] = value
}

func (f *file) add(name string, kind gguf.Type, shape ...int) {
	if shape[0]%kind.BlockLen() != 0 {
		kind = gguf.Q8
	}
	f.tensors = append(f.tensors, gguf.Tensor{Name: name, Type: kind, Shape: shape})
}

func (f *file) matrix(name string, kind gguf.Type, shape ...int) {
	f.add(name+".weight", kind, shape...)
}

func (f *file) vector(name string, length int) { f.add(name+".weight", gguf.F32, length) }
