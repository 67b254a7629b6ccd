package pool

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"strings"
	"time"

	"github.com/evenpace/evenpace/internal/catalog"
	"github.com/evenpace/evenpace/internal/engine"
	"github.com/evenpace/evenpace/internal/engine/external"
	"github.com/evenpace/evenpace/internal/engine/llamacpp"
	"github.com/evenpace/evenpace/internal/host"
	"github.com/evenpace/evenpace/internal/infer"
	"github.com/evenpace/evenpace/internal/promptcache"
	"github.com/evenpace/evenpace/internal/runner"
	"github.com/evenpace/evenpace/internal/sched"
	"github.com/evenpace/evenpace/internal/timing"
)

// reachTimeout is how long an engine at a URL gets to answer: it should be up already.
const reachTimeout = 10 * time.Second

// startLocked begins a model's stay in memory. The load is the pool's, so it
// finishes even if everyone who asked for it leaves.
func (p *Pool) startLocked(e *entry, plan plan) {
	state := infer.Loading
	if e.status.State == infer.Standby {
		state = infer.Resuming
	}
	e.become(state, e.loadReason())
	e.plan, e.gone = plan, make(chan struct{})
	e.served, e.reload, e.status.Error = false, false, ""

	launch := llamacpp.Launch{
		Build: e.build, Model: e.model, Shape: plan.Shape, GPUs: maps.Clone(plan.holds), Partial: plan.partial,
		Threads:        cmp.Or(e.threads, p.Settings.Threads, host.Threads()),
		FlashAttention: p.Settings.FlashAttention, KVCacheType: p.Settings.KVCacheType,
		SaveDir: promptcache.Dir(p.Settings.Home),
	}
	delete(launch.GPUs, ram)
	asleep := e.asleep
	e.asleep = nil
	p.changing.Go(func() { p.load(e, launch, asleep) })
}

func (p *Pool) load(e *entry, launch llamacpp.Launch, asleep engine.Engine) {
	began := time.Now()
	started, err := p.start(launch, asleep)
	var measured demand
	if err == nil && launch.Model.External && started.Info().PID != 0 {
		measured.ram, measured.gpu = external.Measure(started.Info().PID)
	}
	p.update(func() {
		event := timing.Event{Kind: timing.Loaded, Model: e.status.Name, At: time.Now(), Duration: time.Since(began), Reason: e.loadReason()}
		for _, w := range e.waiting {
			w.load, w.reason = event.Duration, event.Reason
		}
		if err != nil {
			event.Kind, event.Detail, e.status.Error = timing.LoadFailed, err.Error(), err.Error()
			p.Sink.Event(event)
			again := p.open.Err() != nil || p.retreatLocked(e)
			if e.end(infer.Failed, event.Reason); !again {
				e.refuse(func(w *waiter) error { return p.loadError(e, w.model.Name, err) })
			}
			return
		}
		info := started.Info()
		event.Layers, event.GPULayers, event.Window, event.Threads = info.Layers, info.GPULayers, info.Window, info.Threads
		event.GPUExpected = len(launch.Build.Devices) > 0
		p.Sink.Event(event)

		e.engine, e.loadTime, e.used, e.measured = started, event.Duration, event.At, measured
		e.status.Starts++
		p.readyLocked(e, launch.Model)
	})
}

func (p *Pool) loadError(e *entry, name string, cause error) error {
	err := infer.Errorf(infer.Internal, "cannot load %s: %v", name, cause)
	if p.unmanaged(e) { // whoever runs it may bring it back
		err.Kind, err.RetryAfter = infer.Interrupted, 5*time.Second
	}
	return err
}

func (p *Pool) readyLocked(e *entry, model catalog.Model) {
	config := runner.Config{Engine: e.engine, Model: model, MaxWindow: e.plan.maxWindow, Cache: p.Cache, Memory: &runner.Memory{}, Log: p.Log}
	if model.External {
		// Now that it has been measured, it counts for what it takes.
		capacity := p.capacityLocked()
		if plan, err := p.plan(e, capacity); err == nil && plan.demand != e.plan.demand {
			e.plan.demand, e.plan.holds = plan.demand, plan.place(capacity)
		}
	} else {
		if setup := e.engine.Info().Setup; e.habits.setup != setup {
			e.habits.setup, e.habits.memory.Speeds = setup, sched.Speeds{}
		}
		config.Memory = &e.habits.memory
	}
	if model.Header.Attention != catalog.FullAttention {
		config.Rewind = sched.ToCheckpoint
	}
	opened := runner.Open(config)
	e.runner = opened
	e.become(infer.Ready, e.loadReason())
	// Even if it must leave again: those who waited for this load get their turn.
	if p.open.Err() == nil {
		e.grant()
	}
	p.changing.Go(func() {
		<-opened.Lost()
		p.update(func() {})
	})
}

// start brings an engine up. The deadline moves whenever it prints something.
func (p *Pool) start(launch llamacpp.Launch, asleep engine.Engine) (engine.Engine, error) {
	model, timeout := launch.Model, p.Settings.LoadTimeout
	settings := p.Settings.Models[model.ExternalKey]
	if settings.URL != "" {
		timeout = reachTimeout
	} else if timeout <= 0 {
		timeout = 1 << 62
	}
	ctx, cancel := context.WithCancelCause(p.open)
	defer cancel(nil)
	deadline := time.AfterFunc(timeout, func() {
		cancel(fmt.Errorf("the engine showed no progress for %v; if it is only slow, raise EVENPACE_LOAD_TIMEOUT", timeout))
	})
	defer deadline.Stop()
	launch.Output = output(func(text []byte) {
		if ctx.Err() == nil {
			deadline.Reset(timeout)
		}
		if p.Settings.Debug {
			for line := range strings.Lines(string(text)) {
				p.Log.Debug(strings.TrimRight(line, "\r\n"), "engine", model.Name)
			}
		}
	})
	if asleep != nil {
		if asleep.(engine.Sleeper).Wake(ctx) == nil {
			return asleep, nil
		}
		asleep.Stop()
	}
	if model.External {
		return external.Start(ctx, model.ExternalKey, settings, launch.Output)
	}
	return llamacpp.Start(ctx, launch)
}

type output func([]byte)

func (o output) Write(text []byte) (int, error) {
	o(text)
	return len(text), nil
}

// stop ends a stay that has no request left: conversations to disk, engine off.
func (p *Pool) stop(e *entry) {
	p.mu.Lock()
	running, stopped, reason, habits := e.runner, e.engine, e.leaving, e.habits
	p.mu.Unlock()

	began := time.Now()
	loss := running.Loss()
	running.Close()
	asleep := p.sleep(stopped, reason)
	if !asleep {
		stopped.Stop()
	}
	event := timing.Event{Kind: timing.Stopped, Model: e.status.Name, At: time.Now(), Duration: time.Since(began), Reason: reason}
	if loss != nil {
		event.Kind, event.At, event.Detail, event.Duration = timing.Crashed, loss.At, loss.Error(), loss.Silence
		if loss.Silence > 0 {
			event.Kind = timing.Stalled
		}
	}
	p.Sink.Event(event)

	p.update(func() {
		if habits != nil {
			if err := habits.write(p.Settings.Home); err != nil {
				p.Log.Warn("the launch plan could not be saved", "model", e.status.Name, "error", err)
			}
		}
		if asleep {
			e.asleep = stopped
		}
		// An engine that died without having served would only die again.
		e.reload = e.reload || loss != nil && e.served && !p.unmanaged(e)
		if !e.reload && len(e.waiting) == 0 {
			e.keepAlive, e.ceiling = nil, 0
		}
		e.lastStop = reason
		e.end(infer.Standby, reason)
	})
}

// sleep puts an engine that can sleep into standby without ending it.
func (p *Pool) sleep(stopped engine.Engine, reason timing.Reason) bool {
	sleeper, can := stopped.(engine.Sleeper)
	if !can || reason != timing.Idle && reason != timing.Evicted && reason != timing.Requested {
		return false
	}
	ctx, cancel := context.WithTimeout(p.open, 2*time.Minute)
	defer cancel()
	return sleeper.Sleep(ctx) == nil
}

func (e *entry) end(state infer.State, reason timing.Reason) {
	e.become(state, reason)
	e.engine, e.runner, e.plan, e.leaving, e.stopping = nil, nil, plan{}, "", false
	e.status.SharedWith = nil
	close(e.gone)
}
