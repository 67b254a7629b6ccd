package pool

import (
	"cmp"
	"slices"
	"time"

	"github.com/evenpace/evenpace/internal/engine"
	"github.com/evenpace/evenpace/internal/infer"
	"github.com/evenpace/evenpace/internal/models/catalog"
	"github.com/evenpace/evenpace/internal/observe/timing"
	"github.com/evenpace/evenpace/internal/serving/placement"
	"github.com/evenpace/evenpace/internal/serving/runner"
)

// entry is one name's life in the pool, from cold through ready to standby and back.
type entry struct {
	model    catalog.Model     // whose weights are resident, or were last
	launcher engine.Launcher   // of that model
	status   infer.ModelStatus // Name, State, Since, History, Starts and Error
	// replaced is true once the name stands for other weights. The entry then has
	// another name, and lasts only for the answers that these weights began.
	replaced bool
	waiting  []*waiter // oldest first
	lastUsed time.Time // when a lease last ended
	// keepAlive is the last that a request asked for since the model was idle in standby.
	keepAlive *time.Duration

	residency

	// These carry over from one residency to the next.
	lastStop  timing.Reason
	reload    bool          // load it again though nobody waits
	asleep    engine.Engine // an engine.Sleeper in standby
	asleepRAM int64         // what that still holds, until it has been stopped
	loadTime  time.Duration
	threads   int // the watchdog's choice; zero is the normal count
	growTo    int // the tokens that it is being restarted for
	retreat   retreat
	measured  engine.Memory
	saved     *savedPlan
}

// residency is what a model has from the start of a load to the end of its unload.
type residency struct {
	plan   placement.Plan
	placed placement.Devices
	ended  chan struct{}

	// These are set once it is ready.
	engine     engine.Engine
	runner     *runner.Runner
	leases     int
	windowUsed time.Time     // when a request last had a use for so large a window
	sharedWith []string      // other names that have run on it
	served     bool          // a lease has ended with the engine alive
	leaving    timing.Reason // once set, it gives no new leases
	unloading  bool
}

func (e *entry) become(state infer.State, reason timing.Reason) {
	const transitionsKept = 64
	status := &e.status
	status.State = state
	status.Since = time.Now()
	status.History = append(status.History, infer.Transition{State: state, At: status.Since, Reason: string(reason)})
	status.History = slices.Delete(status.History, 0, max(len(status.History)-transitionsKept, 0))
}

func (e *entry) resident() bool { return e.status.State.Resident() }

func (e *entry) unmanaged() bool { return e.launcher.Needs().Unmanaged }

func (e *entry) loadReason() timing.Reason { return cmp.Or(e.lastStop, timing.FirstUse) }

// leave has a resident model's answers paused, and the model unloaded.
func (e *entry) leave(reason timing.Reason) {
	if e.resident() && e.leaving == "" {
		e.leaving = reason
	}
}

func (e *entry) endResidency(state infer.State, reason timing.Reason) {
	e.become(state, reason)
	close(e.ended)
	e.residency = residency{}
}

// expiry is when an idle model goes to standby. Zero is never.
func (p *Pool) expiry(e *entry) time.Time {
	keep := *cmp.Or(e.keepAlive, e.model.Settings.KeepAlive, &p.Settings.KeepAlive)
	if keep < 0 || e.unmanaged() {
		return time.Time{}
	}
	return e.lastUsed.Add(keep)
}

func (p *Pool) statusLocked(e *entry) infer.ModelStatus {
	status := e.status
	status.History = slices.Clone(status.History)
	status.SharedWith = slices.Clone(e.sharedWith)
	status.Unmanaged = e.unmanaged()
	status.Waiting = len(e.waiting)
	status.RAMBytes = e.placed[placement.RAM] + e.asleepRAM
	status.VRAMBytes = e.placed.VRAM()
	status.Devices = e.placed.GPUs()
	if e.plan.Integrated {
		status.RAMBytes = max(status.RAMBytes-e.plan.Memory.VRAM, 0)
	}
	if e.runner == nil {
		return status
	}

	info := e.engine.Info()
	status.PID = info.PID
	status.Threads = info.Threads
	status.GPUShare = info.GPUShare
	status.Layers, status.GPULayers = info.Layers, info.GPULayers
	status.Window, status.KVTokens, status.Slots = info.Window, info.KVTokens, info.Slots

	load := e.runner.Load()
	status.Running = max(e.leases-load.Waiting, 0)
	status.Waiting += load.Waiting
	status.KVUsed = load.KVUsed
	status.Stalled = load.Stalled || e.leaving == timing.Stall

	status.ExpiresAt = p.expiry(e)
	if e.leases > 0 && !status.ExpiresAt.IsZero() {
		status.ExpiresAt = status.ExpiresAt.Add(time.Since(e.lastUsed)) // it is not idle yet
	}
	return status
}
