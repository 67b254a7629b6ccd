package pool

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/evenpace/evenpace/internal/engine"
	"github.com/evenpace/evenpace/internal/host"
	"github.com/evenpace/evenpace/internal/infer"
	"github.com/evenpace/evenpace/internal/models/catalog"
	"github.com/evenpace/evenpace/internal/observe/timing"
	"github.com/evenpace/evenpace/internal/serving/runner"
	"github.com/evenpace/evenpace/internal/serving/sched"
)

// reachTimeout is how long an unmanaged engine gets to answer: it should be up already.
const reachTimeout = 10 * time.Second

// beginLoadLocked makes a model resident. The load is the pool's, so it
// finishes even if everyone who asked for it leaves.
func (p *Pool) beginLoadLocked(e *entry, proposed proposal) {
	plan := proposed.plan
	state := infer.Loading
	if e.status.State == infer.Standby {
		state = infer.Resuming
	}
	e.become(state, e.loadReason())
	e.residency = residency{plan: plan, placed: proposed.placed, ended: make(chan struct{})}
	e.reload = false
	e.status.Error = ""

	spec := engine.Spec{
		Shape: plan.Shape, Threads: cmp.Or(e.threads, p.Settings.Threads),
		Margins: p.machineLocked().Margins(proposed.placed, proposed.room), ProjectorOnCPU: plan.ProjectorOnCPU || e.retreat.gpuStep > 0,
	}
	if proposed.placed.VRAM() > 0 {
		p.gpus.outdate()
	}
	name, launcher, asleep := e.status.Name, e.launcher, e.asleep
	e.asleep = nil
	e.asleepRAM = 0
	p.background.Go(func() {
		began := time.Now()
		started, err := p.startEngine(name, launcher, spec, asleep)
		p.update(func() { p.endLoadLocked(e, started, err, time.Since(began)) })
	})
}

// startEngine wakes an engine or starts one. Its deadline moves whenever it prints something.
func (p *Pool) startEngine(name string, launcher engine.Launcher, spec engine.Spec, asleep engine.Engine) (engine.Engine, error) {
	timeout := p.Settings.LoadTimeout
	if launcher.Needs().Unmanaged {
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

	if asleep != nil {
		if asleep.(engine.Sleeper).Wake(ctx) == nil {
			return asleep, nil
		}
		asleep.Stop()
	}
	if spec.Threads == 0 {
		spec.Threads = host.Threads()
	}
	spec.Output = writerFunc(func(text []byte) {
		if ctx.Err() == nil {
			deadline.Reset(timeout)
		}
		if p.Settings.Debug {
			for line := range strings.Lines(string(text)) {
				p.Log.Debug(strings.TrimRight(line, "\r\n"), "engine", name)
			}
		}
	})
	return launcher.Start(ctx, spec)
}

type writerFunc func([]byte)

func (write writerFunc) Write(text []byte) (int, error) {
	write(text)
	return len(text), nil
}

func (p *Pool) endLoadLocked(e *entry, started engine.Engine, err error, took time.Duration) {
	event := timing.Event{Kind: timing.Loaded, Model: e.status.Name, At: time.Now(), Duration: took, Reason: e.loadReason()}
	p.gpus.outdate()
	for _, w := range e.waiting {
		w.load += took
		w.loadReason = event.Reason
	}
	if err != nil {
		event.Kind = timing.LoadFailed
		event.Detail = err.Error()
		p.Sink.Event(event)
		p.failLoadLocked(e, err)
		return
	}
	info := started.Info()
	event.Layers, event.GPULayers = info.Layers, info.GPULayers
	event.Window = info.Window
	event.Threads = info.Threads
	event.GPUShare = info.GPUShare
	event.GPUExpected = p.machineLocked().ExpectsGPU(e.model) && !e.launcher.Needs().SelfSized
	p.Sink.Event(event)

	e.engine = started
	e.loadTime = took
	e.lastUsed = event.At
	e.status.Starts++
	e.growTo = 0
	for _, warning := range info.Warnings {
		p.Log.Warn(warning, "model", e.status.Name)
	}
	p.accountLocked(e)
	p.openRunnerLocked(e)
}

func (p *Pool) failLoadLocked(e *entry, cause error) {
	others, _ := p.residentsLocked(e)
	othersResident := slices.ContainsFunc(others, (*entry).resident)
	// Requests stay in the queue for another try, or to be told that the server is stopping.
	keepWaiting := p.open.Err() != nil || e.retreat.next(e.plan, errors.Is(cause, engine.ErrOutOfMemory), othersResident)
	e.status.Error = cause.Error()
	e.endResidency(infer.Failed, e.loadReason())
	if keepWaiting {
		return
	}
	e.refuse(func(asked catalog.Model) error {
		err := infer.Errorf(infer.Internal, "cannot load %s: %v", asked.Name, cause)
		if e.unmanaged() { // whoever runs it may bring it back
			err.Kind = infer.Interrupted
			err.RetryAfter = 5 * time.Second
		}
		return err
	})
}

func (p *Pool) openRunnerLocked(e *entry) {
	if setup := e.engine.Info().Setup; e.saved.setup != setup {
		e.saved.setup = setup
		e.saved.history.Speeds = sched.Speeds{}
	}
	opened := runner.Open(runner.Config{
		Engine: e.engine, Model: e.model, MaxWindow: e.plan.MaxWindow, WindowSetting: cmp.Or(e.model.Settings.MaxContextLength, p.Settings.MaxContextLength),
		Cache: p.Cache, History: &e.saved.history, Log: p.Log,
	})
	e.runner = opened
	_, slotted := e.engine.(engine.Slotted)
	if slotted && !e.engine.Info().ContinuesChats && e.status.Starts == 1 && e.model.Can(catalog.Completion) {
		p.Log.Warn("this engine build cannot pause an answer with tools, thinking or a format, so others may wait for one; "+
			"`evenpace engine install` gets a newer build", "model", e.status.Name)
	}
	e.become(infer.Ready, e.loadReason())
	// Even if it must leave again: a request that only asked for the load has its answer.
	if p.open.Err() == nil {
		e.grant()
	}
	p.background.Go(func() {
		<-opened.Lost()
		p.reconcile()
	})
}
