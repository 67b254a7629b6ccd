package install

import (
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strings"

	"golang.org/x/sys/cpu"
)

// The makers of GPUs, as warnings name them.
const (
	nvidia = "NVIDIA"
	amd    = "AMD"
	intel  = "Intel"
	apple  = "Apple"
)

// machine is what decides the right build.
type machine struct {
	os, arch string
	simd     string // the CPU feature that a good build uses, under llama.cpp's name
	gpu      string // the maker of the best GPU; empty without one
	rocm     bool   // AMD's runtime is installed
}

// thisMachine starts no program, since every start of the server asks it.
func thisMachine() machine {
	m := machine{os: runtime.GOOS, arch: runtime.GOARCH}
	switch {
	case cpu.X86.HasAVX2:
		m.simd = "AVX2"
	case cpu.X86.HasAVX:
		m.simd = "AVX"
	case cpu.ARM64.HasASIMDDP:
		m.simd = "DOTPROD"
	}
	switch m.os {
	case "darwin":
		if m.arch == "arm64" {
			m.gpu = apple
		}
	case "linux":
		m.gpu, m.rocm = linuxGPU(os.DirFS("/"))
	case "windows":
		m.gpu = windowsGPU(os.DirFS(system32()), displayAdapters())
		m.rocm = os.Getenv("HIP_PATH") != ""
	}
	return m
}

func system32() string { return filepath.Join(os.Getenv("SystemRoot"), "System32") }

func exists(root fs.FS, name string) bool {
	_, err := fs.Stat(root, name)
	return err == nil
}

// linuxGPU goes by /dev: in a container, /sys also shows cards that are not ours.
func linuxGPU(root fs.FS) (maker string, rocm bool) {
	if exists(root, "dev/nvidiactl") || exists(root, "usr/lib/wsl/lib/libcuda.so.1") {
		return nvidia, false
	}
	nodes, _ := fs.Glob(root, "dev/dri/renderD*")
	for _, node := range nodes {
		data, _ := fs.ReadFile(root, "sys/class/drm/"+path.Base(node)+"/device/uevent")
		card := string(data)
		switch {
		case strings.Contains(card, "PCI_ID=1002:"):
			return amd, exists(root, "dev/kfd") && exists(root, "opt/rocm")
		// Intel's integrated graphics, always in this slot, seldom beats the CPU.
		case strings.Contains(card, "PCI_ID=8086:") && !strings.Contains(card, "PCI_SLOT_NAME=0000:00:02.0"):
			maker = intel
		}
	}
	return maker, false
}

// An Arc card has a model such as A770 or Pro B50. Most integrated graphics of that name have none.
var arcCard = regexp.MustCompile(`Intel.* Arc\b.* [A-Z]\d{2,3}M?\b`)

// windowsGPU goes by the libraries that the drivers install. Intel's cards
// share theirs with its integrated graphics, so only their names tell.
func windowsGPU(system32 fs.FS, adapters []string) string {
	switch {
	case exists(system32, "nvcuda.dll"):
		return nvidia
	case exists(system32, "atiadlxx.dll"):
		return amd
	case slices.ContainsFunc(adapters, arcCard.MatchString):
		return intel
	}
	return ""
}
