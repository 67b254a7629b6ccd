package placement

import (
	"flag"
	"maps"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/evenpace/evenpace/internal/engine"
	"github.com/evenpace/evenpace/internal/infer"
	"github.com/evenpace/evenpace/internal/models/catalog"
)

func TestMain(m *testing.M) {
	_ = flag.Set("rapid.seed", "1")
	os.Exit(m.Run())
}

func TestEvictionKeepsTheBudgetAndSparesWhatItCan(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		capacity := Devices{RAM: 100}
		for _, id := range []string{"GPU0", "GPU1", "GPU2"}[:rapid.IntRange(0, 3).Draw(t, "gpus")] {
			capacity[id] = rapid.Int64Range(10, 100).Draw(t, id)
		}
		gpus := capacity.VRAM()
		most := rapid.IntRange(0, 4).Draw(t, "most")
		var residents []Resident
		for range 30 {
			need := engine.Memory{RAM: rapid.Int64Range(1, 100).Draw(t, "ram"), VRAM: rapid.Int64Range(0, gpus).Draw(t, "gpu")}
			victims, holds := MakeRoom(need, capacity, residents, most)
			if holds == nil {
				t.Fatalf("no place for %+v, which fits alone", need)
			}
			var stay, busy []Resident
			for i, o := range residents {
				if !slices.Contains(victims, i) {
					stay = append(stay, o)
				}
				if o.Busy {
					busy = append(busy, o)
				}
			}
			if more, _ := MakeRoom(need, capacity, busy, most); len(more) == 0 && slices.ContainsFunc(victims, func(i int) bool { return residents[i].Busy }) {
				t.Fatalf("a busy model went, though idle ones would have done")
			}
			for _, i := range victims {
				if more, _ := MakeRoom(need, capacity, append(slices.Clone(stay), residents[i]), most); len(more) == 0 {
					t.Fatalf("model %d went needlessly", i)
				}
			}
			residents = stay
			residents = append(residents, Resident{Placed: holds, Busy: rapid.Bool().Draw(t, "busy"), Idle: time.Duration(rapid.IntRange(0, 99).Draw(t, "idle"))})
			free := maps.Clone(capacity)
			for _, o := range residents {
				for place, bytes := range o.Placed {
					free[place] -= bytes
					if free[place] < 0 || most > 0 && len(residents) > most {
						t.Fatalf("%d models overfill %s", len(residents), place)
					}
				}
			}
		}
	})
}

func TestTheLeastUsefulGoesFirst(t *testing.T) {
	residents := []Resident{
		{Idle: time.Hour, Pinned: true},
		{Idle: 10 * time.Minute, LoadTime: time.Minute},
		{Idle: 2 * time.Minute, LoadTime: time.Second},
		{Idle: time.Minute, LoadTime: time.Second},
	}
	if victims, _ := MakeRoom(engine.Memory{}, Devices{}, residents, 2); !slices.Equal(victims, []int{2, 3, 1}) {
		t.Errorf("evicted %v", victims)
	}
}

func TestPlans(t *testing.T) {
	const gb = 1 << 30
	model := catalog.Model{Name: "m", Size: 5 * gb, Capabilities: []catalog.Capability{catalog.Completion},
		Header: catalog.Header{TrainedContext: 131072, KVBytesPerToken: 128 << 10, Vocabulary: 128000, Embedding: 4096}}
	sliding := model
	sliding.Header.Attention = catalog.SlidingWindow
	sliding.Header.KVBytesPerToken, sliding.Header.StateBytes = 32<<10, 96<<20
	for name, c := range map[string]struct {
		model    catalog.Model
		capacity Devices
		needed   int
		want     engine.Shape
		partial  bool
	}{
		"CPU":                  {model, Devices{RAM: 32 * gb}, 0, engine.Shape{Window: 8192, KVTokens: 16384, Slots: 4}, false},
		"as last needed":       {model, Devices{RAM: 32 * gb}, 16384, engine.Shape{Window: 16384, KVTokens: 32768, Slots: 4}, false},
		"never above training": {model, Devices{RAM: 64 * gb}, 1 << 20, engine.Shape{Window: 131072, KVTokens: 262144, Slots: 4}, false},
		"GPU":                  {model, Devices{RAM: 32 * gb, "G": 24 * gb}, 0, engine.Shape{Window: 32768, KVTokens: 65536, Slots: 4}, false},
		"small GPU":            {model, Devices{RAM: 32 * gb, "G": 6 * gb}, 1 << 20, engine.Shape{Window: 5120, KVTokens: 5120, Slots: 4}, false},
		"too small a GPU":      {model, Devices{RAM: 32 * gb, "G": 4 * gb}, 0, engine.Shape{Window: 8192, KVTokens: 8192, Slots: 4}, true},
		"sliding window":       {sliding, Devices{RAM: 32 * gb, "G": 8 * gb}, 0, engine.Shape{Window: 32768, KVTokens: 65536, Slots: 4}, false},
	} {
		needs := engine.Needs{GPUs: c.capacity.GPUs(), Checkpoints: 6}
		got, err := Request{Model: c.model, Needs: needs, Slots: 4, Capacity: c.capacity, NeededWindow: c.needed}.Plan()
		if err != nil || got.Shape != c.want || got.Partial != c.partial || Place(got.Memory, c.capacity) == nil {
			t.Errorf("%s: %+v, %v", name, got, err)
		}
	}
	_, err := Request{Model: model, Slots: 4, Capacity: Devices{RAM: 4 * gb}}.Plan()
	if infer.AsError(err).Kind != infer.NoRoom || !strings.Contains(err.Error(), "5.0 GiB") || !strings.Contains(err.Error(), "4.0 GiB") {
		t.Errorf("a model that cannot fit: %v", err)
	}
}
