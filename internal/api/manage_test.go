package api_test

import (
	"crypto/sha256"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/evenpace/evenpace/internal/config"
	"github.com/evenpace/evenpace/internal/testkit/testmodel"
)

func modelFile(t *testing.T, spec testmodel.Spec) (content, sum string) {
	data, err := os.ReadFile(testmodel.New(t, spec))
	must(t, err)
	return string(data), fmt.Sprintf("%x", sha256.Sum256(data))
}

func TestAModelsLife(t *testing.T) {
	service := &script{}
	h := handler(t, service, config.Settings{})
	expect := func(route, body string, status int, wanted ...string) {
		t.Helper()
		w := send(h, route, body)
		equal(t, route, w.Code, status)
		contains(t, w.Body.String(), wanted...)
	}
	content, sum := modelFile(t, testmodel.Spec{Metadata: fillsIn})
	blob := "/api/blobs/sha256:" + sum
	expect("GET /api/tags", "", 200, `{"models":[]}`)
	expect("POST "+blob, "something else", 400, "digest mismatch")
	expect("HEAD "+blob, "", 404)
	expect("POST "+blob, content, 201)
	expect("HEAD "+blob, "", 200)

	expect("POST /api/create", `{"model":"Mine","files":{"m.gguf":"sha256:`+sum+`"},"system":"Be brief","license":["A","B"],
		"parameters":{"stop":["END"],"num_ctx":512},"messages":[{"role":"user","content":"Hi"}]}`, 200, `{"status":"success"}`+"\n")
	expect("POST /api/show", `{"name":"mine"}`, 200, `"license":"A\nB"`, `"system":"Be brief"`, ` \"END\"`, ".Suffix",
		`"messages":[{"role":"user","content":"Hi"}]`, `"general.architecture":"llama"`, `"llama.context_length":4096`, `"tools"`)
	expect("POST /api/copy", `{"source":"mine","destination":"me/twin:v2"}`, 200)
	expect("GET /api/tags", "", 200, `"name":"Mine:latest","model":"Mine:latest"`, `"name":"me/twin:v2"`, `"format":"gguf","family":"llama"`)
	expect("GET /v1/models/me/twin:v2", "", 200, `"id":"me/twin:v2"`, `"owned_by":"me"`)
	contains(t, send(h, "GET /v1/models", "", "Anthropic-Version", "2023-06-01").Body.String(), `"display_name":"Mine:latest"`, `"has_more":false`)

	expect("POST /api/chat", `{"model":"mine"}`, 200, `"done":true,"done_reason":"load"}`)
	expect("POST /api/generate", `{"model":"mine","keep_alive":0}`, 200, `"response":"","done":true,"done_reason":"unload"}`)
	equal(t, "moves", service.moves, []string{"load mine", "unload mine"})

	expect("DELETE /api/delete", `{"model":"mine"}`, 200)
	expect("DELETE /api/delete", `{"model":"mine"}`, 404, "model 'mine' not found")
	expect("POST /api/generate", `{"model":"mine","keep_alive":0}`, 404)
}

func TestNoRequestNamesALocalFile(t *testing.T) {
	h, path := handler(t, &script{}, config.Settings{}), filepath.ToSlash(testmodel.Path(t, testmodel.Llama))
	for _, c := range [][2]string{
		{"POST /api/create", `{"model":"m","stream":false,"from":"PATH"}`},
		{"POST /api/create", `{"model":"m","stream":false,"files":{"m.gguf":"PATH"}}`},
		{"POST /api/create", `{"model":"m","stream":false,"path":"PATH","modelfile":"FROM PATH"}`},
		{"POST /api/copy", `{"source":"PATH","destination":"m"}`},
		{"POST /api/show", `{"model":"PATH"}`},
		{"POST /api/chat", `{"model":"PATH"}`},
		{"DELETE /api/delete", `{"model":"PATH"}`},
	} {
		if w := send(h, c[0], strings.ReplaceAll(c[1], "PATH", path)); w.Code != http.StatusBadRequest && w.Code != http.StatusNotFound {
			t.Errorf("%s %s: status %d: %s", c[0], c[1], w.Code, w.Body)
		}
	}
	equal(t, "models", send(h, "GET /api/tags", "").Body.String(), `{"models":[]}`)
}

func TestNoImageIsFetched(t *testing.T) {
	images := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { t.Error("an image was fetched") }))
	defer images.Close()
	h := handler(t, &script{}, config.Settings{})
	for path, body := range conversations {
		body = strings.NewReplacer("data:image/png;base64,aGk=", images.URL, "aGk=", images.URL).Replace(body)
		contains(t, send(h, "POST "+path, body).Body.String(), "does not fetch URLs")
	}
}

func TestPull(t *testing.T) {
	content, sum := modelFile(t, testmodel.Spec{})
	const commit = "0123456789012345678901234567890123456789"
	hub := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch path := r.URL.Path; {
		case !strings.Contains(path, "/me/tiny"):
			w.Header().Set("X-Error-Code", "RepoNotFound")
			w.WriteHeader(http.StatusNotFound)
		case strings.Contains(path, "/tree/"):
			fmt.Fprintf(w, `[{"type":"file","path":"tiny-Q8_0.gguf","size":%d,"lfs":{"oid":%q}}]`, len(content), sum)
		case strings.HasSuffix(path, ".gguf"):
			fmt.Fprint(w, content)
		default:
			fmt.Fprintf(w, `{"sha":%q}`, commit)
		}
	}))
	defer hub.Close()
	for name, value := range map[string]string{"HF_ENDPOINT": hub.URL, "HF_HUB_CACHE": t.TempDir(), "HF_HOME": t.TempDir(), "HF_TOKEN": "", "HF_HUB_OFFLINE": ""} {
		t.Setenv(name, value)
	}
	h := handler(t, &script{}, config.Settings{})

	lines := items(send(h, "POST /api/pull", `{"name":"hf.co/me/tiny","insecure":true}`).Body.String())
	equal(t, "first and last", []string{lines[0], lines[len(lines)-1]}, []string{`{"status":"pulling manifest"}`, `{"status":"success"}`})
	contains(t, strings.Join(lines, "\n"),
		fmt.Sprintf(`{"status":"pulling %.12s","digest":"sha256:%s","total":%d,"completed":%[3]d}`, sum, sum, len(content)))
	equal(t, "without a stream", send(h, "POST /api/pull", `{"model":"hf.co/me/tiny","stream":false}`).Body.String(), `{"status":"success"}`)
	contains(t, send(h, "GET /api/tags", "").Body.String(), "hf.co/me/tiny:latest")

	lines = items(send(h, "POST /api/pull", `{"model":"hf.co/me/missing"}`).Body.String())
	contains(t, lines[len(lines)-1], `{"error":`)
	equal(t, "missing", send(h, "POST /api/pull", `{"model":"hf.co/me/missing","stream":false}`).Code, http.StatusNotFound)
	equal(t, "cloud", send(h, "POST /api/pull", `{"model":"hf.co/me/tiny:cloud"}`).Code, http.StatusNotImplemented)
}
