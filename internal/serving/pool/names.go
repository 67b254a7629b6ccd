package pool

import (
	"fmt"
	"slices"

	"github.com/evenpace/evenpace/internal/engine"
	"github.com/evenpace/evenpace/internal/infer"
	"github.com/evenpace/evenpace/internal/models/catalog"
	"github.com/evenpace/evenpace/internal/observe/timing"
)

// entryLocked returns the entry that serves exactly these weights, adding one if
// need be. An answer stays on the weights that began it, so when a name is
// replaced, its old and new weights are two models for as long as both are in use.
func (p *Pool) entryLocked(need Need, launcher engine.Launcher) *entry {
	model := need.Model
	if e := p.findLocked(model); e != nil {
		return e
	}
	current := p.entries[model.Name]
	switch {
	case current == nil:
		return p.addLocked(model.Name, model, launcher)
	case need.Resumed: // so it is this request that has the old weights
		e := p.addLocked(replacedName(model), model, launcher)
		e.replaced = true
		return e
	case !current.inUse():
		current.leave(timing.Changed)
		current.model = model
		current.launcher = launcher
		current.growTo = 0
		return current
	}
	e := p.addLocked(model.Name, model, launcher)
	e.status.History = slices.Concat(current.status.History, e.status.History)
	e.status.Starts = current.status.Starts
	e.lastStop = timing.Changed

	current.replaced = true
	current.status.Name = replacedName(current.model)
	p.entries[current.status.Name] = current
	return e
}

func replacedName(model catalog.Model) string {
	return fmt.Sprintf("%s@%.12s", model.Name, model.EngineKey())
}

func (p *Pool) addLocked(name string, model catalog.Model, launcher engine.Launcher) *entry {
	e := &entry{model: model, launcher: launcher, status: infer.ModelStatus{Name: name}}
	e.become(infer.Cold, "")
	p.entries[name] = e
	return e
}

// findLocked returns an entry for these weights, or nil. A model that only gives
// resident weights another system prompt, template or parameters runs on their
// engine. A plain copy gets its own.
func (p *Pool) findLocked(model catalog.Model) *entry {
	own := p.entries[model.Name]
	if own == nil || own.model.EngineKey() != model.EngineKey() {
		own = p.entries[replacedName(model)]
	}
	if own != nil && own.resident() {
		return own
	}
	for _, e := range p.entries {
		derived := e.model.EngineKey() == model.EngineKey() && e.model.Digest != model.Digest
		if derived && e.staysResident() {
			return e
		}
	}
	return own
}

func (e *entry) inUse() bool {
	loading := e.resident() && e.runner == nil
	return e.leases > 0 || len(e.waiting) > 0 || loading
}

// staysResident reports whether these weights are in memory, and will be again
// if their engine is about to be replaced.
func (e *entry) staysResident() bool {
	comesBack := e.leaving == timing.Crash || e.leaving == timing.Stall || e.reload || len(e.waiting) > 0
	return e.resident() && (e.leaving == "" || comesBack)
}
