package watchdog

import (
	"context"
	"slices"
	"time"

	"gonum.org/v1/gonum/stat"

	"github.com/evenpace/evenpace/internal/observe/timing"
)

// A round of probes is long enough to outlast a brief slowdown of the machine,
// and has fewer probes on a slow model.
const (
	minProbes, maxProbes = 3, 6
	shortRound           = 500 * time.Millisecond
	longRound            = 10 * time.Second
	roundTimeout         = 3 * time.Minute
)

// confirmRatio is how much slower than normal probes must be to confirm a drift.
const confirmRatio = 1.35

// probe runs a round of probes. One that fails ends the round early.
func (w *Watchdog) probe(ctx context.Context, m *model) []timing.Record {
	var generates bool
	w.locked(func() { generates = m.generates })
	if !generates {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, roundTimeout)
	defer cancel()
	var probes []timing.Record
	for start := time.Now(); len(probes) < maxProbes; {
		r, err := w.pool.Probe(ctx, m.name)
		if err != nil {
			w.log.Debug("a probe failed", "model", m.name, "error", err)
			break
		}
		probes = append(probes, r)
		n := len(probes)
		took := time.Since(start)
		if n >= minProbes && took >= shortRound || n >= 2 && took >= longRound {
			break
		}
	}
	return probes
}

// probeRatios is a round's times over normal, in rising order.
type probeRatios []float64

// measure runs a round and compares it with normal. It is empty where the
// probes failed, or there is nothing to compare them with.
func (w *Watchdog) measure(ctx context.Context, m *model, n *normal) probeRatios {
	probes := w.probe(ctx, m)
	w.mu.Lock()
	defer w.mu.Unlock()
	var ratios probeRatios
	for _, r := range probes {
		if ratio, ok := n.ProbeRatio(r); ok {
			ratios = append(ratios, ratio)
		}
	}
	if len(ratios) < 2 {
		return nil
	}
	slices.Sort(ratios)
	return ratios
}

// slow takes the mean, since an engine that stutters leaves some probes
// untouched, but one unlucky probe is not enough.
func (p probeRatios) slow() bool {
	return len(p) > 0 && p.mean() >= confirmRatio && p[len(p)-2] >= confirmRatio
}

func (p probeRatios) allSlow() bool { return len(p) > 0 && p[0] >= confirmRatio }

func (p probeRatios) mean() float64 {
	if len(p) == 0 {
		return 0
	}
	return stat.Mean(p, nil)
}

// warm is the mean without the slowest, for an engine that has just started.
func (p probeRatios) warm() float64 { return p[:max(0, len(p)-1)].mean() }

// calibrate learns the probe's own normal, while the pace is good.
func (w *Watchdog) calibrate(ctx context.Context, m *model, n *normal) {
	probes := w.probe(ctx, m)
	w.mu.Lock()
	defer w.mu.Unlock()
	probes = slices.DeleteFunc(probes, func(r timing.Record) bool { return m.setup(r) != n.setup })
	m.calibrations.attempted()
	n.Calibrate(probes)
	if n.Calibrated() {
		m.calibrations.reset()
	}
}
