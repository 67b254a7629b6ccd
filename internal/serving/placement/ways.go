package placement

import (
	"cmp"
	"maps"
	"slices"
	"sort"

	"github.com/evenpace/evenpace/internal/engine"
	"github.com/evenpace/evenpace/internal/models/catalog"
)

// way is one way to hold a window. If that does not fit, the plan says what it would take.
type way func(window int) (plan Plan, fits bool)

// largest returns the largest window up to limit that fits in a way, or zero.
func largest(limit int, way way) int {
	fits := func(window int) bool {
		_, ok := way(window)
		return ok
	}
	if fits(limit) {
		return limit
	}
	window := windowStep * sort.Search(limit/windowStep, func(steps int) bool { return !fits((steps + 1) * windowStep) })
	if window < smallestWindow {
		return 0
	}
	return window
}

func (r Request) hasGPU() bool { return r.Capacity.VRAM() > 0 }

func (r Request) slots() int {
	slots := cmp.Or(r.Slots, DefaultSlots)
	if r.Needs.MaxSlots > 0 {
		return min(slots, r.Needs.MaxSlots)
	}
	return slots
}

// fit holds a window in the fastest way that it can.
func (r Request) fit(window int) (plan Plan, fits bool) {
	for _, way := range append(r.waysOnGPU(), r.withCPU) {
		if plan, fits = way(window); fits {
			break
		}
	}
	return plan, fits
}

// waysOnGPU lists the ways to hold a model wholly on GPUs, the fastest first:
// on one, on all, and then with fewer slots, whose state is large in some models.
func (r Request) waysOnGPU() []way {
	if !r.hasGPU() {
		return nil
	}
	gpus := slices.Collect(maps.Values(r.Capacity.GPUs()))
	ways := []way{r.onGPUs(slices.Max(gpus), 1, r.slots())}
	if len(gpus) > 1 {
		ways = append(ways, r.onGPUs(r.Capacity.VRAM(), len(gpus), r.slots()))
	}
	if r.Slots == 0 && r.slots() > fewestSlots && r.Model.Header.StateBytes > 0 {
		ways = append(ways, r.onGPUs(r.Capacity.VRAM(), len(gpus), fewestSlots))
	}
	return ways
}

func (r Request) onGPUs(room int64, gpus, slots int) way {
	return func(window int) (plan Plan, fits bool) {
		for _, shape := range r.shapes(window, slots) {
			e := r.estimate(shape)
			vram := e.onGPUs(gpus, r.Model.Header.Layers)
			plan = Plan{Shape: shape, Memory: r.memory(e.host, vram), GPUShare: 1}
			if vram <= room && plan.Memory.RAM <= r.Capacity[RAM] {
				return plan, true
			}
		}
		return plan, false
	}
}

// withCPU puts in RAM what the GPUs cannot hold.
func (r Request) withCPU(window int) (plan Plan, fits bool) {
	shapes := r.shapes(window, r.slots())
	if r.hasGPU() {
		shapes = shapes[len(shapes)-1:]
	}
	if r.Slots == 0 && r.slots() > fewestSlots && r.Model.Can(catalog.Completion) {
		shapes = append(shapes, engine.Shape{Window: window, KVTokens: window, Slots: fewestSlots})
	}
	for _, shape := range shapes {
		plan = r.split(shape)
		if plan.Memory.RAM <= r.Capacity[RAM] {
			return plan, true
		}
	}
	return plan, false
}

// split follows the engine, which moves experts off the GPU first, and then whole layers.
func (r Request) split(shape engine.Shape) Plan {
	e := r.estimate(shape)
	vram := min(r.Capacity.VRAM(), e.device())
	if vram < e.compute*3/2 { // no layer would be left beside the buffers
		return Plan{Shape: shape, Memory: engine.Memory{RAM: e.host + e.device()}}
	}
	h := r.Model.Header
	moved := e.device() - vram
	plan := Plan{Shape: shape, Memory: r.memory(e.host+moved, vram), Experts: moved <= h.ExpertBytes && moved > 0}
	plan.GPUShare = 1 - float64(moved)/float64(e.weights+e.context)
	if plan.Experts {
		plan.GPUShare = 1 - float64(moved)/float64(e.weights)
	}
	plan.ProjectorOnCPU = 4*(r.Model.Size-h.WeightBytes+e.compute) > vram
	return plan
}

func (r Request) memory(ram, vram int64) engine.Memory {
	if r.Integrated {
		ram += max(vram-r.Dedicated, 0)
	}
	return engine.Memory{RAM: ram, VRAM: vram}
}

// shapes lists the pools for a window, the roomiest first.
func (r Request) shapes(window, slots int) []engine.Shape {
	shapes := []engine.Shape{
		{Window: window, KVTokens: min(slots, 2) * window, Slots: slots},
		{Window: window, KVTokens: window, Slots: slots},
	}
	if !r.Model.Can(catalog.Completion) {
		// The engine fills these slots itself, so each must have room for a whole input.
		shapes = []engine.Shape{
			{Window: window, KVTokens: slots * window, Slots: slots},
			{Window: window, KVTokens: window, Slots: 1},
		}
	}
	if r.SmallPool {
		return shapes[1:]
	}
	return shapes
}
