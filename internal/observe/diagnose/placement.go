package diagnose

import (
	"fmt"
	"strings"

	"github.com/evenpace/evenpace/internal/observe/timing"
)

// The rules for where a model runs, and on how many threads.

func (s *subject) loadsByModel() [][]timing.Event {
	var loads []timing.Event
	for _, e := range s.Events {
		if e.Kind == timing.Loaded {
			loads = append(loads, e)
		}
	}
	return groupBy(loads, func(e *timing.Event) string { return e.Model })
}

func onCPU(load timing.Event) bool { return load.Layers > 0 && load.GPULayers == 0 }
func partlyOnCPU(load timing.Event) bool {
	return load.GPULayers > 0 && load.GPULayers < load.Layers || expertsOnCPU(load)
}

func expertsOnCPU(load timing.Event) bool {
	return load.GPULayers >= load.Layers && load.GPUShare > 0 && load.GPUShare < 1
}

func placement(s *subject) {
	for _, loads := range s.loadsByModel() {
		var fallback, split tally
		for _, load := range loads {
			evidence := func() Evidence {
				if load.Logged.Placement.Line > 0 {
					return cite(load.Logged.Placement)
				}
				return citeEvent(load)
			}
			switch {
			case load.GPUExpected && onCPU(load):
				fallback.add(load.Logged.Weight, load.Model, 0, evidence)
				fallback.last = load
			case partlyOnCPU(load):
				split.add(load.Logged.Weight, load.Model, 0, evidence)
				split.last = load
			}
		}
		if fallback.count > 0 {
			s.reportFallback(fallback, loads)
		}
		if split.count > 0 {
			s.reportSplit(split, loads)
		}
	}
}

func (s *subject) reportFallback(t tally, loads []timing.Event) {
	f := t.finding(CPUFallback, Critical, "The model ran on the CPU although the machine has a GPU%s.", ofLoads(t.count, loads))
	logged := t.last.Logged
	if logged.GPUGuessed {
		f.Severity = Warning
		f.Confidence = Suspected
		f.Summary = "The server could not start a GPU, and the model ran on the CPU. That is no fault if the machine has none."
	}
	if logged.GPUError.Line > 0 {
		f.Evidence = append(f.Evidence, cite(logged.GPUError))
		f.Fix = lostGPUFix
	}
	f.SecondsLost = s.lostToPlacement(loads, onCPU)
	s.report(f)
}

func (s *subject) reportSplit(t tally, loads []timing.Event) {
	load := t.last
	f := t.finding(PartialOffload, Warning, "Only %d of %d layers were on the GPU%s. The rest run on the CPU, which sets the pace.",
		load.GPULayers, load.Layers, ofLoads(t.count, loads))
	if expertsOnCPU(load) {
		f.Summary = fmt.Sprintf("Only %.0f%% of the weights were on the GPU%s. The rest are experts, which run on the CPU.", 100*load.GPUShare, ofLoads(t.count, loads))
	}
	if now, earlier := load.Logged.FreeVRAM, load.Logged.EarlierVRAM; now > 0 && now < earlier*9/10 {
		f.Summary += fmt.Sprintf(" It had fitted with %s of GPU memory free; now %s was, so something else holds the rest.",
			sizeText(earlier), sizeText(now))
		f.Fix = "See what holds the GPU's memory (nvidia-smi), stop it, and load the model again. Or make the model smaller. " +
			fixFor(PartialOffload, s.Server)
	}
	f.SecondsLost = s.lostToPlacement(loads, partlyOnCPU)
	s.report(f)
}

func ofLoads(count int, loads []timing.Event) string {
	total := 0
	for _, load := range loads {
		total += load.Logged.Weight.Count()
	}
	if total == 1 {
		return ""
	}
	return fmt.Sprintf(", in %s of %s", grouped(count), plural(total, "load"))
}

// lostToPlacement compares the requests after badly placed loads with those
// after loads that were wholly on the GPU. Without both, the cost is unknown.
func (s *subject) lostToPlacement(loads []timing.Event, isBad func(timing.Event) bool) float64 {
	var good, bad []timing.Record
	next := 0
	for _, r := range s.calls {
		for next < len(loads) && precedes(loads[next], r) {
			next++
		}
		if next == 0 || r.Model != loads[0].Model || r.Outcome == timing.Rejected {
			continue
		}
		if load := loads[next-1]; isBad(load) {
			bad = append(bad, r)
		} else if load.Layers > 0 && !onCPU(load) && !partlyOnCPU(load) {
			good = append(good, r)
		}
	}
	if len(good) == 0 {
		return 0
	}
	work := func(r timing.Record) float64 { return (r.Total - r.Load - r.Queue).Seconds() }
	tokens := func(r timing.Record) float64 { return float64(max(1, r.AnswerTokens)) }
	normal := median(good, func(r timing.Record) float64 { return work(r) / tokens(r) })
	lost := 0.0
	for _, r := range bad {
		lost += (work(r) - normal*tokens(r)) * float64(r.Logged.Weight.Count())
	}
	return max(0, lost)
}

// precedes reports whether an event came before a request ended.
func precedes(e timing.Event, r timing.Record) bool {
	if e.Logged.Order > 0 {
		return e.Logged.Order < r.Logged.Order
	}
	return !e.At.After(r.Start.Add(r.Total))
}

// cpuWork looks for what slows the layers that run on the CPU.
func cpuWork(s *subject) {
	var oversubscribed, unoptimized, swapped tally
	for _, load := range s.Events {
		logged := load.Logged
		if load.Kind != timing.Loaded || load.Layers > 0 && !onCPU(load) && !partlyOnCPU(load) {
			continue
		}
		if logged.CPUs > 0 && load.Threads > logged.CPUs {
			oversubscribed.add(logged.Weight, load.Model, 0, func() Evidence {
				if logged.ThreadCount.Line > 0 {
					return cite(logged.ThreadCount)
				}
				return citeEvent(load)
			})
			oversubscribed.last = load
		}
		if logged.SlowBuild.Line > 0 {
			unoptimized.add(logged.Weight, "", 0, func() Evidence { return cite(logged.SlowBuild) })
		}
		if onCPU(load) && logged.FreeRAM > 0 && logged.Bytes > logged.FreeRAM {
			swapped.add(logged.Weight, load.Model, 0, func() Evidence { return cite(logged.Placement) })
			swapped.last = load
		}
	}
	if oversubscribed.count > 0 {
		s.report(oversubscribed.finding(ThreadOversubscription, Warning, "The engine ran %d threads on %s, so they wait for one another.",
			oversubscribed.last.Threads, plural(oversubscribed.last.Logged.CPUs, "CPU")))
	}
	if unoptimized.count > 0 {
		flaw := "uses neither AVX nor NEON, the processor's instructions for this work"
		if strings.Contains(unoptimized.evidence[0].Text, "DEBUG") {
			flaw = "is a debug build"
		}
		s.report(unoptimized.finding(SlowEngineBuild, warningIf(!s.fasterThanReading()), "The engine %s, so it is slower on the CPU than it need be.", flaw))
	}
	if swapped.count > 0 {
		f := swapped.finding(MemoryPressure, Warning, "A model of %s ran on the CPU with %s of memory free, so it may be read from disk again and again.",
			sizeText(swapped.last.Logged.Bytes), sizeText(swapped.last.Logged.FreeRAM))
		f.Confidence = Suspected
		s.report(f)
	}
}

// fasterThanReading reports whether answers are known to come faster than people read.
func (s *subject) fasterThanReading() bool {
	const readingSpeed = 10 // tokens a second
	var speeds []speed
	for _, one := range s.series {
		speeds = append(speeds, one.speeds...)
	}
	return len(speeds) > 0 && median(speeds, func(v speed) float64 { return 1 / v.Seconds }) > readingSpeed
}
