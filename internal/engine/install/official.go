package install

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
)

// Release is the official build that gets installed: the binaries of llama.cpp v1.1.0.
const Release = "b12774"

const releaseURL = "https://api.github.com/repos/ggml-org/llama.cpp/releases/tags/" + Release

// Variants are the kinds of official build. On Apple silicon "cpu" has Metal.
var Variants = []string{"cpu", "cuda-12", "cuda-13", "rocm", "vulkan"}

// official installs the first variant that runs and sees the GPU that it is for.
// One that was asked for by name only has to run.
func (in *installer) official(ctx context.Context, asked string) (Build, error) {
	in.say("looking up llama.cpp %s", Release)
	assets, err := in.listAssets(ctx)
	if err != nil {
		return Build{}, err
	}
	backends := []string{asked}
	if asked == "" {
		backends = in.machine.backends(ctx)
	}
	for i, backend := range backends {
		var build Build
		build, err = in.officialVariant(ctx, assets, backend, i < len(backends)-1)
		if _, unfit := errors.AsType[*unusableError](err); !unfit || ctx.Err() != nil {
			return build, err
		}
		if i < len(backends)-1 {
			in.say("%v; trying the %s build", err, backends[i+1])
		}
	}
	return Build{}, err
}

func (in *installer) officialVariant(ctx context.Context, assets []asset, backend string, needsGPU bool) (Build, error) {
	variant, archives := pickAssets(assets, in.machine, backend)
	if archives == nil {
		return Build{}, &unusableError{fmt.Errorf("%s has no %s build for %s/%s", Release, backend, in.machine.os, in.machine.arch)}
	}
	r := receipt{Source: Official, Variant: variant, Server: serverName(), dir: filepath.Join(enginesDir(in.home), Release+"-"+variant)}
	fresh := false
	build, err := in.place(ctx, r, func() error {
		fresh = true
		return in.fetch(ctx, archives, r.dir)
	})
	if err != nil {
		return Build{}, err
	}
	if needsGPU && len(build.Devices) == 0 {
		if fresh {
			_ = os.RemoveAll(r.dir)
		}
		return Build{}, &unusableError{fmt.Errorf("the %s build sees no GPU", backend)}
	}
	return build, r.choose()
}

// fetch unpacks the archives side by side into dir.
func (in *installer) fetch(ctx context.Context, archives []asset, dir string) error {
	// Every archive is downloaded to the same path. The lock makes that safe, and
	// it overwrites what a killed run left.
	file := filepath.Join(enginesDir(in.home), "download")
	defer os.Remove(file)
	for _, archive := range archives {
		if err := in.download(ctx, archive, file); err != nil {
			return fmt.Errorf("download %s: %w", archive.Name, err)
		}
		in.say("unpacking %s", archive.Name)
		if err := unpack(file, strings.HasSuffix(archive.Name, ".zip"), dir); err != nil {
			return fmt.Errorf("unpack %s: %w", archive.Name, err)
		}
	}
	return nil
}

// pickAssets returns a variant's full name, its archive, and CUDA's runtime
// where it needs that. Toolkit versions in the names drift, so they are matched.
func pickAssets(assets []asset, m machine, backend string) (string, []asset) {
	system := map[string]string{"linux": "ubuntu", "darwin": "macos", "windows": "win"}[m.os]
	arch := map[string]string{"amd64": "x64", "arm64": "arm64"}[m.arch]
	kind := "-" + regexp.QuoteMeta(backend) + `(?:[-.][\d.]+)?`
	if backend == "cpu" && m.os != "windows" {
		kind = ""
	}
	server := regexp.MustCompile(`^llama-` + Release + `-bin-(` + system + kind + `-` + arch + `)(\.tar\.gz|\.zip)$`)
	for _, a := range assets {
		match := server.FindStringSubmatch(a.Name)
		if match == nil {
			continue
		}
		if !strings.HasPrefix(backend, "cuda") {
			return match[1], []asset{a}
		}
		if i := slices.IndexFunc(assets, func(cudart asset) bool {
			return strings.HasPrefix(cudart.Name, "cudart-") && strings.HasSuffix(cudart.Name, "-bin-"+match[1]+match[2])
		}); i >= 0 {
			return match[1], []asset{a, assets[i]}
		}
	}
	return "", nil
}
