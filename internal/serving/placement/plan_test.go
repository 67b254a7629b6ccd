package placement

import (
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/evenpace/evenpace/internal/config"
	"github.com/evenpace/evenpace/internal/engine"
	"github.com/evenpace/evenpace/internal/infer"
	"github.com/evenpace/evenpace/internal/models/catalog"
)

const gb = 1 << 30

func dense(size int64) catalog.Model {
	return catalog.Model{Name: "m", Size: size, Capabilities: []catalog.Capability{catalog.Completion}, Header: catalog.Header{
		TrainedContext: 131072, KVBytesPerToken: 128 << 10, Vocabulary: 128000, Embedding: 4096, WeightBytes: size, GPUWeightBytes: size,
	}}
}

func TestPlans(t *testing.T) {
	model, sliding, mixture := dense(5*gb), dense(5*gb), dense(18*gb)
	sliding.Header.Attention = catalog.SlidingWindow
	sliding.Header.KVBytesPerToken, sliding.Header.StateBytes = 32<<10, 96<<20
	bigState := sliding
	bigState.Header.StateBytes = 800 << 20
	mixture.Header.ExpertBytes = 16 * gb
	shape := func(window, pool, slots int) engine.Shape {
		return engine.Shape{Window: window, KVTokens: pool, Slots: slots}
	}
	card := func(size int64) Devices { return Devices{RAM: 32 * gb, "G": size * gb} }

	for name, c := range map[string]struct {
		Request
		want   engine.Shape
		wholly bool
	}{
		"CPU":                     {Request{Model: model, Capacity: Devices{RAM: 32 * gb}}, shape(8192, 16384, 4), false},
		"as needed":               {Request{Model: model, Capacity: Devices{RAM: 32 * gb}, Needed: 9000}, shape(16384, 32768, 4), false},
		"never above training":    {Request{Model: model, Capacity: Devices{RAM: 64 * gb}, Needed: 1 << 20}, shape(131072, 262144, 4), false},
		"others hold the RAM":     {Request{Model: model, Capacity: Devices{RAM: 32 * gb}, FreeRAM: 7 * gb}, shape(8192, 8192, 4), false},
		"GPU":                     {Request{Model: model, Capacity: card(24)}, shape(32768, 65536, 4), true},
		"small GPU":               {Request{Model: model, Capacity: card(8)}, shape(22784, 22784, 4), true},
		"a guess keeps it there":  {Request{Model: model, Capacity: card(8), Wanted: 30000}, shape(22784, 22784, 4), true},
		"a need moves layers":     {Request{Model: model, Capacity: card(8), Needed: 22900}, shape(28672, 28672, 4), false},
		"so does a setting":       {Request{Model: model, Capacity: card(8), Window: 32768}, shape(32768, 32768, 4), false},
		"too small a GPU":         {Request{Model: model, Capacity: card(4)}, shape(8192, 8192, 4), false},
		"experts on the CPU":      {Request{Model: mixture, Capacity: card(12)}, shape(32768, 32768, 4), false},
		"sliding window":          {Request{Model: sliding, Capacity: card(8)}, shape(32768, 65536, 4), true},
		"fewer slots, not layers": {Request{Model: bigState, Capacity: card(8), Window: 32768}, shape(32768, 32768, 2), true},
		"unless slots were set":   {Request{Model: bigState, Capacity: card(8), Window: 32768, Slots: 4}, shape(32768, 32768, 4), false},
	} {
		c.Needs.Checkpoints = 3
		got, err := c.Plan()
		if err != nil || got.Shape != c.want || (got.GPUShare == 1) != c.wholly || got.Devices == nil || got.MaxWindow != 131072 {
			t.Errorf("%s: %+v, %v", name, got, err)
		}
	}
	_, err := Request{Model: model, Slots: 4, Capacity: Devices{RAM: 4 * gb}}.Plan()
	if infer.AsError(err).Kind != infer.NoRoom || !strings.Contains(err.Error(), "5.0 GiB") || !strings.Contains(err.Error(), "4.0 GiB") {
		t.Errorf("a model that cannot fit: %v", err)
	}
}

// Otherwise a window would be grown for ever, or a plan could not be placed.
func TestAPlanFitsAndMeetsItsNeed(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		r := Request{Model: dense(rapid.Int64Range(gb/8, 40*gb).Draw(t, "size")), Capacity: Devices{RAM: rapid.Int64Range(gb, 64*gb).Draw(t, "ram")}}
		for _, id := range []string{"A", "B"}[:rapid.IntRange(0, 2).Draw(t, "gpus")] {
			r.Capacity[id] = rapid.Int64Range(1, 24*gb).Draw(t, id)
		}
		r.Integrated = rapid.Bool().Draw(t, "integrated")
		r.Model.Header.StateBytes = rapid.Int64Range(0, gb).Draw(t, "state")
		r.Needs.Checkpoints = 3
		r.FreeRAM = rapid.Int64Range(0, r.Capacity[RAM]).Draw(t, "free")
		r.Needed, r.Wanted = rapid.IntRange(0, 200_000).Draw(t, "needed"), rapid.IntRange(0, 200_000).Draw(t, "wanted")
		plan, err := r.Plan()
		if err == nil && (Place(plan.Memory, r.Capacity) == nil || plan.Window < min(r.Needed, plan.MaxWindow) || plan.Window > plan.MaxWindow) {
			t.Fatalf("%+v", plan)
		}
	})
}

func planOn(machine Machine, model catalog.Model) (Plan, error) {
	request, err := machine.Request(model, engine.Needs{}, config.Settings{})
	if err != nil {
		return Plan{}, err
	}
	return request.Plan()
}

func gpu(id string, size int64, integrated bool) engine.Device {
	return engine.Device{ID: id, Total: size * gb, Free: size * gb, Integrated: integrated}
}

func TestAModelTakesOneCard(t *testing.T) {
	for name, gpus := range map[string][]engine.Device{
		"beside an integrated GPU": {gpu("integrated", 10, true), gpu("card", 12, false)},
		"too small, beside one":    {gpu("integrated", 24, true), gpu("card", 4, false)},
		"of two":                   {gpu("card", 12, false), gpu("other", 12, false)},
		"of two small ones":        {gpu("card", 8, false), gpu("other", 8, false)},
	} {
		plan, err := planOn(Machine{TotalRAM: 32 * gb, GPUs: gpus}, dense(5*gb))
		if on := plan.Devices.GPUs(); err != nil || len(on) != 1 || on["card"] == 0 {
			t.Errorf("%s: %+v, %v", name, plan, err)
		}
	}
}

func TestSharedMemoryIsOneBudget(t *testing.T) {
	mac := Machine{TotalRAM: 16 * gb, GPUs: []engine.Device{gpu("MTL0", 11, true)}}
	if plan, err := planOn(mac, dense(19*gb)); infer.AsError(err).Kind != infer.NoRoom {
		t.Errorf("a 32B on a 16 GB Mac: %+v", plan)
	}
	mac.FreeRAM = 8 * gb
	if plan, err := planOn(mac, dense(5*gb)); err != nil || plan.Memory.RAM > 8*gb || plan.GPUShare != 1 {
		t.Errorf("beside other programs: %+v, %v", plan, err)
	}
	// Its firmware gives 96 GB to the GPU, and the system sees the other 32.
	halo := Machine{TotalRAM: 32 * gb, GPUs: []engine.Device{gpu("Vulkan0", 112, true)}}
	if plan, err := planOn(halo, dense(63*gb)); err != nil || plan.GPUShare != 1 {
		t.Errorf("Strix Halo: %+v, %v", plan, err)
	}
	if plan, err := planOn(halo, dense(120*gb)); err == nil {
		t.Errorf("more than Strix Halo has: %+v", plan)
	}
}

func TestAModelsOwnDevices(t *testing.T) {
	machine := Machine{TotalRAM: 32 * gb, GPUs: []engine.Device{gpu("CUDA0", 24, false), gpu("CUDA1", 12, false)}}
	model := dense(5 * gb)
	for named, want := range map[string]string{"cuda0": "CUDA0", config.CPU: RAM} {
		model.Settings.Devices = []string{named}
		if plan, err := planOn(machine, model); err != nil || plan.Devices[want] < 5*gb {
			t.Errorf("on %s: %+v, %v", named, plan, err)
		}
	}
	model.Settings.Devices = []string{"CUDA2"}
	if _, err := planOn(machine, model); err == nil || !strings.Contains(err.Error(), "CUDA1") {
		t.Errorf("on a device that is not there: %v", err)
	}
}
