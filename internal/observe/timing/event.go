package timing

import "time"

// Kind is what happened to an engine.
type Kind string

// The kinds of event that evenpace itself emits.
const (
	Loaded     Kind = "loaded"      // an engine became ready; Duration is how long it took
	LoadFailed Kind = "load-failed" // Detail has the engine's reason
	Stopped    Kind = "stopped"     // an engine was stopped on purpose
	Crashed    Kind = "crashed"
	Stalled    Kind = "stalled" // Duration is how long nothing moved
)

// Reason is why an engine started or stopped.
type Reason string

// The reasons. A load carries the reason of the stop before it.
const (
	FirstUse  Reason = "first-use"
	Idle      Reason = "idle"      // keep_alive ran out
	Evicted   Reason = "evicted"   // another model needed the room
	Requested Reason = "requested" // a client asked for the unload
	Grown     Reason = "grown"     // a prompt or an answer needed a larger window
	Shrunk    Reason = "shrunk"    // recent work did not need so large a window
	Changed   Reason = "changed"   // the name now stands for other weights
	Drift     Reason = "drift"
	Threads   Reason = "threads" // the watchdog changed the thread count
	Crash     Reason = "crash"
	Stall     Reason = "stall"
	Shutdown  Reason = "shutdown"
)

// The reasons for which a request waits, or is paused, on an engine that stays.
const (
	NoSlot     Reason = "no-slot"
	KVPool     Reason = "kv-pool"    // other answers had the room
	Unpausable Reason = "unpausable" // answers that cannot be paused had the slots or the room
)

// Event is something that happened to an engine.
type Event struct {
	Kind     Kind
	Model    string
	At       time.Time // when it ended
	Duration time.Duration
	Reason   Reason
	Detail   string // a sentence; never text of a prompt

	// Placement, on Loaded. GPUExpected is true where the machine has a GPU
	// that this engine could use.
	Layers, GPULayers int
	// GPUShare is how much of the weights is on a GPU, from 0 to 1. With layers there, zero is unknown.
	GPUShare        float64
	GPUExpected     bool
	Window, Threads int

	Logged LoggedEvent
}
