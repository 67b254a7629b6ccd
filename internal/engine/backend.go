package engine

import (
	"context"
	"errors"
	"io"

	"github.com/evenpace/evenpace/internal/models/catalog"
)

// Backend is one kind of engine.
type Backend interface {
	// Launcher finds the means to run a model. It may install or run programs,
	// so it can take long the first time, and must not be called under a lock.
	Launcher(ctx context.Context, model catalog.Model) (Launcher, error)
}

// Launcher starts engines for one model.
type Launcher interface {
	// Needs returns at once.
	Needs() Needs
	// Devices lists the GPUs that it can use, with what is free on each at this
	// moment. It may run a program, and must not be called under a lock.
	Devices(ctx context.Context) ([]Device, error)
	// Start returns once the engine is ready. ctx bounds only that.
	Start(ctx context.Context, spec Spec) (Engine, error)
}

// Needs is what planning must know of an engine before it starts.
type Needs struct {
	MaxSlots    int // zero is no limit
	Checkpoints int // copies of its fixed-size state that each slot keeps in RAM
	// BatchLogits is true where it reserves logits for every token of a batch, not one for each slot.
	BatchLogits bool

	// SelfSized is true for an engine that chooses its own window and devices.
	// Stated is then what the user says that it takes, and Guessed our estimate.
	SelfSized       bool
	Stated, Guessed Memory
	// Unmanaged is true for an engine that someone else starts and stops.
	Unmanaged bool
}

// Device is a GPU.
type Device struct {
	ID, Name    string
	Total, Free int64
	// Integrated is true where its memory is the machine's RAM.
	Integrated bool
}

// ErrDevicesBusy is in the chain of an error that means the devices serve one
// engine at a time, as llama.cpp's RPC servers do, and another has them.
var ErrDevicesBusy = errors.New("an RPC server does not answer, as when another engine is using it")

// ErrOutOfMemory is in the chain of an error that means a load found too little memory.
var ErrOutOfMemory = errors.New("there is not enough memory")

// Memory is an amount of RAM and of GPU memory, in bytes.
type Memory struct{ RAM, VRAM int64 }

// Shape is the size of an engine's memory for conversations.
type Shape struct {
	Window   int // the most that one conversation may hold
	KVTokens int // what all slots share
	Slots    int
}

// Spec says how to start an engine. One that is SelfSized uses only Output.
type Spec struct {
	Shape
	Threads int
	// Margins names the GPUs to use, and how many bytes to leave free on each. The
	// engine places its own tensors, and leaves on the CPU what does not fit.
	Margins map[string]int64
	// ProjectorOnCPU saves the GPU's memory for the language model.
	ProjectorOnCPU bool
	Output         io.Writer // gets all that the engine prints
}
