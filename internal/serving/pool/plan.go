package pool

import (
	"cmp"
	"maps"
	"time"

	"github.com/evenpace/evenpace/internal/host"
	"github.com/evenpace/evenpace/internal/serving/placement"
)

const defaultSlots = 4

func (p *Pool) slots() int { return cmp.Or(p.Settings.Parallel, defaultSlots) }

// capacityLocked is the most that all models together may take.
func (p *Pool) capacityLocked() placement.Devices {
	ram := p.Settings.MemoryLimit
	if ram == 0 {
		ram = 1 << 62
		if machine, err := host.ReadMemory(); err == nil {
			ram = machine.Total / 10 * 9
		}
	}
	return placement.Capacity(ram, p.gpus, p.Settings.GPUOverhead)
}

// availableLocked is the capacity less the RAM that other programs hold now.
func (p *Pool) availableLocked(capacity placement.Devices) placement.Devices {
	machine, err := host.ReadMemory()
	if err != nil || p.Settings.MemoryLimit > 0 {
		return capacity
	}
	ram := machine.Available
	for _, e := range p.entries {
		if e.runner == nil {
			continue
		}
		ram += e.plan.Memory.RAM
		if e.plan.Memory.VRAM == 0 {
			ram -= e.model.Size // a mapped file, which the system counts as available already
		}
	}
	available := maps.Clone(capacity)
	available[placement.RAM] = min(capacity[placement.RAM], ram)
	return available
}

// planLocked asks package placement for the size of an entry's next engine.
func (p *Pool) planLocked(e *entry, capacity placement.Devices) (placement.Plan, error) {
	if e.saved == nil || e.saved.files != e.model.FilesDigest {
		e.saved = readSavedPlan(p.Settings.Home, e.model.FilesDigest)
		e.maxWindow = 0
	}
	plan, err := placement.Request{
		Model: e.model, Needs: e.launcher.Needs(), Capacity: capacity,
		Slots: p.slots(), KVCacheType: p.Settings.KVCacheType,
		Window: p.Settings.ContextLength, NeededWindow: e.saved.window, Measured: e.measured,
	}.Plan()
	if e.maxWindow > 0 {
		plan.MaxWindow = min(plan.MaxWindow, max(e.maxWindow, plan.Window))
	}
	return plan, err
}

// shrinkLocked halves a grown window that failed to load, since our estimate of
// its memory may be wrong. It reports whether that leaves something new to try.
func (p *Pool) shrinkLocked(e *entry) bool {
	if e.saved.window == 0 {
		return false
	}
	e.maxWindow = e.plan.Window / 2
	e.saved.window = min(e.saved.window, e.maxWindow)
	smaller, err := p.planLocked(e, p.capacityLocked())
	if err != nil || smaller.Window >= e.plan.Window {
		e.maxWindow = 0
		return false
	}
	return true
}

// residentsLocked lists the models that compete with e for memory.
func (p *Pool) residentsLocked(e *entry) (entries []*entry, residents []placement.Resident) {
	for _, other := range p.entries {
		if !other.resident() || other.unmanaged() || e.unmanaged() {
			continue
		}
		entries = append(entries, other)
		residents = append(residents, placement.Resident{
			Placed:   other.placed,
			Leaving:  other.leaving != "",
			Busy:     other.leases > 0 || other.runner == nil,
			Pinned:   p.expiry(other).IsZero(),
			Idle:     time.Since(other.lastUsed),
			LoadTime: other.loadTime,
		})
	}
	return entries, residents
}
