package placement_test

import (
	"flag"
	"fmt"
	"strings"
	"testing"

	"github.com/dustin/go-humanize"

	"github.com/evenpace/evenpace/internal/config"
	"github.com/evenpace/evenpace/internal/engine"
	"github.com/evenpace/evenpace/internal/engine/llamacpp"
	"github.com/evenpace/evenpace/internal/models/catalog"
	"github.com/evenpace/evenpace/internal/serving/placement"
	"github.com/evenpace/evenpace/internal/testkit/testcard"
	"github.com/evenpace/evenpace/internal/testkit/testengine"
	"github.com/evenpace/evenpace/internal/testkit/testshape"
)

var printTables = flag.Bool("tables", false, "print the tables of docs/gpus.md")

const (
	mib = 1 << 20
	gib = 1 << 30

	agentWindow = 32768
)

type machine struct {
	name   string
	ram    int64
	gpus   []int // in MiB
	shared bool
}

var machines = []machine{
	{"8 GB", 32 * gib, []int{8 << 10}, false},
	{"12 GB", 32 * gib, []int{12 << 10}, false},
	{"16 GB", 32 * gib, []int{16 << 10}, false},
	{"24 GB", 32 * gib, []int{24 << 10}, false},
	{"2 × 12 GB", 32 * gib, []int{12 << 10, 12 << 10}, false},
	// As a Mac of these sizes, which lets its GPU have two thirds.
	{"16 GB shared", 16 * gib, []int{16 << 10 * 2 / 3}, true},
	{"32 GB shared", 32 * gib, []int{32 << 10 * 2 / 3}, true},
}

// standIns starts the machine's cards, and returns their addresses.
func (m machine) standIns(t *testing.T) string {
	var addresses []string
	for _, size := range m.gpus {
		addresses = append(addresses, testcard.New(t, size).Address)
	}
	return strings.Join(addresses, ",")
}

func (m machine) request(t *testing.T, model catalog.Model) placement.Request {
	memory := placement.Machine{TotalRAM: m.ram}
	for i, size := range m.gpus {
		memory.GPUs = append(memory.GPUs, engine.Device{ID: fmt.Sprint("GPU", i), Total: int64(size) * mib, Free: int64(size) * mib, Integrated: m.shared})
	}
	needs := llamacpp.Launch{Build: testengine.Build(t), Model: model}.Needs()
	request, err := memory.Request(model, needs, config.Default(t.TempDir()))
	if err != nil {
		t.Fatal(err)
	}
	return request
}

func TestPopularModelsGetTheirWindows(t *testing.T) {
	tiny := machine{gpus: []int{2 << 10}}.standIns(t) // for nothing to fit, so that the engine tries two windows
	var cards []string
	for _, m := range machines {
		cards = append(cards, m.standIns(t))
	}
	var onGPU, atMost, estimates table
	for _, shape := range testshape.Popular {
		t.Run(shape.Name, func(t *testing.T) {
			model := shape.Model(t)
			needs := askEngine(t, model.Weights, shape.Context, tiny)
			estimates.add(shape.Name, humanize.Bytes(uint64(model.Size)))
			estimates.add(shape.Name, checkEstimate(t, model, leastWindow, needs.least))
			estimates.add(shape.Name, checkEstimate(t, model, shape.Context, needs.most))
			for i, m := range machines {
				request := m.request(t, model)
				plan, _ := request.Plan() // one that does not fit has no windows
				theirs := 0
				if needs.least.VRAM <= request.Capacity.VRAM() {
					theirs = askEngine(t, model.Weights, shape.Context, cards[i]).window
				}
				if min(plan.GPUWindow, plan.MaxWindow)*10 < theirs*9 {
					t.Errorf("%s: %d tokens on the GPU and %d at most, where the engine fits %d", m.name, plan.GPUWindow, plan.MaxWindow, theirs)
				}
				if len(m.gpus) > 1 && plan.GPUWindow > 0 { // for one, checkEstimate shows this
					request.Window, request.SmallPool = plan.GPUWindow, true
					if largest, _ := request.Plan(); !holdsWholly(t, model, cards[i], largest.Shape) {
						t.Errorf("%s: the engine does not keep %+v on the cards", m.name, largest.Shape)
					}
				}
				room := request.Capacity[placement.RAM]
				if !m.shared {
					room += request.Capacity.VRAM()
				}
				if need := needs.total(agentWindow, shape.Context); need <= room && plan.MaxWindow < agentWindow {
					t.Errorf("%s: %d tokens at most, though %d take only %d of %d MiB", m.name, plan.MaxWindow, agentWindow, need/mib, room/mib)
				} else if needs.total(leastWindow, shape.Context) > room && plan.MaxWindow >= leastWindow {
					t.Errorf("%s: %d tokens are promised, and the memory does not hold %d", m.name, plan.MaxWindow, leastWindow)
				}
				onGPU.add(shape.Name, tokens(plan.GPUWindow)+" / "+tokens(theirs))
				atMost.add(shape.Name, tokens(plan.MaxWindow))
			}
		})
	}
	if *printTables {
		var names []string
		for _, m := range machines {
			names = append(names, m.name)
		}
		onGPU.print(names...)
		atMost.print(names...)
		estimates.print("File", "4,096 tokens", "Its trained length")
	}
}

// checkEstimate returns the cell of a table. Too low an estimate would promise a
// window on the GPU that the engine then gives only by moving layers.
func checkEstimate(t *testing.T, model catalog.Model, window int, theirs engine.Memory) string {
	request := machine{ram: 1000 * gib, gpus: []int{1000 << 10}}.request(t, model)
	request.Window, request.SmallPool = window, true
	plan, err := request.Plan()
	if err != nil || plan.KVTokens != window || plan.Slots != 4 {
		t.Fatalf("for %d tokens: %+v, %v", window, plan, err)
	}
	ours := plan.Memory
	if ours.VRAM < theirs.VRAM || ours.RAM < theirs.RAM || theirs.VRAM == 0 {
		t.Errorf("for %d tokens we count %d MiB on the GPU and %d in RAM, and the engine %d and %d",
			window, ours.VRAM/mib, ours.RAM/mib, theirs.VRAM/mib, theirs.RAM/mib)
	}
	return humanize.Comma(ours.VRAM/mib) + " / " + humanize.Comma(theirs.VRAM/mib)
}

func tokens(n int) string {
	if n == 0 {
		return "–"
	}
	return humanize.Comma(int64(n))
}

// table holds rows of cells, of which the first is a shape's name.
type table [][]string

func (t *table) add(shape, cell string) {
	if len(*t) == 0 || (*t)[len(*t)-1][0] != shape {
		*t = append(*t, []string{shape})
	}
	last := &(*t)[len(*t)-1]
	*last = append(*last, cell)
}

func (t table) print(columns ...string) {
	fmt.Printf("\n| Shape | %s |\n|---|%s\n", strings.Join(columns, " | "), strings.Repeat("--:|", len(columns)))
	for _, row := range t {
		fmt.Printf("| %s |\n", strings.Join(row, " | "))
	}
}
