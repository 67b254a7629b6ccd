package pool

import (
	"flag"
	"maps"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/evenpace/evenpace/internal/catalog"
	"github.com/evenpace/evenpace/internal/engine/llamacpp"
	"github.com/evenpace/evenpace/internal/infer"
)

func TestMain(m *testing.M) {
	_ = flag.Set("rapid.seed", "1")
	os.Exit(m.Run())
}

func TestEvictionKeepsTheBudgetAndSparesWhatItCan(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		capacity := memory{ram: 100}
		for _, id := range []string{"GPU0", "GPU1", "GPU2"}[:rapid.IntRange(0, 3).Draw(t, "gpus")] {
			capacity[id] = rapid.Int64Range(10, 100).Draw(t, id)
		}
		_, gpus := capacity.gpus()
		most := rapid.IntRange(0, 4).Draw(t, "most")
		var occupants []occupant
		for range 30 {
			need := demand{ram: rapid.Int64Range(1, 100).Draw(t, "ram"), gpu: rapid.Int64Range(0, gpus).Draw(t, "gpu")}
			victims, holds := makeRoom(need, capacity, occupants, most)
			if holds == nil {
				t.Fatalf("no place for %+v, which fits alone", need)
			}
			var stay, busy []occupant
			for i, o := range occupants {
				if !slices.Contains(victims, i) {
					stay = append(stay, o)
				}
				if o.busy {
					busy = append(busy, o)
				}
			}
			if more, _ := makeRoom(need, capacity, busy, most); len(more) == 0 && slices.ContainsFunc(victims, func(i int) bool { return occupants[i].busy }) {
				t.Fatalf("a busy model went, though idle ones would have done")
			}
			for _, i := range victims {
				if more, _ := makeRoom(need, capacity, append(slices.Clone(stay), occupants[i]), most); len(more) == 0 {
					t.Fatalf("model %d went needlessly", i)
				}
			}
			occupants = stay
			occupants = append(occupants, occupant{holds: holds, busy: rapid.Bool().Draw(t, "busy"), idle: time.Duration(rapid.IntRange(0, 99).Draw(t, "idle"))})
			free := maps.Clone(capacity)
			for _, o := range occupants {
				for place, bytes := range o.holds {
					if free[place] -= bytes; free[place] < 0 || most > 0 && len(occupants) > most {
						t.Fatalf("%d models overfill %s", len(occupants), place)
					}
				}
			}
		}
	})
}

func TestTheLeastUsefulGoesFirst(t *testing.T) {
	occupants := []occupant{
		{idle: time.Hour, pinned: true},
		{idle: 10 * time.Minute, loadTime: time.Minute},
		{idle: 2 * time.Minute, loadTime: time.Second},
		{idle: time.Minute, loadTime: time.Second},
	}
	if victims, _ := makeRoom(demand{}, memory{}, occupants, 2); !slices.Equal(victims, []int{2, 3, 1}) {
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
		capacity memory
		needed   int
		want     llamacpp.Shape
		partial  bool
	}{
		"CPU":                  {model, memory{ram: 32 * gb}, 0, llamacpp.Shape{Window: 8192, KVTokens: 16384, Slots: 4}, false},
		"as last needed":       {model, memory{ram: 32 * gb}, 16384, llamacpp.Shape{Window: 16384, KVTokens: 32768, Slots: 4}, false},
		"never above training": {model, memory{ram: 64 * gb}, 1 << 20, llamacpp.Shape{Window: 131072, KVTokens: 262144, Slots: 4}, false},
		"GPU":                  {model, memory{ram: 32 * gb, "G": 24 * gb}, 0, llamacpp.Shape{Window: 32768, KVTokens: 65536, Slots: 4}, false},
		"small GPU":            {model, memory{ram: 32 * gb, "G": 6 * gb}, 1 << 20, llamacpp.Shape{Window: 5120, KVTokens: 5120, Slots: 4}, false},
		"too small a GPU":      {model, memory{ram: 32 * gb, "G": 4 * gb}, 0, llamacpp.Shape{Window: 8192, KVTokens: 8192, Slots: 4}, true},
		"sliding window":       {sliding, memory{ram: 32 * gb, "G": 8 * gb}, 0, llamacpp.Shape{Window: 32768, KVTokens: 65536, Slots: 4}, false},
	} {
		got, err := sizer{model: c.model, slots: 4, capacity: c.capacity, onGPU: len(c.capacity) > 1}.plan(0, c.needed)
		if err != nil || got.Shape != c.want || got.partial != c.partial || got.place(c.capacity) == nil {
			t.Errorf("%s: %+v, %v", name, got, err)
		}
	}
	_, err := sizer{model: model, slots: 4, capacity: memory{ram: 4 * gb}}.plan(0, 0)
	if infer.AsError(err).Kind != infer.NoRoom || !strings.Contains(err.Error(), "5.0 GiB") || !strings.Contains(err.Error(), "4.0 GiB") {
		t.Errorf("a model that cannot fit: %v", err)
	}
}

func TestTheFirstPlanFormatOpens(t *testing.T) {
	if h := readHabits("testdata/v1", "sample"); h.window != 16384 || h.memory.Speeds.TokenTime(0) != 20*time.Millisecond {
		t.Errorf("%+v", h)
	}
}
