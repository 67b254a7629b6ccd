package pull

import (
	"bytes"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/evenpace/evenpace/internal/infer"
	"github.com/evenpace/evenpace/internal/models/catalog"
)

var weights = ggufOf("llama", "w")

func TestChoose(t *testing.T) {
	var files []file
	for _, path := range strings.Fields(`README.md imatrix.gguf m-BF16.gguf m-F16.gguf m-Q4_0.gguf m-Q4_0_4_4.gguf m-UD-Q4_K_M.gguf m-Q4_K_M.gguf
		m.iq2_xs.gguf m-imatrix-Q3_K_S.gguf mmproj-BF16.gguf mmproj-F16.gguf mmproj-Q8_0.gguf
		Q6_K/m-Q6_K-00001-of-00002.gguf Q6_K/m-Q6_K-00002-of-00002.gguf own/m-Q5_0.gguf own/mmproj-F32.gguf`) {
		files = append(files, file{path: path})
	}
	for tag, want := range map[string]string{
		"latest":      "m-Q4_K_M.gguf mmproj-Q8_0.gguf",
		"f16":         "m-F16.gguf mmproj-F16.gguf",
		"Q4_0":        "m-Q4_0.gguf mmproj-Q8_0.gguf",
		"UD-Q4_K_M":   "m-UD-Q4_K_M.gguf mmproj-Q8_0.gguf",
		"IQ2_XS":      "m.iq2_xs.gguf mmproj-Q8_0.gguf",
		"Q3_K_S":      "m-imatrix-Q3_K_S.gguf mmproj-Q8_0.gguf",
		"m-BF16.gguf": "m-BF16.gguf mmproj-F16.gguf",
		"q6_k":        "Q6_K/m-Q6_K-00001-of-00002.gguf Q6_K/m-Q6_K-00002-of-00002.gguf mmproj-Q8_0.gguf",
		"Q5_0":        "own/m-Q5_0.gguf own/mmproj-F32.gguf",
		"Q8_0":        "",
		"Q4":          "",
	} {
		var got []string
		if model, ok := chooseModel(ggufModels(files), tag); ok {
			for _, f := range must(withCompanions(files, model)) {
				got = append(got, f.path)
			}
		}
		if strings.Join(got, " ") != want {
			t.Errorf("%s: got %q, want %q", tag, got, want)
		}
	}
}

func TestPullGGUF(t *testing.T) {
	files := map[string][]byte{
		"README.md": []byte("hello"), "a b#1-Q4_K_M.gguf": weights, "m-Q8_0.gguf": ggufOf("llama", "q8"),
		"mmproj-F16.gguf": ggufOf("clip", "v"), "params": []byte(`{"temperature":0.1}`), "system": []byte("Be brief."),
	}
	storage := newHub(t, files, "")
	home := t.TempDir()
	p := newPuller(home)
	var events []Event
	m := must(p.Pull(t.Context(), repoName, func(e Event) { events = append(events, e) }))
	wantContent(t, m.Weights, weights)
	wantContent(t, m.Projector, files["mmproj-F16.gguf"])
	if m.Name != repoName+":latest" || m.System != "Be brief." || *m.Options.Temperature != 0.1 || !m.Can(catalog.Vision) {
		t.Errorf("got %+v", m)
	}
	size := int64(len(weights))
	done := Event{"pulling " + sumOf(weights)[:12], "sha256:" + sumOf(weights), size, size, "a b#1-Q4_K_M.gguf"}
	if events[0].Status != "pulling manifest" || !slices.Contains(events, done) || events[len(events)-1].Status != Success {
		t.Errorf("events: %v", events)
	}
	must(p.Pull(t.Context(), repoName+":q4_k_m", nil))
	if n := len(storage.headers("Range")); n != 2 {
		t.Errorf("%d downloads of two files", n)
	}
	wantStored(t, home, 2)

	_, err := p.Pull(t.Context(), repoName+":Q2_K", nil)
	wantError(t, err, infer.NotFound, "tags are Q4_K_M, Q8_0")
	_, err = p.Pull(t.Context(), "hf.co/Owner/Typo", nil)
	wantError(t, err, infer.NotFound, "not found on Hugging Face")
}

func TestFaultsOfTheNetwork(t *testing.T) {
	type fault = func(n int, w http.ResponseWriter, r *http.Request, content []byte) bool
	firstTime := func(act func(w http.ResponseWriter, r *http.Request, content []byte)) fault {
		return func(n int, w http.ResponseWriter, r *http.Request, content []byte) bool {
			if n == 0 {
				act(w, r, content)
			}
			return n == 0
		}
	}
	damage := func(w http.ResponseWriter, r *http.Request, content []byte) {
		sendPart(w, r, bytes.Repeat([]byte{1}, len(content)), len(content))
	}
	for name, test := range map[string]struct {
		fault  fault
		ranges string
		err    string
	}{
		"cut again and again": {fault: func(_ int, w http.ResponseWriter, r *http.Request, content []byte) bool {
			sendPart(w, r, content, 20000)
			return true
		}, ranges: ",bytes=20000-,bytes=40000-,bytes=60000-,bytes=80000-,bytes=100000-,bytes=120000-"},
		"stalled": {fault: firstTime(func(w http.ResponseWriter, r *http.Request, content []byte) {
			sendPart(w, r, content, 5000)
			<-r.Context().Done()
		}), ranges: ",bytes=5000-"},
		"no ranges": {fault: func(n int, w http.ResponseWriter, _ *http.Request, content []byte) bool {
			sendPart(w, &http.Request{}, content, 5000+n*len(content))
			return true
		}, ranges: ",bytes=5000-"},
		"busy once":    {fault: firstTime(func(w http.ResponseWriter, _ *http.Request, _ []byte) { w.WriteHeader(http.StatusTooManyRequests) }), ranges: ","},
		"damaged once": {fault: firstTime(damage), ranges: ","},
		"always damaged": {fault: func(_ int, w http.ResponseWriter, r *http.Request, content []byte) bool {
			damage(w, r, content)
			return true
		}, ranges: ",", err: "m.gguf arrived damaged twice"},
		"down": {fault: func(_ int, w http.ResponseWriter, _ *http.Request, _ []byte) bool {
			w.WriteHeader(http.StatusBadGateway)
			return true
		}, ranges: ",,,,", err: "502 Bad Gateway): try again later"},
	} {
		t.Run(name, func(t *testing.T) {
			storage := newHub(t, map[string][]byte{"m.gguf": weights}, "")
			home := t.TempDir()
			storage.setFault(test.fault)
			p := newPuller(home)
			if name == "stalled" {
				p.client.StallLimit = time.Second
			}
			m, err := p.Pull(t.Context(), repoName, nil)
			if got := strings.Join(storage.headers("Range"), ","); got != test.ranges {
				t.Errorf("ranges %q, want %q", got, test.ranges)
			}
			if test.err == "" {
				wantContent(t, m.Weights, weights)
				wantStored(t, home, 1)
				return
			}
			wantError(t, err, infer.Internal, test.err)
			if len(p.catalog.Names()) > 0 || p.catalog.HasBlob("sha256:"+sumOf(weights)) {
				t.Error("a failed pull left something that would be trusted")
			}
		})
	}
}

func TestWrongPartialIsNotTrusted(t *testing.T) {
	newHub(t, map[string][]byte{"m.gguf": weights}, "")
	for _, size := range []int{100, len(weights), len(weights) + 1} {
		p := newPuller(t.TempDir())
		check(os.WriteFile(p.catalog.PartialPath(sumOf(weights)), make([]byte, size), 0o644))
		wantContent(t, must(p.Pull(t.Context(), repoName, nil)).Weights, weights)
	}
}

func TestGatedModel(t *testing.T) {
	storage := newHub(t, map[string][]byte{"m.gguf": weights}, "secret")
	_, err := newPuller(t.TempDir()).Pull(t.Context(), repoName, nil)
	wantError(t, err, infer.Invalid, "is gated: accept its terms at https://huggingface.co/Owner/Repo, then set HF_TOKEN")

	check(os.WriteFile(filepath.Join(os.Getenv("HF_HOME"), "token"), []byte("secret\n"), 0o600))
	must(newPuller(t.TempDir()).Pull(t.Context(), repoName, nil))
	if got := storage.headers("Authorization"); !slices.Equal(got, []string{""}) {
		t.Errorf("the storage server was sent %q", got)
	}
	t.Setenv("HF_TOKEN", "another")
	_, err = newPuller(t.TempDir()).Pull(t.Context(), repoName, nil)
	wantError(t, err, infer.Invalid, "the owner of your token")
}

func TestHubOutOfReach(t *testing.T) {
	newHub(t, nil, "")
	portal := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, "<html>Sign in") }))
	t.Setenv("HF_ENDPOINT", portal.URL)
	p := newPuller(t.TempDir())
	_, err := p.Pull(t.Context(), repoName, nil)
	wantError(t, err, infer.Internal, "does not answer as Hugging Face does")

	portal.Close()
	_, err = p.Pull(t.Context(), repoName, nil)
	wantError(t, err, infer.Internal, "check the network")
	if !errors.Is(err, ErrUnavailable) {
		t.Error("the error is not ErrUnavailable")
	}
}

func TestHubCache(t *testing.T) {
	storage := newHub(t, map[string][]byte{"m.gguf": weights}, "")
	cache := filepath.Join(os.Getenv("HF_HOME"), "hub", "models--Owner--Repo")
	blob := filepath.Join(cache, "blobs", sumOf(weights))
	pullAfter := func(files map[string][]byte, downloads int) catalog.Model {
		t.Helper()
		writeFolder(cache, files)
		m := must(newPuller(t.TempDir()).Pull(t.Context(), repoName, nil))
		wantContent(t, m.Weights, weights)
		if n := len(storage.headers("Range")); n != downloads {
			t.Errorf("%d downloads so far, want %d", n, downloads)
		}
		return m
	}
	pullAfter(map[string][]byte{"blobs/" + sumOf(weights): make([]byte, len(weights))}, 1)
	m := pullAfter(map[string][]byte{"blobs/" + sumOf(weights): weights}, 1)
	if !os.SameFile(must(os.Stat(m.Weights)), must(os.Stat(blob))) {
		t.Error("the cached file was copied, not linked")
	}

	t.Setenv("HF_HUB_OFFLINE", "1")
	_, err := newPuller(t.TempDir()).Pull(t.Context(), repoName, nil)
	wantError(t, err, infer.NotFound, "HF_HUB_OFFLINE is set")
	pullAfter(map[string][]byte{"refs/main": []byte(commit), "snapshots/" + commit + "/m.gguf": weights}, 1)
}

func TestPullSafetensors(t *testing.T) {
	files := safetensorsFolder()
	files["onnx/model.onnx"] = []byte("unwanted")
	storage := newHub(t, files, "")
	home := t.TempDir()
	p := newPuller(home)
	for range 2 {
		if h := must(p.Pull(t.Context(), repoName, nil)).Header; h.Architecture != "qwen3" || h.Quantization != "Q8_0" {
			t.Errorf("got %+v", h)
		}
	}
	if n := len(storage.headers("Range")); n != countSafetensors(files) {
		t.Errorf("%d downloads: the second pull should need none", n)
	}
	if h := must(p.Pull(t.Context(), repoName+":f16", nil)).Header; h.Quantization != "F16" {
		t.Errorf("got %+v", h)
	}
	wantStored(t, home, 2)
}

func countSafetensors(files map[string][]byte) int {
	return len(slices.DeleteFunc(slices.Collect(maps.Keys(files)), func(name string) bool { return !isSafetensors(name) }))
}

func TestRefusedBeforeTheDownload(t *testing.T) {
	with := func(name, content string) map[string][]byte {
		files := safetensorsFolder()
		files[name] = []byte(content)
		return files
	}
	for _, test := range []struct {
		files     map[string][]byte
		tag, want string
		kind      infer.Kind
	}{
		{with("config.json", `{"model_type":"gpt2","architectures":["GPT2LMHeadModel"]}`), "", "gpt2", infer.Unsupported},
		{with("tokenizer.json", `{"model":{"type":"Unigram"}}`), "", "tokenizer", infer.Unsupported},
		{safetensorsFolder(), ":Q4_K_M", "Q8_0, F16", infer.Unsupported},
		{map[string][]byte{"pytorch_model.bin": {1}}, "", "neither GGUF nor safetensors", infer.Unsupported},
		{map[string][]byte{"m-00001-of-00002.gguf": weights}, "", "m-00002-of-00002.gguf is missing", infer.Invalid},
		{map[string][]byte{"m.gguf": weights}, "", "not enough disk space: this needs 131 kB, and 100 kB is free", infer.Internal},
	} {
		storage := newHub(t, test.files, "")
		home := t.TempDir()
		p := newPuller(home)
		p.freeSpace = func(string) (uint64, error) { return 100_000, nil }
		_, err := p.Pull(t.Context(), repoName+test.tag, nil)
		wantError(t, err, test.kind, test.want)
		if len(storage.headers("Range")) > 0 {
			t.Errorf("%s: weights were downloaded", test.want)
		}
		wantStored(t, home, 0)
	}
}
