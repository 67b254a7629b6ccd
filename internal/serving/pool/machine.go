package pool

import (
	"context"
	"errors"
	"time"

	"github.com/evenpace/evenpace/internal/config"
	"github.com/evenpace/evenpace/internal/engine"
	"github.com/evenpace/evenpace/internal/host"
	"github.com/evenpace/evenpace/internal/models/catalog"
	"github.com/evenpace/evenpace/internal/serving/placement"
)

// readingLasts is for how long a reading of the GPUs may be planned with.
const readingLasts = 2 * time.Second

// gpuReading is what the GPUs had free at one moment.
type gpuReading struct {
	devices []engine.Device
	held    placement.Devices // by our models at that moment
	// launcher reads them. The engine's own names for them are better than a guess, so ours is preferred.
	launcher engine.Launcher
	at       time.Time // zero once one of our engines has started or stopped
	busy     bool      // they serve one engine at a time, so a load needs the others gone
	underWay bool
	changes  int // counts those starts and stops
}

func (g *gpuReading) outdate() {
	g.at = time.Time{}
	g.changes++
}

// gpusReadLocked reports whether the GPUs have just been read. If not, it has
// them read, once none of our engines is taking or freeing their memory.
func (p *Pool) gpusReadLocked(e *entry) bool {
	g := &p.gpus
	if g.launcher == nil || !e.launcher.Needs().SelfSized && g.launcher.Needs().SelfSized {
		g.launcher = e.launcher
		g.outdate()
	}
	if e.unmanaged() || time.Since(g.at) < readingLasts || g.busy && !g.at.IsZero() {
		return true
	}
	held, settled := p.heldLocked()
	if g.underWay || !settled {
		return false
	}
	g.underWay = true
	launcher, changes := g.launcher, g.changes
	p.background.Go(func() {
		devices, err := launcher.Devices(p.open)
		busy := errors.Is(err, engine.ErrDevicesBusy)
		if err != nil && !busy && p.open.Err() == nil {
			p.Log.Warn("the GPUs could not be listed, so their last reading is used", "error", err)
		}
		p.update(func() {
			g.underWay = false
			if g.changes != changes {
				return
			}
			g.at = time.Now()
			g.busy = busy
			if err == nil {
				g.devices = devices
				g.held = held
			}
		})
	})
	return false
}

// heldLocked is what our models have of each GPU, and whether none is loading or unloading there.
func (p *Pool) heldLocked() (held placement.Devices, settled bool) {
	held = placement.Devices{}
	settled = true
	for _, e := range p.entries {
		for id, bytes := range e.placed.GPUs() {
			held[id] += bytes
		}
		if e.placed.VRAM() > 0 && (e.runner == nil || e.unloading) {
			settled = false
		}
	}
	return held, settled
}

// machineLocked is the memory as it is now, with what our models hold counted as free.
func (p *Pool) machineLocked() placement.Machine {
	machine := readMachine(p.gpus.devices, p.gpus.held)
	if machine.FreeRAM == 0 {
		return machine
	}
	for _, e := range p.entries {
		machine.FreeRAM += e.asleepRAM
		if e.runner == nil {
			continue
		}
		machine.FreeRAM += e.placed[placement.RAM]
		if !e.launcher.Needs().SelfSized { // the system counts a mapped file as available already
			machine.FreeRAM -= int64(float64(e.model.Size) * (1 - e.engine.Info().GPUShare))
		}
	}
	return machine
}

func readMachine(gpus []engine.Device, held placement.Devices) placement.Machine {
	machine := placement.Machine{TotalRAM: 1 << 62, GPUs: gpus, Held: held}
	if memory, err := host.ReadMemory(); err == nil {
		machine.TotalRAM = memory.Total
		machine.FreeRAM = memory.Available
	}
	return machine
}

// Preview returns the plan that a model would start with, and loads nothing.
// held is the memory of each GPU that a running server's models would give up.
func Preview(ctx context.Context, settings config.Settings, backend engine.Backend, model catalog.Model, held map[string]int64) (placement.Plan, error) {
	launcher, err := backend.Launcher(ctx, model)
	if err != nil {
		return placement.Plan{}, err
	}
	devices, err := launcher.Devices(ctx)
	if err != nil {
		return placement.Plan{}, err
	}
	request, err := readMachine(devices, held).Request(model, launcher.Needs(), settings)
	if err != nil {
		return placement.Plan{}, err
	}
	return request.Plan()
}
