package pool

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/evenpace/evenpace/internal/serving/placement"
)

// proposal is a plan, with the models that must make way for it.
type proposal struct {
	plan    placement.Plan
	placed  placement.Devices
	room    placement.Devices // what the models that stay leave for it
	victims []*entry
	// crowded is true where other programs hold memory that it needs, and we have nothing more to give up.
	crowded bool
}

// proposeLocked plans an entry's next engine. It gets the window that recent
// work needed only where no other model has to go for that.
func (p *Pool) proposeLocked(e *entry) (proposal, error) {
	if e.saved == nil || e.saved.files != e.model.FilesDigest {
		e.saved = readSavedPlan(p.Settings.Home, e.model.FilesDigest)
		e.retreat = retreat{}
	}
	request, err := p.machineLocked().Request(e.model, e.launcher.Needs(), p.Settings)
	if err != nil {
		return proposal{}, err
	}
	request.Measured = e.measured
	request.Needed, request.Wanted = e.waitingTokens()
	e.retreat.apply(&request)

	least, err := p.makeRoomLocked(e, request)
	if err != nil || e.saved.recent.Window <= least.plan.Window {
		return least, err
	}
	request.Wanted = e.saved.recent.Window
	roomy, err := p.makeRoomLocked(e, request)
	if err != nil || roomy.crowded || len(roomy.victims) > len(least.victims) {
		return least, nil
	}
	return roomy, nil
}

func (p *Pool) makeRoomLocked(e *entry, request placement.Request) (proposal, error) {
	plan, err := request.Plan()
	if err != nil {
		return proposal{}, err
	}
	room := maps.Clone(request.Capacity)
	if request.FreeRAM > 0 {
		room[placement.RAM] = min(room[placement.RAM], request.FreeRAM)
	}
	maxModels := p.Settings.MaxLoadedModels
	if e.retreat.alone || p.gpus.busy {
		maxModels = 1
	}
	entries, residents := p.residentsLocked(e)
	victims, placed := placement.MakeRoom(plan.Memory, room, residents, maxModels)
	proposed := proposal{plan: plan, placed: placed, room: room}
	if placed == nil {
		proposed.placed = plan.Devices
		proposed.crowded = true
	}
	for i, other := range entries {
		if slices.Contains(victims, i) {
			proposed.victims = append(proposed.victims, other)
			continue
		}
		for id, bytes := range residents[i].Placed {
			room[id] -= bytes
		}
	}
	return proposed, nil
}

// residentsLocked lists the models that compete with e for memory.
func (p *Pool) residentsLocked(e *entry) (entries []*entry, residents []placement.Resident) {
	for _, other := range p.entries {
		switch {
		case other == e || other.unmanaged() || e.unmanaged():
		case other.resident():
			entries = append(entries, other)
			residents = append(residents, placement.Resident{
				Placed:   other.placed,
				Leaving:  other.leaving != "",
				Busy:     other.leases > 0 || other.runner == nil,
				Pinned:   p.expiry(other).IsZero(),
				Idle:     time.Since(other.lastUsed),
				LoadTime: other.loadTime,
			})
		case other.asleepRAM > 0:
			entries = append(entries, other)
			residents = append(residents, placement.Resident{Placed: placement.Devices{placement.RAM: other.asleepRAM}, Asleep: true})
		}
	}
	return entries, residents
}

// accountLocked has a model that has loaded count for what its engine says that it took.
func (p *Pool) accountLocked(e *entry) {
	info := e.engine.Info()
	if !e.launcher.Needs().SelfSized {
		planned := e.placed.VRAM()
		e.placed = placement.Devices{placement.RAM: e.plan.Memory.RAM}
		maps.Copy(e.placed, info.Devices)
		if info.GPUShare < 1 && !e.plan.Integrated { // what it did not take of the GPUs is in RAM
			e.placed[placement.RAM] += max(planned-e.placed.VRAM(), 0)
		}
		return
	}
	e.measured = cmp.Or(info.Measured, e.measured)
	if proposed, err := p.proposeLocked(e); err == nil && proposed.plan.Memory != e.plan.Memory {
		e.plan = proposed.plan
		e.placed = proposed.plan.Devices
	}
}
