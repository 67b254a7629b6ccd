package pull

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/evenpace/evenpace/internal/models/catalog"
	"github.com/evenpace/evenpace/internal/testkit/testengine"
	"github.com/evenpace/evenpace/internal/testkit/testmodel"
)

// llama.cpp's own tool makes the shards, and must find them again in the store.
func TestPullShards(t *testing.T) {
	engine := testengine.Build(t)
	tool := strings.Replace(filepath.Base(engine.Path), "server", "gguf-split", 1)
	tool, err := exec.LookPath(filepath.Join(filepath.Dir(engine.Path), tool))
	if err != nil {
		t.Skipf("this build of llama.cpp cannot make shards: %v", err)
	}
	split := func(args ...string) {
		cmd := exec.CommandContext(t.Context(), tool, args...)
		cmd.Env = append(os.Environ(), engine.Env...)
		if output, err := cmd.CombinedOutput(); err != nil {
			t.Fatalf("%v\n%s", err, output)
		}
	}
	whole := testmodel.Path(t, testmodel.Llama)
	dir := t.TempDir()
	split("--split", "--no-tensor-first-split", "--split-max-tensors", "12", whole, filepath.Join(dir, "m-Q8_0"))
	files := map[string][]byte{}
	for _, f := range listFolder(dir) {
		files["Q8_0/"+f.path] = must(os.ReadFile(f.copies[0]))
	}
	newHub(t, files, "")
	home := t.TempDir()
	p := newPuller(home)
	m := must(p.Pull(t.Context(), repoName+":Q8_0", nil))
	wantStored(t, home, 3)
	split("--merge", m.Weights, filepath.Join(t.TempDir(), "merged.gguf"))

	local := func(name, path string) catalog.Model {
		return must(p.CreateLocal(t.Context(), name, catalog.Modelfile{From: []string{path}}, dir, "", nil))
	}
	if single := local("single", whole); m.Header != single.Header {
		t.Errorf("the shards have %+v, and the whole file %+v", m.Header, single.Header)
	}
	if same := local("same", "m-Q8_0-00002-of-00003.gguf"); same.FilesDigest != m.FilesDigest {
		t.Error("one local shard did not bring the others")
	}
	for _, name := range p.catalog.Names() {
		check(p.catalog.Remove(name))
	}
	wantStored(t, home, 0)
	if _, err := os.Stat(m.Weights); err == nil {
		t.Error("the links to the shards still hold their space")
	}
}
