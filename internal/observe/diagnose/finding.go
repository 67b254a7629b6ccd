package diagnose

import (
	"cmp"
	"slices"
)

// Code names a cause. docs/findings.md explains each.
type Code string

// The causes.
const (
	ProgressiveSlowdown    Code = "progressive-slowdown"
	ErraticSpeed           Code = "erratic-speed"
	ReloadThrash           Code = "reload-thrash"
	IdleReload             Code = "idle-reload"
	ModelThrash            Code = "model-thrash"
	SlowLoad               Code = "slow-load"
	LoadAborted            Code = "load-aborted"
	PartialOffload         Code = "partial-offload"
	CPUFallback            Code = "cpu-fallback"
	VRAMWait               Code = "vram-wait"
	CacheMiss              Code = "cache-miss"
	PromptTruncated        Code = "prompt-truncated"
	ContextGrowth          Code = "context-growth"
	Queueing               Code = "queueing"
	Contention             Code = "contention"
	PrefillStarvesDecode   Code = "prefill-starves-decode"
	KVPressure             Code = "kv-pressure"
	AbandonedWork          Code = "abandoned-work"
	RunawayGeneration      Code = "runaway-generation"
	Stalled                Code = "stalled"
	EngineCrash            Code = "engine-crash"
	CPUContention          Code = "cpu-contention"
	ThreadOversubscription Code = "thread-oversubscription"
	MemoryPressure         Code = "memory-pressure"
	GPUThrottled           Code = "gpu-throttled"
	VGPULicence            Code = "vgpu-licence"
	SlowEngineBuild        Code = "slow-engine-build"
	IdleResident           Code = "idle-resident"
	LogNoise               Code = "log-noise"
)

// Severity is how much a finding matters. Anything above Info is a problem.
type Severity string

// The severities.
const (
	Info     Severity = "info"
	Warning  Severity = "warning"
	Critical Severity = "critical"
)

// Confidence tells what the evidence shows from what it only suggests.
type Confidence string

// The confidences.
const (
	Confirmed Confidence = "confirmed"
	Suspected Confidence = "suspected"
)

// Finding is one cause of lost time. It never holds text of a prompt, a key or
// a user's name.
type Finding struct {
	Code        Code       `json:"code"`
	Severity    Severity   `json:"severity"`
	Confidence  Confidence `json:"confidence"`
	Model       string     `json:"model,omitempty"`
	Summary     string     `json:"summary"`
	Evidence    []Evidence `json:"evidence"`
	Fix         string     `json:"fix"`
	SecondsLost float64    `json:"seconds_lost"` // zero where it cannot be told
}

// Evidence is an excerpt of a log line, or a measurement, whose Line is zero.
type Evidence struct {
	File string `json:"file,omitempty"`
	Line int    `json:"line"`
	Text string `json:"text"`
}

// Problem reports whether the finding is above Info.
func (f Finding) Problem() bool { return f.Severity != Info }

// Rank orders findings for reading: critical ones, then warnings, then notes,
// and within each by the time lost.
func Rank(findings []Finding) {
	order := []Severity{Critical, Warning, Info}
	slices.SortStableFunc(findings, func(a, b Finding) int {
		return cmp.Or(
			cmp.Compare(slices.Index(order, a.Severity), slices.Index(order, b.Severity)),
			cmp.Compare(b.SecondsLost, a.SecondsLost),
		)
	})
}
