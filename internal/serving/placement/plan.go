package placement

import (
	"cmp"
	"maps"
	"math/bits"

	"github.com/dustin/go-humanize"

	"github.com/evenpace/evenpace/internal/engine"
	"github.com/evenpace/evenpace/internal/infer"
	"github.com/evenpace/evenpace/internal/models/catalog"
)

// The windows that a model starts with, unless context_length is set.
const (
	cpuWindow       = 8192 // also the least worth having on a GPU
	gpuWindow       = 32768
	embeddingWindow = 2048
	smallestWindow  = 2048
	windowStep      = 256 // the engine rounds its pool to this
)

const (
	// DefaultSlots is how many a model has unless parallel is set.
	DefaultSlots = 4
	// fewestSlots is what a model goes down to, rather than leave the GPU.
	fewestSlots = 2
)

// Request asks for a plan that fits one model into a machine without our other models.
type Request struct {
	Model    catalog.Model
	Needs    engine.Needs
	Capacity Devices // of RAM, and of the GPUs that it may use
	// Integrated is true where those GPUs' memory comes out of RAM, beyond Dedicated bytes.
	Integrated bool
	Dedicated  int64
	// FreeRAM is what other programs leave now, if that is known.
	FreeRAM int64

	// The user's settings. Each may be zero, and MaxWindow wins over all.
	Slots             int
	KVCacheType       string
	Window, MaxWindow int

	// Needed is how many tokens the work has, and Wanted how many it may have.
	// Only for the first does a model leave the GPU.
	Needed, Wanted int
	// SmallPool asks for a KV pool of one window.
	SmallPool bool
	// Measured is what an engine that sizes itself took when it last ran.
	Measured engine.Memory
}

// Plan is the size that an engine is started with. Its Shape is zero for an
// engine that sizes itself.
type Plan struct {
	engine.Shape
	MinWindow int // what it would be if no work needed more
	MaxWindow int // the largest that it could grow to
	GPUWindow int // the largest that is wholly on the GPUs, or zero

	// Memory is what it takes. Where the GPU is Integrated, RAM includes VRAM.
	Memory     engine.Memory
	Integrated bool
	Devices    Devices // where that goes, with no other model of ours there
	// GPUShare is how much of the weights is on the GPUs, from 0 to 1. Experts is
	// true where only a mixture's experts are not.
	GPUShare float64
	Experts  bool
	// ProjectorOnCPU is true where a vision projector would crowd out the model.
	ProjectorOnCPU bool
}

// WindowFor rounds up to a power of two, so that a growing chat seldom causes a restart.
func WindowFor(tokens int) int {
	if tokens <= 0 {
		return 0
	}
	return 1 << bits.Len(uint(tokens-1))
}

// Plan chooses a window and its place. Where none fits, the error is infer.NoRoom.
func (r Request) Plan() (Plan, error) {
	if r.Needs.SelfSized {
		return r.planSelfSized()
	}
	plan, err := r.plan()
	if err != nil || r.FreeRAM == 0 || plan.Memory.RAM <= r.FreeRAM {
		return plan, err
	}
	// Other programs hold some of the RAM. Only what nobody asked for gives way to them.
	r.Capacity = maps.Clone(r.Capacity)
	r.Capacity[RAM] = r.FreeRAM
	smaller, err := r.plan()
	if err != nil || smaller.Window < min(plan.Window, max(r.Window, r.Needed, r.Wanted)) {
		return plan, nil
	}
	smaller.MaxWindow = plan.MaxWindow
	return smaller, nil
}

func (r Request) plan() (Plan, error) {
	limit := cmp.Or(r.Model.Header.TrainedContext, cpuWindow)
	if r.MaxWindow > 0 {
		limit = min(limit, r.MaxWindow)
	}
	most := largest(limit, r.fit)
	if most == 0 {
		smallest, _ := r.fit(min(limit, smallestWindow))
		return Plan{}, r.noRoom(smallest.Memory)
	}
	plan, _ := r.fit(r.window(most, r.Needed, r.Wanted))
	plan.MinWindow = r.window(most, 0, 0)
	plan.MaxWindow = most
	plan.Integrated = r.Integrated
	if ways := r.waysOnGPU(); len(ways) > 0 {
		plan.GPUWindow = largest(limit, ways[len(ways)-1])
	}
	plan.Devices = Place(plan.Memory, r.Capacity)
	return plan, nil
}

// window chooses the window for work of that many tokens.
func (r Request) window(most, needed, wanted int) int {
	setting, usual := r.Window, cpuWindow
	switch {
	case !r.Model.Can(catalog.Completion):
		setting = embeddingWindow
	case r.hasGPU():
		usual = gpuWindow
	}
	aim := min(max(cmp.Or(setting, usual), WindowFor(max(needed, wanted))), most)
	if !r.hasGPU() {
		return aim
	}
	// A window somewhat smaller than the aim is better than a slower place.
	least := min(max(cmp.Or(setting, cpuWindow), needed), aim)
	for _, enough := range []int{min(max(least, wanted), aim), least} {
		for _, way := range r.waysOnGPU() {
			if window := largest(aim, way); window >= enough {
				return window
			}
		}
	}
	// Each token now pushes weights off the GPU. That costs little while those are experts.
	if r.Model.Header.ExpertBytes == 0 {
		usual = cpuWindow
	}
	const step = 4096
	return min(max(cmp.Or(setting, usual), (needed*5/4+step-1)/step*step), aim)
}

func (r Request) planSelfSized() (Plan, error) {
	stated, guessed := r.Needs.Stated, r.Needs.Guessed
	need := engine.Memory{
		// What was measured has evidently fitted, whatever the budget says.
		RAM: cmp.Or(stated.RAM, max(guessed.RAM, min(r.Measured.RAM, r.Capacity[RAM]))),
		// Engines such as vLLM take a share of the GPU as they find it.
		VRAM: min(cmp.Or(stated.VRAM, max(guessed.VRAM, r.Measured.VRAM)), r.Capacity.VRAM()),
	}
	placed := Place(need, r.Capacity)
	if placed == nil {
		return Plan{}, r.noRoom(need)
	}
	return Plan{Memory: need, Devices: placed}, nil
}

func (r Request) noRoom(need engine.Memory) error {
	size := func(bytes int64) string { return humanize.IBytes(uint64(bytes)) }
	total := need.RAM
	have := size(r.Capacity[RAM]) + " of RAM"
	if r.hasGPU() && !r.Integrated {
		total += need.VRAM
		have += " and " + size(r.Capacity.VRAM()) + " of GPU memory"
	}
	return infer.Errorf(infer.NoRoom,
		"%s needs %s of memory (its files are %s), and models may use %s; take a smaller model or quantization, or raise EVENPACE_MEMORY_LIMIT",
		r.Model.Name, size(total), size(r.Model.Size), have)
}
