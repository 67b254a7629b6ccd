package testcard

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
)

// Vulkan returns an engine whose one device, Vulkan0, is Mesa's software driver.
// It skips the test unless `scripts/debian-engine --vulkan` has been run, and in CI.
func Vulkan(t testing.TB) string {
	t.Helper()
	if testing.Short() || os.Getenv("CI") == "true" {
		t.Skip("the software driver takes minutes to compile its shaders")
	}
	cache, _ := os.UserCacheDir() // without one, the build is not found
	dir := filepath.Join(cache, "evenpace-debian-engine-vulkan")
	if _, err := os.Stat(filepath.Join(dir, "complete")); err != nil {
		t.Skip("it needs the build of `scripts/debian-engine --vulkan`")
	}
	variables, err := os.ReadFile(filepath.Join(dir, "software-gpu.env"))
	if err != nil {
		t.Fatal(err)
	}
	var lines []string
	for pair := range strings.Lines(string(variables)) {
		lines = append(lines, "export "+quote(strings.TrimSpace(pair)))
	}
	path := filepath.Join(t.TempDir(), "llama-server")
	if err := wrap(path, filepath.Join(dir, "bin", "llama-server"), lines...); err != nil {
		t.Fatal(err)
	}
	return path
}
