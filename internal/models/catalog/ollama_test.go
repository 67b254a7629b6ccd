package catalog

import (
	"encoding/json"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/evenpace/evenpace/internal/infer"
)

type ollamaLayer struct{ kind, content, from string }

// writeOllama adds a model to an Ollama store, and returns its manifest's digest.
func writeOllama(dir, path, config string, layers ...ollamaLayer) string {
	write := func(path string, content []byte) {
		check(os.MkdirAll(filepath.Dir(path), 0o755))
		check(os.WriteFile(path, content, 0o644))
	}
	store := func(l ollamaLayer) Layer {
		sum := hashOf([]byte(l.content))
		write(filepath.Join(dir, "blobs", "sha256-"+sum), []byte(l.content))
		return Layer{"application/vnd.ollama.image." + l.kind, "sha256:" + sum, int64(len(l.content)), l.from}
	}
	manifest := Manifest{SchemaVersion: 2, Config: store(ollamaLayer{content: config})}
	for _, layer := range layers {
		manifest.Layers = append(manifest.Layers, store(layer))
	}
	data := must(json.Marshal(manifest))
	write(filepath.Join(dir, "manifests", path), data)
	return hashOf(data)
}

const library = "registry.ollama.ai/library/"

func snapshot(dir string) (files []string) {
	check(filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
		info := must(entry.Info())
		files = append(files, fmt.Sprint(path, info.Size(), info.Mode(), info.ModTime()))
		return err
	}))
	return files
}

func TestOllamaStoreIsReadInPlace(t *testing.T) {
	dir := t.TempDir()
	digest := writeOllama(dir, library+"Llava/7B", "{}",
		ollamaLayer{kind: "model", content: string(llama(""))},
		ollamaLayer{kind: "projector", content: string(projector)},
		ollamaLayer{kind: "adapter", content: string(adapter)},
		ollamaLayer{kind: "template", content: "{{ .Tools }}{{ .Think }}"},
		ollamaLayer{kind: "system", content: "Be brief."},
		ollamaLayer{kind: "license", content: "MIT"},
		ollamaLayer{kind: "params", content: `{"stop":["</s>"],"num_ctx":4096}`},
		ollamaLayer{kind: "messages", content: `[{"role":"user","content":"Hello"}]`})
	writeOllama(dir, "huggingface.co/owner/repo/Q4_0", "{}", ollamaLayer{kind: "model", content: string(llama("hub"))})
	writeOllama(dir, library+"big/cloud", `{"remote_host":"https://ollama.com"}`)
	writeOllama(dir, library+"mac/mlx", "{}", ollamaLayer{kind: "tensor", content: "x"})
	before := snapshot(dir)
	c := must(Open(t.TempDir(), dir))

	m := must(c.Get("llava:7b"))
	if m.Name != "Llava:7B" || m.Digest != digest || !m.InOllama || filepath.Dir(m.Weights) != filepath.Join(dir, "blobs") ||
		m.System != "Be brief." || *m.Options.ContextLimit != 4096 || m.Options.Stop[0] != "</s>" || m.License[0] != "MIT" ||
		m.Messages[0].Content != "Hello" || len(m.Adapters) != 1 || !m.UseTemplate ||
		!slices.Equal(m.Capabilities, []Capability{Completion, Vision, Tools, Thinking}) {
		t.Errorf("got %+v", m)
	}
	must(c.Get("hf.co/owner/repo:q4_0"))
	_, err := c.Get("big:cloud")
	wantError(t, err, infer.Unsupported, "cloud")
	_, err = c.Get("mac:mlx")
	wantError(t, err, infer.Unsupported, "MLX")
	if n := len(must(c.List())); n != 2 {
		t.Errorf("List has %d models, want 2", n)
	}

	wantError(t, c.Remove("llava:7b"), infer.Invalid, "only reads")
	must(c.Create("llava:7b", Spec{From: "llava:7b", System: "Mine."}))
	if m := must(c.Get("llava:7b")); m.System != "Mine." || len(must(c.List())) != 2 {
		t.Errorf("our model does not hide Ollama's: %+v", m)
	}
	check(c.Remove("llava:7b"))
	if m := must(c.Get("llava:7b")); m.System != "Be brief." {
		t.Errorf("Ollama's model is not back: %+v", m)
	}
	check(c.Copy("llava:7b", "kept"))
	if diff := cmp.Diff(before, snapshot(dir)); diff != "" {
		t.Errorf("Ollama's store changed:\n%s", diff)
	}

	check(os.RemoveAll(dir))
	if all := must(c.List()); len(all) != 1 || !exists(all[0].Weights) {
		t.Errorf("the copy did not outlive Ollama's store: %+v", all)
	}
}

func TestOllamasModelOutlivesOurCopy(t *testing.T) {
	dir := t.TempDir()
	writeOllama(dir, library+"m/latest", "{}", ollamaLayer{kind: "model", content: string(llama(""))})
	c := must(Open(t.TempDir(), dir))
	must(createFrom(c, "ours", llama("")))
	must(c.Get("m"))
	check(c.Remove("ours"))
	if path := must(c.Get("m")).Weights; !exists(path) {
		t.Errorf("the model still points at %s", path)
	}
}

func TestHomeIsNeverOllamas(t *testing.T) {
	home := t.TempDir()
	writeOllama(filepath.Join(home, "models"), library+"m/latest", "{}")
	_, err := Open(home, "")
	wantError(t, err, infer.Internal, "is an Ollama store")
}

func FuzzParseManifest(f *testing.F) {
	f.Add(fmt.Appendf(nil, `{"schemaVersion":2,"layers":[{"mediaType":"application/vnd.ollama.image.model","digest":"sha256:%s"}]}`, hashOf(nil)))
	f.Add([]byte(`{"schemaVersion":2,"layers":[{"mediaType":"application/vnd.ollama.image.model","digest":"../x"}]}`))
	f.Fuzz(func(t *testing.T, data []byte) {
		m, _ := ParseManifest(data)
		for _, layer := range m.Files() {
			if CheckDigest(layer.Digest) != nil || layer.Size < 0 {
				t.Errorf("accepted %+v", layer)
			}
		}
	})
}
