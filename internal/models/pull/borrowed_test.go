package pull

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/evenpace/evenpace/internal/models/catalog"
)

// Nobody can make a hard link to another disk.
func TestAModelOutlivesOllamasStoreOnAnotherDisk(t *testing.T) {
	ollama, err := os.MkdirTemp("/dev/shm", "evenpace-test")
	if err != nil {
		t.Skip("there is no second file system:", err)
	}
	defer os.RemoveAll(ollama)
	writeFolder(ollama, map[string][]byte{
		"blobs/sha256-" + sumOf(weights): weights,
		"manifests/registry.ollama.ai/library/m/latest": fmt.Appendf(nil,
			`{"schemaVersion":2,"layers":[{"mediaType":"application/vnd.ollama.image.model","digest":"sha256:%s","size":%d}]}`, sumOf(weights), len(weights)),
	})
	if os.Link(filepath.Join(ollama, "blobs", "sha256-"+sumOf(weights)), filepath.Join(t.TempDir(), "link")) == nil {
		t.Skip("there is no second file system")
	}
	open := func() *Puller { return New(must(catalog.Open(t.TempDir(), ollama))) }
	copied := open()
	created := open()
	full := open()
	must(copied.Copy(t.Context(), "m", "mine", nil))
	must(created.Create(t.Context(), "mine", catalog.Spec{From: "m"}, "", nil))

	full.freeSpace = func(string) (uint64, error) { return 1, nil }
	var statuses string
	m := must(full.Copy(t.Context(), "m", "mine", func(e Event) { statuses += e.Status }))
	wantContent(t, m.Weights, weights)
	if !strings.Contains(statuses, "works only while Ollama keeps") {
		t.Errorf("statuses: %s", statuses)
	}

	check(os.RemoveAll(ollama))
	for _, p := range []*Puller{copied, created} {
		wantContent(t, must(p.catalog.Get("mine")).Weights, weights)
	}
}
