package pool

import (
	"cmp"
	"context"
	"math/bits"
	"time"

	"github.com/evenpace/evenpace/internal/models/catalog"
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

// windowFor rounds up to a power of two, so that a growing chat seldom causes a restart.
func windowFor(tokens int) int {
	if tokens <= 0 {
		return 0
	}
	return 1 << bits.Len(uint(tokens-1))
}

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
	window := windowFor(tokens)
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

// waitingWindow is what the requests that wait for a model need.
func (e *entry) waitingWindow() int {
	tokens := e.growTo
	for _, w := range e.waiting {
		tokens = max(tokens, w.Tokens)
	}
	return windowFor(tokens)
}

// shrinkTime is when an idle model gives back a window that recent work has not
// needed. Zero is never.
func (e *entry) shrinkTime() time.Time {
	if e.plan.Window <= max(e.plan.MinWindow, e.saved.recent.Window) {
		return time.Time{}
	}
	return cmp.Or(e.windowUsed, e.status.Since).Add(shrinkDelay)
}

// MaxWindow is the largest window that a model can have here, or zero where that
// is unknown. It loads nothing, and does not wait for an engine to be installed.
func (p *Pool) MaxWindow(ctx context.Context, model catalog.Model) int {
	ctx, cancel := context.WithTimeout(ctx, 250*time.Millisecond)
	defer cancel()
	launcher, err := p.Backend(model).Launcher(ctx, model)

	p.mu.Lock()
	defer p.mu.Unlock()
	if e := p.findLocked(model); e != nil && e.runner != nil {
		return cmp.Or(e.plan.MaxWindow, e.engine.Info().Window)
	}
	limit := model.Header.TrainedContext
	if setting := p.Settings.MaxContextLength; setting > 0 && !model.External {
		limit = min(limit, setting)
	}
	if err != nil {
		return limit
	}
	p.noteDevicesLocked(launcher.Needs())
	plan, _ := p.planLocked(&entry{model: model, launcher: launcher}, 0)
	return cmp.Or(plan.MaxWindow, limit)
}
