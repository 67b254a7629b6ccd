package host

import (
	"errors"
	"os"
	"path/filepath"
	"regexp"
	"runtime"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/evenpace/evenpace/internal/testkit"
)

func fixture(t testing.TB, name string) string {
	data, err := os.ReadFile(filepath.Join("testdata", name))
	if err != nil {
		t.Fatal(err)
	}
	return string(data)
}

func TestParseGPUs(t *testing.T) {
	for name, want := range map[string][]GPU{
		"smi-query.txt": {{
			Name: "NVIDIA GeForce RTX 3090", Bus: "00000000:01:00.0", Mode: "None", Line: 6,
			Total: 24576 << 20, Free: 4000 << 20, Utilization: 97, Temperature: 91, Clock: 900, MaxClock: 2100,
			Throttles: []Reading{{"SW Thermal Slowdown", 12}},
		}, {
			Name: "NVIDIA A10-24Q", Bus: "00000000:02:00.0", Mode: "VGPU", Line: 29, Licence: Reading{"Unlicensed (Restricted)", 34},
		}},
		"smi-table.txt": {
			{Name: "NVIDIA A100-SXM4-40GB", Bus: "00000000:01:00.0", Line: 5, Total: 40960 << 20, Free: 10960 << 20, Utilization: 88, Temperature: 61},
			{Name: "GRID V100DX-32Q", Bus: "00000000:02:00.0", Line: 9, Total: 32768 << 20, Free: 32768 << 20},
		},
	} {
		text := fixture(t, name)
		squeezed := regexp.MustCompile(` +`).ReplaceAllString(text, " ")
		for _, variant := range []string{text, squeezed, strings.ReplaceAll(text, "\n", "\r\n")} {
			if diff := cmp.Diff(want, ParseGPUs(variant)); diff != "" {
				t.Errorf("%s:\n%s", name, diff)
			}
		}
		if want[0].Virtual() || !want[1].Virtual() {
			t.Errorf("%s: only the second card is a vGPU", name)
		}
	}
}

func TestParseARealReport(t *testing.T) {
	data, err := os.ReadFile(testkit.SharedPath("logs/nvidia-smi-q.txt"))
	if err != nil {
		t.Skip("the real logs are not here")
	}
	gpus := ParseGPUs(string(data))
	if len(gpus) != 1 {
		t.Fatalf("got %+v, want one card", gpus)
	}
	if g := gpus[0]; g.Free == 0 || g.Free >= g.Total || g.Clock != g.MaxClock || g.Clock == 0 || len(g.Throttles) > 0 || g.Virtual() {
		t.Errorf("got %+v, want a healthy physical card", g)
	}
}

func FuzzParseGPUs(f *testing.F) {
	f.Add(fixture(f, "smi-query.txt"))
	f.Add(fixture(f, "smi-table.txt"))
	f.Fuzz(func(t *testing.T, report string) {
		for _, g := range ParseGPUs(report) {
			if g.Total < 0 || g.Free < 0 || g.Line < 1 || g.Line > strings.Count(report, "\n")+1 {
				t.Errorf("got %+v", g)
			}
		}
	})
}

func TestAskingNvidiaSMI(t *testing.T) {
	if runtime.GOOS == "windows" {
		t.Skip("needs a shell")
	}
	dir := t.TempDir()
	t.Setenv("PATH", dir)
	install := func(script string) {
		if err := os.WriteFile(filepath.Join(dir, "nvidia-smi"), []byte("#!/bin/sh\n"+script), 0o700); err != nil {
			t.Fatal(err)
		}
	}
	if gpus, err := GPUs(t.Context()); gpus != nil || err != nil {
		t.Errorf("without the program: %v, %v", gpus, err)
	}
	install("echo 'Failed to initialize NVML: Unknown Error'; exit 255")
	if _, err := GPUs(t.Context()); !errors.Is(err, ErrGPUUnreachable) || !strings.Contains(err.Error(), "NVML") {
		t.Errorf("with a lost card: %v", err)
	}
	install("echo '7, 100'; echo '8, 20'; echo '9, [N/A]'; echo '7, 3'")
	if got := GPUMemory(t.Context(), []int{7, 9}); got != 103<<20 {
		t.Errorf("memory of two processes: %d MiB, want 103", got>>20)
	}
}
