package pull

import (
	"bytes"
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/evenpace/evenpace/internal/config"
	"github.com/evenpace/evenpace/internal/infer"
	"github.com/evenpace/evenpace/internal/models/catalog"
	"github.com/evenpace/evenpace/internal/models/gguf"
)

// shardOf has one tensor of 2 MiB.
func shardOf(keys gguf.Metadata, tensor string) []byte {
	const values = 1 << 19
	var file bytes.Buffer
	check(gguf.Write(&file, keys, []gguf.Tensor{{
		Name: tensor, Shape: []int{values},
		Values: func(emit func([]float32) error) error { return emit(make([]float32, values)) },
	}}))
	return file.Bytes()
}

func TestAnOfferReadsOneHeader(t *testing.T) {
	model := largeGGUF("llama", "w", "")
	projector := ggufOf("clip", "v.w")
	storage := newHub(t, map[string][]byte{
		"M-Q4_K_M.gguf":                   model,
		"M-UD-Q2_K_XL.gguf":               make([]byte, len(model)/2),
		"Q8_0/M-Q8_0-00001-of-00002.gguf": make([]byte, len(model)),
		"Q8_0/M-Q8_0-00002-of-00002.gguf": make([]byte, len(model)),
		"M-Q6_K-00001-of-00002.gguf":      []byte("its other shard is missing"),
		"M-large-Q5_K_M.gguf":             []byte("another model"),
		"mmproj-F16.gguf":                 projector,
	}, "")
	home := t.TempDir()
	p := newPuller(home)
	check(p.catalog.Configure(config.Settings{ModelSettings: map[string]config.ModelSettings{repoName + ":q8_0": {Parallel: 3}}}))
	offer := must(p.Offer(t.Context(), repoName, nil))
	if got := storage.headers("Range"); !slices.Equal(got, headerRanges) {
		t.Errorf("asked for %q", got)
	}
	wantStored(t, home, 0)

	var got []string
	for _, q := range offer.Quantizations {
		m := q.Model
		got = append(got, fmt.Sprint(m.Name, " ", q.Bits, m.Size-int64(len(projector)), m.Header.WeightBytes, m.Settings.Parallel, " ", m.Projector))
	}
	want := []string{
		fmt.Sprintf("%s:Q2_K_XL 2 %d %d 0 mmproj-F16.gguf", repoName, len(model)/2, 3<<20),
		fmt.Sprintf("%s:latest 4 %d %d 0 mmproj-F16.gguf", repoName, len(model), 6<<20),
		fmt.Sprintf("%s:Q8_0 8 %d %d 3 mmproj-F16.gguf", repoName, 2*len(model), 12<<20),
	}
	if !slices.Equal(got, want) {
		t.Errorf("got\n%q, want\n%q", got, want)
	}
	if pulled := must(p.Pull(t.Context(), repoName, nil)); pulled.Header != offer.Model.Header || pulled.Size != offer.Model.Size {
		t.Errorf("offered %+v, and pulled %+v", offer.Model, pulled)
	}
	_, err := p.Offer(t.Context(), repoName+":Q3_K_S", nil)
	wantError(t, err, infer.NotFound, "the repository's tags are")
	_, err = p.Offer(t.Context(), repoName+":Q5_K_M", nil)
	wantError(t, err, infer.Unsupported, "not a GGUF file")
}

func TestAnOfferCountsEveryShard(t *testing.T) {
	files := map[string][]byte{
		"m-Q8_0-00001-of-00002.gguf": shardOf(gguf.Metadata{"general.architecture": "llama", "split.count": uint32(2)}, "w"),
		"m-Q8_0-00002-of-00002.gguf": shardOf(gguf.Metadata{"split.count": uint32(2)}, "blk.0.ffn_up_exps.weight"),
	}
	storage := newHub(t, files, "")
	p := newPuller(t.TempDir())
	dir := writeFolder(t.TempDir(), files)
	second := filepath.Join(dir, "m-Q8_0-00002-of-00002.gguf")
	for _, offer := range []Offer{must(p.Offer(t.Context(), repoName, nil)), must(p.OfferLocal(second)), must(p.OfferLocal(dir))} {
		if m := offer.Model; m.Header.WeightBytes != 4<<20 || m.Header.ExpertBytes != 2<<20 || m.Size < 4<<20 || m.Projector != "" {
			t.Errorf("%+v", m)
		}
	}
	if got := storage.headers("Range"); !slices.Equal(got, []string{headerRanges[0], headerRanges[0]}) {
		t.Errorf("asked for %q", got)
	}

	check(os.Rename(second, filepath.Join(dir, "renamed.gguf")))
	writeFolder(dir, map[string][]byte{"mmproj.gguf": ggufOf("clip", "v.w"), "text.gguf": []byte("text"), "head.gguf": ggufOf("eagle3", "w")})
	for name, want := range map[string]string{
		"m-Q8_0-00001-of-00002.gguf": "m-Q8_0-00002-of-00002.gguf is missing",
		"renamed.gguf":               "one of 2 shards",
		"mmproj.gguf":                "it is a vision projector",
		"head.gguf":                  "it is a draft head",
		"text.gguf":                  "not a GGUF file",
		"absent.gguf":                "there is no file",
	} {
		if _, err := p.OfferLocal(filepath.Join(dir, name)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: %v", name, err)
		}
	}
}

func TestAnOfferOfSafetensorsIsCloseToTheConversion(t *testing.T) {
	files := safetensorsFolder()
	storage := newHub(t, files, "")
	p := newPuller(t.TempDir())
	offer := must(p.Offer(t.Context(), repoName+":F32", nil))
	if requests := storage.headers("Range"); len(requests) > 0 || !offer.Converted || len(offer.Quantizations) != 3 {
		t.Errorf("after %d requests for weights: %+v", len(requests), offer)
	}
	got, want := offer.Model.Header, must(p.Pull(t.Context(), repoName+":F32", nil)).Header
	near := func(a, b int64) bool { return a > b*97/100 && a <= b }
	if got.KVBytesPerToken != want.KVBytesPerToken || got.TrainedContext != want.TrainedContext ||
		!near(got.WeightBytes, want.WeightBytes) || !near(got.GPUWeightBytes, want.GPUWeightBytes) {
		t.Errorf("estimated %+v, and converted %+v", got, want)
	}
	if local := must(p.OfferLocal(writeFolder(t.TempDir(), files))).Model; local.Header != offer.Quantizations[0].Model.Header {
		t.Errorf("the folder gives %+v", local.Header)
	}

	files["config.json"] = []byte(`{"model_type": "gemma3"}`)
	_, err := p.Offer(t.Context(), repoName, nil)
	wantError(t, err, infer.Unsupported, "GGUF builds of it")
}

func TestAnOfferFromARegistry(t *testing.T) {
	r := testRegistry{map[string][]byte{}, map[string][]byte{}}
	model := largeGGUF("llama", "w", "jinja")
	manifest := r.manifest("{}", model)
	server := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
		_, sum, isBlob := strings.Cut(request.URL.Path, "/blobs/sha256:")
		if !isBlob {
			_, _ = w.Write(manifest)
			return
		}
		if asked := request.Header.Get("Range"); !slices.Contains(headerRanges, asked) {
			t.Errorf("asked for %q", asked)
		}
		http.ServeContent(w, request, "", time.Time{}, bytes.NewReader(r.blobs[sum]))
	}))
	defer server.Close()
	home := t.TempDir()
	p := newPuller(home)
	p.client.Transport = server.Client().Transport
	m := must(p.Offer(t.Context(), server.Listener.Addr().String()+"/library/m", nil)).Model
	if m.Size != int64(len(model)) || m.Header.WeightBytes != 6<<20 || !m.Can(catalog.Completion) {
		t.Errorf("%+v", m)
	}
	wantStored(t, home, 0)
}

func TestAPullWarnsOfFitBeforeItDownloads(t *testing.T) {
	model := largeGGUF("llama", "w", "jinja")
	warning := func(p *Puller) *Puller {
		p.CheckFit = func(_ context.Context, offer Offer) string { return "of a " + offer.Model.Header.Architecture }
		return p
	}
	wantFirst := func(statuses []string, warning string, weights []byte) {
		t.Helper()
		before, _, found := strings.Cut(strings.Join(statuses, "\n"), "pulling "+sumOf(weights)[:12])
		if !found || strings.Count(before, warning) != 1 {
			t.Errorf("%q", statuses)
		}
	}
	fromHub := func(p *Puller) (statuses []string) {
		must(p.Pull(t.Context(), repoName, func(e Event) { statuses = append(statuses, e.Status) }))
		return statuses
	}
	wantRanges := append(slices.Clone(headerRanges), "bytes=4194304-")

	storage := newHub(t, map[string][]byte{"m-Q8_0.gguf": model}, "")
	p := warning(newPuller(t.TempDir()))
	wantFirst(fromHub(p), "warning: of a llama", model)
	if got := storage.headers("Range"); !slices.Equal(got, wantRanges) {
		t.Errorf("asked the hub for %q", got)
	}
	if again := fromHub(p); slices.Contains(again, "warning: of a llama") {
		t.Errorf("with nothing to download: %q", again)
	}

	folder := safetensorsFolder()
	newHub(t, folder, "")
	wantFirst(fromHub(warning(newPuller(t.TempDir()))), "warning: of a qwen3", folder["model.safetensors"])

	r := testRegistry{map[string][]byte{}, map[string][]byte{}}
	r.tags["latest"] = r.manifest("{}", model)
	_, statuses, ranges, err := r.pull(t, warning(newPuller(t.TempDir())), "latest", model)
	check(err)
	wantFirst(statuses, "warning: of a llama", model)
	if !slices.Equal(ranges, wantRanges) {
		t.Errorf("asked the registry for %q", ranges)
	}
}
