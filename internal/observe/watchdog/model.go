package watchdog

import (
	"fmt"
	"slices"
	"time"

	"github.com/evenpace/evenpace/internal/observe/diagnose"
	"github.com/evenpace/evenpace/internal/observe/pace"
	"github.com/evenpace/evenpace/internal/observe/timing"
)

const (
	// recoveredRatio is the slowdown below which a model is well again.
	recoveredRatio = 1.25
	healedShownFor = time.Hour
)

// model is what the watchdog knows of one model.
type model struct {
	name string

	// Guarded by Watchdog.mu.
	normal             *normal // of the setup that served its latest request
	lastEnd            time.Time
	steadyAt           time.Time // when a request last ended without drift
	generates          bool      // so it can take a probe
	newRequests        bool      // a request has ended since the last investigation
	loaded             timing.Event
	placementUnchecked bool // checkPlacement has not looked at the latest load
	wasOnGPU           bool
	threads            int // in normal times
	fewerThreads       bool
	recovered          bool               // its pace has been normal since the last check
	placement          []diagnose.Finding // about the engine that is running
	causes             []diagnose.Finding // of its present slowness
	healed             diagnose.Finding
	healedAt           time.Time

	// The rest belongs to checkLoop's goroutine.
	investigations, calibrations, recycles, threadTrials backoff
	restarts                                             []time.Time
	probeUnavailable                                     bool // the last drift could not be checked with a probe
	restartDidNotHelp                                    bool // the last restart did not help
	contention                                           *contention
}

func newModel(name string) *model {
	return &model{
		name:           name,
		investigations: backoff{free: 3, first: 5 * time.Second, longest: 5 * time.Minute},
		calibrations:   backoff{free: 1, first: 5 * time.Second, longest: 24 * time.Hour},
		recycles:       backoff{first: 10 * time.Minute, longest: 24 * time.Hour},
		threadTrials:   backoff{first: time.Minute, longest: 24 * time.Hour},
	}
}

// setup names the normal that a record is held to. A thread count chosen by the
// user or by a container's quota has its own; one that we are trying does not.
func (m *model) setup(r timing.Record) string {
	if m == nil || m.threads == 0 {
		return r.Setup
	}
	return fmt.Sprintf("%s, %d threads", r.Setup, m.threads)
}

func (m *model) level() pace.Level {
	if m.normal == nil {
		return pace.Level{}
	}
	return m.normal.Level()
}

func (m *model) findings() []diagnose.Finding {
	all := slices.Clone(m.causes)
	add := func(f diagnose.Finding) {
		if !slices.ContainsFunc(all, func(g diagnose.Finding) bool { return g.Code == f.Code }) {
			all = append(all, f)
		}
	}
	for _, f := range m.placement {
		add(f)
	}
	if time.Since(m.healedAt) < healedShownFor {
		add(m.healed)
	}
	for i := range all {
		all[i].Model = m.name
	}
	return all
}

func (w *Watchdog) modelLocked(name string) *model {
	if w.models[name] == nil {
		w.models[name] = newModel(name)
	}
	return w.models[name]
}

func (w *Watchdog) recordLocked(r timing.Record) {
	m := w.modelLocked(r.Model)
	end := r.Start.Add(r.Total)
	// An embedding has no Concurrency, but its time shows if it waited inside the engine.
	overlapped := r.AnswerTokens == 0 && end.Sub(m.lastEnd) < r.Prompt*9/10
	m.normal = w.normalLocked(m.setup(r))
	m.lastEnd = end
	m.newRequests = true
	m.generates = m.generates || r.AnswerTokens > 0
	if overlapped {
		return
	}
	if m.fewerThreads {
		m.normal.Compare(r)
		return
	}
	m.normal.Observe(r)
	level := m.level()
	if !level.Drifted {
		m.steadyAt = time.Now()
	}
	if level.Settled && level.Ratio < recoveredRatio {
		m.causes = nil
		m.recovered = true
	}
	if level.Drifted || level.Settled && m.generates && !m.normal.Calibrated() {
		w.wakeCheckLoop()
	}
}

func (w *Watchdog) eventLocked(e timing.Event) {
	m := w.modelLocked(e.Model)
	switch e.Kind {
	case timing.Loaded:
		// A GPU that has vanished is not expected by the engine, but it is by us.
		e.GPUExpected = e.GPUExpected || m.wasOnGPU
		m.wasOnGPU = m.wasOnGPU || e.GPULayers > 0
		m.loaded = e
		m.placementUnchecked = true
		if !m.fewerThreads {
			m.threads = e.Threads
		}
		if m.normal != nil {
			m.normal.Restart()
		}
		w.wakeCheckLoop()
	case timing.Stopped, timing.Crashed:
		m.placement = nil
		m.placementUnchecked = false
		if e.Reason != timing.Drift && e.Reason != timing.Threads {
			m.causes = nil
		}
	}
}

// backoff spaces out attempts at something: after some free ones, each waits
// four times as long as the last.
type backoff struct {
	free           int
	first, longest time.Duration

	attempts int
	wait     time.Duration
	until    time.Time
}

func (b *backoff) ready() bool { return !time.Now().Before(b.until) }

func (b *backoff) attempted() {
	b.attempts++
	if b.attempts > b.free {
		b.wait = min(max(b.first, 4*b.wait), b.longest)
		b.until = time.Now().Add(b.wait)
	}
}

func (b *backoff) reset() {
	b.attempts = 0
	b.wait = 0
	b.until = time.Time{}
}

// Whatever its reasons, the watchdog disturbs a model this often at most.
const (
	maxRestarts   = 3
	restartWindow = 10 * time.Minute
)

// mayRestart reports whether a restart is within the limit, and counts it if so.
func (m *model) mayRestart() bool {
	m.restarts = slices.DeleteFunc(m.restarts, func(at time.Time) bool { return time.Since(at) >= restartWindow })
	if len(m.restarts) >= maxRestarts {
		return false
	}
	m.restarts = append(m.restarts, time.Now())
	return true
}
