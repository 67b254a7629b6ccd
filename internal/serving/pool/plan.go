package pool

import (
	"cmp"
	"maps"
	"time"

	"github.com/evenpace/evenpace/internal/engine"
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

// noteDevicesLocked prefers the devices as an engine lists them to a guess at them.
func (p *Pool) noteDevicesLocked(needs engine.Needs) {
	if len(p.gpus) == 0 || !needs.SelfSized {
		p.gpus = needs.GPUs
	}
}

// planLocked asks package placement for the size of an engine whose work needs that window.
func (p *Pool) planLocked(e *entry, needed int) (placement.Plan, error) {
	return placement.Request{
		Model: e.model, Needs: e.launcher.Needs(), Capacity: p.capacityLocked(),
		Slots: p.slots(), KVCacheType: p.Settings.KVCacheType, Measured: e.measured,
		Window: p.Settings.ContextLength, NeededWindow: needed, MaxWindow: cmp.Or(e.maxWindow, p.Settings.MaxContextLength),
	}.Plan()
}

// proposal is a plan, with the models that must make way for it.
type proposal struct {
	plan    placement.Plan
	placed  placement.Devices // nil where other programs hold the memory
	victims []*entry
}

// proposeLocked plans an entry's next engine. It gets the window that recent
// work needed only where no other model has to go for that.
func (p *Pool) proposeLocked(e *entry) (proposal, error) {
	if e.saved == nil || e.saved.files != e.model.FilesDigest {
		e.saved = readSavedPlan(p.Settings.Home, e.model.FilesDigest)
		e.maxWindow = 0
	}
	least, err := p.proposeWindowLocked(e, e.waitingWindow())
	if err != nil || e.saved.recent.Window <= least.plan.Window {
		return least, err
	}
	roomy, err := p.proposeWindowLocked(e, e.saved.recent.Window)
	if err != nil || roomy.placed == nil || len(roomy.victims) > len(least.victims) {
		return least, nil
	}
	return roomy, nil
}

func (p *Pool) proposeWindowLocked(e *entry, needed int) (proposal, error) {
	plan, err := p.planLocked(e, needed)
	if err != nil {
		return proposal{}, err
	}
	entries, residents := p.residentsLocked(e)
	victims, placed := placement.MakeRoom(plan.Memory, p.availableLocked(p.capacityLocked()), residents, p.Settings.MaxLoadedModels)
	proposed := proposal{plan: plan, placed: placed}
	for _, i := range victims {
		proposed.victims = append(proposed.victims, entries[i])
	}
	return proposed, nil
}

// retreat halves a grown window that failed to load, since our estimate of its
// memory may be wrong. It reports whether that leaves something new to try.
func (e *entry) retreat() bool {
	if e.plan.Window <= e.plan.MinWindow {
		e.maxWindow = 0
		return false
	}
	e.maxWindow = max(e.plan.Window/2, e.plan.MinWindow)
	e.saved.recent.Window = min(e.saved.recent.Window, e.maxWindow)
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
