//go:build unix

package install_test

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/evenpace/evenpace/internal/config"
	"github.com/evenpace/evenpace/internal/engine/install"
	"github.com/evenpace/evenpace/internal/testkit/testengine"
)

// wrapper is a script that runs the real engine, but lists the given devices.
func wrapper(t *testing.T, devices string) string {
	return fmt.Sprintf("#!/bin/sh\n[ \"$1\" = --list-devices ] && { echo '%s'; exit; }\nexec '%s' \"$@\"\n", devices, testengine.Path(t))
}

func writeProgram(t *testing.T, path, text string) {
	t.Helper()
	if err := errors.Join(os.MkdirAll(filepath.Dir(path), 0o755), os.WriteFile(path, []byte(text), 0o755)); err != nil {
		t.Fatal(err)
	}
}

// release stands in for GitHub. It serves each variant's script as its llama-server.
type release struct {
	*httptest.Server
	downloads, lookUps atomic.Int32
	archives           map[string][]byte
	// limited makes the API refuse, as it does after too many requests.
	limited bool
	// meddle may answer a download in the server's place.
	meddle func(w http.ResponseWriter, r *http.Request, archive []byte) bool
}

func newRelease(t *testing.T, scripts map[string]string) *release {
	mux := http.NewServeMux()
	rel := &release{Server: httptest.NewServer(mux), archives: map[string][]byte{}}
	t.Cleanup(rel.Close)
	var assets []map[string]any
	for variant, script := range scripts {
		name := "llama-" + install.Release + "-bin-" + variant + ".tar.gz"
		rel.archives[name] = pack(t, "llama-server", script)
		if strings.Contains(variant, "cuda") {
			rel.archives["cudart-"+name] = pack(t, "libcudart.so", "")
		}
	}
	for name, archive := range rel.archives {
		assets = append(assets, map[string]any{
			"name": name, "size": len(archive),
			"digest": fmt.Sprintf("sha256:%x", sha256.Sum256(archive)),
		})
		mux.HandleFunc("/"+name, func(w http.ResponseWriter, r *http.Request) {
			rel.downloads.Add(1)
			if rel.meddle == nil || !rel.meddle(w, r, archive) {
				http.ServeContent(w, r, name, time.Time{}, bytes.NewReader(archive))
			}
		})
	}
	mux.HandleFunc("/{$}", func(w http.ResponseWriter, _ *http.Request) {
		rel.lookUps.Add(1)
		if rel.limited {
			w.Header().Set("X-Ratelimit-Remaining", "0")
			w.WriteHeader(http.StatusForbidden)
			return
		}
		_ = json.NewEncoder(w).Encode(map[string]any{"assets": assets})
	})
	return rel
}

func pack(t *testing.T, name, content string) []byte {
	var archive bytes.Buffer
	packed := gzip.NewWriter(&archive)
	files := tar.NewWriter(packed)
	err := files.WriteHeader(&tar.Header{Name: "llama-" + install.Release + "/" + name, Mode: 0o755, Size: int64(len(content))})
	_, writeErr := files.Write([]byte(content))
	if err := errors.Join(err, writeErr, files.Close(), packed.Close()); err != nil {
		t.Fatal(err)
	}
	return archive.Bytes()
}

// bare returns the settings of an empty home, on a machine with nothing on PATH.
func bare(t *testing.T) config.Settings {
	testengine.Path(t)
	t.Setenv("PATH", t.TempDir())
	return config.Default(t.TempDir())
}

func expectNothingInstalled(t *testing.T, settings config.Settings) {
	t.Helper()
	if _, err := install.Current(t.Context(), settings); !errors.Is(err, install.ErrNone) {
		t.Errorf("Current: %v, want ErrNone", err)
	}
	if left, _ := filepath.Glob(filepath.Join(settings.Home, "engines", "[bcd]*")); left != nil {
		t.Errorf("left behind: %v", left)
	}
}

func TestManyInstallAtOnceAndOneDownloads(t *testing.T) {
	settings := bare(t)
	rel := newRelease(t, map[string]string{"ubuntu-x64": wrapper(t, "")})
	var all sync.WaitGroup
	for range 3 {
		all.Go(func() {
			if _, err := (install.Setup{Home: settings.Home, Release: rel.URL}).Install(t.Context(), nil); err != nil {
				t.Error(err)
			}
		})
	}
	all.Wait()
	build, err := install.Find(t.Context(), settings, nil)
	if err != nil || build.Source != install.Official || build.Variant != "ubuntu-x64" || !build.Has("--jinja") || rel.downloads.Load() != 1 {
		t.Errorf("after %d downloads: %+v, %v", rel.downloads.Load(), build, err)
	}
}

func TestABrokenDownloadResumes(t *testing.T) {
	settings := bare(t)
	rel := newRelease(t, map[string]string{"ubuntu-x64": wrapper(t, "")})
	var resumedAt atomic.Value
	rel.meddle = func(w http.ResponseWriter, r *http.Request, archive []byte) bool {
		if rel.downloads.Load() > 1 {
			resumedAt.Store(r.Header.Get("Range"))
			return false
		}
		w.Header().Set("Content-Length", fmt.Sprint(len(archive)))
		_, _ = w.Write(archive[:50])
		return true
	}
	var done, total int64
	_, err := install.Setup{Home: settings.Home, Release: rel.URL, Source: install.Official}.Install(t.Context(), func(p install.Progress) {
		done = max(done, p.Done)
		total = max(total, p.Total)
	})
	if err != nil || resumedAt.Load() != "bytes=50-" || done != total || total == 0 {
		t.Errorf("resumed at %v, got %d of %d: %v", resumedAt.Load(), done, total, err)
	}
}

func TestAChangedDownloadIsRefused(t *testing.T) {
	settings := bare(t)
	rel := newRelease(t, map[string]string{"ubuntu-x64": wrapper(t, "")})
	rel.meddle = func(w http.ResponseWriter, _ *http.Request, archive []byte) bool {
		_, _ = w.Write(slices.Concat(archive[:4], []byte{1}, archive[5:])) // gzip's timestamp: it still unpacks
		return true
	}
	_, err := install.Setup{Home: settings.Home, Release: rel.URL, Source: install.Official}.Install(t.Context(), nil)
	if err == nil || !strings.Contains(err.Error(), "SHA-256") {
		t.Errorf("got %v", err)
	}
	expectNothingInstalled(t, settings)
}

func TestACancelledInstallLeavesNothing(t *testing.T) {
	settings := bare(t)
	rel := newRelease(t, map[string]string{"ubuntu-x64": wrapper(t, "")})
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	rel.meddle = func(_ http.ResponseWriter, r *http.Request, _ []byte) bool {
		cancel()
		<-r.Context().Done()
		return true
	}
	if _, err := (install.Setup{Home: settings.Home, Release: rel.URL}).Install(ctx, nil); !errors.Is(err, context.Canceled) {
		t.Errorf("got %v", err)
	}
	expectNothingInstalled(t, settings)
}

func TestCondaIsTriedWhenTheReleaseIsOutOfReach(t *testing.T) {
	settings := bare(t)
	rel := newRelease(t, nil)
	rel.Close()
	writeProgram(t, filepath.Join(os.Getenv("PATH"), "mamba"), "#!/bin/sh\necho \"cannot $*\"; exit 1")
	_, err := install.Setup{Home: settings.Home, Release: rel.URL}.Install(t.Context(), nil)
	for _, want := range []string{"cannot reach 127.0.0.1", "mamba failed", "cannot create", "--channel conda-forge", "EVENPACE_ENGINE"} {
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q in it", err, want)
		}
	}
	expectNothingInstalled(t, settings)
}

func TestTheOrderOfEngines(t *testing.T) {
	settings := bare(t)
	expect := func(want install.Source) install.Build {
		t.Helper()
		build, err := install.Current(t.Context(), settings)
		if err != nil || build.Source != want {
			t.Fatalf("got the engine from %q, %v; want %q", build.Source, err, want)
		}
		return build
	}
	writeProgram(t, filepath.Join(os.Getenv("PATH"), "llama-server"), wrapper(t, ""))
	expect(install.OnPath)

	if err := os.CopyFS(settings.Home, os.DirFS("testdata/v1")); err != nil {
		t.Fatal(err)
	}
	writeProgram(t, filepath.Join(settings.Home, "engines/b12774-ubuntu-vulkan-x64/llama-server"), wrapper(t, ""))
	if warned := strings.Join(expect(install.Official).Warnings, ""); !strings.Contains(warned, "passed over") {
		t.Errorf("nothing is said of the missing conda build: %q", warned)
	}
	writeProgram(t, filepath.Join(settings.Home, "engines/conda/bin/llama-server"), wrapper(t, ""))
	expect(install.Conda)

	writeProgram(t, filepath.Join(settings.Home, "engines/next.json"), `{"version": 3}`)
	if _, err := install.Current(t.Context(), settings); err == nil || !strings.Contains(err.Error(), "newer evenpace") {
		t.Errorf("a newer receipt gave %v", err)
	}
	settings.Engine = filepath.Dir(testengine.Path(t))
	expect(install.Setting)
}

func TestANamedEngineMustWork(t *testing.T) {
	for want, script := range map[string]string{
		"there is no llama-server at":     "",
		"is not llama.cpp's llama-server": "#!/bin/sh\necho usage",
		"libgomp.so.1 is missing":         "#!/bin/sh\necho libgomp.so.1 is missing >&2; exit 127",
	} {
		settings := config.Default(t.TempDir())
		settings.Engine = filepath.Join(settings.Home, "engine")
		if script != "" {
			writeProgram(t, settings.Engine, script)
		}
		_, err := install.Find(t.Context(), settings, nil)
		if err == nil || !strings.Contains(err.Error(), want) || !strings.Contains(err.Error(), "EVENPACE_ENGINE") {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func TestAProbeIsKeptUntilTheEngineChanges(t *testing.T) {
	settings := config.Default(t.TempDir())
	settings.Engine = testengine.Path(t)
	number := func() int {
		t.Helper()
		build, err := install.Find(t.Context(), settings, nil)
		if err != nil {
			t.Fatal(err)
		}
		return build.Number
	}
	actual := number()
	probes, _ := filepath.Glob(filepath.Join(settings.Home, "engines", "probes", "*.json"))
	edit := func(old, with string) {
		data, _ := os.ReadFile(probes[0])
		writeProgram(t, probes[0], strings.Replace(string(data), old, with, 1))
	}
	edit(fmt.Sprintf(`"number": %d`, actual), `"number": 7`)
	if got := number(); got != 7 {
		t.Errorf("the engine was asked again, and said %d", got)
	}
	edit(`"stamp": "`, `"stamp": "other`)
	if got := number(); got != actual {
		t.Errorf("a probe of other files was used: %d", got)
	}
}

func TestOllamasEngineIsFoundBesideOllama(t *testing.T) {
	settings := bare(t)
	prefix := t.TempDir()
	writeProgram(t, filepath.Join(prefix, "bin", "ollama"), "#!/bin/sh")
	writeProgram(t, filepath.Join(prefix, "lib", "ollama", "llama-server"), wrapper(t, ""))
	if err := os.Symlink(filepath.Join(prefix, "bin", "ollama"), filepath.Join(os.Getenv("PATH"), "ollama")); err != nil {
		t.Fatal(err)
	}
	build, err := install.FindOllama(t.Context(), settings)
	if err != nil || build.Source != install.Ollama || !strings.HasSuffix(build.Path, filepath.Base(prefix)+"/lib/ollama/llama-server") {
		t.Errorf("got %s, %v", build.Path, err)
	}
}
