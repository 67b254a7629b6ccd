package external

import (
	"context"
	"fmt"
	"sync"

	"github.com/evenpace/evenpace/internal/config"
	"github.com/evenpace/evenpace/internal/engine"
	"github.com/evenpace/evenpace/internal/host"
	"github.com/evenpace/evenpace/internal/models/catalog"
)

// Backend runs the models that config.yaml hands to other engines.
type Backend struct {
	models map[string]config.ExternalModel
	gpus   func() []host.GPU
}

// NewBackend returns a backend for the models of config.yaml.
func NewBackend(models map[string]config.ExternalModel) *Backend {
	return &Backend{models: models, gpus: sync.OnceValue(func() []host.GPU {
		gpus, _ := host.GPUs(context.Background()) // without them, only RAM is planned
		return gpus
	})}
}

// Launcher returns the means to start a model's command, or to reach its URL.
func (b *Backend) Launcher(_ context.Context, model catalog.Model) (engine.Launcher, error) {
	settings := b.models[model.ExternalKey]
	needs := engine.Needs{
		SelfSized: true,
		Stated:    engine.Memory{RAM: settings.Memory, VRAM: settings.VRAM},
		Unmanaged: settings.URL != "",
	}
	if len(settings.Command) > 0 && needs.Stated == (engine.Memory{}) {
		needs.Guessed.RAM, needs.Guessed.VRAM = estimate(settings.Command, b.gpus())
	}
	return launcher{model.ExternalKey, settings, needs}, nil
}

type launcher struct {
	name     string
	settings config.ExternalModel
	needs    engine.Needs
}

func (l launcher) Needs() engine.Needs { return l.needs }

func (l launcher) Devices(ctx context.Context) (devices []engine.Device, _ error) {
	gpus, _ := host.GPUs(ctx) // without them, only RAM is planned
	for i, gpu := range gpus {
		devices = append(devices, engine.Device{ID: fmt.Sprint("CUDA", i), Name: gpu.Name, Total: gpu.Total, Free: gpu.Free})
	}
	return devices, nil
}

func (l launcher) Start(ctx context.Context, spec engine.Spec) (engine.Engine, error) {
	return Start(ctx, l.name, l.settings, spec.Output)
}
