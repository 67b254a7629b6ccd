package placement

import (
	"flag"
	"maps"
	"os"
	"slices"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/evenpace/evenpace/internal/engine"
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

func TestASleepingEngineGoesOnlyForItsMemory(t *testing.T) {
	residents := []Resident{{Placed: Devices{RAM: 60}, Asleep: true}}
	for need, want := range map[int64]int{30: 0, 50: 1} {
		if victims, _ := MakeRoom(engine.Memory{RAM: need}, Devices{RAM: 100}, residents, 1); len(victims) != want {
			t.Errorf("for %d, it evicted %v", need, victims)
		}
	}
}
