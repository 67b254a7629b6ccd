package placement

import (
	"cmp"

	"github.com/dustin/go-humanize"

	"github.com/evenpace/evenpace/internal/engine"
	"github.com/evenpace/evenpace/internal/infer"
	"github.com/evenpace/evenpace/internal/models/catalog"
)

// The windows that a model starts with, unless context_length is set.
const (
	cpuWindow       = 8192
	gpuWindow       = 32768
	embeddingWindow = 2048
	smallestWindow  = 2048
)

// Request asks for a plan that fits one model into an otherwise empty machine.
type Request struct {
	Model    catalog.Model
	Needs    engine.Needs
	Capacity Devices

	Slots       int
	KVCacheType string
	// These may be zero. MaxWindow wins over the others.
	Window       int // the least to start with, as context_length sets it
	NeededWindow int // what the work needs
	MaxWindow    int
	// Measured is what an engine that sizes itself took when it last ran.
	Measured engine.Memory
}

// Plan is the size that an engine is started with. Its Shape is zero for an
// engine that sizes itself.
type Plan struct {
	engine.Shape
	MinWindow int // what it would be if no work needed more
	MaxWindow int // the largest that it could grow to
	Memory    engine.Memory
	Partial   bool // its layers do not all fit on the GPUs
}

// Plan takes the window that was set or is needed, or the largest below it
// that fits. Where none does, the error is infer.NoRoom.
func (r Request) Plan() (Plan, error) {
	if r.Needs.SelfSized {
		return r.planSelfSized()
	}
	if r.Needs.MaxSlots > 0 {
		r.Slots = min(r.Slots, r.Needs.MaxSlots)
	}
	limit := cmp.Or(r.Model.Header.TrainedContext, cpuWindow)
	if r.MaxWindow > 0 {
		limit = min(limit, r.MaxWindow)
	}
	window := min(max(r.startingWindow(), r.NeededWindow), limit)
	if largest := r.largestWindow(limit); largest > 0 {
		plan, _ := r.fit(min(window, largest))
		plan.MinWindow = min(r.startingWindow(), largest)
		plan.MaxWindow = largest
		return plan, nil
	}
	if r.onGPU() {
		return r.planPartial(window)
	}
	smallest, _ := r.fit(min(window, smallestWindow))
	return Plan{}, r.noRoom(smallest.Memory)
}

func (r Request) onGPU() bool { return len(r.Needs.GPUs) > 0 && r.Capacity.VRAM() > 0 }

func (r Request) startingWindow() int {
	switch {
	case !r.Model.Can(catalog.Completion):
		return embeddingWindow
	case r.Window > 0:
		return r.Window
	case r.onGPU():
		return gpuWindow
	}
	return cpuWindow
}

func (r Request) planSelfSized() (Plan, error) {
	stated, guessed := r.Needs.Stated, r.Needs.Guessed
	need := engine.Memory{
		// What was measured has evidently fitted, whatever the budget says.
		RAM: cmp.Or(stated.RAM, max(guessed.RAM, min(r.Measured.RAM, r.Capacity[RAM]))),
		// Engines such as vLLM take a share of the GPU as they find it.
		VRAM: min(cmp.Or(stated.VRAM, max(guessed.VRAM, r.Measured.VRAM)), r.Capacity.VRAM()),
	}
	if Place(need, r.Capacity) == nil {
		return Plan{}, r.noRoom(need)
	}
	return Plan{Memory: need}, nil
}

// planPartial lets the engine put as many layers on the GPUs as fit. A larger
// window would push more of them off, so this one does not grow.
func (r Request) planPartial(window int) (Plan, error) {
	window = min(window, cmp.Or(r.Window, cpuWindow))
	shape := engine.Shape{Window: window, KVTokens: window, Slots: r.Slots}
	whole := r.estimate(shape)
	vram := r.Capacity.VRAM()
	split := engine.Memory{RAM: whole.RAM + max(whole.VRAM-vram, 0), VRAM: vram}
	if Place(split, r.Capacity) == nil {
		return Plan{}, r.noRoom(whole)
	}
	return Plan{Shape: shape, MinWindow: window, MaxWindow: window, Memory: split, Partial: true}, nil
}

// largestWindow returns the largest window that fits, or zero.
func (r Request) largestWindow(limit int) int {
	step := func(window int) int { return max(window/8/1024, 1) * 1024 }
	for window := limit; window >= min(limit, smallestWindow); window -= step(window) {
		if _, fits := r.fit(window); fits {
			return window
		}
	}
	return 0
}

// fit returns the roomiest shape for a window that fits, or else the tightest.
func (r Request) fit(window int) (plan Plan, fits bool) {
	shapes := []engine.Shape{
		{Window: window, KVTokens: min(r.Slots, 2) * window, Slots: r.Slots},
		{Window: window, KVTokens: window, Slots: r.Slots},
	}
	if !r.Model.Can(catalog.Completion) {
		// The engine fills these slots itself, so each must have room for a whole input.
		shapes = []engine.Shape{
			{Window: window, KVTokens: r.Slots * window, Slots: r.Slots},
			{Window: window, KVTokens: window, Slots: 1},
		}
	}
	for _, shape := range shapes {
		plan = Plan{Shape: shape, Memory: r.estimate(shape)}
		if Place(plan.Memory, r.Capacity) != nil {
			return plan, true
		}
	}
	return plan, false
}

// kvBits is the size of a cached value in each of llama.cpp's types, with its scales.
var kvBits = map[string]float64{"f32": 32, "q8_0": 8.5, "q5_1": 6, "q5_0": 5.5, "q4_1": 5, "q4_0": 4.5, "iq4_nl": 4.5}

// estimate adds up the weights, the KV pool, each slot's sliding-window or
// recurrent state and its checkpoints, and the buffers for one batch.
func (r Request) estimate(shape engine.Shape) engine.Memory {
	const program, logitsBatch = 64 << 20, 512
	h := r.Model.Header
	kvScale := cmp.Or(kvBits[r.KVCacheType], 16) / 16
	kv := int64(float64(h.KVBytesPerToken) * float64(shape.KVTokens) * kvScale)
	states := int64(shape.Slots) * h.StateBytes
	buffers := 4 * logitsBatch * int64(h.Vocabulary+8*h.Embedding+shape.KVTokens)
	if !r.Model.Can(catalog.Completion) {
		buffers = 4 * int64(shape.Window) * int64(16*h.Embedding+2*shape.Window)
	}
	onHost := program + int64(r.Needs.Checkpoints)*states
	onDevice := r.Model.Size + kv + states + buffers
	if r.onGPU() {
		return engine.Memory{RAM: onHost, VRAM: onDevice}
	}
	return engine.Memory{RAM: onHost + onDevice}
}

func (r Request) noRoom(need engine.Memory) error {
	size := func(bytes int64) string { return humanize.IBytes(uint64(bytes)) }
	have := size(r.Capacity[RAM]) + " of RAM"
	if vram := r.Capacity.VRAM(); vram > 0 {
		have += " and " + size(vram) + " of GPU memory"
	}
	return infer.Errorf(infer.NoRoom,
		"%s needs %s of memory (its files are %s), and models may use %s; take a smaller model or quantization, or raise EVENPACE_MEMORY_LIMIT",
		r.Model.Name, size(need.RAM+need.VRAM), size(r.Model.Size), have)
}
