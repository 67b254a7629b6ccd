package logread

import (
	"slices"
	"time"

	"github.com/evenpace/evenpace/internal/host"
	"github.com/evenpace/evenpace/internal/observe/timing"
)

// maxSessions bounds the services that are told apart. More share the last.
const maxSessions = 32

// sessions holds the state of each service in a log.
type sessions struct {
	all    []*session
	latest *session // the last to be written to
	server *session // and the last of those that is known to be a model server
	limit  int
}

func newSessions() *sessions { return &sessions{limit: maxKept} }

func (all *sessions) dispatch(h *hit) {
	s := all.server
	if !h.phrase.system {
		s = all.named(h.service)
	}
	if s == nil {
		return
	}
	s.recognize(h.phrase.server)
	if s.server != "" || s.vllm.seen {
		all.server = s
	}
	if dated(h.at) && h.phrase.server != timing.VLLM {
		s.now = h.at
	}
	if h.phrase.apply != nil {
		h.phrase.apply(s, h)
	}
}

// layers lists the servers built on llama.cpp from the inside out. Each passes
// on what those before it print, so the outermost that shows names the log.
var layers = []timing.Server{timing.LlamaServer, timing.LlamaCppPython, timing.Ollama, timing.Jan, timing.LlamaSwap}

func (s *session) recognize(server timing.Server) {
	switch server {
	case "", s.server:
	case timing.VLLM:
		s.vllm.seen = true
	default:
		if slices.Index(layers, server) > slices.Index(layers, s.server) {
			s.server = server
		}
		s.loads.managed = s.loads.managed || server == timing.Ollama || server == timing.LlamaSwap
	}
}

func (all *sessions) named(service string) *session {
	if all.latest != nil && all.latest.service == service {
		return all.latest
	}
	at := slices.IndexFunc(all.all, func(s *session) bool { return s.service == service })
	switch {
	case at >= 0:
	case len(all.all) == 1 && all.all[0].service == "": // the first line had lost its prefix
		at = 0
		all.all[0].service = service
	case len(all.all) == maxSessions:
		at = maxSessions - 1
	default:
		at = len(all.all)
		all.all = append(all.all, newSession(service, &all.limit))
		all.limit = maxKept / len(all.all)
	}
	all.latest = all.all[at]
	return all.latest
}

func (all *sessions) finish() (histories []timing.History, devices []host.GPU) {
	for _, s := range all.all {
		// Other programs print gin's lines too, so those alone make an Ollama
		// only where there is no better candidate.
		if s.server == "" && s.access.ollamaRoutes && all.server == nil {
			s.server = timing.Ollama
		}
		if s.server != "" {
			histories = append(histories, s.finish())
		}
		if s.vllm.seen {
			histories = append(histories, s.vllm.finish(s.uvicorn))
		}
		devices = append(devices, s.machine.devices...)
	}
	return histories, devices
}

// session is the state of one service. The servers built on llama.cpp share
// most of it, since they share most of their lines.
type session struct {
	service string
	server  timing.Server
	log     recorder
	now     time.Time // of the last dated entry

	machine machine
	loads   loads
	engines engines
	access  accessLog
	uvicorn uvicornLog
	polls   polls
	ollama  ollama
	jan     jan
	vllm    vllm
}

func newSession(service string, limit *int) *session {
	s := &session{service: service}
	s.log.limit = limit
	s.vllm.log.limit = limit
	s.loads.keepAlive = defaultKeepAlive
	return s
}

// event records what a hit shows about the model in use.
func (s *session) event(kind timing.Kind, h *hit, change ...func(*timing.Event)) {
	e := eventAt(kind, h)
	e.Model = s.loads.currentName()
	for _, change := range change {
		change(&e)
	}
	s.log.addEvent(e)
}

// marksEvent returns the apply function of a phrase that only marks an event.
func marksEvent(kind timing.Kind) func(*session, *hit) {
	return func(s *session, h *hit) { s.event(kind, h) }
}

func (s *session) finish() timing.History {
	s.finishLoad()
	s.finishVRAMWait(time.Time{})
	s.stopEngines()
	if s.server == timing.LlamaCppPython {
		s.polls = s.uvicorn.polls
		s.engines.served = s.uvicorn.requests
	}
	history := s.log.history(s.server, s.polls)
	history.Requests = s.access.requests
	if history.Requests == 0 {
		history.Requests = max(s.engines.requests, s.engines.served)
	}
	s.loads.rename(&history)
	return history
}
