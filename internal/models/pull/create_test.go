package pull

import (
	"bytes"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/evenpace/evenpace/internal/infer"
	"github.com/evenpace/evenpace/internal/models/catalog"
)

func TestCreateLocal(t *testing.T) {
	second := ggufOf("llama", "second")
	dir := writeFolder(t.TempDir(), map[string][]byte{
		"m.gguf": weights, "seeing/m.gguf": weights, "seeing/mmproj.gguf": ggufOf("clip", "v"),
		"two/m-Q4_0.gguf": weights, "two/m-Q8_0.gguf": weights, "page.gguf": []byte("<html>"), "plain/notes.txt": nil,
		"half-00001-of-00002.gguf": second,
	})
	writeFolder(filepath.Join(dir, "checkpoint"), safetensorsFolder())
	home := t.TempDir()
	p := newPuller(home)
	create := func(name, text, quant string) (catalog.Model, error) {
		return p.CreateLocal(t.Context(), name, must(catalog.ParseModelfile([]byte(text))), dir, quant, nil)
	}

	plain := must(create("plain", "FROM m.gguf\nSYSTEM Hi\nPARAMETER top_k 3", ""))
	check(os.WriteFile(filepath.Join(dir, "m.gguf"), second, 0o644))
	wantContent(t, plain.Weights, weights)
	if m := must(create("again", plain.Modelfile(), "")); m.Digest != plain.Digest {
		t.Errorf("the printed Modelfile gave another model: %+v", m)
	}
	// The folder of that name holds no model.
	if m := must(create("child", "FROM plain", "")); m.System != "Hi" {
		t.Errorf("child: %+v", m)
	}
	if m := must(create("seeing", "FROM ./seeing", "")); !m.Can(catalog.Vision) {
		t.Errorf("seeing: %+v", m)
	}
	if h := must(create("converted", "FROM checkpoint", "f16")).Header; h.Architecture != "qwen3" || h.Quantization != "F16" {
		t.Errorf("converted: %+v", h)
	}

	for text, want := range map[string]string{
		"FROM typo.gguf":                   "there is no file or folder",
		"FROM page.gguf":                   "a web page",
		"FROM two":                         "holds 2 models (Q4_0, Q8_0)",
		"FROM ./plain":                     "neither GGUF nor safetensors",
		"FROM half-00001-of-00002.gguf":    "half-00002-of-00002.gguf is missing",
		"FROM plain\nFROM child":           "only one other",
		"FROM plain\nADAPTER ./m.gguf":     "not a LoRA adapter",
		"FROM plain\nADAPTER ./checkpoint": "convert_lora_to_gguf.py",
	} {
		if _, err := create("bad", text, ""); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v, want %q", text, err, want)
		}
	}
	_, err := create("bad", "FROM m.gguf", "Q8_0")
	wantError(t, err, infer.Unsupported, "llama-quantize")
	wantStored(t, home, 3)
}

func TestCreateFromUploads(t *testing.T) {
	home := t.TempDir()
	p := newPuller(home)
	files := map[string]string{}
	for name, content := range safetensorsFolder() {
		files[name] = must(p.catalog.WriteBlob(func(w io.Writer) error {
			_, err := io.Copy(w, bytes.NewReader(content))
			return err
		}))
	}
	_, err := p.Create(t.Context(), "m", catalog.Spec{Files: map[string]string{"../../x.safetensors": files["config.json"]}}, "", nil)
	wantError(t, err, infer.Invalid, "not a relative path")

	// A caller over HTTP cannot have a local file read.
	local := filepath.Join(writeFolder(t.TempDir(), map[string][]byte{"m.gguf": weights}), "m.gguf")
	_, err = p.Create(t.Context(), "m", catalog.Spec{From: local}, "", nil)
	wantError(t, err, infer.NotFound, "never a path")

	if m := must(p.Create(t.Context(), "m", catalog.Spec{Files: files, System: "Hi"}, "", nil)); m.Header.Architecture != "qwen3" || m.System != "Hi" {
		t.Errorf("got %+v", m)
	}
	wantStored(t, home, 1)
}
