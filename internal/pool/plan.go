package pool

import (
	"cmp"
	"maps"

	"github.com/dustin/go-humanize"

	"github.com/evenpace/evenpace/internal/catalog"
	"github.com/evenpace/evenpace/internal/engine/external"
	"github.com/evenpace/evenpace/internal/engine/llamacpp"
	"github.com/evenpace/evenpace/internal/host"
	"github.com/evenpace/evenpace/internal/infer"
)

const (
	defaultSlots    = 4
	cpuWindow       = 8192
	gpuWindow       = 32768
	embeddingWindow = 2048
	smallestWindow  = 2048
)

// plan is how an engine will be started.
type plan struct {
	llamacpp.Shape
	demand
	partial   bool // its layers do not all fit on the GPUs
	maxWindow int
	holds     memory
}

func (p *Pool) slots() int { return cmp.Or(p.Settings.Parallel, defaultSlots) }

// capacityLocked is the most that all models together may take.
func (p *Pool) capacityLocked() memory {
	capacity := maps.Clone(p.capacity)
	if capacity[ram] = p.Settings.MemoryLimit; capacity[ram] == 0 {
		capacity[ram] = 1 << 62
		if machine, err := host.ReadMemory(); err == nil {
			capacity[ram] = machine.Total / 10 * 9
		}
	}
	return capacity
}

// availableLocked is the capacity less the RAM that other programs hold now.
// Weights are mapped files, which the system already counts as available.
func (p *Pool) availableLocked(capacity memory) memory {
	machine, err := host.ReadMemory()
	if err != nil || p.Settings.MemoryLimit > 0 {
		return capacity
	}
	for _, e := range p.entries {
		if e.runner != nil && e.plan.gpu == 0 {
			machine.Available += e.plan.ram - e.model.Size
		} else if e.runner != nil {
			machine.Available += e.plan.ram
		}
	}
	available := maps.Clone(capacity)
	available[ram] = min(capacity[ram], machine.Available)
	return available
}

func (p *Pool) plan(e *entry, capacity memory) (plan, error) {
	_, gpus := capacity.gpus()
	if e.model.External {
		stated := p.Settings.Models[e.model.ExternalKey]
		guessRAM, guessGPU := external.Memory(stated)
		need := demand{
			// What was measured has evidently fitted, whatever the budget says.
			ram: cmp.Or(stated.Memory, max(guessRAM, min(e.measured.ram, capacity[ram]))),
			// Engines such as vLLM take a share of the GPU as they find it.
			gpu: min(cmp.Or(stated.VRAM, max(guessGPU, e.measured.gpu)), gpus),
		}
		if need.place(capacity) == nil {
			return plan{}, noRoom(e.model, need, capacity)
		}
		return plan{demand: need}, nil
	}
	if e.habits == nil || e.habits.files != e.model.FilesDigest {
		e.habits = readHabits(p.Settings.Home, e.model.FilesDigest)
	}
	slots := cmp.Or(llamacpp.MaxSlots(e.build, e.model), p.slots())
	sizer := sizer{model: e.model, slots: slots, kvType: p.Settings.KVCacheType, capacity: capacity, onGPU: gpus > 0 && len(e.build.Devices) > 0}
	chosen, err := sizer.plan(p.Settings.ContextLength, e.habits.window)
	if e.ceiling > 0 {
		chosen.maxWindow = min(chosen.maxWindow, max(e.ceiling, chosen.Window))
	}
	return chosen, err
}

// retreatLocked halves a grown window that failed to load, since our estimate of
// its memory may be wrong. It reports whether that leaves something new to try.
func (p *Pool) retreatLocked(e *entry) bool {
	if e.habits == nil || e.habits.window == 0 {
		return false
	}
	e.ceiling = e.plan.Window / 2
	e.habits.window = min(e.habits.window, e.ceiling)
	smaller, err := p.plan(e, p.capacityLocked())
	if err != nil || smaller.Window >= e.plan.Window {
		e.ceiling = 0
		return false
	}
	return true
}

// sizer fits one model into an otherwise empty machine.
type sizer struct {
	model    catalog.Model
	slots    int
	kvType   string
	capacity memory
	onGPU    bool
}

// plan takes the window that was set or last needed, or the largest below it that fits.
func (s sizer) plan(set, needed int) (plan, error) {
	trained, window := cmp.Or(s.model.Header.TrainedContext, cpuWindow), cpuWindow
	switch {
	case !s.model.Can(catalog.Completion):
		window = embeddingWindow
	case set > 0:
		window = set
	case s.onGPU:
		window = gpuWindow
	}
	window = min(max(window, needed), trained)

	if largest := s.largest(trained); largest > 0 {
		chosen, _ := s.fit(min(window, largest))
		chosen.maxWindow = largest
		return chosen, nil
	}
	if !s.onGPU {
		smallest, _ := s.fit(min(window, smallestWindow))
		return plan{}, noRoom(s.model, smallest.demand, s.capacity)
	}
	// The engine puts as many layers on the GPUs as fit. A larger window would
	// push more of them off, so this one does not grow.
	window = min(window, cmp.Or(set, cpuWindow))
	chosen := plan{Shape: llamacpp.Shape{Window: window, KVTokens: window, Slots: s.slots}, partial: true, maxWindow: window}
	whole := s.demand(chosen.Shape)
	_, gpus := s.capacity.gpus()
	chosen.demand = demand{ram: whole.ram + max(whole.gpu-gpus, 0), gpu: gpus}
	if chosen.place(s.capacity) == nil {
		return plan{}, noRoom(s.model, whole, s.capacity)
	}
	return chosen, nil
}

// largest returns the largest window that fits, or zero.
func (s sizer) largest(trained int) int {
	for window := trained; window >= min(trained, smallestWindow); window -= max(window/8/1024, 1) * 1024 {
		if _, ok := s.fit(window); ok {
			return window
		}
	}
	return 0
}

// fit returns the roomiest shape for a window that fits, or else the tightest.
func (s sizer) fit(window int) (plan, bool) {
	shapes := []llamacpp.Shape{
		{Window: window, KVTokens: min(s.slots, 2) * window, Slots: s.slots},
		{Window: window, KVTokens: window, Slots: s.slots},
	}
	if !s.model.Can(catalog.Completion) {
		// The engine fills these slots itself, so each must have room for a whole input.
		shapes = []llamacpp.Shape{{Window: window, KVTokens: s.slots * window, Slots: s.slots}, {Window: window, KVTokens: window, Slots: 1}}
	}
	var tried plan
	for _, shape := range shapes {
		if tried = (plan{Shape: shape, demand: s.demand(shape)}); tried.place(s.capacity) != nil {
			return tried, true
		}
	}
	return tried, false
}

// kvBits is the size of a cached value in each of llama.cpp's types, with its scales.
var kvBits = map[string]float64{"f32": 32, "q8_0": 8.5, "q5_1": 6, "q5_0": 5.5, "q4_1": 5, "q4_0": 4.5, "iq4_nl": 4.5}

// demand estimates what llama-server takes: weights, the KV pool, each slot's
// sliding-window or recurrent state and its checkpoints, and the buffers for one batch.
func (s sizer) demand(shape llamacpp.Shape) demand {
	const program, logitsBatch = 64 << 20, 512
	h := s.model.Header
	kvScale := cmp.Or(kvBits[s.kvType], 16) / 16
	kv := int64(float64(h.KVBytesPerToken) * float64(shape.KVTokens) * kvScale)
	states := int64(shape.Slots) * h.StateBytes
	buffers := 4 * logitsBatch * int64(h.Vocabulary+8*h.Embedding+shape.KVTokens)
	if !s.model.Can(catalog.Completion) {
		buffers = 4 * int64(shape.Window) * int64(16*h.Embedding+2*shape.Window)
	}
	onHost, onDevice := program+llamacpp.Checkpoints*states, s.model.Size+kv+states+buffers
	if s.onGPU {
		return demand{ram: onHost, gpu: onDevice}
	}
	return demand{ram: onHost + onDevice}
}

func noRoom(model catalog.Model, need demand, capacity memory) error {
	_, gpus := capacity.gpus()
	size := func(bytes int64) string { return humanize.IBytes(uint64(bytes)) }
	have := size(capacity[ram]) + " of RAM"
	if gpus > 0 {
		have += " and " + size(gpus) + " of GPU memory"
	}
	return infer.Errorf(infer.NoRoom, "%s needs %s of memory (its files are %s), and models may use %s; take a smaller model or quantization, or raise EVENPACE_MEMORY_LIMIT",
		model.Name, size(need.ram+need.gpu), size(model.Size), have)
}
