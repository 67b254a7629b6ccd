package install

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"

	"github.com/evenpace/evenpace/internal/config"
)

// FindOllama returns the patched llama-server that recent versions of Ollama
// install, which alone loads some of Ollama's files. Without it, the error is ErrNone.
func FindOllama(ctx context.Context, settings config.Settings) (Build, error) {
	path := ollamaEngine()
	if path == "" {
		return Build{}, fmt.Errorf("%w with Ollama", ErrNone)
	}
	return inspectOllama(ctx, settings.Home, path, thisMachine())
}

// HasOllama reports whether FindOllama has an engine to try, and runs nothing.
func HasOllama() bool { return ollamaEngine() != "" }

func ollamaEngine() string {
	for _, dir := range ollamaDirs() {
		path := filepath.Join(dir, serverName())
		if _, err := os.Stat(path); err == nil {
			return path
		}
	}
	return ""
}

// ollamaDirs lists where Ollama's packages put their engine.
func ollamaDirs() []string {
	var dirs []string
	if program, err := exec.LookPath("ollama"); err == nil {
		if resolved, err := filepath.EvalSymlinks(program); err == nil {
			dir := filepath.Dir(resolved)
			dirs = append(dirs, filepath.Join(dir, "..", "lib", "ollama"), filepath.Join(dir, "lib", "ollama"))
			// On a Mac it lies beside ollama, but in a bin folder that could be any build.
			if runtime.GOOS == "darwin" && filepath.Base(dir) != "bin" {
				dirs = append(dirs, dir)
			}
		}
	}
	switch runtime.GOOS {
	case "darwin":
		return append(dirs, "/Applications/Ollama.app/Contents/Resources")
	case "windows":
		return append(dirs, filepath.Join(os.Getenv("LOCALAPPDATA"), "Programs", "Ollama", "lib", "ollama"))
	}
	return append(dirs, "/usr/local/lib/ollama", "/usr/lib/ollama")
}

// inspectOllama tries each GPU back end until one sees a device. Ollama keeps
// them in folders of their own, where the engine does not look by itself.
func inspectOllama(ctx context.Context, home, path string, m machine) (Build, error) {
	dir := filepath.Dir(path)
	if m.gpu != "" {
		for _, kind := range []string{"cuda", "hip", "vulkan"} {
			for _, backend := range slices.Backward(glob(dir, "*/*ggml-"+kind+".*")) {
				if !strings.HasSuffix(backend, ".so") && !strings.HasSuffix(backend, ".dll") {
					continue
				}
				env := []string{libraryPath(dir, filepath.Dir(backend)), "GGML_BACKEND_PATH=" + backend}
				if build, err := inspect(ctx, home, Build{Path: path, Source: Ollama, Env: env}, m); err == nil && len(build.Devices) > 0 {
					return build, nil
				}
			}
		}
	}
	return inspect(ctx, home, Build{Path: path, Source: Ollama, Env: []string{libraryPath(dir)}}, m)
}
