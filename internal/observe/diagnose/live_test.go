package diagnose

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/evenpace/evenpace/internal/host"
)

func TestMachine(t *testing.T) {
	capped := []host.Reading{{Text: "SW Power Cap"}}
	card := func(gpu host.GPU) func(*host.Facts) { return func(f *host.Facts) { f.GPUs = []host.GPU{gpu} } }
	for _, c := range []struct {
		name   string
		change func(*host.Facts)
		want   string
	}{
		{"healthy", func(*host.Facts) {}, ""},
		{"load on spare threads", func(f *host.Facts) { f.Load.Others = 3 }, ""},
		{"load on the engine's", func(f *host.Facts) { f.Load.Others = 6 }, "cpu-contention info"},
		{"a busy hypervisor", func(f *host.Facts) { f.Load.Stolen = 5 }, "cpu-contention info"},
		{"a quota", func(f *host.Facts) { f.CPU.Quota = 2 }, "thread-oversubscription info"},
		{"swap that lies still", func(f *host.Facts) { f.Memory.SwapUsed = 8 << 30 }, ""},
		{"swapping", func(f *host.Facts) { f.Load.SwapIn = 20 << 20 }, "memory-pressure warning"},
		{"no memory left", func(f *host.Facts) { f.Memory.Available = 100 << 20 }, "memory-pressure warning"},
		{"a lost card", func(f *host.Facts) { f.GPUError = errors.New("no driver") }, "cpu-fallback warning"},
		{"a card at its power cap", card(host.GPU{Throttles: capped, Clock: 1800, MaxClock: 2100}), ""},
		{"a card held far down by it", card(host.GPU{Throttles: capped, Clock: 600, MaxClock: 2100}), "gpu-throttled warning"},
		{"a hot card", card(host.GPU{Throttles: []host.Reading{{Text: "HW Thermal Slowdown"}}}), "gpu-throttled warning"},
		{"a vGPU's name", card(host.GPU{Name: "NVIDIA A10-24Q"}), "vgpu-licence info"},
		{"a licensed vGPU", card(host.GPU{Mode: "VGPU", Licence: host.Reading{Text: "Licensed"}}), ""},
		{"an unlicensed one", card(host.GPU{Mode: "VGPU", Licence: host.Reading{Text: "Unlicensed"}}), "vgpu-licence critical"},
	} {
		facts := host.Facts{CPU: host.CPU{Logical: 8, Cores: 4}, Memory: host.Memory{Total: 16 << 30, Available: 8 << 30}}
		c.change(&facts)
		var got []string
		for _, f := range Machine(facts) {
			got = append(got, fmt.Sprint(f.Code, " ", f.Severity))
			if f.Summary == "" || f.Fix == "" || len(f.Evidence) == 0 {
				t.Errorf("%s: incomplete: %+v", c.name, f)
			}
		}
		if strings.Join(got, ", ") != c.want {
			t.Errorf("%s: got %v, want %q", c.name, got, c.want)
		}
	}
}
