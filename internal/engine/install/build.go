// Package install finds a llama-server, gets one where there is none, and
// learns what it can do.
package install

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"

	"github.com/evenpace/evenpace/internal/config"
)

// Source says where a build came from.
type Source string

// The sources.
const (
	Setting  Source = "setting" // EVENPACE_ENGINE
	Official Source = "official"
	Conda    Source = "conda"
	OnPath   Source = "path"
	Ollama   Source = "ollama"
)

// Build is a llama-server that runs on this machine.
type Build struct {
	Path string `json:"path"`
	// ID changes whenever the build does, wherever it is installed. It is safe
	// in a file name.
	ID      string   `json:"id"`
	Number  int      `json:"number"` // llama.cpp's build number; 0 where it does not know its own
	Source  Source   `json:"source"`
	Variant string   `json:"variant,omitempty"` // of an official build, such as "ubuntu-vulkan-x64"
	Env     []string `json:"-"`                 // KEY=value pairs that it must run with
	// CPUFeatures are the instruction sets that it uses, such as "AVX2".
	CPUFeatures []string `json:"cpu_features,omitempty"`
	// Devices are the GPUs that it sees, as they were when it was found.
	Devices []Device `json:"devices,omitempty"`
	// Warnings say why it is slower than this machine could be, and what to do.
	Warnings []string `json:"warnings,omitempty"`

	flags []string // sorted
	notes []string // of its receipt
}

// Device is a GPU as the engine sees it.
type Device struct {
	ID    string `json:"id"` // as --device takes it, such as "CUDA0"
	Name  string `json:"name"`
	Total int64  `json:"total"` // bytes
	Free  int64  `json:"free"`
}

// Has reports whether the build takes a flag, given with its dashes.
func (b Build) Has(flag string) bool {
	_, found := slices.BinarySearch(b.flags, flag)
	return found
}

// Progress is a step of an installation. Total is 0 but for downloads.
type Progress struct {
	Status      string
	Done, Total int64 // bytes
}

// ErrNone means that the machine has no such engine.
var ErrNone = errors.New("no llama-server is installed")

// Find returns the engine to use, and installs one where Current finds none.
// progress may be nil, and is called only while installing.
func Find(ctx context.Context, settings config.Settings, progress func(Progress)) (Build, error) {
	build, err := Current(ctx, settings)
	if !errors.Is(err, ErrNone) {
		return build, err
	}
	in := newInstaller(settings.Home, progress)
	return in.locked(ctx, func() (Build, error) {
		// Another process may have installed one while we waited.
		if build, err := Current(ctx, settings); !errors.Is(err, ErrNone) {
			return build, err
		}
		return in.install(ctx, Source(settings.EngineSource), "")
	})
}

// Current returns the engine that the settings name, else the one installed
// last, else the one on PATH, else ErrNone. Only the first has to work: the
// others are passed over when they do not run.
func Current(ctx context.Context, settings config.Settings) (Build, error) {
	candidates, err := candidates(settings)
	if err != nil {
		return Build{}, err
	}
	var broken []error
	for _, candidate := range candidates {
		build, err := inspect(ctx, settings.Home, candidate, thisMachine())
		switch {
		case err == nil:
			for _, err := range broken {
				build.Warnings = append(build.Warnings, "passed over another engine: "+err.Error())
			}
			return build, nil
		case ctx.Err() != nil:
			return Build{}, ctx.Err()
		case candidate.Source == Setting:
			return Build{}, fmt.Errorf("%w; correct EVENPACE_ENGINE (engine in config.yaml), or unset it to have one installed", err)
		}
		broken = append(broken, err)
	}
	return Build{}, errors.Join(append([]error{ErrNone}, broken...)...)
}

// Others returns the engines that run besides the one in use, Ollama's last.
func Others(ctx context.Context, settings config.Settings, inUse Build) ([]Build, error) {
	candidates, err := candidates(settings)
	var builds []Build
	for _, candidate := range candidates {
		if candidate.Path == inUse.Path {
			continue
		}
		if build, err := inspect(ctx, settings.Home, candidate, thisMachine()); err == nil {
			builds = append(builds, build)
		}
	}
	if build, err := FindOllama(ctx, settings); err == nil {
		builds = append(builds, build)
	}
	return builds, errors.Join(err, ctx.Err())
}

func candidates(settings config.Settings) ([]Build, error) {
	var builds []Build
	if path := settings.Engine; path != "" {
		if info, err := os.Stat(path); err == nil && info.IsDir() {
			path = filepath.Join(path, serverName())
		}
		builds = append(builds, Build{Path: path, Source: Setting})
	}
	installed, err := readReceipts(settings.Home)
	if err != nil && settings.Engine == "" {
		return nil, err
	}
	builds = append(builds, installed...)
	if path, err := exec.LookPath(serverName()); err == nil {
		if !slices.ContainsFunc(builds, func(b Build) bool { return b.Path == path }) {
			builds = append(builds, Build{Path: path, Source: OnPath})
		}
	}
	return builds, nil
}

func serverName() string {
	if runtime.GOOS == "windows" {
		return "llama-server.exe"
	}
	return "llama-server"
}

// libraryPath returns the variable that has dirs searched first for libraries.
func libraryPath(dirs ...string) string {
	name := "LD_LIBRARY_PATH"
	switch runtime.GOOS {
	case "windows":
		name = "PATH"
	case "darwin":
		name = "DYLD_LIBRARY_PATH"
	}
	list := dirs[0]
	for _, dir := range append(dirs[1:], filepath.SplitList(os.Getenv(name))...) {
		list += string(os.PathListSeparator) + dir
	}
	return name + "=" + list
}

// glob matches pattern inside dir, whose own name may hold any character.
func glob(dir, pattern string) []string {
	matches, _ := fs.Glob(os.DirFS(dir), pattern)
	for i, match := range matches {
		matches[i] = filepath.Join(dir, match)
	}
	return matches
}
