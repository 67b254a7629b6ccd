package logread

import (
	"bytes"
	"cmp"
	"slices"
	"strings"

	"github.com/evenpace/evenpace/internal/host"
	"github.com/evenpace/evenpace/internal/observe/timing"
)

// placementPhrases are what llama.cpp prints of the machine and of where a
// model went, whichever server it is part of.
var placementPhrases = []phrase{
	{text: "offloaded %d/%d layers to GPU", server: timing.LlamaServer, apply: (*session).offloaded},
	{text: "tensors: %w model buffer size = %d %w", apply: (*session).weights},
	{text: "tensors: %w buffer size = %d %w", apply: (*session).weights},
	{text: `model weights" buffer=%w size="%d %w"`, apply: (*session).weights},
	{text: `model weights" device=%w size="%d %w"`, apply: (*session).weights},
	{text: "projected to use %d MiB of device memory vs. %d MiB of free", apply: func(s *session, h *hit) {
		s.loading(h).Logged.FreeVRAM = size(h.float(1), []byte("MiB"))
	}},
	{text: "using device %w (", apply: func(s *session, h *hit) {
		if name, _, ok := bytes.Cut(h.after(80), []byte(") ")); ok && !onCPU(h.word(0)) {
			s.machine.sawGPU(name, h)
		}
	}},
	{text: "Device %d: *, compute capability", apply: func(s *session, h *hit) {
		name, _, _ := bytes.Cut(h.text[h.captures[0].end+1:h.end], []byte(","))
		s.machine.sawGPU(name, h)
	}},
	{text: "failed to initialize CUDA", apply: (*session).gpuFailed},
	{text: "failed to initialize ROCm", apply: (*session).gpuFailed},
	{text: "cuda driver library failed to get device context %d", apply: (*session).gpuFailed},
	{text: "cuda driver library init failure: %d", apply: (*session).gpuFailed},
	{text: "failure during llama-server GPU discovery", apply: (*session).gpuFailed},
	{text: "failure during GPU discovery", apply: (*session).gpuFailed},

	{text: "system_info: n_threads = %d (n_threads_batch = %d) / %d", server: timing.LlamaServer, apply: func(s *session, h *hit) {
		s.systemInfo(h, h.int(0), h.int(2))
	}},
	{text: "system_info: n_threads = %d / %d", server: timing.LlamaServer, apply: func(s *session, h *hit) {
		s.systemInfo(h, h.int(0), h.int(1))
	}},
	{text: "n_threads=%d n_threads_batch=%d total_threads=%d", apply: func(s *session, h *hit) {
		s.systemInfo(h, h.int(0), h.int(2))
	}},
	{text: `msg=system info="`, apply: (*session).buildFeatures},
	{text: "msg=system CPU.", apply: (*session).buildFeatures},
	// Some versions of Ollama list the features before they load the code that has them.
	{text: "loaded CPU backend from", apply: func(s *session, _ *hit) { s.machine.slowBuild = timing.Quote{} }},
	{text: "DEBUG BUILD, asserts enabled", apply: func(s *session, h *hit) { s.machine.slowBuild = h.quote() }},
	{text: "efficiency=%d threads=%d", apply: func(s *session, h *hit) {
		if packageNumber.intIn(h.before(40)) == 0 {
			s.machine.cpus = 0
		}
		s.machine.cpus += h.int(1)
	}},
}

var packageNumber = compile("package=%d")

// machine is what a log has shown of the computer and the build.
type machine struct {
	hasGPU    bool // at any time, so that one lost over a restart is missed
	gpuError  timing.Quote
	devices   []host.GPU
	cpus      int
	threads   int
	counted   timing.Quote // the line with threads
	slowBuild timing.Quote
}

// placement is what the lines of one load say of where its weights went.
type placement struct {
	cpuBytes, gpuBytes int64
	// Ollama's estimate, which counts only where the engine reports nothing.
	estimate       timing.Quote
	layersEstimate [2]int // on the GPU, and in all
}

func (m *machine) sawGPU(name []byte, h *hit) {
	const most = 16
	m.hasGPU = true
	gpu := host.GPU{Name: safeName(name), Line: h.line}
	if len(m.devices) < most && !slices.ContainsFunc(m.devices, func(d host.GPU) bool { return d.Name == gpu.Name }) {
		m.devices = append(m.devices, gpu)
	}
}

func (s *session) gpuFailed(h *hit) { s.machine.gpuError = h.quote() }

func (s *session) offloaded(h *hit) {
	if l := s.loads.pending; l != nil && (l.ready || l.implicit && l.Layers > 0) {
		s.finishLoad()
	}
	// A draft model or a projector is reported too, and has fewer layers.
	if l := s.loading(h); h.int(1) >= l.Layers {
		l.Layers = h.int(1)
		l.GPULayers = min(h.int(0), h.int(1))
		l.Logged.Placement = h.quote()
	}
}

func (s *session) weights(h *hit) {
	l := s.loading(h)
	amount := size(h.float(1), h.word(2))
	if !onCPU(h.word(0)) {
		l.gpuBytes += amount
		return
	}
	l.cpuBytes += amount
	if l.Logged.Placement.Line == 0 {
		l.Logged.Placement = h.quote()
	}
}

func onCPU(device []byte) bool {
	name := string(device)
	return strings.HasPrefix(name, "CPU") || strings.HasSuffix(name, "_Host") || name == "AMX" || name == "BLAS"
}

func size(amount float64, unit []byte) int64 {
	shift := 10 * (strings.IndexByte("KMGT", unit[0]) + 1)
	return int64(max(0, min(amount, 1<<20)) * float64(int64(1)<<shift))
}

func (s *session) systemInfo(h *hit, threads, cpus int) {
	s.machine.threads = threads
	s.machine.cpus = cpus
	s.machine.counted = h.quote()
	s.buildFeatures(h)
}

// One of these is on in every build that uses the processor's vector units.
var vectorFeatures = []pattern{
	compile("AVX = 1"), compile("AVX2 = 1"), compile("NEON = 1"), compile("VSX = 1"), compile("VXE = 1"),
	compile("RISCV_V = 1"), compile("LASX = 1"),
}

// The features that end the list, and so show that none of it was cut off.
var lastFeatures = []pattern{compile("LLAMAFILE = %d"), compile("VSX = %d")}

func (s *session) buildFeatures(h *hit) {
	list := h.rest()
	list = list[:min(len(list), 1000)]
	lists := func(p pattern) bool { _, ok := p.find(list); return ok }
	if slices.ContainsFunc(lastFeatures, lists) && !slices.ContainsFunc(vectorFeatures, lists) {
		s.machine.slowBuild = timing.Quote{Line: h.line, Text: h.excerpt() + " … (neither AVX nor NEON is on)"}
	}
}

// place settles where a load's weights went. The buffers outrank the count of
// layers, which is printed even without a GPU, and both outrank an estimate.
func (m *machine) place(l *load) {
	logged := &l.Logged
	if l.Layers == 0 && l.gpuBytes == 0 && (l.cpuBytes > 0 || l.layersEstimate[0] > 0) {
		l.GPULayers = l.layersEstimate[0]
		l.Layers = l.layersEstimate[1]
		logged.Placement = cmp.Or(logged.Placement, l.estimate)
	}
	if l.ready && l.cpuBytes > 0 && l.gpuBytes == 0 {
		l.GPULayers = 0
		l.Layers = max(l.Layers, 1)
	}
	if l.gpuBytes > 0 {
		m.hasGPU = true
		m.gpuError = timing.Quote{}
	}
	l.GPUExpected = (m.hasGPU || m.gpuError.Line > 0 || l.GPULayers > 0) && l.layers != none
	logged.GPUGuessed = !m.hasGPU && l.GPULayers == 0
	logged.GPUError = m.gpuError
	logged.Bytes = l.cpuBytes + l.gpuBytes
	logged.CPUs = m.cpus
	logged.ThreadCount = m.counted
	logged.SlowBuild = m.slowBuild
	l.Threads = m.threads
	m.threads = 0
	m.counted = timing.Quote{}
	m.slowBuild = timing.Quote{}
}
