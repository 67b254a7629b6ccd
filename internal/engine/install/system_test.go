package install

import (
	"errors"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/evenpace/evenpace/internal/host"
)

func withNVIDIA(platform, driver, cuda string, capabilities ...string) system {
	s := system{machine: machine{gpu: nvidia}, driver: host.Driver{Version: driver, CUDA: cuda}}
	s.os, s.arch, _ = strings.Cut(platform, "/")
	for _, capability := range capabilities {
		s.driver.Cards = append(s.driver.Cards, host.Card{Name: "card", Capability: capability})
	}
	return s
}

func TestBuildsAreChosenBeforeADownload(t *testing.T) {
	const linux, windows = "linux/amd64", "windows/amd64"
	onGlibc := func(minor int) system {
		s := withNVIDIA(linux, "580.65", "13.0", "8.9")
		s.glibc = version{2, minor}
		return s
	}
	lostCard := withNVIDIA(linux, "", "")
	lostCard.driverErr = host.ErrGPUUnreachable
	pc := machine{os: "linux", arch: "amd64"}
	for name, c := range map[string]struct {
		system     system
		want, lack string
	}{
		"RTX 40, driver 580":          {withNVIDIA(linux, "580.65", "13.0", "8.9"), "cuda-12 cuda-13 vulkan cpu", ""},
		"RTX 40, the newest driver":   {withNVIDIA(linux, "620.1", "13.5", "8.9"), "cuda-13 cuda-12 vulkan cpu", ""},
		"RTX 30, driver 535":          {withNVIDIA(linux, "535.54", "12.2", "8.6"), "cuda-12 vulkan cpu", "driver 580 or later"},
		"T4, driver 580":              {withNVIDIA(linux, "580.65", "13.0", "7.5"), "cuda-12 vulkan cpu", "driver for CUDA 13.5"},
		"H100, driver 570":            {withNVIDIA(linux, "570.86", "12.8", "9.0"), "cuda-12 vulkan cpu", "driver for CUDA 13.5"},
		"A100, driver 550":            {withNVIDIA(linux, "550.54", "12.4", "8.0"), "vulkan cpu", "driver 570 or later (CUDA 12.8), and driver 550.54"},
		"RTX 40 beside an RTX 20":     {withNVIDIA(linux, "550.54", "12.4", "8.9", "7.5"), "vulkan cpu", "driver 570 or later"},
		"GTX 10":                      {withNVIDIA(linux, "580.65", "13.0", "6.1"), "cuda-12 vulkan cpu", "compute capability 7.5"},
		"driver 470":                  {withNVIDIA(linux, "470.256", "11.4"), "vulkan cpu", "driver 525 or later"},
		"no nvidia-smi":               {withNVIDIA(linux, "", ""), "cuda-12 vulkan cpu", ""},
		"a lost card":                 {lostCard, "vulkan cpu", "cannot reach the GPU"},
		"RTX 50 on Linux":             {withNVIDIA(linux, "580.65", "13.0", "12.0"), "cuda-12 cuda-13 vulkan cpu", ""},
		"RTX 50 on Windows":           {withNVIDIA(windows, "581.29", "13.0", "12.0"), "cuda-13 cuda-12 vulkan cpu", ""},
		"RTX 20 on Windows":           {withNVIDIA(windows, "546.33", "12.3", "7.5"), "vulkan cpu", "driver 551.78 or later"},
		"GB10":                        {withNVIDIA("linux/arm64", "580.95", "13.0", "12.1"), "cuda-13 vulkan cpu", ""},
		"Ubuntu 24.04":                {onGlibc(39), "cuda-12 cuda-13 vulkan cpu", ""},
		"Ubuntu 22.04":                {onGlibc(35), "vulkan cpu", "glibc 2.38 or later, and this system has 2.35"},
		"Ubuntu 20.04":                {onGlibc(31), "", "glibc 2.34"},
		"Alpine":                      {system{machine: pc, musl: true}, "", "musl"},
		"Windows without the runtime": {system{machine: machine{os: "windows", arch: "amd64"}, missingDLL: "msvcp140.dll"}, "", "Visual C++"},
		"AMD with ROCm":               {system{machine: machine{os: "linux", arch: "amd64", gpu: amd, rocm: true}}, "rocm vulkan cpu", ""},
		"Arc":                         {system{machine: machine{os: "windows", arch: "amd64", gpu: intel}}, "vulkan cpu", ""},
		"a Mac":                       {system{machine: machine{os: "darwin", arch: "arm64", gpu: apple}}, "cpu", ""},
	} {
		var usable []string
		var lacks error
		for _, kind := range c.system.kinds() {
			v, found := c.system.variant(kind)
			err := c.system.check(v)
			if found && err == nil {
				usable = append(usable, kind)
			}
			lacks = errors.Join(lacks, err)
		}
		if got := strings.Join(usable, " "); got != c.want {
			t.Errorf("%s: got %q, want %q", name, got, c.want)
		}
		if (lacks == nil) != (c.lack == "") || lacks != nil && !strings.Contains(lacks.Error(), c.lack) {
			t.Errorf("%s: lacks %v, want %q", name, lacks, c.lack)
		}
	}
}

func TestThePinsAreOfThisRelease(t *testing.T) {
	var needed []string
	for _, v := range variants {
		needed = append(needed, v.archives()...)
		isPinned := slices.ContainsFunc(pinned, func(a asset) bool { return a.Name == v.archives()[0] })
		if v.kind == "cpu" && !isPinned {
			t.Errorf("%s is the last resort, and must need no look-up", v.name)
		}
	}
	digest := regexp.MustCompile(`^sha256:[0-9a-f]{64}$`)
	for _, a := range pinned {
		if !slices.Contains(needed, a.Name) || !digest.MatchString(a.Digest) {
			t.Errorf("%+v is malformed, or no variant's", a)
		}
	}
}

func TestTheVCRuntimeMayLieInAnyFolder(t *testing.T) {
	dirs := []string{t.TempDir(), t.TempDir(), t.TempDir()}
	for i, name := range []string{"vcruntime140.dll", "msvcp140.dll", "vcruntime140_1.dll"} {
		if got := missingVCRuntime("amd64", dirs); got != name {
			t.Errorf("got %q, want %q", got, name)
		}
		if err := os.WriteFile(filepath.Join(dirs[i], name), nil, 0o644); err != nil {
			t.Fatal(err)
		}
	}
	if got := missingVCRuntime("amd64", dirs) + missingVCRuntime("arm64", dirs[:2]); got != "" {
		t.Errorf("%s is missed", got)
	}
}

func TestAFailureGetsItsNextStep(t *testing.T) {
	for text, want := range map[string]string{
		"/lib/libc.so.6: version `GLIBC_2.38' not found (required by llama-server)":          "needs glibc 2.38 or later",
		"/lib/libstdc++.so.6: version `GLIBCXX_3.4.32' not found":                            "libstdc++ with GLIBCXX_3.4.32",
		"error while loading shared libraries: libgomp.so.1: cannot open shared object file": "package that provides libgomp.so.1",
		"exit status 0xc0000135": "Visual C++ Redistributable",
	} {
		if got := advise(errors.New(text), "").Error(); !strings.Contains(got, want) {
			t.Errorf("got %q, want %q in it", got, want)
		}
	}
}
