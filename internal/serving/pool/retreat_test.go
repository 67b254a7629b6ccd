package pool

import (
	"errors"
	"testing"

	"github.com/evenpace/evenpace/internal/config"
	"github.com/evenpace/evenpace/internal/engine"
	"github.com/evenpace/evenpace/internal/engine/llamacpp"
	"github.com/evenpace/evenpace/internal/models/catalog"
	"github.com/evenpace/evenpace/internal/serving/placement"
)

func TestARefusedModelStartsAfresh(t *testing.T) {
	e := &entry{retreat: retreat{gpuStep: 2}, growTo: 9000}
	e.refuse(func(catalog.Model) error { return errors.New("no room") })
	if e.retreat != (retreat{}) || e.growTo != 0 {
		t.Errorf("%+v", e)
	}
}

func TestASmallerWindowGetsTheGPUBack(t *testing.T) {
	r := retreat{gpuStep: len(gpuShares) - 1}
	if !r.next(placement.Plan{Shape: engine.Shape{Window: 65536, KVTokens: 65536}, MinWindow: 8192}, true, false) || r != (retreat{maxWindow: 32768}) {
		t.Errorf("%+v", r)
	}
}

// One card holds less than recent work needs, and two hold more than it needs.
func TestAWindowThatWouldComeBackIsNotGivenUp(t *testing.T) {
	const gb = 1 << 30
	p := &Pool{Config: Config{Settings: config.Settings{MemoryLimit: 32 * gb}}}
	p.gpus.devices = []engine.Device{{ID: "A", Total: 7 * gb, Free: 7 * gb}, {ID: "B", Total: 7 * gb, Free: 7 * gb}}
	e := &entry{launcher: llamacpp.Launch{}, saved: &savedPlan{recent: recentWork{Window: 16384}}}
	e.model = catalog.Model{Size: 5 * gb, Capabilities: []catalog.Capability{catalog.Completion}, Header: catalog.Header{
		TrainedContext: 131072, KVBytesPerToken: 128 << 10, WeightBytes: 5 * gb, GPUWeightBytes: 5 * gb,
	}}
	proposed, err := p.proposeLocked(e)
	e.plan = proposed.plan
	if err != nil || e.plan.Window != 32768 || e.plan.MinWindow >= 16384 || p.wouldShrinkLocked(e) {
		t.Errorf("%+v, %v", e.plan, err)
	}
	if e.saved.recent.Window = 2048; !p.wouldShrinkLocked(e) {
		t.Error("with only small work, it stays on two cards")
	}
}
