package install

import (
	"context"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"runtime"
	"strconv"
	"strings"
	"sync"
	"time"

	"golang.org/x/sys/cpu"

	"github.com/evenpace/evenpace/internal/engine/process"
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
var thisMachine = sync.OnceValue(func() machine {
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
		m.gpu = windowsGPU(os.DirFS(filepath.Join(os.Getenv("SystemRoot"), "System32")))
		m.rocm = os.Getenv("HIP_PATH") != ""
	}
	return m
})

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

// windowsGPU goes by the libraries that the drivers install.
func windowsGPU(system32 fs.FS) string {
	switch {
	case exists(system32, "nvcuda.dll"):
		return nvidia
	case exists(system32, "atiadlxx.dll"):
		return amd
	}
	return ""
}

// backends lists the kinds of official build to try, best first.
func (m machine) backends(ctx context.Context) []string {
	switch {
	case m.os == "darwin" || m.gpu == "":
		return []string{"cpu"}
	case m.gpu == nvidia:
		return []string{cudaBackend(askDriver(ctx)), "vulkan", "cpu"}
	case m.gpu == amd && m.rocm:
		return []string{"rocm", "vulkan", "cpu"}
	}
	return []string{"vulkan", "cpu"}
}

// askDriver returns a line of "driver version, compute capability" for each card.
func askDriver(ctx context.Context) string {
	ctx, cancel := context.WithTimeout(ctx, 20*time.Second)
	defer cancel()
	cards, _ := run(ctx, process.Spec{Path: "nvidia-smi", Args: []string{"--query-gpu=driver_version,compute_cap", "--format=csv,noheader"}})
	return cards
}

// cudaBackend takes CUDA 13 only where the driver is 580 or later and every
// card is Turing or later.
func cudaBackend(cards string) string {
	for card := range strings.SplitSeq(strings.TrimSpace(cards), "\n") {
		driver, capability, _ := strings.Cut(card, ",")
		driver, _, _ = strings.Cut(driver, ".")
		major, _ := strconv.Atoi(driver)
		compute, _ := strconv.ParseFloat(strings.TrimSpace(capability), 64)
		if major < 580 || compute < 7.5 {
			return "cuda-12"
		}
	}
	return "cuda-13"
}
