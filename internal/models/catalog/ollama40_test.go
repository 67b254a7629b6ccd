package catalog

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/evenpace/evenpace/internal/infer"
	"github.com/evenpace/evenpace/internal/models/gguf"
)

// newStore writes a store as Ollama 0.40 does.
type newStore struct{ dir string }

func (s newStore) blobPath(digest string) string {
	return filepath.Join(s.dir, "blobs", "sha256-"+digest)
}

func (s newStore) blob(content []byte) string {
	check(os.MkdirAll(filepath.Join(s.dir, "blobs"), 0o755))
	check(os.WriteFile(s.blobPath(hashOf(content)), content, 0o644))
	return hashOf(content)
}

// build stores a manifest that has no name, and is known by its system prompt.
func (s newStore) build(system string, layers ...ollamaLayer) string {
	if layers == nil {
		layers = []ollamaLayer{{kind: "model", content: string(llama("jinja"))}}
	}
	writeOllama(s.dir, "unnamed", "{}", append(layers, ollamaLayer{kind: "system", content: system})...)
	path := filepath.Join(s.dir, "manifests", "unnamed")
	defer os.Remove(path)
	return s.blob(must(os.ReadFile(path)))
}

// list stores a manifest list of "runner digest" pairs.
func (s newStore) list(builds ...string) string {
	var items []string
	for pair := range slices.Chunk(builds, 2) {
		items = append(items, fmt.Sprintf(`{"mediaType":%q,"runner":%q,"digest":"sha256:%s"}`, ManifestType, pair[0], pair[1]))
	}
	return s.blob(fmt.Appendf(nil, `{"schemaVersion":2,"mediaType":%q,"manifests":[%s]}`, ManifestListType, strings.Join(items, ",")))
}

func (s newStore) entry(path string) string {
	path = filepath.Join(s.dir, "manifests-v2", path)
	check(os.MkdirAll(filepath.Dir(path), 0o755))
	os.Remove(path)
	return path
}

func (s newStore) link(path, digest string) {
	check(os.Symlink("../../../../blobs/sha256-"+digest, s.entry(path)))
}

const newLibrary = "ollama.com/library/"

func wantSystem(t *testing.T, c *Catalog, name, want string) Model {
	t.Helper()
	m, err := c.Get(name)
	if err != nil || m.System != want {
		t.Errorf("%s is the build %q, want %q (%v)", name, m.System, want, err)
	}
	return m
}

func TestOllamasNewTree(t *testing.T) {
	s := newStore{t.TempDir()}
	old := func(path, system string) {
		writeOllama(s.dir, path, "{}", ollamaLayer{kind: "model", content: string(llama(""))}, ollamaLayer{kind: "system", content: system})
	}
	digest := s.build("new")
	s.link(newLibrary+"Linked/latest", digest)
	s.link("box%3A5000/team/m/v1", digest)
	check(os.WriteFile(s.entry(newLibrary+"copied/latest"), must(os.ReadFile(s.blobPath(digest))), 0o644))
	s.link(newLibrary+"both/latest", digest)
	old(library+"both/latest", "old")
	s.link(newLibrary+"dangling/latest", hashOf(nil))
	old(library+"dangling/latest", "old")
	s.link(newLibrary+"gone/latest", hashOf(nil))
	s.link(newLibrary+"Linked/.manifest-123", digest)
	old(library+"llamacpp/"+digest, "kept for a downgrade")
	before := snapshot(s.dir)
	c := must(Open(t.TempDir(), s.dir))

	want := []string{"both:latest", "box:5000/team/m:v1", "copied:latest", "dangling:latest", "Linked:latest"}
	if diff := cmp.Diff(want, c.Names()); diff != "" {
		t.Error(diff)
	}
	for _, name := range []string{"linked", "copied", "both", "box:5000/team/m:v1"} {
		if m := wantSystem(t, c, name, "new"); m.Digest != digest || !m.InOllama {
			t.Errorf("%s: %+v", name, m)
		}
	}
	wantSystem(t, c, "dangling", "old")
	wantError(t, c.Remove("linked"), infer.Invalid, "only reads")
	if diff := cmp.Diff(before, snapshot(s.dir)); diff != "" {
		t.Errorf("Ollama's store changed:\n%s", diff)
	}

	// Ollama changes its store while a server runs.
	s.link(newLibrary+"dangling/latest", digest)
	wantSystem(t, c, "dangling", "new")
	s.link(newLibrary+"both/latest", s.build("newer"))
	wantSystem(t, c, "both", "newer")
}

func TestManifestListsInOllamasStore(t *testing.T) {
	s := newStore{t.TempDir()}
	c := must(Open(t.TempDir(), s.dir))
	stock, legacy := s.build("stock"), s.build("legacy")
	mlx := s.build("mlx", ollamaLayer{kind: "tensor", content: "x"})
	stockText := must(os.ReadFile(s.blobPath(stock)))

	s.link(newLibrary+"m/latest", s.list("mlx", mlx, "ggml", legacy, " LlamaCpp", stock))
	check(os.Remove(s.blobPath(stock)))
	wantSystem(t, c, "m", "legacy")
	s.blob(stockText)
	if m := wantSystem(t, c, "m", "stock"); m.Digest != stock {
		t.Errorf("the id is %s, and Ollama shows the build's, %s", m.Digest, stock)
	}

	inline := strings.Replace(string(stockText), "{", `{"runner":"llamacpp",`, 1)
	s.link(newLibrary+"inline/latest", s.blob(fmt.Appendf(nil, `{"mediaType":%q,"manifests":[%s]}`, ManifestListType, inline)))
	wantSystem(t, c, "inline", "stock")

	check(os.WriteFile(s.blobPath(hashOf([]byte("other"))), stockText, 0o644))
	for list, want := range map[string]infer.Error{
		s.list("mlx", mlx, "llamacpp", hashOf(nil)): {Kind: infer.NotFound, Message: "GGUF build, which is not here"},
		s.list("mlx", mlx):                          {Kind: infer.Unsupported, Message: "MLX"},
		s.list("npu", stock):                        {Kind: infer.Unsupported, Message: `"npu"`},
		s.list("llamacpp", "../../x"):               {Kind: infer.Internal, Message: "has a build with digest"},
		s.list("llamacpp", hashOf([]byte("other"))): {Kind: infer.Internal, Message: "does not match its checksum"},
	} {
		s.link(newLibrary+"bad/latest", list)
		_, err := c.Get("bad")
		wantError(t, err, want.Kind, want.Message)
	}
}

// Ollama 0.40 records an imported file's name where it records a parent model's.
func TestAnImportedFileIsNoParent(t *testing.T) {
	s := newStore{t.TempDir()}
	c := must(Open(t.TempDir(), s.dir))
	for from, parent := range map[string]string{"model.gguf": "", "q4/model.gguf": "", "base:latest": "base:latest"} {
		s.link(newLibrary+"m/latest", s.build("", ollamaLayer{"model", string(llama("jinja")), from}))
		if got := must(c.Get("m")).Parent; got != parent {
			t.Errorf("from %q: the parent is %q", from, got)
		}
	}
}

func TestOllamasOwnLayouts(t *testing.T) {
	c := must(Open(t.TempDir(), ""))
	for _, test := range []struct {
		architecture  string
		ollama, stock gguf.Metadata
	}{
		{"gemma4", gguf.Metadata{"tokenizer.ggml.model": "llama"}, gguf.Metadata{"tokenizer.ggml.model": "gemma4"}},
		{"mistral3", gguf.Metadata{".rope.scaling.beta_fast": float32(32)}, gguf.Metadata{".rope.scaling.yarn_beta_fast": float32(32)}},
		{"qwen35", gguf.Metadata{".rope.mrope_interleaved": true}, nil},
		{"qwen3vl", nil, gguf.Metadata{".rope.dimension_sections": []int32{24, 20, 20, 0}}},
		{"laguna", gguf.Metadata{".rope.swa.freq_base": float32(1e4)}, nil},
	} {
		if must(createFrom(c, "m", headerOf(test.architecture, test.ollama))).NeedsOllamaEngine == "" {
			t.Errorf("Ollama's %s is not recognised", test.architecture)
		}
		if got := must(createFrom(c, "m", headerOf(test.architecture, test.stock))).NeedsOllamaEngine; got != "" {
			t.Errorf("a standard %s: %s", test.architecture, got)
		}
	}
}
