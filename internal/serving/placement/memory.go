// Package placement plans memory: how large a model's window can be, which
// devices it goes on, and which other models must make way. It is pure: sizes
// come in and a plan comes out.
package placement

import (
	"cmp"
	"maps"
	"slices"

	"github.com/evenpace/evenpace/internal/engine"
)

// RAM is the key of main memory in Devices.
const RAM = "RAM"

// Devices holds a number of bytes for RAM, and for each GPU by its id.
type Devices map[string]int64

// GPUs returns the same without RAM.
func (d Devices) GPUs() Devices {
	gpus := maps.Clone(d)
	delete(gpus, RAM)
	return gpus
}

// VRAM is the sum over the GPUs.
func (d Devices) VRAM() (total int64) {
	for _, bytes := range d.GPUs() {
		total += max(bytes, 0)
	}
	return total
}

// Place returns where an amount of memory goes in what is free, or nil. It takes
// the tightest single GPU that will do: crossing between GPUs costs speed.
func Place(need engine.Memory, free Devices) Devices {
	total := free.VRAM()
	if need.RAM > max(free[RAM], 0) || need.VRAM > total {
		return nil
	}
	placed := Devices{RAM: need.RAM}
	if need.VRAM == 0 {
		return placed
	}
	ids := slices.Sorted(maps.Keys(free.GPUs()))
	ids = slices.DeleteFunc(ids, func(id string) bool { return free[id] <= 0 })
	slices.SortStableFunc(ids, func(a, b string) int { return cmp.Compare(free[a], free[b]) })
	for _, id := range ids {
		if free[id] >= need.VRAM {
			placed[id] = need.VRAM
			return placed
		}
	}
	for _, id := range ids {
		share := float64(free[id]) / float64(total)
		placed[id] = min(int64(share*float64(need.VRAM)), free[id])
	}
	return placed
}
