// Package testengine gives tests the real llama-server. Where none is at hand it
// installs one, once, into the user's cache folder.
package testengine

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/evenpace/evenpace/internal/config"
	"github.com/evenpace/evenpace/internal/engine/install"
	"github.com/evenpace/evenpace/internal/testkit"
)

// Find is Build for a program that is not a test.
func Find() (install.Build, error) { return find() }

var find = sync.OnceValues(func() (install.Build, error) {
	cache, err := os.UserCacheDir()
	if err != nil {
		cache = os.TempDir()
	}
	settings := config.Default(filepath.Join(cache, "evenpace-test", "engine"))
	settings.Engine = os.Getenv("EVENPACE_ENGINE")
	settings.EngineSource = os.Getenv("EVENPACE_ENGINE_SOURCE")
	if settings.Engine == "" && settings.EngineSource == "" {
		settings.Engine = debianEngine()
	}
	return install.Find(context.Background(), settings, nil)
})

// debianEngine returns the path of Debian's recent build, or nothing where it cannot be had.
func debianEngine() string {
	if _, err := os.Stat("/usr/share/keyrings/debian-archive-keyring.gpg"); err != nil {
		return ""
	}
	script := exec.Command(testkit.RepoPath("scripts/debian-engine"))
	script.Stderr = os.Stderr
	path, err := script.Output()
	if err != nil {
		fmt.Fprintf(os.Stderr, "cannot get Debian's llama-server (%v), so the tests use another\n", err)
		return ""
	}
	return strings.TrimSpace(string(path))
}

// essential holds the names of the top-level tests that called Essential.
var essential sync.Map

// Essential keeps a test in `go test -short`, which is the run on the oldest
// supported build, and which skips every other test that needs an engine. Call
// it first, in a quick test of something that no build may get wrong.
func Essential(t testing.TB) { essential.Store(topLevel(t), true) }

func topLevel(t testing.TB) string {
	name, _, _ := strings.Cut(t.Name(), "/")
	return name
}

// Build returns the engine of EVENPACE_ENGINE, else one from
// EVENPACE_ENGINE_SOURCE, else Debian's, else the one that evenpace would choose.
func Build(t testing.TB) install.Build {
	t.Helper()
	if _, ok := essential.Load(topLevel(t)); testing.Short() && !ok {
		t.Skip("it needs an engine, and is not essential")
	}
	build, err := find()
	if err != nil {
		t.Fatalf("the tests need llama-server: %v", err)
	}
	return build
}

// Path returns the path of that engine.
func Path(t testing.TB) string {
	t.Helper()
	return Build(t).Path
}
