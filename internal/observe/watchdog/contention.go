package watchdog

import (
	"context"
	"math"
	"time"

	"github.com/evenpace/evenpace/internal/host"
	"github.com/evenpace/evenpace/internal/infer"
	"github.com/evenpace/evenpace/internal/observe/diagnose"
)

const (
	// Outside load must last this long before threads are changed, and so must
	// its absence before they are changed back. A change restarts the engine, so
	// the wait is also at least this many times the model's load time.
	minDuration, durationInLoads = 10 * time.Second, 10
	// Fewer threads are kept only if they take this share of the time, or less.
	threadGain = 0.9
)

// contention is a period of outside CPU load that slows a model down.
type contention struct {
	threads  int // that the engine keeps busy in normal times
	findings []diagnose.Finding
	readLoad func() host.Load
	readAt   time.Time
	quiet    bool
	since    time.Time // when it last turned busy or quiet
	fewer    int       // the thread count in force, or zero
}

func (w *Watchdog) noticeContention(m *model, status infer.ModelStatus, facts host.Facts, causes []diagnose.Finding) {
	if has(causes, diagnose.CPUContention) {
		m.contention = &contention{threads: busyThreads(status, facts.CPU), since: time.Now()}
		w.locked(func() { m.contention.findings = m.causes })
		w.restartMeter(m.contention)
		// A trial long ago says nothing about this one.
		if time.Since(m.threadTrials.until) > time.Hour {
			m.threadTrials.reset()
		}
	}
}

func (w *Watchdog) restartMeter(c *contention) {
	c.readLoad = w.machine.meter(w.engines())
	c.readAt = time.Now()
}

// followContention watches the outside load, which takes no probes. It tries
// fewer threads if the load stays, and puts things back when it has gone.
func (w *Watchdog) followContention(ctx context.Context, m *model) {
	c := m.contention
	if time.Since(c.readAt) < tickEvery/2 {
		return
	}
	defer w.restartMeter(c)
	facts := host.Facts{CPU: w.machine.cpu(), Load: c.readLoad()}
	if quiet := len(diagnose.CPULoad(facts, c.threads)) == 0; quiet != c.quiet {
		c.quiet = quiet
		c.since = c.readAt
	}
	w.mu.Lock()
	n := m.normal
	level := m.level()
	lasting := time.Since(c.since) >= max(minDuration, durationInLoads*m.loaded.Duration)
	w.mu.Unlock()
	recovered := c.fewer == 0 && level.Settled && level.Ratio < recoveredRatio

	switch {
	case recovered, c.quiet && (c.fewer == 0 || lasting):
		w.endContention(ctx, m, n)
	case !c.quiet && c.fewer == 0 && lasting && level.Drifted && w.act && m.threadTrials.ready():
		w.tryFewerThreads(ctx, m, n, facts)
	}
}

func (w *Watchdog) tryFewerThreads(ctx context.Context, m *model, n *normal, facts host.Facts) {
	c := m.contention
	status, ready := w.status(m)
	if !ready || status.Threads < 2 || c.threads < 2 || !m.mayRestart() {
		return
	}
	m.threadTrials.attempted()
	before := w.measure(ctx, m, n)
	if !before.slow() {
		return
	}
	// The others get less than they want while they compete with us: round up.
	taken := int(math.Ceil(facts.Load.Others + facts.Load.Stolen - 0.1))
	fewer := max(1, min(status.Threads-1, facts.CPU.Logical-taken))
	w.log.Info("trying fewer threads under outside CPU load", "model", m.name, "threads", fewer)
	if !w.setThreads(ctx, m, n, fewer) {
		w.setThreads(ctx, m, n, 0)
		return
	}
	after := w.measure(ctx, m, n).warm()
	if after == 0 || after > threadGain*before.warm() {
		w.log.Info("fewer threads did not help", "model", m.name, "before", round(before.warm()), "after", round(after))
		w.setThreads(ctx, m, n, 0)
		m.threadTrials.attempted() // counts double, since it cost two restarts and gained nothing
		return
	}
	w.report(m, diagnose.WithFewerThreads(c.findings, fewer, status.Threads, before.warm()/after)...)
}

func (w *Watchdog) endContention(ctx context.Context, m *model, n *normal) {
	if m.contention.fewer > 0 {
		w.log.Info("the outside CPU load has ended: back to all threads", "model", m.name)
		w.setThreads(ctx, m, n, 0)
	}
	m.contention = nil
	m.investigations.reset()
	w.locked(func() {
		m.causes = nil
		n.Restart()
	})
}

// setThreads changes the count. Nothing is learned while it is not the normal
// one. The pool keeps the count even where the start that follows fails.
func (w *Watchdog) setThreads(ctx context.Context, m *model, n *normal, threads int) bool {
	w.locked(func() { m.fewerThreads = true })
	err := w.pool.SetThreads(ctx, m.name, threads)
	if err != nil && ctx.Err() == nil {
		w.log.Warn("the engine did not start with another thread count", "model", m.name, "error", err)
	}
	m.contention.fewer = threads
	w.locked(func() {
		m.fewerThreads = threads > 0
		n.Restart()
	})
	return err == nil
}
