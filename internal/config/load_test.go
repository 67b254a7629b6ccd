package config

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"golang.org/x/text/encoding/unicode"

	"github.com/evenpace/evenpace/internal/testkit"
)

// freshHome clears every variable that we read, and writes config.yaml.
func freshHome(t *testing.T, yaml string) string {
	t.Helper()
	for _, key := range Keys {
		t.Setenv(key.Variable(), "")
		if key.Ollama != "" {
			t.Setenv(key.Ollama, "")
		}
	}
	home := t.TempDir()
	t.Setenv("EVENPACE_HOME", home)
	if err := os.WriteFile(filepath.Join(home, "config.yaml"), []byte(yaml), 0o600); err != nil {
		t.Fatal(err)
	}
	return home
}

func mustLoad(t *testing.T, flags map[string]string) Settings {
	t.Helper()
	s, err := Load(flags)
	if err != nil {
		t.Fatal(err)
	}
	return s
}

func sample(t testing.TB) string {
	t.Helper()
	data, err := os.ReadFile("testdata/v1.yaml")
	if err != nil {
		t.Fatal(err)
	}
	return string(data)
}

func TestVersion1HoweverItWasSaved(t *testing.T) {
	text := sample(t)
	windows := strings.ReplaceAll(text, "\n", "\r\n")
	utf16, _ := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(windows)
	for name, yaml := range map[string]string{
		"plain": text, "Notepad": "\ufeff" + windows, "PowerShell": utf16, "with markers": "---\n" + text + "...\n",
	} {
		t.Run(name, func(t *testing.T) {
			home := freshHome(t, yaml)
			vllm := func(gpu string) ExternalModel {
				return ExternalModel{
					Command: []string{"vllm", "serve", "Qwen/Qwen3-32B", "--port", "${PORT}", "--max-model-len", "32768"},
					Env:     map[string]string{"CUDA_VISIBLE_DEVICES": gpu}, Memory: 8 << 30, VRAM: 70 << 30,
				}
			}
			want := Settings{
				Home: home, Host: "0.0.0.0:8080", APIKeys: []string{"007", "second-key"},
				Origins:      []string{"https://chat.example.com", "chrome-extension://*"},
				OllamaModels: filepath.Join(home, "stores", "ollama"),
				Engine:       filepath.Join(home, "bin", "llama-server"), EngineSource: "conda",
				MaxLoadedModels: 2, MaxQueue: 64, Parallel: 8, ContextLength: 16384,
				KeepAlive: -1, LoadTimeout: 90 * time.Second, MemoryLimit: 24 << 30, GPUOverhead: 1.5e9,
				FlashAttention: "on", KVCacheType: "q8_0",
				CacheSize: 2 << 30, CacheMaxAge: 72 * time.Hour, CacheDailyWrites: 8 << 30,
				SortTools: true, Debug: true,
				Models: map[string]ExternalModel{
					"big": vllm("0"), "big:second": vllm("1"),
					"remote": {URL: "http://127.0.0.1:8000", Model: "Qwen/Qwen3-8B", APIKey: "theirs"},
				},
			}
			if diff := cmp.Diff(want, mustLoad(t, nil)); diff != "" {
				t.Error(diff)
			}
		})
	}
}

func TestAFileThatSetsNothing(t *testing.T) {
	for _, yaml := range []string{"", "# nothing yet\n", "---\n", "host:\nthreads: ~\n"} {
		home := freshHome(t, yaml)
		got := mustLoad(t, nil)
		got.OllamaModels = ""
		if diff := cmp.Diff(Default(home), got); diff != "" {
			t.Errorf("%q: %s", yaml, diff)
		}
	}
}

func TestOrderOfSources(t *testing.T) {
	home := freshHome(t, "max_queue: 3")
	t.Setenv("EVENPACE_MAX_QUEUE", "2")
	t.Setenv("OLLAMA_MAX_QUEUE", "4")
	expect := func(want int, flags map[string]string) {
		t.Helper()
		if got := mustLoad(t, flags).MaxQueue; got != want {
			t.Errorf("MaxQueue = %d, want %d", got, want)
		}
	}
	expect(1, map[string]string{"max_queue": "1"})
	expect(2, nil)
	t.Setenv("EVENPACE_MAX_QUEUE", "")
	expect(3, nil)
	os.Remove(filepath.Join(home, "config.yaml"))
	expect(4, nil)
	t.Setenv("OLLAMA_MAX_QUEUE", "")
	expect(512, nil)
}

func TestOllamasVariables(t *testing.T) {
	home := freshHome(t, "")
	for name, text := range map[string]string{
		"HOST": `"0.0.0.0"`, "MODELS": home, "ORIGINS": "'*, app://obsidian.md*'", "KEEP_ALIVE": "3600",
		"CONTEXT_LENGTH": " 32768 ", "NUM_PARALLEL": "2", "MAX_LOADED_MODELS": "1", "MAX_QUEUE": "9",
		"LOAD_TIMEOUT": "-1", "FLASH_ATTENTION": "1", "KV_CACHE_TYPE": "Q4_0", "GPU_OVERHEAD": "536870912",
		"DEBUG": "2", "API_KEY": "is for Ollama's cloud",
	} {
		t.Setenv("OLLAMA_"+name, text)
	}
	want := Default(home)
	want.Host = "0.0.0.0:11434"
	want.OllamaModels = home
	want.Origins = []string{"*", "app://obsidian.md*"}
	want.KeepAlive = time.Hour
	want.LoadTimeout = noLimit
	want.ContextLength = 32768
	want.Parallel = 2
	want.MaxLoadedModels = 1
	want.MaxQueue = 9
	want.FlashAttention = "on"
	want.KVCacheType = "q4_0"
	want.GPUOverhead = 512 << 20
	want.Debug = true
	if diff := cmp.Diff(want, mustLoad(t, nil)); diff != "" {
		t.Error(diff)
	}
}

func TestAFewBytesOfOverheadPassAsInOllama(t *testing.T) {
	freshHome(t, "")
	t.Setenv("OLLAMA_GPU_OVERHEAD", "512")
	if got := mustLoad(t, nil).GPUOverhead; got != 0 {
		t.Errorf("GPUOverhead = %d", got)
	}
}

func TestHostForms(t *testing.T) {
	for text, want := range map[string][2]string{
		"0.0.0.0":                   {"0.0.0.0:11434", "http://127.0.0.1:11434"},
		":8080":                     {":8080", "http://127.0.0.1:8080"},
		"8080":                      {"127.0.0.1:8080", "http://127.0.0.1:8080"},
		"::1":                       {"[::1]:11434", "http://[::1]:11434"},
		"[::]:0":                    {"[::]:0", "http://127.0.0.1:0"},
		"box.local":                 {"box.local:11434", "http://box.local:11434"},
		"http://box.local/":         {"box.local:80", "http://box.local:80"},
		"http://localhost:11434":    {"localhost:11434", "http://localhost:11434"},
		"https://example.com/model": {"example.com:443", "https://example.com:443/model"},
	} {
		var s Settings
		if err := setHost(&s, text); err != nil || [2]string{s.Host, s.URL()} != want {
			t.Errorf("%s: got %s, %s, %v; want %s", text, s.Host, s.URL(), err, want)
		}
	}
}

func TestMistakesAreNamedWithTheirLine(t *testing.T) {
	for yaml, want := range map[string]string{
		"debug: true\nkeepalive: 5m":  `config.yaml:2: unknown key "keepalive": did you mean "keep_alive"?`,
		"OLLAMA_NUM_PARALLEL: 2":      `did you mean "parallel"?`,
		"colour:":                     `config.yaml:1: unknown key "colour": the keys here are api_key,`,
		"\nthreads: many":             `config.yaml:2: threads: "many" is not a whole number`,
		"threads: [1]":                "config.yaml:1: threads takes a single value",
		"threads: 1\nthreads: 2":      "config.yaml:2:",
		"parallel: 1000":              "the most is 256",
		"max_queue: 0":                "the least is 1",
		"memory_limit: 24":            "give a unit",
		"memory_limit: 1,5GB":         "is not a size",
		"cache_size: 0":               "set save_conversations to false",
		"keep_alive: 5 minutes":       "is not a duration",
		"host: box:99999":             "is not an address",
		"host: ftp://box":             "is not an address",
		"origins: example.com":        "is not an origin",
		"origins: *.example.com":      "put quotes around",
		"kv_cache_type: q8":           "is not one of f32,",
		"api_key: secret secret":      "put commas between keys",
		"api_key: 'secret\ndebug: 1":  "config.yaml:1:",
		"threads=4":                   `config.yaml:1: the file must be lines of "key: value"`,
		"\nthreads:\u00a04":           "config.yaml:2: a no-break space",
		"home: /data":                 "only EVENPACE_HOME",
		"version: 2\nnew_key: 1":      "upgrade evenpace",
		"debug: 1\n---\nthreads: 2":   "config.yaml:3: a second document",
		"models:\n\tbig: {}":          "indent with spaces",
		"models:\n  big:":             "config.yaml:2: model big needs a command or a url",
		"models:\n  big:\n    uri: x": `config.yaml:3: unknown key "uri": did you mean "url"?`,

		"models:\n  big:\n    url: localhost:8000":                  "config.yaml:3: url must be an address",
		"models:\n  big:\n    command: vllm serve":                  "config.yaml:3: command must be a list",
		"models:\n  big:\n    command: [vllm]":                      "never told its port",
		"models:\n  big:\n    command: [vllm, ${PORT}]":             "with its quotes",
		"models:\n  big: {command: [x], url: 'http://x'}":           "keep one",
		"models:\n  a: {url: 'http://x'}\n  A: {url: 'http://x'}":   "config.yaml:3: models \"a\" and \"A\" have the same name",
		"models:\n  a: &a\n    <<: *a\n    url: http://example.com": "config.yaml:3: this alias is inside the anchor",
	} {
		freshHome(t, yaml)
		t.Setenv("EVENPACE_THREADS", "2")
		_, err := Load(nil)
		if err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "secret") {
			t.Errorf("%q: got %v, want %q", yaml, err, want)
		}
	}
}

func TestEveryWrongValueIsNamedByItsSource(t *testing.T) {
	freshHome(t, "")
	t.Setenv("OLLAMA_KEEP_ALIVE", "soon")
	t.Setenv("EVENPACE_ENGINE_SOURCE", "brew")
	_, err := Load(map[string]string{"context_length": "8k"})
	for _, source := range []string{"OLLAMA_KEEP_ALIVE: ", "EVENPACE_ENGINE_SOURCE: ", "--context-length: "} {
		if err == nil || !strings.Contains(err.Error(), source) {
			t.Errorf("got %v, want it to name %s", err, source)
		}
	}
}

func TestTheManualHasEveryKeyAndAWorkingExample(t *testing.T) {
	data, err := os.ReadFile(testkit.RepoPath("docs/configuration.md"))
	if err != nil {
		t.Fatal(err)
	}
	manual := string(data)
	for _, key := range Keys {
		if !strings.Contains(manual, "| `"+key.Name+"` |") || !strings.Contains(manual, key.Ollama) {
			t.Errorf("%s is missing, or %s is", key.Name, key.Ollama)
		}
	}
	_, example, _ := strings.Cut(manual, "```yaml")
	example, _, _ = strings.Cut(example, "```")
	freshHome(t, example)
	if s := mustLoad(t, nil); len(s.Models) == 0 {
		t.Errorf("the example gave %+v", s)
	}
}

func FuzzFile(f *testing.F) {
	f.Add(sample(f))
	f.Add("a: &a [*a]\nmodels: &m\n  <<: *m\n? x\n: !!str y")
	f.Fuzz(func(t *testing.T, yaml string) {
		parsed, err := parseFile("config.yaml", []byte(yaml))
		errs := []error{err}
		if err == nil {
			errs = parsed.errs
			for _, key := range Keys {
				if v, ok := parsed.values[key.Name]; ok {
					errs = append(errs, key.apply(&Settings{}, v))
				}
			}
		}
		for _, err := range errs {
			if err != nil && !strings.HasPrefix(err.Error(), "config.yaml:") {
				t.Errorf("the error does not name the file: %v", err)
			}
		}
	})
}
