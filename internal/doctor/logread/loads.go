package logread

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/evenpace/evenpace/internal/observe/timing"
)

const (
	defaultKeepAlive = 5 * time.Minute
	// A model that is loaded again sooner than this was not unloaded for idling.
	shortestIdle = 30 * time.Second
	maxModels    = 512
)

// loads follows the models of one server, to tell why each was loaded.
type loads struct {
	pending   *load // has begun, and has served nothing yet
	last      *load // the latest that was finished
	models    map[string]*model
	recent    []*model // in order of loading, the latest last
	names     map[string]string
	count     int
	boot      int
	keepAlive time.Duration
	// managed is set where the server loads and unloads models by itself.
	// Elsewhere each load is a person starting the program.
	managed bool
}

// model is what is remembered of a model between its loads.
type model struct {
	name, setup        string
	run                int // the count of loads at its last
	options            options
	embeds             bool
	served             bool // since its last load
	lastUsed           time.Time
	displaced          bool          // another model has been loaded since it was used
	ended              timing.Reason // where the log says why its engine stopped
	wholeInVRAM        int64         // free GPU memory when it last fitted whole
	began              time.Time
	ready              time.Time
	lastTask, nextTask int         // the number of its engine's latest task, and a guess at the next
	ends               []time.Time // of its latest requests
}

// options are those that make Ollama load a model again. Zero is unknown.
type options struct {
	window, slots, batch int
	threads, layers      count // as requested, and not as they fitted
}

type count int

// Special values of a count. Zero cannot serve, since it means unknown.
const (
	automatic count = -1
	none      count = -2
)

func (c count) String() string {
	if c == automatic {
		return "automatic"
	}
	return strconv.Itoa(max(0, int(c)))
}

// load is a load in progress.
type load struct {
	timing.Event
	options
	placement
	began     time.Time
	ready     bool
	implicit  bool // no line showed its start
	confirmed bool // by llama-swap
}

func (s *session) beginLoad(name string, h *hit) *load {
	s.finishLoad()
	s.finishVRAMWait(h.at)
	l := &load{Event: eventAt(timing.Loaded, h), began: h.at}
	l.Model = name
	s.loads.pending = l
	return l
}

// loading is the load that a line of the engine belongs to.
func (s *session) loading(h *hit) *load {
	if s.loads.pending == nil {
		s.beginLoad("", h).implicit = true
	}
	return s.loads.pending
}

func (l *load) becomeReady(h *hit, took time.Duration) {
	l.ready = true
	l.Duration = took
	l.Logged.Ready = h.quote()
	if dated(h.at) {
		l.At = h.at
		l.began = h.at.Add(-took)
	}
}

// abandonLoad ends the pending load without an engine.
func (s *session) abandonLoad(kind timing.Kind, h *hit, detail string) {
	e := eventAt(kind, h)
	e.Detail = detail
	if l := s.loads.pending; l != nil && !l.ready {
		s.loads.pending = nil
		e.Model = l.Model
		if !l.began.IsZero() && h.at.After(l.began) {
			e.Duration = h.at.Sub(l.began)
		}
		s.loads.model(l.Model).ended = timing.FirstUse
		s.loads.last = l
	}
	s.log.addEvent(e)
}

func (s *session) finishLoad() {
	l := s.loads.pending
	if l == nil {
		return
	}
	s.loads.pending = nil
	s.loads.last = l
	s.loads.count++
	s.machine.place(l)
	m := s.loads.model(l.Model)
	l.Reason, l.Detail = s.loads.reason(m, l, s.access.requests > 0)
	l.Window = l.window
	l.Threads = cmp.Or(l.Threads, max(0, int(l.threads)))
	l.Logged.EarlierVRAM = m.wholeInVRAM
	if l.Layers > 0 && l.GPULayers == l.Layers {
		m.wholeInVRAM = l.Logged.FreeVRAM
	}
	s.log.addEvent(l.Event)

	for _, other := range s.loads.recent {
		other.displaced = true
	}
	*m = model{
		name: m.name, embeds: m.embeds, wholeInVRAM: m.wholeInVRAM,
		run: s.loads.count, lastTask: noTask, options: l.options, began: l.began, ready: l.At, lastUsed: l.At,
		setup: fmt.Sprintf("boot %d, %d layers on the GPU, %d threads", s.loads.boot, l.GPULayers, l.Threads),
	}
	if !s.loads.managed || l.Model == "" { // anything may have changed
		m.setup = fmt.Sprint("load ", m.run)
	}
	const mostResident = 8
	recent := slices.DeleteFunc(s.loads.recent, func(other *model) bool { return other == m })
	s.loads.recent = append(slices.Delete(recent, 0, max(0, len(recent)-mostResident)), m)
}

// reason tells why a model had to be loaded. sawRequests is false for an
// excerpt without requests, in which a pause between loads may have been busy.
func (all *loads) reason(m *model, l *load, sawRequests bool) (timing.Reason, string) {
	if m.run == 0 || !all.managed || l.implicit {
		return timing.FirstUse, ""
	}
	if m.ended != "" {
		return m.ended, ""
	}
	var idle time.Duration
	if dated(m.lastUsed) && dated(l.began) {
		idle = l.began.Sub(m.lastUsed)
	}
	expired := idle > 0 && idle >= all.keepAlive-2*time.Second
	switch changes := l.changesFrom(m.options); {
	case changes != "" && (!expired || !sawRequests):
		return timing.Reconfigured, changes
	case expired:
		return timing.Idle, ""
	case m.displaced:
		return timing.Evicted, ""
	case idle >= shortestIdle: // a client's own keep_alive
		return timing.Idle, ""
	}
	return timing.Requested, ""
}

// changesFrom names the options that differ, as a request spells them.
func (o options) changesFrom(old options) string {
	var changes []string
	changes = appendChange(changes, "num_ctx", old.window, o.window)
	changes = appendChange(changes, "num_gpu", old.layers, o.layers)
	changes = appendChange(changes, "num_thread", old.threads, o.threads)
	changes = appendChange(changes, "num_batch", old.batch, o.batch)
	return strings.Join(changes, ", ")
}

func appendChange[T comparable](changes []string, name string, from, to T) []string {
	var unknown T
	if from == to || from == unknown || to == unknown {
		return changes
	}
	return append(changes, fmt.Sprintf("%s %v → %v", name, from, to))
}

// serverRestarted forgets what was loaded, for a server that has started anew.
func (s *session) serverRestarted() {
	s.finishLoad()
	s.stopEngines()
	s.loads.boot++
	s.loads.models = nil
	s.loads.recent = nil
	s.loads.last = nil
}

func (all *loads) model(name string) *model {
	if all.models[name] == nil {
		if all.models == nil || len(all.models) >= maxModels {
			all.models = map[string]*model{}
		}
		all.models[name] = &model{name: name}
	}
	return all.models[name]
}

// current is the model loaded last, or a nameless one where the log shows no load.
func (all *loads) current() *model {
	if len(all.recent) == 0 {
		all.recent = append(all.recent, all.model(""))
	}
	return all.recent[len(all.recent)-1]
}

func (all *loads) currentName() string {
	if all.pending != nil {
		return all.pending.Model
	}
	for _, m := range slices.Backward(all.recent) {
		if !m.embeds {
			return m.name
		}
	}
	return all.current().name
}

// name gives a model that is known by its digest the name in its file.
func (all *loads) name(digest, name string) {
	if all.names == nil {
		all.names = map[string]string{}
	}
	if name != "" && len(all.names) < maxModels {
		all.names[digest] = name + " (" + digest + ")"
	}
}

func (all *loads) rename(history *timing.History) {
	for _, records := range [][]timing.Record{history.Records, history.Access} {
		for i := range records {
			records[i].Model = cmp.Or(all.names[records[i].Model], records[i].Model)
		}
	}
	for i, e := range history.Events {
		history.Events[i].Model = cmp.Or(all.names[e.Model], e.Model)
	}
}
