package pull

import (
	"bytes"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/evenpace/evenpace/internal/infer"
	"github.com/evenpace/evenpace/internal/models/catalog"
	"github.com/evenpace/evenpace/internal/models/gguf"
)

// largeGGUF has 6 MB of weights, after a header of 1.5 MB.
func largeGGUF(architecture, tensor, template string) []byte {
	const values = 3 << 19
	keys := gguf.Metadata{"general.architecture": architecture, "tokenizer.ggml.merges": slices.Repeat([]string{"a b"}, 140_000)}
	if template != "" {
		keys["tokenizer.chat_template"] = template
	}
	var file bytes.Buffer
	check(gguf.Write(&file, keys, []gguf.Tensor{{
		Name: tensor, Shape: []int{values},
		Values: func(emit func([]float32) error) error { return emit(make([]float32, values)) },
	}}))
	return file.Bytes()
}

// headerRanges are the requests that it takes to read largeGGUF's header.
var headerRanges = []string{"bytes=0-1048575", "bytes=1048576-4194303"}

// testRegistry serves library/m, with blobs and tags that a test adds first.
type testRegistry struct {
	blobs, tags map[string][]byte
}

func (r testRegistry) blob(content []byte) string {
	r.blobs[sumOf(content)] = content
	return fmt.Sprintf(`"digest":"sha256:%s","size":%d`, sumOf(content), len(content))
}

func (r testRegistry) manifest(config string, model []byte) []byte {
	return fmt.Appendf(nil, `{"schemaVersion":2,"config":{%s},"layers":[{"mediaType":"application/vnd.ollama.image.model",%s}]}`,
		r.blob([]byte(config)), r.blob(model))
}

func (r testRegistry) list(builds map[string][]byte) []byte {
	var items []string
	for runner, manifest := range builds {
		items = append(items, fmt.Sprintf(`{"mediaType":%q,"runner":%q,%s}`, catalog.ManifestType, runner, r.blob(manifest)))
	}
	slices.Sort(items)
	return fmt.Appendf(nil, `{"schemaVersion":2,"mediaType":%q,"manifests":[%s]}`, catalog.ManifestListType, strings.Join(items, ","))
}

// pull returns the statuses, and the ranges that were asked of model.
func (r testRegistry) pull(t *testing.T, p *Puller, tag string, model []byte) (m catalog.Model, statuses, ranges []string, err error) {
	var mu sync.Mutex
	server := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
		if tag, ok := strings.CutPrefix(request.URL.Path, "/v2/library/m/manifests/"); ok {
			if !strings.Contains(request.Header.Get("Accept"), catalog.ManifestListType) {
				t.Error("manifest lists are not accepted")
			}
			_, _ = w.Write(r.tags[tag])
			return
		}
		sum := strings.TrimPrefix(request.URL.Path, "/v2/library/m/blobs/sha256:")
		if sum == sumOf(model) {
			mu.Lock()
			ranges = append(ranges, request.Header.Get("Range"))
			mu.Unlock()
		}
		http.ServeContent(w, request, "", time.Time{}, bytes.NewReader(r.blobs[sum]))
	}))
	defer server.Close()
	p.client.Transport = server.Client().Transport
	m, err = p.Pull(t.Context(), server.Listener.Addr().String()+"/library/m:"+tag, func(e Event) { statuses = append(statuses, e.Status) })
	mu.Lock()
	defer mu.Unlock()
	return m, statuses, ranges, err
}

func TestWhatWouldNotLoadIsSaidBeforeTheDownload(t *testing.T) {
	r := testRegistry{map[string][]byte{}, map[string][]byte{}}
	gptoss := largeGGUF("gptoss", "w", "jinja")
	vision := largeGGUF("mistral3", "v.w", "jinja")
	plain := largeGGUF("llama", "w", "")
	r.tags["family"] = r.manifest(`{"model_family":"gptoss"}`, gptoss)
	r.tags["header"] = r.list(map[string][]byte{"ggml": r.manifest(`{"model_family":"mistral3"}`, vision)})
	r.tags["mlx"] = r.list(map[string][]byte{"mlx": []byte("{}")})
	r.tags["renderer"] = r.manifest(`{"renderer":"qwen3-coder"}`, plain)

	for _, test := range []struct {
		tag, want string
		model     []byte
		ranges    []string
	}{
		{"family", "evenpace pull hf.co/ggml-org/gpt-oss-20b-GGUF", gptoss, nil},
		{"header", "was not downloaded: only Ollama's patched", vision, headerRanges},
		{"mlx", "MLX", nil, nil},
	} {
		home := t.TempDir()
		p := newPuller(home)
		p.hasOllamaEngine = func() bool { return false }
		_, _, ranges, err := r.pull(t, p, test.tag, test.model)
		wantError(t, err, infer.Unsupported, test.want)
		if !slices.Equal(ranges, test.ranges) {
			t.Errorf("%s: asked for %q", test.tag, ranges)
		}
		wantStored(t, home, 0)
	}

	// These load, the first two on the engine of an installed Ollama.
	for tag, model := range map[string][]byte{"family": gptoss, "header": vision, "renderer": plain} {
		p := newPuller(t.TempDir())
		p.hasOllamaEngine = func() bool { return tag != "renderer" }
		m, statuses, ranges, err := r.pull(t, p, tag, model)
		check(err)
		wantContent(t, m.Weights, model)
		before, after, _ := strings.Cut(strings.Join(statuses, "\n"), "pulling "+sumOf(model)[:12])
		if strings.Count(before, "warning: ") != 1 || strings.Contains(after, "warning: ") {
			t.Errorf("%s: %q", tag, statuses)
		}
		if !slices.Equal(ranges, append(slices.Clone(headerRanges), "bytes=4194304-")) {
			t.Errorf("%s: asked for %q", tag, ranges)
		}
	}
}

func TestAListGivesItsStandardBuild(t *testing.T) {
	r := testRegistry{map[string][]byte{}, map[string][]byte{}}
	standard := r.manifest(`{"model_family":"gptoss"}`, weights)
	legacy := r.manifest("{}", ggufOf("llama", "other"))
	r.tags["all"] = r.list(map[string][]byte{"mlx": []byte("{}"), "ggml": legacy, "llamacpp": standard})
	// Ollama gives the label ggml to standard files that it has not examined.
	r.tags["legacy"] = r.list(map[string][]byte{"mlx": []byte("{}"), "ggml": legacy})
	for tag, want := range map[string][]byte{"all": standard, "legacy": legacy} {
		home := t.TempDir()
		p := newPuller(home)
		p.hasOllamaEngine = func() bool { return false }
		m, _, _, err := r.pull(t, p, tag, nil)
		if err != nil || m.Digest != sumOf(want) {
			t.Errorf("%s: got the build %s, %v", tag, m.Digest, err)
		}
		wantStored(t, home, 1)
	}
}

func TestADraftHeadIsNeverTheModel(t *testing.T) {
	const gb = 1 << 30
	model := file{path: "Gemma-4-31B-it-UD-Q4_K_XL.gguf", size: 18 * gb}
	for _, draft := range []string{
		"eagle3-g-Q8_0.gguf", "dflash-g-Q4_K_M.gguf", "DSpark-g-BF16.gguf", "mtp-g.gguf", "MTP_g-Q4_0.gguf", "sub/eagle3-g.gguf",
		"g-Q8_0-MTP.gguf", "MTP/g-Q4_K_M.gguf", "g-DFlash-Q4_K_M.gguf", "g.eagle3.Q8_0.gguf", "draft-g-F16.gguf", "g-assistant-Q4_0.gguf",
	} {
		files := []file{{path: draft, size: gb}, model}
		quant, _ := quantOf(files[0])
		if got, ok := chooseModel(ggufModels(files), quant); ok {
			t.Errorf("the tag %s gives %s", quant, got.path)
		}
		if got, _ := chooseModel(ggufModels(files), "latest"); got.path != model.path {
			t.Errorf("no tag gives %s", got.path)
		}
	}
	whole := []file{
		{path: "Q-27B-BF16.gguf", size: 54 * gb}, {path: "Q-27B-MTP-Q2_K.gguf", size: 10 * gb},
		{path: "Q-27B-MTP-Q8_0-00001-of-00002.gguf", size: 1 << 20}, {path: "Q-27B-MTP-Q8_0-00002-of-00002.gguf", size: 29 * gb},
		{path: "Q-27B-MTP-IQ1_S.gguf", size: 7 * gb},
	}
	if got := tagsOf(ggufModels(whole)); got != "BF16, IQ1_S, Q2_K, Q8_0" {
		t.Errorf("whole models with their draft layers: %s", got)
	}

	for _, files := range []map[string][]byte{{"eagle3-m-Q8_0.gguf": weights}, {"m-Q8_0.gguf": largeGGUF("eagle3", "w", "")}} {
		newHub(t, files, "")
		_, err := newPuller(t.TempDir()).Pull(t.Context(), repoName, nil)
		wantError(t, err, infer.Unsupported, "draft head")
	}
}

func TestTheTokenCanBeWithheld(t *testing.T) {
	newHub(t, map[string][]byte{"m.gguf": weights}, "secret")
	check(os.WriteFile(filepath.Join(os.Getenv("HF_HOME"), "token"), []byte("secret"), 0o600))
	for _, inVariable := range []string{"", "secret"} {
		t.Setenv("HF_TOKEN", inVariable)
		for value, withheld := range map[string]bool{"1": true, "ON": true, "yes": true, "True": true, `"1"`: true, "0": false, "false": false} {
			t.Setenv("HF_HUB_DISABLE_IMPLICIT_TOKEN", value)
			_, err := newPuller(t.TempDir()).Pull(t.Context(), repoName, nil)
			if withheld {
				wantError(t, err, infer.Invalid, "no token is sent while HF_HUB_DISABLE_IMPLICIT_TOKEN is set")
			} else if err != nil {
				t.Errorf("%s: %v", value, err)
			}
		}
	}
	t.Setenv("HF_HUB_DISABLE_IMPLICIT_TOKEN", "")
	t.Setenv("HF_TOKEN", "“secret”")
	_, err := newPuller(t.TempDir()).Pull(t.Context(), repoName, nil)
	wantError(t, err, infer.Invalid, "HF_TOKEN: curly quotes")
}
