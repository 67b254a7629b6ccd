// Package fit says how a model would run on this machine, without loading it,
// and which of its repository's quantizations to take.
package fit

import (
	"cmp"
	"context"

	"github.com/evenpace/evenpace/internal/config"
	"github.com/evenpace/evenpace/internal/engine"
	"github.com/evenpace/evenpace/internal/infer"
	"github.com/evenpace/evenpace/internal/models/catalog"
	"github.com/evenpace/evenpace/internal/models/pull"
	"github.com/evenpace/evenpace/internal/serving/placement"
	"github.com/evenpace/evenpace/internal/serving/pool"
)

// Machine is what a model would run on.
type Machine struct {
	Settings config.Settings
	Backend  engine.Backend
	// Loaded are a running server's models. They would make way, so their GPU memory counts as free.
	Loaded []infer.ModelStatus
}

// Verdict is how one build of a model would run. Its windows are zero where it does not fit.
type Verdict struct {
	Model        string `json:"model"`
	Quantization string `json:"quantization"`
	Size         int64  `json:"size"`
	Fits         bool   `json:"fits"`
	Reason       string `json:"reason,omitempty"` // why it does not

	Window    int `json:"context_length"`
	MaxWindow int `json:"max_context_length"`
	GPUWindow int `json:"gpu_context_length"` // the largest that is wholly on the GPUs

	// The rest is for the starting window.
	Slots        int              `json:"slots"`
	GPUShare     float64          `json:"gpu_share"`
	ExpertsOnCPU bool             `json:"experts_on_cpu"`
	Devices      map[string]int64 `json:"devices,omitempty"` // bytes by GPU, and in "RAM"
	// SharedMemory is true where the bytes in RAM include the GPU's.
	SharedMemory bool `json:"shared_memory,omitempty"`

	bits int
}

// Report is the verdict on a model, and on its repository's quantizations.
type Report struct {
	Verdict
	TrainedWindow int `json:"trained_context_length"`
	// HasGPU is true where the model would use a GPU that had room.
	HasGPU bool `json:"has_gpu"`
	// Converted is true for safetensors, whose sizes are estimated from config.json.
	Converted     bool      `json:"converted,omitempty"`
	Quantizations []Verdict `json:"quantizations,omitempty"` // the smallest first
	// Best is the Model of one of those, and empty where none fits.
	Best       string `json:"best,omitempty"`
	BestReason string `json:"best_reason,omitempty"`

	GPUs []engine.Device `json:"-"`

	// shortOfMemory is true where memory, and not the model or a setting, keeps the window too small for a chat.
	shortOfMemory bool
}

// Judge plans a model as the pool would. That it does not fit is no error.
func (m Machine) Judge(ctx context.Context, offer pull.Offer) (Report, error) {
	model := offer.Model
	launcher, err := m.Backend.Launcher(ctx, model)
	if err != nil {
		return Report{}, err
	}
	gpus, err := launcher.Devices(ctx)
	if err != nil {
		return Report{}, err
	}
	m.Backend = readBackend{m.Backend, gpus}
	r := Report{
		TrainedWindow: model.Header.TrainedContext, Converted: offer.Converted,
		GPUs: gpus, HasGPU: placement.Machine{GPUs: gpus}.ExpectsGPU(model),
	}
	r.Verdict, err = m.verdict(ctx, model)
	if err != nil {
		return Report{}, err
	}
	useful := usefulWindow(model, m.Settings)
	limit := cmp.Or(model.Settings.MaxContextLength, m.Settings.MaxContextLength, useful)
	r.shortOfMemory = r.MaxWindow < min(chatWindow, useful, limit, r.TrainedWindow)
	for _, q := range offer.Quantizations {
		v, err := m.verdict(ctx, q.Model)
		if err != nil {
			return Report{}, err
		}
		v.Quantization = q.Tag
		v.bits = q.Bits
		r.Quantizations = append(r.Quantizations, v)
	}
	r.Best, r.BestReason = best(r.Quantizations, useful)
	return r, nil
}

func (m Machine) verdict(ctx context.Context, model catalog.Model) (Verdict, error) {
	held := map[string]int64{}
	for _, loaded := range m.Loaded {
		if loaded.Unmanaged {
			continue // Nothing makes it leave.
		}
		for id, bytes := range loaded.Devices {
			held[id] += bytes
		}
	}
	plan, err := pool.Preview(ctx, m.Settings, m.Backend, model, held)
	v := Verdict{
		Model: model.Name, Quantization: model.Header.Quantization, Size: model.Size, Fits: err == nil,
		Window: plan.Window, MaxWindow: plan.MaxWindow, GPUWindow: plan.GPUWindow, Slots: plan.Slots,
		GPUShare: plan.GPUShare, ExpertsOnCPU: plan.Experts, Devices: plan.Devices, SharedMemory: plan.Integrated,
	}
	if err != nil && infer.AsError(err).Kind == infer.NoRoom {
		v.Reason = err.Error()
		return v, nil
	}
	return v, err
}

// readBackend answers with GPUs that were read before, since each reading starts
// the engine, and quantizations must be compared on the same memory.
type readBackend struct {
	engine.Backend
	gpus []engine.Device
}

func (b readBackend) Launcher(ctx context.Context, model catalog.Model) (engine.Launcher, error) {
	launcher, err := b.Backend.Launcher(ctx, model)
	return readLauncher{launcher, b.gpus}, err
}

type readLauncher struct {
	engine.Launcher
	gpus []engine.Device
}

func (l readLauncher) Devices(context.Context) ([]engine.Device, error) { return l.gpus, nil }
