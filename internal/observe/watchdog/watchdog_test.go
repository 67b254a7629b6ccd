package watchdog

import (
	"errors"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/evenpace/evenpace/internal/host"
	"github.com/evenpace/evenpace/internal/infer"
	"github.com/evenpace/evenpace/internal/observe/diagnose"
	"github.com/evenpace/evenpace/internal/observe/timing"
)

const seeds = 10

func TestASlowEngineIsReplacedOnce(t *testing.T) {
	for seed := range seeds {
		simulate(t, seed, func(w *world) {
			w.set(func() { w.engineSlowdown = 2 })
			if n := w.serveUntilRecycled(100); n > 20 {
				t.Errorf("seed %d: replaced after %d requests", seed, n)
			}
			w.serve(100)
			w.want(1, 0, "progressive-slowdown info")
			if p := w.dog.Paces(); len(p) != 1 || p[0].Learning || p[0].Slowdown > 1.3 || p[0].Slowdown < 0.7 {
				t.Errorf("seed %d: pace afterwards %+v", seed, p)
			}
			time.Sleep(healedShownFor)
			w.want(1, 0)
		})
	}
}

func TestACreepIsCaughtBeforeItDoubles(t *testing.T) {
	for seed := range seeds {
		simulate(t, seed, func(w *world) {
			for i := range 320 {
				w.set(func() {
					if w.recycles == 0 {
						w.engineSlowdown = min(2, 1+float64(i)/300)
					}
				})
				w.serve(1)
			}
			w.want(1, 0, "progressive-slowdown info")
		})
	}
}

func TestNoFaultNoRestart(t *testing.T) {
	for seed := range seeds {
		simulate(t, seed, func(w *world) {
			w.set(func() { w.noise = 0.25 })
			for range 20 { // with periods in which the whole machine is a little slower
				w.set(func() { w.machineSlowdown = 1 + 0.25*w.random.Float64() })
				w.serve(100)
			}
			w.want(0, 0)
		})
	}
}

func TestAMildSlowdownMustLast(t *testing.T) {
	for period, recycles := range map[time.Duration]int{minDriftDuration: 0, 4 * minDriftDuration: 1} {
		simulate(t, 1, func(w *world) {
			w.set(func() { w.noise = 0 })
			w.serve(20)
			w.set(func() { w.engineSlowdown = 1.7 })
			w.serveFor(period, 0)
			w.set(func() { w.engineSlowdown = 1 })
			w.serve(30)
			if _, got, _ := w.counts(); got != recycles {
				t.Errorf("%d restarts for a period of %v, want %d", got, period, recycles)
			}
		})
	}
}

func TestSlowRequestsOnAHealthyEngineCauseNoRestart(t *testing.T) {
	simulate(t, 1, func(w *world) {
		for range 200 {
			r := w.generate(400, 4)
			r.Answer *= 3 // its neighbours have become deep
			w.dog.Record(r)
		}
		w.want(0, 0)
		if probes, _, _ := w.counts(); probes > 3*maxProbes || w.dog.Paces()[0].Drifted {
			t.Errorf("%d probes, and then %+v: the new mix should have been learned", probes, w.dog.Paces())
		}
	})
}

func TestASpellOfFastRequestsDoesNotCondemnTheEngine(t *testing.T) {
	simulate(t, 1, func(w *world) {
		for range 150 {
			r := w.generate(400, 1)
			r.Answer /= 3 // as when an engine holds a tool call back and sends it whole
			w.dog.Record(r)
		}
		w.serve(200)
		w.want(0, 0)
	})
}

func TestARestartThatDoesNotHelpIsNotRepeatedSoon(t *testing.T) {
	for _, failing := range []bool{false, true} {
		simulate(t, 1, func(w *world) {
			w.set(func() {
				w.machineSlowdown = 2.2
				w.recycleFails = failing
			})
			w.serveFor(9*time.Minute, time.Second)
			w.want(1, 0, "progressive-slowdown warning")
			w.serveFor(24*time.Hour, 2*time.Minute)
			w.want(5, 0, "progressive-slowdown warning")

			w.set(func() { w.machineSlowdown = 1 })
			w.serve(30)
			w.want(5, 0)
		})
	}
}

func TestASlownessThatComesAndGoesKeepsItsBackoff(t *testing.T) {
	simulate(t, 1, func(w *world) {
		for range 20 {
			w.set(func() { w.machineSlowdown = 2.5 })
			w.serveFor(time.Minute, 0)
			w.set(func() { w.machineSlowdown = 1 })
			w.serveFor(time.Minute, 0)
		}
		w.want(2, 0)
	})
}

func TestAnEngineThatKeepsSlowingIsNoRestartLoop(t *testing.T) {
	simulate(t, 1, func(w *world) {
		for end := time.Now().Add(9 * time.Minute); time.Now().Before(end); {
			w.set(func() { w.engineSlowdown = 2.5 })
			w.serve(60)
		}
		w.want(maxRestarts, 0, "progressive-slowdown warning")
	})
}

func TestAHogIsNamedAndGetsFewerThreads(t *testing.T) {
	for seed := range seeds {
		simulate(t, seed, func(w *world) {
			w.set(func() {
				w.hog = true
				w.fewerThreadsAre = 1.3
			})
			w.serve(20)
			if !has(w.dog.Findings(), diagnose.CPUContention) {
				t.Errorf("seed %d: not named within 20 requests", seed)
			}
			w.serveFor(30*time.Minute, 5*time.Second)
			w.want(0, 1, "cpu-contention warning")
			if summary := w.dog.Findings()[0].Summary; !strings.Contains(summary, "1 of its 2 threads") {
				t.Errorf("the finding does not say what was done: %s", summary)
			}

			w.set(func() { w.hog = false })
			time.Sleep(minDuration + 2*tickEvery) // no request is needed to notice
			w.want(0, 2)
			w.serve(50)
			w.want(0, 2)
		})
	}
}

func TestFewerThreadsThatDoNotHelpAreUndone(t *testing.T) {
	simulate(t, 1, func(w *world) {
		w.set(func() {
			w.hog = true
			w.fewerThreadsAre = 4
		})
		w.serveFor(3*time.Minute, time.Second)
		w.want(0, 2, "cpu-contention warning")
		w.serveFor(12*time.Hour, time.Minute)
		if _, _, changes := w.counts(); changes > 6 || w.Status()[0].Threads != 2 {
			t.Errorf("%d changes in 12 hours, ending on %d threads", changes, w.Status()[0].Threads)
		}
	})
}

func TestAHogThatComesAndGoesIsNoRestartLoop(t *testing.T) {
	for period, most := range map[time.Duration]int{6 * time.Second: 0, 30 * time.Second: 8} {
		simulate(t, 1, func(w *world) {
			for end := time.Now().Add(time.Hour); time.Now().Before(end); {
				w.set(func() { w.hog = !w.hog })
				w.serveFor(period, 0)
			}
			if _, recycles, changes := w.counts(); recycles+changes > most+1 {
				t.Errorf("periods of %v: %d recycles and %d changes of threads in an hour", period, recycles, changes)
			}
		})
	}
}

func TestCausesThatARestartWouldNotCure(t *testing.T) {
	onGPU := func(gpu host.GPU, err error) func(*world) {
		return func(w *world) {
			w.status.GPULayers = 30
			w.facts.GPUs = []host.GPU{gpu}
			w.facts.GPUError = err
		}
	}
	for want, fault := range map[string]func(*world){
		"gpu-throttled warning":           onGPU(host.GPU{Throttles: []host.Reading{{Text: "SW Thermal Slowdown"}}}, nil),
		"vgpu-licence critical":           onGPU(host.GPU{Licence: host.Reading{Text: "Unlicensed"}}, nil),
		"cpu-fallback warning":            onGPU(host.GPU{}, errors.New("the card has gone")),
		"memory-pressure warning":         func(w *world) { w.facts.Load.SwapIn = 50 << 20 },
		"thread-oversubscription warning": func(w *world) { w.facts.CPU.Quota = 1 },
		"progressive-slowdown warning": func(w *world) {
			w.status.Unmanaged = true
			w.hog = true
		},
		"contention info": func(w *world) {
			w.others = []infer.ModelStatus{{Name: "other", PID: 200, State: infer.Ready, Running: 1}}
		},
	} {
		simulate(t, 1, func(w *world) {
			w.set(func() {
				w.machineSlowdown = 2.5
				fault(w)
			})
			w.serveFor(time.Hour, 10*time.Second)
			w.want(0, 0, want)
		})
	}
}

func TestAnEngineThatAteTheMemoryIsReplaced(t *testing.T) {
	simulate(t, 1, func(w *world) {
		w.set(func() {
			w.engineSlowdown = 3
			w.facts.Load.SwapIn = 50 << 20
			w.rss = 6 << 30
		})
		w.serve(40)
		w.want(1, 0, "progressive-slowdown info")
	})
}

func TestWithoutProbesItTakesTwiceTheEvidence(t *testing.T) {
	simulate(t, 1, func(w *world) {
		w.set(func() {
			w.engineSlowdown = 2.5
			w.probesFail = true
		})
		if n := w.serveUntilRecycled(100); n < 15 || n > 40 {
			t.Errorf("replaced after %d requests", n)
		}
	})
}

func TestAnEmbeddingModelIsWatchedWithoutProbes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := newWorld(t, 1, Config{Home: t.TempDir(), Act: true})
		embed := func(n int, each time.Duration, queued int) {
			for range n {
				time.Sleep(each)
				took := each * time.Duration(1+queued)
				w.dog.Record(timing.Record{Model: "m", Setup: "setup", Start: time.Now().Add(-took), Total: took, Prompt: took, PromptTokens: 200})
			}
		}
		embed(50, 100*time.Millisecond, 0)
		embed(50, 100*time.Millisecond, 4)
		w.want(0, 0)
		embed(25, 250*time.Millisecond, 0)
		if probes, recycles, _ := w.counts(); probes > 0 || recycles != 1 {
			t.Errorf("%d probes and %d recycles, want 0 and 1", probes, recycles)
		}
	})
}

func TestTurnedOffItOnlyReports(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := newWorld(t, 1, Config{Home: t.TempDir()})
		w.serve(100)
		w.set(func() { w.engineSlowdown = 2.5 })
		w.serve(50)
		w.want(0, 0, "progressive-slowdown warning")
		if probes, _, _ := w.counts(); probes > 0 || w.dog.Findings()[0].Confidence != diagnose.Suspected {
			t.Errorf("%d probes and %+v", probes, w.dog.Findings())
		}
	})
}

func TestAFallBackToTheCPUIsNeverSilent(t *testing.T) {
	simulate(t, 1, func(w *world) {
		for _, c := range []struct {
			gpuLayers int
			want      diagnose.Code
		}{{0, ""}, {30, ""}, {12, diagnose.PartialOffload}, {0, diagnose.CPUFallback}, {30, ""}} {
			w.set(func() { w.status.GPULayers = c.gpuLayers })
			w.restart(timing.Idle)
			synctest.Wait()
			findings := w.dog.Findings()
			if c.want == "" && len(findings) > 0 || c.want != "" && !has(findings, c.want) {
				t.Errorf("%d layers on the GPU: %+v, want %q", c.gpuLayers, findings, c.want)
			}
		}
	})
}
