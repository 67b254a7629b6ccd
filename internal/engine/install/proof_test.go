//go:build unix

package install_test

import (
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/evenpace/evenpace/internal/config"
	"github.com/evenpace/evenpace/internal/engine/install"
	"github.com/evenpace/evenpace/internal/engine/process"
	"github.com/evenpace/evenpace/internal/testkit/testengine"
)

// onADevice is a script that runs the real engine with a device that it really
// offloads to: llama.cpp's RPC server.
func onADevice(t *testing.T) string {
	program := filepath.Join(filepath.Dir(testengine.Path(t)), "ggml-rpc-server")
	if _, err := os.Stat(program); err != nil {
		t.Skip("this build has no RPC server")
	}
	port, err := process.FreePort()
	if err != nil {
		t.Fatal(err)
	}
	server, err := process.Start(process.Spec{Path: program, Args: []string{"-H", "127.0.0.1", "-p", port, "-t", "1"}})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(server.Kill)
	for poll := time.Tick(5 * time.Millisecond); ; {
		if conn, err := net.Dial("tcp", "127.0.0.1:"+port); err == nil {
			conn.Close()
			return fmt.Sprintf("#!/bin/sh\nLLAMA_ARG_RPC=127.0.0.1:%s exec '%s' \"$@\"\n", port, testengine.Path(t))
		}
		select {
		case <-server.Done():
			t.Fatalf("the RPC server ended: %v", server.Err())
		case <-poll:
		}
	}
}

// onACard is a script that lists a card, and does something else where it should use it.
func onACard(t *testing.T, instead string) string {
	script := wrapper(t, "  CUDA0: Tesla T4 (15360 MiB, 15000 MiB free)")
	return strings.Replace(script, "\n", "\n[ \"$3\" = --device ] && { "+instead+"; }\n", 1)
}

const (
	oldDriver = "echo 'CUDA error: the provided PTX was compiled with an unsupported toolchain.'; exit 134"
	fullCard  = "echo 'allocating 0.50 MiB on device 0: cudaMalloc failed: out of memory'; exit 1"
)

// nvidiaMachine is a Linux system with that glibc, and a card under a driver for CUDA 13.0.
func nvidiaMachine(t *testing.T, glibc, capability string) config.Settings {
	settings := bare(t)
	writeProgram(t, filepath.Join(os.Getenv("PATH"), "getconf"), "#!/bin/sh\necho glibc "+glibc)
	writeProgram(t, filepath.Join(os.Getenv("PATH"), "nvidia-smi"),
		"#!/bin/sh\necho '| NVIDIA-SMI 580.65  Driver Version: 580.65  CUDA Version: 13.0 |'; echo '"+capability+", a card'")
	return settings
}

func expectBuild(t *testing.T, build install.Build, err error, variant string, warnings ...string) {
	t.Helper()
	warned := strings.Join(build.Warnings, "\n")
	if err != nil || build.Variant != variant || len(warnings) == 0 && warned != "" {
		t.Fatalf("got %q, %q, %v; want %s", build.Variant, warned, err, variant)
	}
	for _, want := range warnings {
		if !strings.Contains(warned, want) {
			t.Errorf("no %q in %q", want, warned)
		}
	}
}

func TestTheProofPassesOnTheCPU(t *testing.T) {
	testengine.Essential(t)
	build := testengine.Build(t)
	build.Devices = nil
	home := t.TempDir()
	if err := os.Mkdir(filepath.Join(home, "engines"), 0o700); err != nil {
		t.Fatal(err)
	}
	if warnings, err := install.Prove(t.Context(), home, build); err != nil || warnings != nil {
		t.Errorf("got %q, %v", warnings, err)
	}
}

func TestACardThatIsListedButCannotGenerateIsPassedOver(t *testing.T) {
	settings := nvidiaMachine(t, "2.39", "7.5")
	rel := newRelease(t, map[string]string{"ubuntu-cuda-12.8-x64": onACard(t, oldDriver), "ubuntu-vulkan-x64": onADevice(t)})
	reasons := []string{"cuda-12 build: it cannot generate on CUDA0 (Tesla T4)", "unsupported toolchain", "update the driver", "driver for CUDA 13.5"}
	build, err := install.Setup{Home: settings.Home, Release: rel.URL, GPU: "NVIDIA"}.Install(t.Context(), nil)
	expectBuild(t, build, err, "ubuntu-vulkan-x64", reasons...)

	build, err = install.Current(t.Context(), settings)
	expectBuild(t, build, err, "ubuntu-vulkan-x64", reasons...)
	if kept, _ := filepath.Glob(filepath.Join(settings.Home, "engines", "b*")); len(kept) != 2 {
		t.Errorf("want one build and its receipt, and there are %v", kept)
	}
}

func TestAnOldGlibcCostsNoDownloadAndAnUpgradeIsSeen(t *testing.T) {
	settings := nvidiaMachine(t, "2.35", "8.9")
	engine := onADevice(t)
	rel := newRelease(t, map[string]string{"ubuntu-cuda-12.8-x64": engine, "ubuntu-vulkan-x64": engine})
	setup := install.Setup{Home: settings.Home, Release: rel.URL, GPU: "NVIDIA", Pinned: rel.archives}
	build, err := setup.Install(t.Context(), nil)
	expectBuild(t, build, err, "ubuntu-vulkan-x64", "needs glibc 2.38")
	if rel.downloads.Load() != 1 || rel.lookUps.Load() != 0 {
		t.Errorf("%d downloads and %d look-ups, want 1 and 0", rel.downloads.Load(), rel.lookUps.Load())
	}

	nvidiaMachine(t, "2.39", "8.9")
	build, err = setup.Install(t.Context(), nil)
	expectBuild(t, build, err, "ubuntu-cuda-12.8-x64")
	if _, err := os.Stat(filepath.Join(filepath.Dir(build.Path), "libcudart.so")); err != nil {
		t.Errorf("CUDA's runtime is not beside the server: %v", err)
	}
}

func TestAFullCardKeepsItsBuild(t *testing.T) {
	settings := nvidiaMachine(t, "2.39", "7.5")
	rel := newRelease(t, map[string]string{"ubuntu-cuda-12.8-x64": onACard(t, fullCard)})
	build, err := install.Setup{Home: settings.Home, Release: rel.URL, GPU: "NVIDIA"}.Install(t.Context(), nil)
	expectBuild(t, build, err, "ubuntu-cuda-12.8-x64", "memory was full")
}

func TestARateLimitLeavesThePinnedBuilds(t *testing.T) {
	settings := nvidiaMachine(t, "2.39", "8.9")
	rel := newRelease(t, map[string]string{"ubuntu-x64": wrapper(t, "")})
	rel.limited = true
	build, err := install.Setup{Home: settings.Home, Release: rel.URL, GPU: "NVIDIA", Pinned: rel.archives}.Install(t.Context(), nil)
	expectBuild(t, build, err, "ubuntu-x64", "too many requests", "does not see the machine's NVIDIA GPU")
	if got := rel.lookUps.Load(); got != 1 {
		t.Errorf("the API was asked %d times", got)
	}
}

func TestTheReasonThatAGPUBuildFailsIsNamed(t *testing.T) {
	// The real engine is pointed at a back end that is no library.
	brokenBackend := fmt.Sprintf("#!/bin/sh\necho >\"${0%%/*}/libggml-vulkan.so\"\nexec '%s' \"$@\"\n", testengine.Path(t))
	for want, script := range map[string]string{
		"libggml-vulkan.so: file too short":    brokenBackend,
		"package that provides libvulkan.so.1": "#!/bin/sh\necho 'libvulkan.so.1: cannot open shared object file'; exit 127",
		"used the CPU in its place":            onACard(t, `model=$2; shift 4; set -- --model "$model" --device none "$@"`),
		`where "def" is right`:                 onACard(t, `model=$2; shift 4; set -- --model "$model" --device none --logit-bias 103-inf "$@"`),
	} {
		settings := bare(t)
		rel := newRelease(t, map[string]string{"ubuntu-vulkan-x64": script})
		_, err := install.Setup{Home: settings.Home, Release: rel.URL, GPU: "AMD", Source: install.Official}.Install(t.Context(), nil)
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q in it", err, want)
		}
		expectNothingInstalled(t, settings)
	}
}

func TestAVariantAskedForByNameNeedsNoGPU(t *testing.T) {
	settings := nvidiaMachine(t, "2.31", "8.9")
	rel := newRelease(t, map[string]string{"ubuntu-rocm-10.0-x64": wrapper(t, "")})
	build, err := install.Setup{Home: settings.Home, Release: rel.URL, Variant: "rocm"}.Install(t.Context(), nil)
	expectBuild(t, build, err, "ubuntu-rocm-10.0-x64")
}

func TestTheUsersConfigFileChangesNoProbeOrProof(t *testing.T) {
	settings := bare(t)
	t.Setenv("XDG_CONFIG_HOME", t.TempDir())
	writeProgram(t, filepath.Join(os.Getenv("XDG_CONFIG_HOME"), "llama.cpp", "config.ini"), "ctx-size = a value that stops the engine\n")
	rel := newRelease(t, map[string]string{"ubuntu-x64": wrapper(t, "")})
	build, err := install.Setup{Home: settings.Home, Release: rel.URL, Source: install.Official}.Install(t.Context(), nil)
	expectBuild(t, build, err, "ubuntu-x64")
}

func TestADeviceThatComesLaterIsSeen(t *testing.T) {
	_, address, _ := strings.Cut(strings.Fields(onADevice(t))[1], "=")
	settings := config.Default(t.TempDir())
	settings.Engine = testengine.Path(t)
	before, err := install.Current(t.Context(), settings)
	if err != nil {
		t.Fatal(err)
	}
	t.Setenv("LLAMA_ARG_RPC", address)
	after, err := install.Current(t.Context(), settings)
	if err != nil || len(after.Devices) != len(before.Devices)+1 {
		t.Errorf("got %v, then %v, %v", before.Devices, after.Devices, err)
	}
}
