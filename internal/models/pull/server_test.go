package pull

import (
	"bytes"
	"crypto/sha1"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/evenpace/evenpace/internal/infer"
	"github.com/evenpace/evenpace/internal/models/catalog"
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

func wantError(t *testing.T, err error, kind infer.Kind, text string) {
	t.Helper()
	if err == nil || infer.AsError(err).Kind != kind || !strings.Contains(err.Error(), text) {
		t.Errorf("got error %v, want one of kind %d with %q", err, kind, text)
	}
}

// ggufOf is a GGUF file of about 130 kB, with one tensor of that name.
func ggufOf(architecture, tensor string) []byte {
	var file bytes.Buffer
	check(gguf.Write(&file, gguf.Metadata{"general.architecture": architecture, "clip.projector_type": "mlp"}, []gguf.Tensor{{
		Name: tensor, Shape: []int{1 << 15},
		Values: func(emit func([]float32) error) error {
			values := make([]float32, 1<<15)
			for i := range values {
				values[i] = float32(i)
			}
			return emit(values)
		},
	}}))
	return file.Bytes()
}

// safetensorsFolder is a tiny Qwen3, by file name.
func safetensorsFolder() map[string][]byte {
	const dir = "../convert/testdata/qwen3"
	files := map[string][]byte{}
	for _, f := range listFolder(dir) {
		files[f.path] = must(os.ReadFile(f.copies[0]))
	}
	return files
}

func writeFolder(dir string, files map[string][]byte) string {
	for name, content := range files {
		check(os.MkdirAll(filepath.Dir(filepath.Join(dir, name)), 0o755))
		check(os.WriteFile(filepath.Join(dir, name), content, 0o644))
	}
	return dir
}

func sumOf(content []byte) string { return fmt.Sprintf("%x", sha256.Sum256(content)) }

const (
	commit   = "0123456789abcdef0123456789abcdef01234567"
	repoName = "hf.co/Owner/Repo"
)

// storage serves large files by their checksum, on a port of its own, as both
// Hugging Face and Ollama's registry have it.
type storage struct {
	*httptest.Server
	mu       sync.Mutex
	requests []*http.Request
	// fault may answer the nth request, counted from 0, in the server's place.
	fault func(n int, w http.ResponseWriter, r *http.Request, content []byte) bool
}

func newStorage(t *testing.T, files map[string][]byte, start func(http.Handler) *httptest.Server) *storage {
	s := &storage{}
	s.Server = start(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		s.mu.Lock()
		n := len(s.requests)
		fault := s.fault
		s.requests = append(s.requests, r)
		s.mu.Unlock()
		for _, content := range files {
			if r.URL.Path == "/"+sumOf(content) {
				if fault == nil || !fault(n, w, r, content) {
					http.ServeContent(w, r, "", time.Time{}, bytes.NewReader(content))
				}
				return
			}
		}
		http.NotFound(w, r)
	}))
	t.Cleanup(s.Close)
	return s
}

func (s *storage) setFault(fault func(int, http.ResponseWriter, *http.Request, []byte) bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.fault = fault
}

// headers returns one header of each request so far.
func (s *storage) headers(name string) (values []string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, r := range s.requests {
		values = append(values, r.Header.Get(name))
	}
	return values
}

// sendPart starts a true answer, and sends only so many bytes of it.
func sendPart(w http.ResponseWriter, r *http.Request, content []byte, count int) {
	var offset int
	if _, err := fmt.Sscanf(r.Header.Get("Range"), "bytes=%d-", &offset); err == nil {
		w.Header().Set("Content-Range", fmt.Sprintf("bytes %d-%d/%d", offset, len(content)-1, len(content)))
		w.Header().Set("Content-Length", strconv.Itoa(len(content)-offset))
		w.WriteHeader(http.StatusPartialContent)
	} else {
		w.Header().Set("Content-Length", strconv.Itoa(len(content)))
	}
	_, _ = w.Write(content[offset:min(offset+count, len(content))])
	w.(http.Flusher).Flush()
}

// newHub serves one repository, Owner/Repo, and points the environment at it.
// With a token, the repository is gated.
func newHub(t *testing.T, files map[string][]byte, token string) *storage {
	large := func(name string) bool { return isGGUF(name) || isSafetensors(name) }
	s := newStorage(t, files, httptest.NewServer)
	mux := http.NewServeMux()
	mux.HandleFunc("/", func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("X-Error-Code", "RepoNotFound")
		w.WriteHeader(http.StatusUnauthorized)
	})
	mux.HandleFunc("GET /api/models/Owner/Repo/revision/main", func(w http.ResponseWriter, _ *http.Request) {
		fmt.Fprintf(w, `{"id":"Owner/Repo","sha":%q}`, commit)
	})
	mux.HandleFunc("GET /api/models/Owner/Repo/tree/"+commit, func(w http.ResponseWriter, r *http.Request) {
		const pageSize = 3
		start, _ := strconv.Atoi(r.FormValue("cursor"))
		names := slices.Sorted(maps.Keys(files))[start:]
		if len(names) > pageSize {
			names = names[:pageSize]
			w.Header().Set("Link", fmt.Sprintf(`<http://%s%s?recursive=true&cursor=%d>; rel="next"`, r.Host, r.URL.Path, start+pageSize))
		}
		entries := []map[string]any{{"type": "directory", "path": "folder"}}
		for _, name := range names {
			content := files[name]
			entry := map[string]any{"type": "file", "path": name, "size": len(content),
				"oid": fmt.Sprintf("%x", sha1.Sum(fmt.Appendf(nil, "blob %d\x00%s", len(content), content)))}
			if large(name) {
				entry["lfs"] = map[string]any{"oid": sumOf(content)}
			}
			entries = append(entries, entry)
		}
		check(json.NewEncoder(w).Encode(entries))
	})
	mux.HandleFunc("GET /Owner/Repo/resolve/"+commit+"/{path...}", func(w http.ResponseWriter, r *http.Request) {
		switch name := r.PathValue("path"); {
		case token != "" && r.Header.Get("Authorization") != "Bearer "+token:
			w.Header().Set("X-Error-Code", "GatedRepo")
			w.WriteHeader(http.StatusUnauthorized)
		case large(name):
			http.Redirect(w, r, s.URL+"/"+sumOf(files[name]), http.StatusFound)
		default:
			http.ServeContent(w, r, "", time.Time{}, bytes.NewReader(files[name]))
		}
	})
	hub := httptest.NewServer(mux)
	t.Cleanup(hub.Close)
	for _, name := range []string{"HF_TOKEN", "HUGGING_FACE_HUB_TOKEN", "HF_TOKEN_PATH", "HF_HUB_DISABLE_IMPLICIT_TOKEN", "HF_HUB_CACHE", "HF_HUB_OFFLINE", "LLAMA_CACHE"} {
		t.Setenv(name, "")
	}
	t.Setenv("HF_HOME", t.TempDir())
	t.Setenv("HF_ENDPOINT", hub.URL)
	return s
}

func newPuller(home string) *Puller {
	p := New(must(catalog.Open(home, "")))
	p.client.RetryDelay = time.Millisecond
	return p
}

// wantStored checks how many blobs a store has, and that it has no leftovers.
func wantStored(t *testing.T, home string, blobs int) {
	t.Helper()
	for dir, want := range map[string]int{"blobs": blobs, "partial": 0, "scratch": 0} {
		if files := must(os.ReadDir(filepath.Join(home, "models", dir))); len(files) != want {
			t.Errorf("%s has %v, want %d files", dir, files, want)
		}
	}
}

func wantContent(t *testing.T, path string, want []byte) {
	t.Helper()
	if got, err := os.ReadFile(path); err != nil || !bytes.Equal(got, want) {
		t.Errorf("%q has other content than it should (%v)", path, err)
	}
}
