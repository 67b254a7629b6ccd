// Package testkit finds the files and outside programs that tests use. The
// packages under it make engines, models, servers and logs.
package testkit

import (
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"testing"
)

// RepoPath returns the path of a file, given from the root of the repository.
func RepoPath(path string) string {
	_, source, _, _ := runtime.Caller(0)
	return filepath.Join(filepath.Dir(source), "..", "..", path)
}

// SharedPath returns the path of an input that may not be copied into the
// repository, and is kept in ../shared beside it. Tests skip where it is absent.
func SharedPath(path string) string { return RepoPath(filepath.Join("..", "shared", path)) }

// Program returns the first of names that is on PATH. Without any, it is Missing.
func Program(t testing.TB, names ...string) string {
	t.Helper()
	for _, name := range names {
		if path, err := exec.LookPath(name); err == nil {
			return path
		}
	}
	Missing(t, names[0]+" is not on PATH")
	return ""
}

// Missing skips a test for want of something, or fails it where CI=true, so that
// CI never passes by skipping.
func Missing(t testing.TB, why string) {
	t.Helper()
	if os.Getenv("CI") == "true" {
		t.Fatal(why + "; CI must install it")
	}
	t.Skip(why)
}
