package install

import (
	"archive/tar"
	"archive/zip"
	"compress/gzip"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/fstest"

	"github.com/google/go-cmp/cmp"
)

func TestAssetsAreChosen(t *testing.T) {
	var assets []asset
	for name := range strings.FieldsSeq(`
		cudart-llama-N-bin-ubuntu-cuda-12.8-x64.tar.gz cudart-llama-bin-win-cuda-12.4-x64.zip cudart-llama-bin-win-cuda-13.5-x64.zip
		llama-N-bin-macos-arm64.tar.gz llama-N-bin-ubuntu-26.04-s390x.tar.gz llama-N-bin-ubuntu-sycl-fp16-x64.tar.gz
		llama-N-bin-ubuntu-cuda-12.8-x64.tar.gz llama-N-bin-ubuntu-cuda-13.4-x64.tar.gz llama-N-bin-ubuntu-rocm-10.0-x64.tar.gz
		llama-N-bin-ubuntu-vulkan-arm64.tar.gz llama-N-bin-ubuntu-arm64.tar.gz llama-N-bin-ubuntu-x64.tar.gz
		llama-N-bin-win-cpu-x64.zip llama-N-bin-win-cuda-12.4-x64.zip llama-N-bin-win-cuda-13.5-x64.zip`) {
		assets = append(assets, asset{Name: strings.Replace(name, "-N-", "-"+Release+"-", 1)})
	}
	for ask, want := range map[string]string{
		"darwin arm64 cpu":      "llama-N-bin-macos-arm64.tar.gz",
		"linux amd64 cpu":       "llama-N-bin-ubuntu-x64.tar.gz",
		"linux arm64 cpu":       "llama-N-bin-ubuntu-arm64.tar.gz",
		"linux arm64 vulkan":    "llama-N-bin-ubuntu-vulkan-arm64.tar.gz",
		"linux amd64 rocm":      "llama-N-bin-ubuntu-rocm-10.0-x64.tar.gz",
		"linux amd64 cuda-12":   "llama-N-bin-ubuntu-cuda-12.8-x64.tar.gz cudart-llama-N-bin-ubuntu-cuda-12.8-x64.tar.gz",
		"linux amd64 cuda-13":   "", // without its runtime
		"windows amd64 cpu":     "llama-N-bin-win-cpu-x64.zip",
		"windows amd64 cuda-13": "llama-N-bin-win-cuda-13.5-x64.zip cudart-llama-bin-win-cuda-13.5-x64.zip",
		"freebsd amd64 cpu":     "",
	} {
		words := strings.Fields(ask)
		_, picked := pickAssets(assets, machine{os: words[0], arch: words[1]}, words[2])
		var names []string
		for _, a := range picked {
			names = append(names, strings.Replace(a.Name, Release, "N", 1))
		}
		if got := strings.Join(names, " "); got != want {
			t.Errorf("%s: got %q, want %q", ask, got, want)
		}
	}
}

func TestCUDAFitsTheOldestCard(t *testing.T) {
	for cards, want := range map[string]string{
		"580.65.06, 8.9\r\n": "cuda-13", "575.51, 8.9": "cuda-12", "590.1, 12.0\n590.1, 6.1": "cuda-12", "": "cuda-12",
	} {
		if got := cudaBackend(cards); got != want {
			t.Errorf("%q: got %s, want %s", cards, got, want)
		}
	}
}

func TestLinuxGPU(t *testing.T) {
	card := func(uevent string, visible bool) fs.FS {
		root := fstest.MapFS{"sys/class/drm/renderD128/device/uevent": {Data: []byte(uevent)}}
		if visible {
			root["dev/dri/renderD128"] = &fstest.MapFile{}
		}
		return root
	}
	for i, c := range []struct {
		root fs.FS
		want string
	}{
		{fstest.MapFS{"dev/nvidiactl": {}}, nvidia},
		{card("PCI_ID=1002:747E", true), amd},
		{card("PCI_ID=1002:747E", false), ""},
		{card("PCI_ID=8086:56A0\nPCI_SLOT_NAME=0000:03:00.0", true), intel},
		{card("PCI_ID=8086:9A49\nPCI_SLOT_NAME=0000:00:02.0", true), ""},
	} {
		if got, _ := linuxGPU(c.root); got != c.want {
			t.Errorf("machine %d: got %q, want %q", i, got, c.want)
		}
	}
}

func TestWhatABuildSaysIsRead(t *testing.T) {
	for text, want := range map[string]int{
		"ggml: found 1 device\nversion: 10360 (90e6a9131)":   10360,
		"version: 0.4.1-dev (build 10991, commit 930e2fa59)": 10991,
		"version: 1 (3c585b3)":                               0,
		"version: 2.0.0":                                     0,
	} {
		if got := parseNumber(text); got != want {
			t.Errorf("%q: got %d, want %d", text, got, want)
		}
	}
	help := "----- common -----\n-c,    --ctx-size N      the size\n" + strings.Repeat(" ", 40) + "--gone is no more\n--ui,  --no-ui   like --other\n"
	features := "I system_info: n_threads = 2 / 2 | CUDA : USE_GRAPHS = 1 | CPU : SSE3 = 1 | AVX2 = 1 | AVX512 = 0 | MTL : EMBED = 1 |"
	devices := "Available devices:\r\n  BLAS: MKL (0 MiB, 0 MiB free)\r\n  Vulkan0: Radeon (RADV) (16368 MiB, 12461 MiB free)\r\n"
	if diff := cmp.Diff([]string{"--ctx-size", "--no-ui", "--ui", "-c"}, parseFlags(help)) +
		cmp.Diff([]string{"SSE3", "AVX2"}, parseCPUFeatures(features)) +
		cmp.Diff([]Device{{"Vulkan0", "Radeon (RADV)", 16368 << 20, 12461 << 20}}, parseDevices(devices)); diff != "" {
		t.Error(diff)
	}
}

func TestWarnings(t *testing.T) {
	m := machine{simd: "AVX2", gpu: nvidia}
	good := Build{CPUFeatures: []string{"AVX2"}, Devices: []Device{{}}}
	silent := Build{Devices: good.Devices}
	if got := append(warnings(good, m), warnings(silent, m)...); got != nil {
		t.Errorf("warned without evidence: %q", got)
	}
	poor := Build{CPUFeatures: []string{"SSE3"}}
	poor.Warnings = warnings(poor, m)
	home := t.TempDir()
	first := strings.Join(poor.NewWarnings(home), "\n")
	for _, want := range []string{"NVIDIA GPU", "without AVX2"} {
		if !strings.Contains(first, want) {
			t.Errorf("no %q in %q", want, first)
		}
	}
	if again := poor.NewWarnings(home); len(again) > 0 {
		t.Errorf("warned twice: %q", again)
	}
}

// unpackTar unpacks empty entries, written "name" or "name -> target".
func unpackTar(t *testing.T, dir string, entries ...string) error {
	f, err := os.Create(filepath.Join(t.TempDir(), "archive"))
	packed := gzip.NewWriter(f)
	files := tar.NewWriter(packed)
	for _, entry := range entries {
		header := &tar.Header{Mode: 0o4755}
		var isLink bool
		header.Name, header.Linkname, isLink = strings.Cut(entry, " -> ")
		if isLink {
			header.Typeflag = tar.TypeSymlink
		}
		err = errors.Join(err, files.WriteHeader(header))
	}
	if err := errors.Join(err, files.Close(), packed.Close(), f.Close()); err != nil {
		t.Fatal(err)
	}
	return unpack(f.Name(), false, dir)
}

func TestArchivesUnpackSideBySide(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "build")
	flat, err := os.Create(filepath.Join(t.TempDir(), "flat.zip"))
	files := zip.NewWriter(flat)
	if err := errors.Join(err, files.AddFS(fstest.MapFS{"cudart.dll": {}}), files.Close(), flat.Close(),
		unpackTar(t, dir, "./", "./llama/", "./llama/server", "./llama/lib.so -> lib.so.1", "./llama/lib.so.1"),
		unpack(flat.Name(), true, dir)); err != nil {
		t.Fatal(err)
	}
	for _, name := range []string{"server", "lib.so", "cudart.dll"} {
		if info, err := os.Stat(filepath.Join(dir, name)); err != nil || info.Mode()&fs.ModeSetuid != 0 {
			t.Errorf("%s: %v, %v", name, info, err)
		}
	}
}

func TestAnArchiveStaysInItsFolder(t *testing.T) {
	parent := t.TempDir()
	for _, entries := range [][]string{
		{"../outside"}, {filepath.Join(parent, "outside")}, {"a/up -> ../..", "a/up/outside"}, {"a/up -> " + parent, "a/up/outside"},
	} {
		err := unpackTar(t, filepath.Join(parent, "build"), entries...)
		if _, escaped := os.Stat(filepath.Join(parent, "outside")); err == nil || escaped == nil {
			t.Errorf("%q was unpacked: %v", entries, err)
		}
	}
}
