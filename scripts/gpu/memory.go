package main

import (
	"context"
	"fmt"
	"path/filepath"

	"github.com/evenpace/evenpace/internal/infer"
	"github.com/evenpace/evenpace/internal/testkit/testmodel"
	"github.com/evenpace/evenpace/internal/testkit/testprocess"
)

const (
	mib = 1 << 20
	// leftFree is what evenpace leaves on a card for the driver.
	leftFree = 512 * mib
	// room is what a check leaves for a model that needs about twice as much.
	room = 400 * mib
	// wander allows for what a desktop takes and frees meanwhile.
	wander = 64 * mib

	window     = 32768
	fullWindow = "EVENPACE_CONTEXT_LENGTH=32768"
	onePool    = "EVENPACE_PARALLEL=1"
)

var (
	// deep has 768 MiB of KV cache for the window. It claims a length with which it can fill any card.
	deep = testmodel.Spec{Layers: 24, Embedding: 512, FeedForward: 128, Context: 1 << 23}
	// mixture has 576 MiB of experts.
	mixture = testmodel.Spec{Layers: 6, Experts: 64, FeedForward: 1024}
)

// taken loads a model, and returns by how much the GPU's free memory fell.
func (b *bench) taken(ctx context.Context, s server, model string) (status infer.ModelStatus, before, fall int64, err error) {
	before, err = b.free(ctx)
	if err != nil {
		return status, 0, 0, err
	}
	status, err = s.load(ctx, model)
	if err != nil {
		return status, 0, 0, err
	}
	after, err := b.free(ctx)
	return status, before, before - after, err
}

func (b *bench) accounting(ctx context.Context, dir string) (string, bool, error) {
	s, err := b.start(ctx, dir, deep, fullWindow, onePool)
	if err != nil {
		return "", false, err
	}
	defer s.Close()
	status, before, fall, err := b.taken(ctx, s, onGPU)
	if err != nil {
		return "", false, err
	}
	if err := s.Unload(ctx, onGPU); err != nil {
		return "", false, err
	}
	after, err := b.free(ctx)
	if err == nil && fall < wander && status.VRAMBytes > 0 {
		err = fmt.Errorf("%w: this back end does not show other processes' memory", errSkipped)
	}
	result := fmt.Sprintf("It reports %s; free memory fell by %s, and was %s short after standby", size(status.VRAMBytes), size(fall), size(before-after))
	return result, status.WhollyOnGPU() && fall > status.VRAMBytes-wander && fall < status.VRAMBytes+leftFree && before-after < wander, err
}

func (b *bench) cpuOnly(ctx context.Context, dir string) (string, bool, error) {
	s, err := b.start(ctx, dir, testmodel.Spec{})
	if err != nil {
		return "", false, err
	}
	defer s.Close()
	status, _, fall, err := b.taken(ctx, s, onCPU)
	// What an integrated GPU has free may be the machine's free RAM.
	untouched := fall < wander || b.gpu.Integrated
	return fmt.Sprintf("Free memory fell by %s; %s", size(fall), where(status)), status.VRAMBytes == 0 && untouched, err
}

// squeezed loads a model with all of the GPU but room set aside by gpu_overhead.
func (b *bench) squeezed(ctx context.Context, dir string, spec testmodel.Spec) (infer.ModelStatus, error) {
	free, err := b.free(ctx)
	if err != nil {
		return infer.ModelStatus{}, err
	}
	if free < leftFree+room {
		return infer.ModelStatus{}, fmt.Errorf("%w: only %s is free", errSkipped, size(free))
	}
	s, err := b.start(ctx, dir, spec, fullWindow, fmt.Sprint("EVENPACE_GPU_OVERHEAD=", free-leftFree-room))
	if err != nil {
		return infer.ModelStatus{}, err
	}
	defer s.Close()
	return s.load(ctx, onGPU)
}

func inRoom(s infer.ModelStatus) bool {
	return s.Window == window && s.GPUShare > 0 && s.GPUShare < 1 && s.VRAMBytes < room+wander
}

func (b *bench) movedLayers(ctx context.Context, dir string) (string, bool, error) {
	status, err := b.squeezed(ctx, dir, deep)
	return fmt.Sprintf("In %s: %s", size(room), where(status)), inRoom(status), err
}

func (b *bench) movedExperts(ctx context.Context, dir string) (string, bool, error) {
	status, err := b.squeezed(ctx, dir, mixture)
	return fmt.Sprintf("In %s: %s", size(room), where(status)), inRoom(status) && status.GPULayers == status.Layers, err
}

func (b *bench) neighbour(ctx context.Context, dir string) (string, bool, error) {
	if b.gpu.Integrated {
		return "", false, fmt.Errorf("%w: filling this GPU would fill the machine's RAM", errSkipped)
	}
	s, err := b.start(ctx, dir, deep, fullWindow)
	if err != nil {
		return "", false, err
	}
	defer s.Close()
	other, err := testprocess.NewProgram(filepath.Join(dir, "neighbour.log"))
	if err != nil {
		return "", false, err
	}
	other.UseLlamaServer(b.build.Path, "--model", s.weights, "--device", b.gpu.ID, "--parallel", "1",
		"--fit", "on", "--fit-target", fmt.Sprint((leftFree+room)/mib))
	defer other.Close()
	if err := other.Start(ctx); err != nil {
		return "", false, err
	}
	crowded, free, _, err := b.taken(ctx, s, onGPU)
	if err != nil {
		return "", false, err
	}
	other.Close()
	if err := s.Unload(ctx, onGPU); err != nil {
		return "", false, err
	}
	alone, err := s.load(ctx, onGPU)
	result := fmt.Sprintf("With %s free: %s. Afterwards: %s", size(free), where(crowded), where(alone))
	return result, crowded.Window == window && !crowded.WhollyOnGPU() && alone.WhollyOnGPU(), err
}
