package infer

import "time"

// State is where a model is in its life.
type State string

// A model goes cold, loading, ready, standby, resuming, ready, or fails.
const (
	Cold     State = "cold"
	Loading  State = "loading"
	Ready    State = "ready"
	Standby  State = "standby"
	Resuming State = "resuming"
	Failed   State = "failed"
)

// Resident reports whether a model in this state holds memory.
func (s State) Resident() bool { return s == Loading || s == Ready || s == Resuming }

// Transition is a change of state.
type Transition struct {
	State  State     `json:"state"`
	At     time.Time `json:"at"`
	Reason string    `json:"reason,omitempty"`
}

// ModelStatus is a snapshot of one model.
type ModelStatus struct {
	Name    string       `json:"name"`
	State   State        `json:"state"`
	Since   time.Time    `json:"since"`
	PID     int          `json:"pid"`    // 0 without an engine process of ours
	Starts  int          `json:"starts"` // engine starts since the server's own
	History []Transition `json:"history"`
	Error   string       `json:"error,omitempty"` // why it failed
	// SharedWith names the other models with the same weights that have run on this engine.
	SharedWith []string `json:"shared_with,omitempty"`
	// ExpiresAt is when it goes to standby if idle; zero is never.
	ExpiresAt time.Time `json:"expires_at,omitzero"`

	RAMBytes  int64 `json:"ram_bytes"`
	VRAMBytes int64 `json:"vram_bytes"`
	// Devices is VRAMBytes by GPU, and GPUShare how much of the weights is there, from 0 to 1.
	Devices   map[string]int64 `json:"devices,omitempty"`
	GPUShare  float64          `json:"gpu_share"`
	GPULayers int              `json:"gpu_layers"`
	Layers    int              `json:"layers"`
	Threads   int              `json:"threads"`
	Window    int              `json:"window"`
	Slots     int              `json:"slots"`
	KVTokens  int              `json:"kv_tokens"` // the size of the KV pool
	KVUsed    int              `json:"kv_used"`   // what running requests hold or have reserved
	Running   int              `json:"running"`
	Waiting   int              `json:"waiting"`
	// Stalled is true while there is work and tokens are overdue.
	Stalled bool `json:"stalled"`
	// Unmanaged is true for an engine that we watch but never restart.
	Unmanaged bool `json:"unmanaged,omitempty"`
}

// Names lists the model and those that share its engine.
func (s ModelStatus) Names() []string { return append([]string{s.Name}, s.SharedWith...) }

// WhollyOnGPU reports whether the CPU has no part of the model to compute.
func (s ModelStatus) WhollyOnGPU() bool {
	expertsOnCPU := s.GPUShare > 0 && s.GPUShare < 1
	return (s.GPULayers > 0 || s.VRAMBytes > 0) && s.GPULayers >= s.Layers && !expertsOnCPU
}
