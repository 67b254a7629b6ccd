package testshape

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/evenpace/evenpace/internal/models/gguf"
)

// Path writes a shape into the test's temporary directory and returns its path.
func (s Shape) Path(t testing.TB) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), s.Name+".gguf")
	if err := s.Write(path); err != nil {
		t.Fatal(err)
	}
	return path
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
