package catalog

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/evenpace/evenpace/internal/config"
	"github.com/evenpace/evenpace/internal/infer"
	"github.com/evenpace/evenpace/internal/models/gguf"
)

func must[T any](value T, err error) T {
	check(err)
	return value
}

func check(err error) {
	if err != nil {
		panic(err)
	}
}

// tinyGGUF is a header with the given keys, and a few bytes for each tensor.
func tinyGGUF(keys gguf.Metadata, tensorNames ...string) []byte {
	var tensors []gguf.Tensor
	for _, name := range append(tensorNames, "token_embd.weight") {
		tensors = append(tensors, gguf.Tensor{Name: name, Shape: []int{4, 2}, Values: func(emit func([]float32) error) error {
			return emit(make([]float32, 8))
		}})
	}
	var file bytes.Buffer
	check(gguf.Write(&file, keys, tensors))
	return file.Bytes()
}

func llama(jinja string) []byte {
	return tinyGGUF(gguf.Metadata{"general.architecture": "llama", "tokenizer.chat_template": jinja})
}

var (
	projector = tinyGGUF(gguf.Metadata{"general.architecture": "clip", "clip.projector_type": "mlp"})
	adapter   = tinyGGUF(gguf.Metadata{"general.architecture": "llama", "general.type": "adapter"})
)

func put(c *Catalog, content []byte) string {
	digest := "sha256:" + hashOf(content)
	check(c.PutBlob(digest, bytes.NewReader(content)))
	return digest
}

func createFrom(c *Catalog, name string, content []byte) (Model, error) {
	return c.Create(name, Spec{Files: map[string]string{"model.gguf": put(c, content)}})
}

func wantError(t *testing.T, err error, kind infer.Kind, text string) {
	t.Helper()
	if err == nil || infer.AsError(err).Kind != kind || !strings.Contains(err.Error(), text) {
		t.Errorf("got error %v, want one of kind %d with %q", err, kind, text)
	}
}

func countFiles(c *Catalog, dir string) int { return len(must(os.ReadDir(filepath.Join(c.dir, dir)))) }

func TestParseName(t *testing.T) {
	for text, want := range map[string]string{
		"llama3.2":                                "llama3.2:latest",
		"registry.ollama.ai/library/Qwen3:4b":     "Qwen3:4b",
		"https://ollama.com/library/qwen3":        "qwen3:latest",
		"someone/tuned:v1":                        "someone/tuned:v1",
		"https://huggingface.co/Qwen/Q-GGUF:Q4_0": "hf.co/Qwen/Q-GGUF:Q4_0",
		"localhost:5000/library/m":                "localhost:5000/library/m:latest",
		"../x":                                    "",
		"/etc/passwd":                             "",
		`C:\models\x.gguf`:                        "",
		"a/b/c/d":                                 "",
		"a/../b":                                  "",
		"m:":                                      "",
		"m:a:b":                                   "",
		"-m":                                      "",
		"two words":                               "",
		"m\n":                                     "",
		"hf.co/only-a-model":                      "",
		"m:" + strings.Repeat("t", maxPart+1):     "",
	} {
		name, err := ParseName(text)
		if got := name.String(); (err == nil) != (want != "") || err == nil && got != want {
			t.Errorf("ParseName(%q) = %q, %v; want %q", text, got, err, want)
		}
	}
}

func TestGetSeesAnotherProcess(t *testing.T) {
	home := t.TempDir()
	server, command := must(Open(home, "")), must(Open(home, ""))
	_, err := server.Get("mine")
	wantError(t, err, infer.NotFound, "model 'mine' not found: get it with `evenpace pull mine`")

	// The records are the same size, and written within one tick of the clock.
	for i := range 20 {
		jinja := fmt.Sprintf("version %02d", i)
		must(createFrom(command, "Mine", llama(jinja)))
		if m := must(server.Get("mINE:latest")); m.Header.ChatTemplate != jinja || m.Name != "Mine:latest" {
			t.Fatalf("got %s with %q, want Mine:latest with %q", m.Name, m.Header.ChatTemplate, jinja)
		}
	}
	if n := countFiles(server, blobsDir); n != 1 {
		t.Errorf("%d blobs after replacing one model, want 1", n)
	}
	_, err = server.Get("mine:7b")
	wantError(t, err, infer.NotFound, "did you mean Mine:latest?")
	_, err = server.Get("mne")
	wantError(t, err, infer.NotFound, "did you mean Mine:latest?")
	_, err = server.Get("mars")
	wantError(t, err, infer.NotFound, "not found: get it with")

	check(command.Remove("MINE"))
	_, err = server.Get("mine")
	wantError(t, err, infer.NotFound, "not found")
	wantError(t, command.Remove("mine"), infer.NotFound, "not found")
}

func TestANameIsNeverAPath(t *testing.T) {
	t.Chdir(t.TempDir())
	check(os.WriteFile("model.gguf", llama(""), 0o644))
	c := must(Open("home", ""))
	for _, path := range []string{"model.gguf", "./model.gguf", must(filepath.Abs("model.gguf"))} {
		_, err := c.Get(path)
		wantError(t, err, infer.NotFound, "a name is never a path")
		_, err = c.Create("copy", Spec{From: path})
		wantError(t, err, infer.NotFound, "a name is never a path")
	}
	if c.HasBlob("../version") {
		t.Error("a path was taken for a digest")
	}
}

func TestCreateBuildsOnAModel(t *testing.T) {
	c := must(Open(t.TempDir(), ""))
	base := must(c.Create("base", Spec{
		Files:      map[string]string{"z.gguf": put(c, llama("{{ tools }}")), "a.gguf": put(c, projector)},
		System:     "Be brief.",
		License:    []string{"one"},
		Parameters: map[string]json.RawMessage{"temperature": []byte("0.2"), "stop": []byte(`["a"]`)},
	}))
	if want := []Capability{Completion, Vision, Tools}; !slices.Equal(base.Capabilities, want) {
		t.Errorf("capabilities %v, want %v", base.Capabilities, want)
	}
	child := must(c.Create("child", Spec{
		From: "base", Template: "{{ .Prompt }}{{ .Suffix }}", License: []string{"two"},
		Parameters: map[string]json.RawMessage{"stop": []byte(`["b"]`)},
	}))
	if child.System != "Be brief." || *child.Options.Temperature != 0.2 || !slices.Equal(child.Options.Stop, []string{"b"}) ||
		len(child.License) != 2 || child.Parent != "base:latest" || !child.UseTemplate ||
		child.FilesDigest != base.FilesDigest || child.Digest == base.Digest ||
		!slices.Equal(child.Capabilities, []Capability{Completion, Vision, Insert}) {
		t.Errorf("child: %+v", child)
	}
	tuned := must(c.Create("tuned", Spec{From: "child", Adapters: map[string]string{"lora.gguf": put(c, adapter)}}))
	if len(tuned.Adapters) != 1 || tuned.FilesDigest == base.FilesDigest {
		t.Errorf("tuned: %+v", tuned)
	}
	if diff := cmp.Diff(base, must(c.Get("base"))); diff != "" {
		t.Errorf("the base changed:\n%s", diff)
	}

	check(c.Copy("base", "twin"))
	if twin := must(c.Get("twin")); twin.Digest != base.Digest || twin.Name != "twin:latest" {
		t.Errorf("twin: %+v", twin)
	}
	for _, step := range []struct {
		name  string
		blobs int
	}{{"base", 3}, {"tuned", 2}, {"child", 2}, {"twin", 0}} {
		check(c.Remove(step.name))
		if n := countFiles(c, blobsDir); n != step.blobs {
			t.Errorf("%d blobs after removing %s, want %d", n, step.name, step.blobs)
		}
	}
}

func TestCreateRefusesAndKeepsTheOldModel(t *testing.T) {
	c := must(Open(t.TempDir(), ""))
	before := must(createFrom(c, "m", llama("")))
	files := func(contents ...[]byte) map[string]string {
		all := map[string]string{}
		for i, content := range contents {
			all[fmt.Sprint(i, ".gguf")] = put(c, content)
		}
		return all
	}
	for want, spec := range map[string]Spec{
		"neither 'from' or 'files'": {},
		"has not been uploaded":     {Files: map[string]string{"a.gguf": "sha256:" + hashOf(nil)}},
		"invalid digest":            {Files: map[string]string{"a.gguf": "../../version"}},
		"Git LFS pointer":           {Files: files([]byte("version https://git-lfs.github.com/spec/v1\n"))},
		"damaged, incomplete":       {Files: files(llama("x")[:len(llama("x"))-20])},
		"no GGUF weights":           {Files: files(projector)},
		"a second model":            {Files: files(llama("a"), llama("b"))},
		"only 1 were given":         {Files: files(tinyGGUF(gguf.Metadata{"general.architecture": "llama", "split.count": uint32(2)}))},
		"not a LoRA adapter":        {From: "m", Adapters: files(llama("a"))},
		"not a Go template":         {From: "m", Template: "{{ if }"},
		"no place for a prompt":     {From: "m", Template: "chatml"},
		`"top_k" must be a number`:  {From: "m", Parameters: map[string]json.RawMessage{"top_k": []byte(`"x"`)}},
		"the role must be":          {From: "m", Messages: []infer.Message{{Role: "robot"}}},
	} {
		_, err := c.Create("m", spec)
		wantError(t, err, infer.Invalid, want)
	}
	if after := must(c.Get("m")); after.Digest != before.Digest {
		t.Error("a refused create changed the model")
	}
}

func TestPutBlobKeepsNothingWrong(t *testing.T) {
	c := must(Open(t.TempDir(), ""))
	digest := "sha256:" + hashOf([]byte("whole"))
	wantError(t, c.PutBlob(digest, strings.NewReader("who")), infer.Invalid, "digest mismatch")
	if c.HasBlob(digest) || countFiles(c, blobsDir)+countFiles(c, scratchDir) != 0 {
		t.Error("a wrong upload left a file")
	}
	check(c.PutBlob(digest, strings.NewReader("whole")))
	if !c.HasBlob(digest) {
		t.Error("the upload is missing")
	}
}

func TestExternalNames(t *testing.T) {
	c := must(Open(t.TempDir(), ""))
	must(createFrom(c, "big", llama("")))
	check(c.Configure(config.Settings{Models: map[string]config.ExternalModel{"Big": {}}}))
	if all := must(c.List()); len(all) != 1 || !all[0].External || all[0].ExternalKey != "Big" || !all[0].Can(Embedding) {
		t.Errorf("List: %+v", all)
	}
	wantError(t, c.Remove("big"), infer.Invalid, "config.yaml")
	wantError(t, c.Copy("big", "other"), infer.Invalid, "config.yaml")
	wantError(t, c.Configure(config.Settings{Models: map[string]config.ExternalModel{"a": {}, "A:latest": {}}}), infer.Internal, "the same name")
}

func TestDamageIsReportedAndContained(t *testing.T) {
	c := must(Open(t.TempDir(), ""))
	must(createFrom(c, "good", llama("good")))
	check(os.Truncate(must(createFrom(c, "cut", llama("cut"))).Weights, 10))
	must(createFrom(c, "garbled", llama("garbled")))
	check(os.WriteFile(c.recordPath(must(ParseName("garbled"))), []byte(`{"name":`), 0o644))

	models, unusable, err := c.Survey()
	if err != nil || len(models) != 1 || len(unusable) != 2 {
		t.Fatalf("Survey: %d models, %v, %v", len(models), unusable, err)
	}
	_, err = c.Get("cut")
	wantError(t, err, infer.Internal, "has 10 bytes")
	_, err = c.Get("garbled")
	wantError(t, err, infer.Internal, "is damaged")
	check(c.Remove("garbled"))
	must(createFrom(c, "cut", llama("cut")))
	if n := len(must(c.List())); n != 2 {
		t.Errorf("%d models after mending, want 2", n)
	}
}

func TestSweep(t *testing.T) {
	c := must(Open(t.TempDir(), ""))
	used := must(createFrom(c, "m", llama(""))).Weights
	fresh := put(c, []byte("fresh"))
	obsolete := put(c, []byte("spent"))
	stale := put(c, []byte("stale"))
	leftovers := []string{c.ownBlob(stale), c.PartialPath("old"), filepath.Join(c.dir, scratchDir, "killed")}
	for _, path := range append(leftovers[1:], c.PartialPath("new")) {
		check(os.WriteFile(path, []byte("x"), 0o644))
	}
	old := time.Now().Add(-keepUnused - time.Hour)
	for _, path := range []string{used, leftovers[0], leftovers[1]} {
		check(os.Chtimes(path, old, old))
	}
	leftovers = append(leftovers, c.ownBlob(obsolete))

	_, done, err := c.Scratch()
	check(err)
	check(c.Sweep(obsolete, filepath.Base(used)))
	if slices.ContainsFunc(leftovers, func(path string) bool { return !exists(path) }) {
		t.Error("files were deleted under work in progress")
	}
	done()
	check(c.Sweep())
	if i := slices.IndexFunc(leftovers, exists); i >= 0 {
		t.Errorf("%s was left", leftovers[i])
	}
	if !exists(used) || !c.HasBlob(fresh) || !exists(c.PartialPath("new")) {
		t.Error("a file that is still wanted was deleted")
	}
}

// Each Catalog has its own locks and caches, as a process would.
func TestManyWritersOnOneHome(t *testing.T) {
	home := t.TempDir()
	var writers sync.WaitGroup
	for i := range 4 {
		writers.Go(func() {
			c := must(Open(home, ""))
			own := fmt.Sprint("own", i)
			for round := range 10 {
				content := llama(fmt.Sprint(i, round))
				must(createFrom(c, own, content))
				check(c.Copy(own, "shared"))
				if m := must(c.Get(own)); !bytes.Equal(must(os.ReadFile(m.Weights)), content) {
					t.Errorf("%s has another's weights", own)
				}
				must(c.Get("shared"))
				check(c.Remove(own))
			}
		})
	}
	writers.Wait()
	c := must(Open(home, ""))
	if names := c.Names(); len(names) != 1 || countFiles(c, blobsDir) != 1 {
		t.Errorf("left %v and %d blobs, want one of each", names, countFiles(c, blobsDir))
	}
}

// testdata/home-v1 was written by the first release. Never write it again.
func TestOpensTheFirstFormat(t *testing.T) {
	home := t.TempDir()
	check(os.CopyFS(home, os.DirFS("testdata/home-v1")))
	c := must(Open(home, ""))
	m := must(c.Get("team/sample:v1"))
	if m.Name != "Team/Sample:v1" || m.System != "Be brief." || *m.Options.Temperature != 0.25 || m.Parent != "base:latest" ||
		!m.UseTemplate || m.Template != "Q: {{ .Prompt }}" || len(m.Messages) != 1 || m.License[0] != "MIT" || m.Source != "sample" ||
		m.Projector == "" || len(m.Adapters) != 1 || m.Header.Architecture != "llama" {
		t.Errorf("got %+v", m)
	}

	check(os.WriteFile(filepath.Join(c.dir, "version"), []byte("2\n"), 0o644))
	_, err := Open(home, "")
	wantError(t, err, infer.Internal, "has format 2, and this release reads format 1: upgrade")
}

func BenchmarkGet(b *testing.B) {
	c := must(Open(b.TempDir(), ""))
	digest := must(c.WriteBlob(func(w io.Writer) error { _, err := w.Write(llama("")); return err }))
	const name = "hf.co/Qwen/Qwen3-4B-GGUF:Q4_K_M"
	must(c.Create(name, Spec{Files: map[string]string{"m.gguf": digest}}))
	for b.Loop() {
		must(c.Get(name))
	}
}
