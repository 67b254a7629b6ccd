package pull

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/evenpace/evenpace/internal/infer"
	"github.com/evenpace/evenpace/internal/models/catalog"
)

func TestPullFromRegistry(t *testing.T) {
	files := map[string][]byte{
		"config": []byte(`{"model_format":"gguf"}`), "model": weights, "patched": ggufOf("gptoss", "w"),
		"template": []byte("{{ .Prompt }}"), "system": []byte("Be brief."), "params": []byte(`{"stop":["x"]}`),
	}
	layer := func(kind, name string) string {
		return fmt.Sprintf(`{"mediaType":"application/vnd.ollama.image.%s","digest":"sha256:%s","size":%d}`, kind, sumOf(files[name]), len(files[name]))
	}
	manifestOf := func(layers ...string) string {
		return fmt.Sprintf(`{"schemaVersion":2,"config":%s,"layers":[%s]}`, layer("config", "config"), strings.Join(layers, ","))
	}
	manifests := map[string]string{
		"latest":  manifestOf(layer("model", "model"), layer("template", "template"), layer("system", "system"), layer("params", "params")),
		"patched": manifestOf(layer("model", "patched")),
		"cloud":   manifestOf(),
		"escape":  manifestOf(`{"mediaType":"application/vnd.ollama.image.model","digest":"sha256:../../x","size":1}`),
	}
	storage := newStorage(t, files, httptest.NewTLSServer)
	mux := http.NewServeMux()
	mux.HandleFunc("GET /v2/library/m/manifests/{tag}", func(w http.ResponseWriter, r *http.Request) {
		manifest, ok := manifests[r.PathValue("tag")]
		if !ok || !strings.Contains(r.Header.Get("Accept"), "application/vnd.docker.distribution.manifest.v2+json") {
			w.WriteHeader(http.StatusNotFound)
		}
		fmt.Fprint(w, manifest)
	})
	mux.HandleFunc("GET /v2/library/m/blobs/{digest}", func(w http.ResponseWriter, r *http.Request) {
		http.Redirect(w, r, storage.URL+"/"+strings.TrimPrefix(r.PathValue("digest"), "sha256:"), http.StatusTemporaryRedirect)
	})
	mux.HandleFunc("/v2/someone/", func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusUnauthorized) })
	registry := httptest.NewTLSServer(mux)
	defer registry.Close()
	host := registry.Listener.Addr().String()
	home := t.TempDir()
	p := newPuller(home)

	_, err := p.Pull(t.Context(), host+"/library/m", nil)
	wantError(t, err, infer.Internal, "certificate")
	p.client.Transport = registry.Client().Transport

	storage.setFault(func(n int, w http.ResponseWriter, r *http.Request, content []byte) bool {
		if n == 1 { // The configuration comes first.
			sendPart(w, r, content, 1000)
		}
		return n == 1
	})
	// Creating from a model that is not here pulls it.
	must(p.Create(t.Context(), "child", catalog.Spec{From: host + "/library/m"}, "", nil))
	m := must(p.catalog.Get(host + "/library/m"))
	wantContent(t, m.Weights, weights)
	if m.Digest != sumOf([]byte(manifests["latest"])) || m.System != "Be brief." || !m.UseTemplate || m.Options.Stop[0] != "x" {
		t.Errorf("got %+v", m)
	}
	if got := storage.headers("Range")[2]; got != "bytes=1000-" {
		t.Errorf("resumed with %q", got)
	}
	wantStored(t, home, 1)

	var statuses string
	must(p.Pull(t.Context(), host+"/library/m:patched", func(e Event) { statuses += e.Status + "\n" }))
	if !strings.Contains(statuses, "verifying sha256 digest\nwriting manifest\nwarning: only Ollama's patched") || !strings.HasSuffix(statuses, "\nsuccess\n") {
		t.Errorf("statuses:\n%s", statuses)
	}
	for name, want := range map[string]infer.Error{
		"/library/m:typo":   {Kind: infer.NotFound, Message: "check its name and tag"},
		"/library/m:cloud":  {Kind: infer.Unsupported, Message: "cloud"},
		"/library/m:escape": {Kind: infer.Internal, Message: "has a layer with digest"},
		"/someone/private":  {Kind: infer.Unsupported, Message: "signed in"},
	} {
		_, err := p.Pull(t.Context(), host+name, nil)
		wantError(t, err, want.Kind, want.Message)
	}
}
