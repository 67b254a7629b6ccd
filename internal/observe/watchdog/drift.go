package watchdog

import (
	"context"
	"slices"
	"time"

	"github.com/evenpace/evenpace/internal/host"
	"github.com/evenpace/evenpace/internal/infer"
	"github.com/evenpace/evenpace/internal/observe/diagnose"
	"github.com/evenpace/evenpace/internal/observe/pace"
	"github.com/evenpace/evenpace/internal/observe/timing"
)

const (
	// Probes this near to normal show that the requests changed, not the engine.
	unchangedRatio = 1.15
	// A drift under obviousRatio must last, since all the requests that show it
	// can fit into one brief slowdown of a shared machine.
	obviousRatio, minDriftDuration = 1.8, 5 * time.Second
)

// check does whatever a model needs now. Mostly that is nothing.
func (w *Watchdog) check(ctx context.Context, m *model) {
	w.mu.Lock()
	n := m.normal
	level := m.level()
	newRequests := m.newRequests
	loaded := m.loaded
	placementUnchecked := m.placementUnchecked
	recovered := m.recovered
	uncalibrated := level.Settled && level.Ratio < recoveredRatio && m.generates && !n.Calibrated()
	drifted := level.Drifted && (level.Ratio >= obviousRatio || time.Since(m.steadyAt) >= minDriftDuration)
	m.placementUnchecked = false
	m.recovered = false
	w.mu.Unlock()

	if placementUnchecked {
		w.checkPlacement(ctx, m, loaded)
	}
	if recovered && !level.Drifted {
		m.probeUnavailable = false
		m.investigations.reset()
		// A slowness that comes and goes by itself must not earn a restart each time.
		if !m.restartDidNotHelp || time.Since(m.recycles.until) > m.recycles.wait {
			m.recycles.reset()
		}
	}
	switch {
	case m.contention != nil:
		w.followContention(ctx, m)
	case drifted && newRequests && m.investigations.ready():
		w.investigate(ctx, m, n, level)
	case uncalibrated && w.act && m.calibrations.ready():
		if _, ready := w.status(m); ready {
			w.calibrate(ctx, m, n)
		}
	}
}

// status finds a model in the pool, and reports whether it can take a probe.
func (w *Watchdog) status(m *model) (infer.ModelStatus, bool) {
	for _, status := range w.pool.Status() {
		if status.Name == m.name {
			return status, status.State == infer.Ready && !status.Stalled
		}
	}
	return infer.ModelStatus{}, false
}

// investigate follows up a drift in a model's requests: it confirms it with
// probes, looks for a cause on the host, and failing one, blames the engine.
func (w *Watchdog) investigate(ctx context.Context, m *model, n *normal, level pace.Level) {
	status, ready := w.status(m)
	if !ready {
		return
	}
	m.investigations.attempted()
	w.locked(func() { m.newRequests = false })
	began := time.Now()
	readLoad := w.machine.meter(w.engines())
	var probes probeRatios
	if w.act {
		probes = w.measure(ctx, m, n)
		if probes.slow() && !probes.allSlow() {
			probes = w.measure(ctx, m, n) // a stutter repeats, and bad luck does not
		}
		if !w.confirm(m, n, level, probes) {
			return
		}
	}
	sleep(ctx, minLoadWindow-time.Since(began))
	load := readLoad()
	facts := w.machine.readFacts(ctx)
	facts.Load = load
	if now, ready := w.status(m); !ready || now.Starts != status.Starts || ctx.Err() != nil {
		return // the engine that was slow is gone
	}

	slowdown := diagnose.Slowdown{Level: level, Probe: probes.mean()}
	causes := w.hostCauses(status, facts, began)
	switch {
	case len(causes) > 0:
		w.report(m, slowdown.Because(causes)...)
		w.noticeContention(m, status, facts, causes)
	case status.Unmanaged:
		w.report(m, slowdown.Unmanaged())
	case !w.act:
		w.report(m, slowdown.Unattended())
	case !m.recycles.ready():
		w.report(m, slowdown.NotHealed(m.recycles.until))
	case !m.mayRestart():
		w.report(m, slowdown.Recurring(maxRestarts, restartWindow))
	default:
		w.recycle(ctx, m, n, slowdown)
	}
}

// confirm reports whether a drift stands. Where probes cannot tell, as on a
// model that only embeds, it takes a second set of slow requests.
func (w *Watchdog) confirm(m *model, n *normal, level pace.Level, probes probeRatios) bool {
	if probes.slow() || len(probes) == 0 && m.probeUnavailable {
		return true
	}
	w.log.Debug("slow requests were not confirmed by a probe", "model", m.name, "requests", level.Ratio, "probes", probes.mean())
	m.probeUnavailable = len(probes) == 0
	w.mu.Lock()
	defer w.mu.Unlock()
	if len(probes) > 0 && probes.mean() < unchangedRatio {
		m.causes = nil
		n.Dismiss()
	}
	n.Restart()
	return false
}

// recycle replaces the engine, and checks that it helped.
func (w *Watchdog) recycle(ctx context.Context, m *model, n *normal, slowdown diagnose.Slowdown) {
	w.log.Warn("replacing an engine that has become slow", "model", m.name, "slowdown", round(slowdown.Level.Ratio))
	if err := w.pool.Recycle(ctx, m.name, timing.Drift); err != nil {
		if ctx.Err() == nil {
			w.log.Warn("the engine could not be replaced", "model", m.name, "error", err)
			m.recycles.attempted()
			m.restartDidNotHelp = true
			w.report(m, slowdown.NotHealed(m.recycles.until))
		}
		return
	}
	w.locked(n.Restart)
	m.probeUnavailable = false
	// Until the pace is seen to be normal again, there is no second restart.
	m.recycles.attempted()
	after := w.measure(ctx, m, n).warm()
	m.restartDidNotHelp = after >= confirmRatio
	if m.restartDidNotHelp {
		slowdown.Probe = after
		w.report(m, slowdown.NotHealed(m.recycles.until))
		return
	}
	if after > 0 {
		m.investigations.reset()
	}
	healed := slowdown.Healed(after)
	w.log.Info(healed.Summary, "model", m.name)
	w.locked(func() {
		m.causes = nil
		m.healed = healed
		m.healedAt = time.Now()
		m.recovered = false
	})
}

// report sets the causes of a model's slowness, and logs those that are new.
func (w *Watchdog) report(m *model, causes ...diagnose.Finding) {
	var known []diagnose.Finding
	w.locked(func() {
		known = m.causes
		m.causes = causes
	})
	for _, f := range causes {
		if !has(known, f.Code) {
			w.logFinding(m, f)
		}
	}
}

func (w *Watchdog) logFinding(m *model, f diagnose.Finding) {
	log := w.log.Info
	if f.Problem() {
		log = w.log.Warn
	}
	log(f.Summary, "model", m.name, "finding", f.Code, "fix", f.Fix)
}

// hostCauses lists what slows a model down that a restart would not cure.
func (w *Watchdog) hostCauses(status infer.ModelStatus, facts host.Facts, since time.Time) []diagnose.Finding {
	if status.Unmanaged {
		return nil // it may be on another machine
	}
	causes := diagnose.Oversubscribed(facts.CPU, status.Threads)
	if usesGPU(status) {
		causes = slices.Concat(causes, diagnose.GPUs(facts.GPUs), diagnose.LostGPU(facts.GPUError))
		causes = slices.DeleteFunc(causes, func(f diagnose.Finding) bool { return !f.Problem() })
	}
	causes = append(causes, diagnose.CPULoad(facts, busyThreads(status, facts.CPU))...)
	// Where the engine itself has eaten the memory, a restart is the cure.
	if usage := w.machine.usage(status.PID); status.RAMBytes == 0 || usage.RSS+usage.Swapped < 2*status.RAMBytes {
		causes = append(causes, diagnose.Swapping(facts, usage.Swapped)...)
	}
	if others := w.busyBeside(status, since); len(others) > 0 {
		causes = append(causes, diagnose.SharedWith(others))
	}
	return causes
}

// busyBeside names the other models that have worked on the same kind of
// processor since a given time.
func (w *Watchdog) busyBeside(status infer.ModelStatus, since time.Time) []string {
	all := w.pool.Status()
	w.mu.Lock()
	defer w.mu.Unlock()
	var names []string
	for _, other := range all {
		if other.PID == status.PID || other.Unmanaged || usesGPU(other) != usesGPU(status) {
			continue
		}
		known := w.models[other.Name]
		if other.Running > 0 || other.State == infer.Loading || other.State == infer.Resuming ||
			known != nil && known.lastEnd.After(since) {
			names = append(names, other.Name)
		}
	}
	return names
}

// checkPlacement makes sure that a fall back to the CPU is never silent.
func (w *Watchdog) checkPlacement(ctx context.Context, m *model, loaded timing.Event) {
	report := diagnose.Diagnose([]timing.History{{Server: timing.Evenpace, Events: []timing.Event{loaded}}})
	found := slices.DeleteFunc(report.Findings, func(f diagnose.Finding) bool {
		return f.Code != diagnose.CPUFallback && f.Code != diagnose.PartialOffload
	})
	if status, _ := w.status(m); !status.Unmanaged {
		facts := w.machine.readFacts(ctx)
		found = append(found, diagnose.Oversubscribed(facts.CPU, loaded.Threads)...)
		if usesGPU(status) {
			found = append(found, diagnose.GPUs(facts.GPUs)...)
			found = slices.DeleteFunc(found, func(f diagnose.Finding) bool { return f.Code == diagnose.GPUThrottled })
		} else if ctx.Err() == nil && !has(found, diagnose.CPUFallback) {
			found = append(found, diagnose.LostGPU(facts.GPUError)...)
		}
	}
	for _, f := range found {
		w.logFinding(m, f)
	}
	w.locked(func() { m.placement = found })
}

func has(findings []diagnose.Finding, code diagnose.Code) bool {
	return slices.ContainsFunc(findings, func(f diagnose.Finding) bool { return f.Code == code })
}
