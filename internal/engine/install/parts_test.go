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

func TestWindowsGPU(t *testing.T) {
	for adapter, want := range map[string]string{
		"Intel(R) Arc(TM) A770 Graphics":    intel,
		"Intel(R) Arc(TM) A370M Graphics":   intel,
		"Intel(R) Arc(TM) Pro B50 Graphics": intel,
		"Intel(R) Arc(TM) Graphics":         "",
		"Intel(R) Arc(TM) 140V GPU (16GB)":  "",
		"Intel(R) UHD Graphics P630":        "",
		"Microsoft Basic Display Adapter":   "",
	} {
		if got := windowsGPU(fstest.MapFS{}, []string{"Intel(R) UHD Graphics 770", adapter}); got != want {
			t.Errorf("%s: got %q, want %q", adapter, got, want)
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
