package fit

import (
	"context"
	"strings"
	"testing"

	"github.com/evenpace/evenpace/internal/config"
	"github.com/evenpace/evenpace/internal/engine"
	"github.com/evenpace/evenpace/internal/infer"
	"github.com/evenpace/evenpace/internal/models/catalog"
	"github.com/evenpace/evenpace/internal/models/pull"
)

const gib = 1 << 30

// cards is an engine that can only list its GPUs.
type cards struct {
	gpus     []engine.Device
	readings int
}

func (c *cards) Launcher(context.Context, catalog.Model) (engine.Launcher, error) { return c, nil }
func (c *cards) Needs() engine.Needs                                              { return engine.Needs{} }
func (c *cards) Start(context.Context, engine.Spec) (engine.Engine, error) {
	panic("it loaded a model")
}

func (c *cards) Devices(context.Context) ([]engine.Device, error) {
	c.readings++
	return c.gpus, nil
}

func machine(ram, vram int64) Machine {
	backend := &cards{}
	if vram > 0 {
		backend.gpus = []engine.Device{{ID: "CUDA0", Total: vram * gib, Free: vram * gib}}
	}
	return Machine{Settings: config.Settings{MemoryLimit: ram * gib}, Backend: backend}
}

// repository offers Q4_K_M among the usual quantizations. Each is named by its tag.
func repository(billions, expertShare float64, kvPerToken int64) (offer pull.Offer) {
	for _, q := range []struct {
		tag       string
		bits      int
		perWeight float64
	}{{"IQ1_S", 1, 1.8}, {"Q2_K", 2, 3}, {"Q3_K_M", 3, 3.9}, {"Q4_K_M", 4, 4.85}, {"Q6_K", 6, 6.6}, {"Q8_0", 8, 8.5}, {"F16", 16, 16}} {
		size := int64(billions * 1e9 * q.perWeight / 8)
		model := catalog.Model{Name: q.tag, Size: size, Capabilities: []catalog.Capability{catalog.Completion}, Header: catalog.Header{
			TrainedContext: 131072, Embedding: 4096, Vocabulary: 128000, KVBytesPerToken: kvPerToken,
			WeightBytes: size, GPUWeightBytes: size, ExpertBytes: int64(expertShare * float64(size)),
		}}
		offer.Quantizations = append(offer.Quantizations, pull.Quantization{Model: model, Tag: q.tag, Bits: q.bits})
		if q.tag == "Q4_K_M" {
			offer.Model = model
		}
	}
	return offer
}

func judge(t *testing.T, m Machine, offer pull.Offer) Report {
	t.Helper()
	r, err := m.Judge(t.Context(), offer)
	if err != nil {
		t.Fatal(err)
	}
	return r
}

func TestTheBestQuantizationAndTheWarning(t *testing.T) {
	small, large, mixture := repository(8, 0, 128<<10), repository(32, 0, 256<<10), repository(30, 0.95, 96<<10)
	for _, test := range []struct {
		name          string
		ram, vram     int64
		offer         pull.Offer
		best, warning string
	}{
		{"no more than 8 bits", 64, 48, small, "Q8_0", ""},
		{"room for an agent", 64, 12, small, "Q6_K", ""},
		{"4 bits before a long window", 64, 24, large, "Q4_K_M", ""},
		{"3 bits before layers on the CPU", 64, 20, large, "Q3_K_M", "layers on the CPU. Q3_K_M (16 GB) would run wholly on the GPU"},
		{"layers on the CPU before 1 bit", 64, 12, large, "Q4_K_M", "layers on the CPU. See `evenpace fit --remote Q4_K_M`"},
		{"experts on the CPU before 3 bits", 64, 16, mixture, "Q4_K_M", "experts on the CPU. See"},
		{"no GPU", 64, 0, small, "Q8_0", ""},
		{"little RAM", 16, 0, large, "Q2_K", "will not load here: Q4_K_M needs"},
		{"a short window", 20, 0, large, "Q3_K_M", "tokens of context beside this model. Q3_K_M"},
		{"nothing fits", 4, 0, large, "", "will not load here"},
	} {
		m := machine(test.ram, test.vram)
		r := judge(t, m, test.offer)
		if got := r.Warning(); r.Best != test.best || !strings.Contains(got, test.warning) || test.warning == "" && got != "" {
			t.Errorf("%s: the best is %q (%s), and the warning %q", test.name, r.Best, r.BestReason, got)
		}
		if readings := m.Backend.(*cards).readings; readings != 1 {
			t.Errorf("%s: the GPUs were read %d times", test.name, readings)
		}
	}
}

func TestWhatTheUserSetIsNoCauseForAWarning(t *testing.T) {
	m := machine(64, 24)
	m.Settings.MaxContextLength = 4096
	offer := repository(8, 0, 128<<10)
	offer.Model.Settings.Devices = []string{config.CPU}
	if r := judge(t, m, offer); r.Warning() != "" || r.GPUShare != 0 || r.MaxWindow != 4096 {
		t.Errorf("%q for %+v", r.Warning(), r.Verdict)
	}
}

func TestAServersModelsWouldMakeWay(t *testing.T) {
	m := machine(64, 24)
	m.Backend.(*cards).gpus[0].Free = 2 * gib
	m.Loaded = []infer.ModelStatus{{Devices: map[string]int64{"CUDA0": 22 * gib}}}
	offer := repository(8, 0, 128<<10)
	if r := judge(t, m, offer); r.GPUShare != 1 {
		t.Errorf("beside a model of ours: %+v", r.Verdict)
	}
	m.Loaded[0].Unmanaged = true
	if r := judge(t, m, offer); r.GPUShare == 1 {
		t.Errorf("beside an engine that we never stop: %+v", r.Verdict)
	}
}
