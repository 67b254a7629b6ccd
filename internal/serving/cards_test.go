package serving_test

import (
	"slices"
	"testing"

	"github.com/evenpace/evenpace/internal/cli/client"
	"github.com/evenpace/evenpace/internal/config"
	"github.com/evenpace/evenpace/internal/infer"
	"github.com/evenpace/evenpace/internal/models/catalog"
	"github.com/evenpace/evenpace/internal/observe/diagnose"
	"github.com/evenpace/evenpace/internal/testkit/testcard"
	"github.com/evenpace/evenpace/internal/testkit/testengine"
	"github.com/evenpace/evenpace/internal/testkit/testmodel"
	"github.com/evenpace/evenpace/internal/testkit/testserver"
)

// Sizes of cards, in MiB.
const (
	mib        = 1 << 20
	leftFree   = 512            // by evenpace, on every card
	roomyCard  = leftFree + 600 // holds cardModel with a pool of two windows of 32,768
	narrowCard = leftFree + 140 // holds it with 8,192 tokens, and not with 32,768
)

// cardModel has 20 MiB of weights, and 192 MiB of KV cache for 32,768 tokens.
var cardModel = testmodel.Spec{Layers: 12, Embedding: 256, FeedForward: 256}

// cardRig is a rig whose engine sees a stand-in card.
type cardRig struct {
	*rig
	card *testcard.Card
}

func newCardRig(t *testing.T, card *testcard.Card, model testmodel.Spec, changes ...func(*config.Settings)) cardRig {
	changes = append(changes, func(s *config.Settings) { s.Engine = card.Engine })
	r := &rig{testserver.Start(t, changes...), t}
	r.Add(t, "m", testmodel.New(t, model))
	return cardRig{r, card}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func (r cardRig) usage() testcard.Usage {
	r.t.Helper()
	usage, err := r.card.Usage()
	must(r.t, err)
	return usage
}

// load has a model answer, and checks that status agrees with the card's own account.
func (r cardRig) load(model string) infer.ModelStatus {
	r.t.Helper()
	if got := r.ask(on(model, chat(2, words(1, 10)))); got.text == "" {
		r.t.Fatalf("no answer: %+v", got)
	}
	var reported int64
	for _, status := range r.Service.Status() {
		reported += status.VRAMBytes
		if status.Devices["RPC0"] != status.VRAMBytes {
			r.t.Errorf("%s has %d bytes on GPUs, and by device %v", status.Name, status.VRAMBytes, status.Devices)
		}
	}
	if used := r.usage().Bytes; max(used-reported, reported-used) > mib {
		r.t.Errorf("status reports %d MiB on the card, which has given %d", reported/mib, used/mib)
	}
	return r.status(model)
}

// wantFinding checks for a finding about placement, or with no codes that there is none.
func (r cardRig) wantFinding(want ...diagnose.Code) {
	r.t.Helper()
	status, err := client.New(r.URL, nil).Status(r.t.Context())
	must(r.t, err)
	var found []diagnose.Code
	for _, f := range status.Findings {
		if f.Code == diagnose.PartialOffload || f.Code == diagnose.CPUFallback {
			found = append(found, f.Code)
		}
	}
	if !slices.Equal(found, want) {
		r.t.Errorf("the findings are %v, want %v", found, want)
	}
}

func wantWhollyOnCard(t *testing.T, s infer.ModelStatus) {
	t.Helper()
	if s.GPUShare != 1 || s.GPULayers != s.Layers || s.VRAMBytes == 0 {
		t.Errorf("it is not wholly on the card: %+v", s)
	}
}

func wantSomeLayersOnCard(t *testing.T, s infer.ModelStatus, room int64) {
	t.Helper()
	if s.GPUShare <= 0 || s.GPUShare >= 1 || s.GPULayers == 0 || s.GPULayers >= s.Layers || s.VRAMBytes > room*mib {
		t.Errorf("want some layers on the card, in at most %d MiB: %+v", room, s)
	}
}

func wantOnCPU(t *testing.T, s infer.ModelStatus) {
	t.Helper()
	if s.GPUShare != 0 || s.GPULayers != 0 || s.VRAMBytes != 0 || s.WhollyOnGPU() {
		t.Errorf("it is reported on a GPU: %+v", s)
	}
}

func TestEachLoadSeesWhatIsFreeOnTheCard(t *testing.T) {
	t.Parallel()
	card := testcard.New(t, roomyCard)
	r := newCardRig(t, card, cardModel)
	first := r.load("m")
	wantWhollyOnCard(t, first)
	r.wantFinding()

	r.unload("m")
	const room = 60
	must(t, card.Share(testcard.Neighbour{Seen: roomyCard - leftFree - room}))
	wantSomeLayersOnCard(t, r.load("m"), room)
	r.wantFinding(diagnose.PartialOffload)

	r.unload("m")
	must(t, card.Share(testcard.Neighbour{}))
	again := r.load("m")
	wantWhollyOnCard(t, again)
	if again.Window != first.Window || r.usage().Refused > 0 {
		t.Errorf("a window of %d after %d, and of the card %+v", again.Window, first.Window, r.usage())
	}
}

func TestACardThatIsFullAtStartIsUsedOnceFreed(t *testing.T) {
	t.Parallel()
	card := testcard.New(t, roomyCard)
	must(t, card.Share(testcard.Neighbour{Seen: roomyCard}))
	r := newCardRig(t, card, cardModel)
	wantOnCPU(t, r.load("m"))
	r.wantFinding(diagnose.CPUFallback)

	r.unload("m")
	must(t, card.Share(testcard.Neighbour{}))
	wantWhollyOnCard(t, r.load("m"))
}

func TestContextLengthIsHonouredByMovingLayers(t *testing.T) {
	t.Parallel()
	r := newCardRig(t, testcard.New(t, narrowCard), cardModel, func(s *config.Settings) { s.ContextLength = 32768 })
	got := r.load("m")
	wantSomeLayersOnCard(t, got, narrowCard-leftFree)
	if got.Window != 32768 {
		t.Errorf("a window of %d", got.Window)
	}
	r.wantFinding(diagnose.PartialOffload)
}

func TestExpertsGoToTheCPUAndAreReported(t *testing.T) {
	t.Parallel()
	// 96 MiB of experts, and 32 MiB of KV cache for 32,768 tokens.
	r := newCardRig(t, testcard.New(t, leftFree+110), testmodel.Spec{Layers: 4, Experts: 64})
	got := r.load("m")
	if got.Window != 32768 || got.GPULayers != got.Layers || got.GPUShare <= 0 || got.GPUShare > 0.8 || got.WhollyOnGPU() {
		t.Errorf("want the full window and every layer on the card, without some experts: %+v", got)
	}
	r.wantFinding(diagnose.PartialOffload)
}

// With the RPC back end loaded, as in the official builds, the engine logs that
// it has offloaded every layer even where there is no device.
func TestAnEngineWithoutADeviceIsReportedOnTheCPU(t *testing.T) {
	t.Parallel()
	r := cardRig{rig: newRig(t, testmodel.Llama)}
	if len(testengine.Build(t).Devices) > 0 {
		t.Skip("this engine has a device")
	}
	r.ask(chat(1, "hi"))
	wantOnCPU(t, r.status("m"))
	r.wantFinding()
}

func TestGPUOverheadIsLeftFree(t *testing.T) {
	t.Parallel()
	for _, room := range []int64{100, 0} {
		r := newCardRig(t, testcard.New(t, roomyCard), cardModel, func(s *config.Settings) {
			s.ContextLength = 32768
			s.GPUOverhead = (roomyCard - leftFree - room) * mib
		})
		if got := r.load("m"); room > 0 {
			wantSomeLayersOnCard(t, got, room)
		} else if usage := r.usage(); usage.Given > 0 {
			t.Errorf("with no room the card was used: %+v", usage)
		}
	}
}

func TestAModelForTheCPULeavesTheCardUntouched(t *testing.T) {
	t.Parallel()
	r := newCardRig(t, testcard.New(t, roomyCard), testmodel.Spec{}, func(s *config.Settings) {
		s.ModelSettings = map[string]config.ModelSettings{"by-setting": {Devices: []string{config.CPU}}}
	})
	r.Add(t, "by-setting", testmodel.New(t, testmodel.Spec{Seed: 1}))
	modelfile, err := catalog.ParseModelfile([]byte("FROM m\nPARAMETER num_gpu 0\n"))
	must(t, err)
	_, err = r.Catalog.Create("by-modelfile", catalog.Spec{From: "m", Parameters: modelfile.Spec.Parameters})
	must(t, err)

	for _, model := range []string{"by-setting", "by-modelfile"} {
		wantOnCPU(t, r.load(model))
		r.ask(on(model, chat(1, words(2, 200)))) // the engine would lend a long prompt to any GPU that it has
		if usage := r.usage(); usage.Given > 0 {
			t.Errorf("%s used the card: %+v", model, usage)
		}
	}
	r.wantFinding()
	wantWhollyOnCard(t, r.load("m")) // though it has the weights of by-modelfile
}

func TestANeighbourThatArrivesAfterPlanningCostsOnlyLayers(t *testing.T) {
	t.Parallel()
	const room = 150
	card := testcard.New(t, roomyCard)
	must(t, card.ShareAtNextLoad(testcard.Neighbour{Seen: roomyCard - leftFree - room}))
	r := newCardRig(t, card, cardModel)
	wantSomeLayersOnCard(t, r.load("m"), room)
	r.wantFinding(diagnose.PartialOffload)
}

func TestALoadRetreatsWhenTheCardRunsOutOfMemory(t *testing.T) {
	for name, room := range map[string]int{"to a smaller pool": 300, "to less of the card": 235, "to the CPU": 0} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			card := testcard.New(t, roomyCard)
			must(t, card.ShareAtNextLoad(testcard.Neighbour{Unseen: roomyCard - room}))
			r := newCardRig(t, card, cardModel)
			got := r.load("m")
			if r.usage().Refused == 0 {
				t.Fatal("no load ran out of memory")
			}
			if room == 0 {
				wantOnCPU(t, got)
				r.wantFinding(diagnose.CPUFallback)
			} else {
				wantWhollyOnCard(t, got)
			}

			// What was given up is not given up for good.
			r.unload("m")
			must(t, card.Share(testcard.Neighbour{}))
			again := r.load("m")
			wantWhollyOnCard(t, again)
			if again.KVTokens <= got.KVTokens {
				t.Errorf("a pool of %d tokens on the free card, after %d", again.KVTokens, got.KVTokens)
			}
		})
	}
}

func TestModelsShareACardUntilItIsFull(t *testing.T) {
	t.Parallel()
	r := newCardRig(t, testcard.New(t, leftFree+360), cardModel, func(s *config.Settings) {
		s.ContextLength = 8192 // about 140 MiB each
		s.MaxLoadedModels = 3
	})
	for seed, name := range []string{"second", "third"} {
		other := cardModel
		other.Seed = seed + 1
		r.Add(t, name, testmodel.New(t, other))
	}
	for i, name := range []string{"m", "second", "third"} {
		wantWhollyOnCard(t, r.load(name))
		resident := slices.DeleteFunc(r.Service.Status(), func(s infer.ModelStatus) bool { return !s.State.Resident() })
		if len(resident) != min(i+1, 2) {
			t.Errorf("%d models are resident after %s", len(resident), name)
		}
	}
}
