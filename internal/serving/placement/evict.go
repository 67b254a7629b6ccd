package placement

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/evenpace/evenpace/internal/engine"
)

// Resident is a model in memory, as eviction sees it.
type Resident struct {
	Placed   Devices
	Leaving  bool
	Asleep   bool // in standby, but its engine still holds memory
	Busy     bool
	Pinned   bool // keep_alive asked for it to stay for ever
	Idle     time.Duration
	LoadTime time.Duration
}

// staleness grows with idle time, and more slowly for a model that is slow to load.
func (r Resident) staleness() float64 { return r.Idle.Seconds() / (1 + r.LoadTime.Seconds()) }

// priority is higher for a model that should be evicted later.
func (r Resident) priority() int {
	switch {
	case r.Leaving || r.Asleep:
		return 0
	case r.Busy:
		return 3
	case r.Pinned:
		return 2
	}
	return 1
}

// MakeRoom returns which residents must go for a new model to fit, the least
// useful first and none needlessly, and where it goes then. If it would not fit
// even alone, all must go and placed is nil. maxModels may be zero for no limit.
func MakeRoom(need engine.Memory, capacity Devices, residents []Resident, maxModels int) (victims []int, placed Devices) {
	placeWithout := func(victims []int) Devices {
		models := 0
		free := maps.Clone(capacity)
		for i, resident := range residents {
			if slices.Contains(victims, i) {
				continue
			}
			for device, bytes := range resident.Placed {
				free[device] -= bytes
			}
			if !resident.Asleep {
				models++
			}
		}
		if maxModels > 0 && models >= maxModels {
			return nil
		}
		return Place(need, free)
	}
	for _, next := range evictionOrder(residents) {
		if placeWithout(victims) == nil {
			victims = append(victims, next)
		}
	}
	// A large victim may have made a smaller one before it needless.
	for at := len(victims) - 1; at >= 0; at-- {
		fewer := slices.Delete(slices.Clone(victims), at, at+1)
		if placeWithout(fewer) != nil {
			victims = fewer
		}
	}
	return victims, placeWithout(victims)
}

func evictionOrder(residents []Resident) []int {
	order := make([]int, len(residents))
	for i := range order {
		order[i] = i
	}
	slices.SortStableFunc(order, func(i, j int) int {
		a, b := residents[i], residents[j]
		return cmp.Or(cmp.Compare(a.priority(), b.priority()), cmp.Compare(b.staleness(), a.staleness()))
	})
	return order
}
