package watchdog

import (
	"context"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/evenpace/evenpace/internal/host"
	"github.com/evenpace/evenpace/internal/infer"
	"github.com/evenpace/evenpace/internal/observe/timing"
)

// world simulates a pool with one model on a noisy two-core machine, so that
// days of faults pass in milliseconds. scripts/faults does the same to the real
// engine. Its fields are changed through set.
type world struct {
	t   *testing.T
	dog *Watchdog

	mu     sync.Mutex
	random *rand.Rand
	noise  float64
	status infer.ModelStatus
	others []infer.ModelStatus
	facts  host.Facts
	rss    int64

	engineSlowdown  float64 // a restart cures it
	machineSlowdown float64 // nothing does
	hog             bool
	fewerThreadsAre float64 // the slowdown on one thread, hog or no hog
	probesFail      bool
	recycleFails    bool

	changed time.Time     // the last call of set
	hogged  time.Duration // how long the hog had run by then

	probes, recycles, threadChanges int
}

// simulate runs a test in a world whose model has already answered 100 requests.
func simulate(t *testing.T, seed int, test func(*world)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		w := newWorld(t, seed, Config{Home: t.TempDir(), Act: true})
		w.serve(100)
		test(w)
	})
}

func newWorld(t *testing.T, seed int, cfg Config) *world {
	w := &world{
		t: t, random: rand.New(rand.NewPCG(uint64(seed), 1)), noise: 0.15,
		status:         infer.ModelStatus{Name: "m", State: infer.Ready, PID: 100, Threads: 2, Layers: 30, RAMBytes: 1 << 30},
		facts:          host.Facts{CPU: host.CPU{Logical: 2, Cores: 2}, Memory: host.Memory{Total: 8 << 30, Available: 4 << 30}},
		engineSlowdown: 1, machineSlowdown: 1, fewerThreadsAre: 1.5,
	}
	cfg.Pool = w
	w.dog = open(cfg, w)
	t.Cleanup(func() { _ = w.dog.Close() })
	w.restart(timing.FirstUse)
	return w
}

func (w *world) set(change func()) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.hog {
		w.hogged += time.Since(w.changed)
	}
	w.changed = time.Now()
	change()
}

func (w *world) generate(depth int, concurrency float64) timing.Record {
	w.mu.Lock()
	slowdown := w.engineSlowdown * w.machineSlowdown * math.Exp(w.noise*w.random.NormFloat64())
	if w.random.Float64() < 0.03 {
		slowdown *= 3
	}
	if w.status.Threads == 1 {
		slowdown *= w.fewerThreadsAre
	} else if w.hog {
		slowdown *= 2.6
	}
	w.mu.Unlock()
	r := timing.Record{Model: "m", Setup: "setup", Start: time.Now(), PromptTokens: depth, AnswerTokens: 33, Concurrency: concurrency}
	r.Answer = time.Duration(32 * slowdown * (0.004 + 4e-6*float64(depth)) * math.Sqrt(concurrency) * float64(time.Second))
	r.Total = r.Answer
	time.Sleep(r.Total)
	return r
}

// serve answers requests of mixed depth and concurrency.
func (w *world) serve(n int) {
	for range n {
		w.mu.Lock()
		depth := []int{30, 400, 1500}[w.random.IntN(3)]
		concurrency := []float64{1, 1, 2, 4}[w.random.IntN(4)]
		w.mu.Unlock()
		w.dog.Record(w.generate(depth, concurrency))
		synctest.Wait()
	}
}

// serveFor answers a request every so often.
func (w *world) serveFor(d, every time.Duration) {
	for end := time.Now().Add(d); time.Now().Before(end); time.Sleep(every) {
		w.serve(1)
	}
}

// serveUntilRecycled returns how many requests that took, up to a limit.
func (w *world) serveUntilRecycled(limit int) int {
	for n := range limit {
		if _, recycles, _ := w.counts(); recycles > 0 {
			return n
		}
		w.serve(1)
	}
	return limit
}

func (w *world) counts() (probes, recycles, threadChanges int) {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.probes, w.recycles, w.threadChanges
}

// want checks the restarts so far, and the findings as "code severity".
func (w *world) want(recycles, threadChanges int, findings ...string) {
	w.t.Helper()
	synctest.Wait()
	if _, r, c := w.counts(); r != recycles || c != threadChanges {
		w.t.Errorf("%d recycles and %d changes of threads, want %d and %d", r, c, recycles, threadChanges)
	}
	var got []string
	for _, f := range w.dog.Findings() {
		got = append(got, fmt.Sprint(f.Code, " ", f.Severity))
	}
	if strings.Join(got, ", ") != strings.Join(findings, ", ") {
		w.t.Errorf("findings %+v, want %v", w.dog.Findings(), findings)
	}
}

func (w *world) Status() []infer.ModelStatus {
	w.mu.Lock()
	defer w.mu.Unlock()
	return append([]infer.ModelStatus{w.status}, w.others...)
}

func (w *world) Probe(context.Context, string) (timing.Record, error) {
	var fail bool
	w.set(func() {
		w.probes++
		fail = w.probesFail
	})
	if fail {
		return timing.Record{}, errors.New("refused")
	}
	r := w.generate(8, 1)
	r.Probe = true
	return r, nil
}

func (w *world) Recycle(_ context.Context, _ string, reason timing.Reason) error {
	var fail bool
	w.set(func() {
		w.recycles++
		fail = w.recycleFails
	})
	if fail {
		return errors.New("no room")
	}
	w.restart(reason)
	return nil
}

func (w *world) SetThreads(_ context.Context, _ string, n int) error {
	if n == 0 {
		n = 2
	}
	w.set(func() {
		w.threadChanges++
		w.status.Threads = n
	})
	w.restart(timing.Threads)
	return nil
}

func (w *world) restart(reason timing.Reason) {
	const load = 300 * time.Millisecond
	w.dog.Event(timing.Event{Kind: timing.Stopped, Model: "m", Reason: reason})
	time.Sleep(load)
	w.set(func() {
		w.engineSlowdown = 1
		w.status.Starts++
		w.dog.Event(timing.Event{
			Kind: timing.Loaded, Model: "m", Reason: reason, Duration: load, At: time.Now(),
			Threads: w.status.Threads, Layers: w.status.Layers, GPULayers: w.status.GPULayers,
		})
	})
}

func (w *world) cpu() host.CPU { return w.readFacts(context.Background()).CPU }

func (w *world) readFacts(context.Context) host.Facts {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.facts
}

func (w *world) usage(int) host.Usage {
	w.mu.Lock()
	defer w.mu.Unlock()
	return host.Usage{RSS: w.rss}
}

func (w *world) meter([]int) func() host.Load {
	began := time.Now()
	var before time.Duration
	w.set(func() { before = w.hogged })
	return func() (load host.Load) {
		w.set(func() {
			share := (w.hogged - before).Seconds() / time.Since(began).Seconds()
			load = host.Load{Over: time.Since(began), Others: 0.1 + 0.7*share, SwapIn: w.facts.Load.SwapIn}
		})
		return load
	}
}
