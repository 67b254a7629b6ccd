package config

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
)

func TestAModelsOwnSettings(t *testing.T) {
	dir := t.TempDir()
	if err := os.WriteFile(filepath.Join(dir, "t.jinja"), []byte("\xef\xbb\xbf{% if a %}\r\n{% endif %}"), 0o600); err != nil {
		t.Fatal(err)
	}
	f, err := parseFile(filepath.Join(dir, "config.yaml"), []byte(`
models:
  qwen3:8b:
    context_length: 32768
    max_context_length: 65536
    parallel: 2
    kv_cache_type: q8_0
    keep_alive: 0
    devices: CPU
    draft: small.gguf
    chat_template: t.jinja
    args: [--ubatch-size, 1024, -ngl, -1]
  big:
    url: http://127.0.0.1:8000
    keep_alive: 1h
`))
	if err != nil || len(f.errs) > 0 || len(f.models) != 1 {
		t.Fatal(err, f)
	}
	want := map[string]ModelSettings{
		"qwen3:8b": {
			ContextLength: 32768, MaxContextLength: 65536, Parallel: 2, KVCacheType: "q8_0", KeepAlive: new(time.Duration(0)),
			Devices: []string{CPU}, Draft: filepath.Join(dir, "small.gguf"), ChatTemplate: "{% if a %}\n{% endif %}",
			Args: []string{"--ubatch-size", "1024", "-ngl", "-1"},
		},
		"big": {KeepAlive: new(time.Hour)},
	}
	if diff := cmp.Diff(want, f.modelSettings); diff != "" {
		t.Error(diff)
	}
}

func TestAModelsWrongSettingsNameTheirLineAndTheWayOut(t *testing.T) {
	for line, want := range map[string]string{
		"args: [-c, 4096]":                    "set context_length instead",
		"args: [--swa_full]":                  "evenpace manages the slots",
		"args: [--log-file, x]":               "no prompts",
		"args: [--ubatch-size 1024]":          "as two items",
		"args: --mlock":                       "must be a list",
		"devices: [cpu, CUDA0]":               "either cpu or",
		"parallel: many":                      "parallel",
		"chat_template: nowhere.jinja":        "nowhere.jinja",
		"contex_length: 5":                    `did you mean "context_length"`,
		"parallel: 2\n    url: http://a.test": "evenpace's own engine",
	} {
		f, err := parseFile("config.yaml", []byte("models:\n  m:\n    "+line+"\n"))
		if err != nil || len(f.errs) != 1 || !strings.Contains(f.errs[0].Error(), want) || !strings.Contains(f.errs[0].Error(), "config.yaml:3") {
			t.Errorf("%s: %v, %v", line, err, f.errs)
		}
	}
}
