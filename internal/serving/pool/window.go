package pool

import (
	"cmp"
	"context"
	"math"
	"time"

	"github.com/evenpace/evenpace/internal/engine"
	"github.com/evenpace/evenpace/internal/models/catalog"
	"github.com/evenpace/evenpace/internal/serving/placement"
)

// A window stops counting as needed when both this much time and this many
// requests have passed without a use for it. A lunch break does not end it, nor
// does a sub-agent's burst of small requests.
const (
	neededFor      = 10 * time.Minute
	neededRequests = 8
	// shrinkDelay leaves a client that gave up on a long prompt time to send it again.
	shrinkDelay = time.Minute
)

// recentWork is the largest window that a model's recent requests have needed.
type recentWork struct {
	Window   int       `json:"window"`
	NeededAt time.Time `json:"window_needed_at,omitzero"`
	// Smaller counts the requests since, and SmallerWindow is what those needed.
	Smaller       int `json:"smaller_requests,omitzero"`
	SmallerWindow int `json:"smaller_window,omitzero"`
}

// add takes in a request that was served with that many tokens.
func (w *recentWork) add(tokens int, now time.Time) {
	window := placement.WindowFor(tokens)
	if window >= w.Window {
		*w = recentWork{Window: window, NeededAt: now}
		return
	}
	w.Smaller++
	w.SmallerWindow = max(w.SmallerWindow, window)
	if w.Smaller >= neededRequests && now.Sub(w.NeededAt) >= neededFor {
		*w = recentWork{Window: w.SmallerWindow, NeededAt: now}
	}
}

// waitingTokens is how large a window the requests that wait for a model surely
// need, and how large a one they may.
func (e *entry) waitingTokens() (needed, wanted int) {
	needed = e.growTo
	for _, w := range e.waiting {
		needed = max(needed, w.Tokens*3/4) // a guess may be a third too high
		wanted = max(wanted, w.Tokens)
	}
	return needed, wanted
}

// shrinkTime is when an idle model gives back a window that recent work has not
// needed. Zero is never.
func (e *entry) shrinkTime() time.Time {
	if e.plan.Window <= max(e.plan.MinWindow, e.saved.recent.Window) {
		return time.Time{}
	}
	return cmp.Or(e.windowUsed, e.status.Since).Add(shrinkDelay)
}

// wouldShrinkLocked reports whether a new engine would have a smaller window. On
// GPUs, the place that recent work needs may hold a larger one anyway.
func (p *Pool) wouldShrinkLocked(e *entry) bool {
	proposed, err := p.proposeLocked(e)
	return err == nil && proposed.plan.Window < e.plan.Window
}

// MaxWindow is the largest window that a model can have here, or zero where that
// is unknown. It loads nothing, and does not wait for an engine to be installed.
// A list of models must be quick, so it goes by the last reading of the GPUs.
func (p *Pool) MaxWindow(ctx context.Context, model catalog.Model) int {
	// A server that has just started may still be looking at its engine.
	found, cancel := context.WithTimeout(ctx, max(time.Until(p.opened.Add(2*time.Second)), 5*time.Millisecond))
	defer cancel()
	var needs engine.Needs
	launcher, err := p.Backend(model).Launcher(found, model)
	if err == nil {
		needs = launcher.Needs()
	}
	p.mu.Lock()
	neverRead := p.gpus.held == nil && err == nil && !needs.SelfSized
	p.mu.Unlock()
	var devices []engine.Device
	if neverRead {
		devices, _ = launcher.Devices(ctx)
	}

	p.mu.Lock()
	defer p.mu.Unlock()
	if neverRead && p.gpus.held == nil {
		p.gpus.devices = devices
		p.gpus.held = placement.Devices{}
	}
	if e := p.findLocked(model); e != nil && e.runner != nil {
		return cmp.Or(e.plan.MaxWindow, e.engine.Info().Window)
	}
	if model.External {
		return 0
	}
	request, _ := p.machineLocked().Request(model, needs, p.Settings)
	plan, _ := request.Plan()
	return cmp.Or(plan.MaxWindow, min(model.Header.TrainedContext, cmp.Or(request.MaxWindow, math.MaxInt)))
}
