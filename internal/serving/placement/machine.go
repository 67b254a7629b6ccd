package placement

import (
	"cmp"
	"slices"
	"strings"

	"github.com/evenpace/evenpace/internal/config"
	"github.com/evenpace/evenpace/internal/engine"
	"github.com/evenpace/evenpace/internal/infer"
	"github.com/evenpace/evenpace/internal/models/catalog"
)

// gpuReserve is left free on each GPU, for the driver and for what the engine allocates later.
const gpuReserve = 512 << 20

// Machine is the memory that there is at one moment.
type Machine struct {
	// TotalRAM is the machine's. FreeRAM is what other programs leave of it, or zero if that is unknown.
	TotalRAM, FreeRAM int64
	GPUs              []engine.Device
	// Held is what our own models had of each GPU when it was read.
	Held Devices
}

// Request returns the request for a model under the user's settings. The caller
// adds what its work needs.
func (m Machine) Request(model catalog.Model, needs engine.Needs, settings config.Settings) (Request, error) {
	own := model.Settings
	r := Request{
		Model: model, Needs: needs, Capacity: Devices{RAM: settings.MemoryLimit},
		Slots: cmp.Or(own.Parallel, settings.Parallel), KVCacheType: cmp.Or(own.KVCacheType, settings.KVCacheType),
		Window: cmp.Or(own.ContextLength, settings.ContextLength), MaxWindow: cmp.Or(own.MaxContextLength, settings.MaxContextLength),
	}
	if own.MaxContextLength == 0 && r.MaxWindow > 0 {
		r.MaxWindow = max(r.MaxWindow, own.ContextLength) // the model's own setting wins
	}
	if settings.MemoryLimit == 0 {
		r.Capacity[RAM] = m.TotalRAM / 10 * 9
		r.FreeRAM = m.FreeRAM
	}
	gpus, err := m.usable(model)
	for _, gpu := range gpus {
		room := min(gpu.Free+m.Held[gpu.ID], gpu.Total) - gpuReserve - settings.GPUOverhead
		if room > 0 {
			r.Capacity[gpu.ID] = room
		}
		if gpu.Integrated {
			r.Integrated = true
			// The firmware may have set some aside, which the system does not count.
			r.Dedicated = max(gpu.Total-m.TotalRAM, 0)
		}
	}
	return r, err
}

// usable returns the GPUs that a model's settings name. Without any, an
// integrated GPU is used only where there is no card, which it would slow down.
func (m Machine) usable(model catalog.Model) ([]engine.Device, error) {
	named := model.Settings.Devices
	if len(named) == 0 {
		cards := slices.DeleteFunc(slices.Clone(m.GPUs), func(gpu engine.Device) bool { return gpu.Integrated })
		if len(cards) > 0 {
			return cards, nil
		}
		return m.GPUs, nil
	}
	var gpus []engine.Device
	for _, id := range named {
		at := slices.IndexFunc(m.GPUs, func(gpu engine.Device) bool { return strings.EqualFold(gpu.ID, id) })
		if at >= 0 {
			gpus = append(gpus, m.GPUs[at])
		} else if id != config.CPU {
			return nil, infer.Errorf(infer.Internal, "config.yaml puts %s on the device %s, and the engine has only %s; correct its devices", model.Name, id, m.names())
		}
	}
	return gpus, nil
}

func (m Machine) names() string {
	names := []string{config.CPU}
	for _, gpu := range m.GPUs {
		names = append(names, gpu.ID+" ("+gpu.Name+")")
	}
	return strings.Join(names, ", ")
}

// ExpectsGPU reports whether a model would use a GPU if one had room.
func (m Machine) ExpectsGPU(model catalog.Model) bool {
	gpus, _ := m.usable(model)
	return len(gpus) > 0
}

// Margins tells the engine how much to leave free on each GPU where a model is
// placed, so that it takes no more than room. Some back ends do not see other
// processes' memory, and so would take that of our other models.
func (m Machine) Margins(placed, room Devices) map[string]int64 {
	margins := map[string]int64{}
	for _, gpu := range m.GPUs {
		if placed[gpu.ID] > 0 {
			margins[gpu.ID] = max(gpu.Free-room[gpu.ID], gpuReserve)
		}
	}
	return margins
}
