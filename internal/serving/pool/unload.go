package pool

import (
	"cmp"
	"context"
	"time"

	"github.com/evenpace/evenpace/internal/engine"
	"github.com/evenpace/evenpace/internal/host"
	"github.com/evenpace/evenpace/internal/infer"
	"github.com/evenpace/evenpace/internal/models/catalog"
	"github.com/evenpace/evenpace/internal/observe/timing"
	"github.com/evenpace/evenpace/internal/serving/runner"
)

// Standby unloads a model, and reports whether it was resident. One that has
// been removed needs only its Name.
func (p *Pool) Standby(ctx context.Context, model catalog.Model) (wasResident bool, err error) {
	var ended chan struct{}
	p.update(func() {
		if e := cmp.Or(p.findLocked(model), p.entries[model.Name]); e != nil && e.resident() {
			e.leave(timing.Requested)
			ended = e.ended
		}
	})
	if ended == nil {
		return false, nil
	}
	select {
	case <-ended:
		return true, nil
	case <-ctx.Done():
		return true, ctx.Err()
	}
}

// beginUnloadLocked puts a model that has no lease left in standby:
// conversations and its plan go to disk, and the engine is stopped.
func (p *Pool) beginUnloadLocked(e *entry) {
	e.unloading = true
	name, running, reason, saved := e.status.Name, e.runner, e.leaving, e.saved
	p.background.Go(func() {
		loss := running.Loss()
		asleep := p.stopEngine(name, running, reason)
		var usage host.Usage
		if asleep != nil {
			usage, _ = host.TreeUsage(asleep.Info().PID) // vLLM keeps its weights in RAM
		}
		if err := saved.write(p.Settings.Home); err != nil {
			p.Log.Warn("the launch plan could not be saved", "model", name, "error", err)
		}
		p.update(func() {
			e.asleep = asleep
			e.asleepRAM = usage.RSS
			p.gpus.outdate()
			// An engine that died without having served would only die again.
			if loss != nil && e.served && !e.unmanaged() {
				e.reload = true
			}
			if !e.reload && len(e.waiting) == 0 {
				e.keepAlive = nil
				e.retreat = retreat{}
			}
			if reason == timing.Shrunk {
				e.retreat = retreat{}
			}
			e.lastStop = reason
			e.endResidency(infer.Standby, reason)
		})
	})
}

// stopAsleepLocked ends a sleeping engine whose memory is needed.
func (p *Pool) stopAsleepLocked(e *entry) {
	asleep := e.asleep
	if asleep == nil {
		return // it is being stopped
	}
	e.asleep = nil
	p.background.Go(func() {
		asleep.Stop()
		p.update(func() {
			e.asleepRAM = 0
			p.gpus.outdate()
		})
	})
}

// stopEngine returns the engine if it only went to sleep.
func (p *Pool) stopEngine(name string, running *runner.Runner, reason timing.Reason) (asleep engine.Engine) {
	began := time.Now()
	loss := running.Loss()
	running.Close()
	if p.sleep(running.Engine, reason) {
		asleep = running.Engine
	} else {
		running.Engine.Stop()
	}
	event := timing.Event{Kind: timing.Stopped, Model: name, At: time.Now(), Duration: time.Since(began), Reason: reason}
	if loss != nil {
		event = timing.Event{Kind: timing.Crashed, Model: name, At: loss.At, Duration: loss.Silence, Reason: reason, Detail: loss.Error()}
		if loss.Silence > 0 {
			event.Kind = timing.Stalled
		}
	}
	p.Sink.Event(event)
	return asleep
}

// sleep puts an engine that can sleep into standby without ending it, unless it needs replacing.
func (p *Pool) sleep(running engine.Engine, reason timing.Reason) bool {
	sleeper, can := running.(engine.Sleeper)
	healthy := reason == timing.Idle || reason == timing.Evicted || reason == timing.Requested
	if !can || !healthy {
		return false
	}
	ctx, cancel := context.WithTimeout(p.open, 2*time.Minute)
	defer cancel()
	return sleeper.Sleep(ctx) == nil
}
