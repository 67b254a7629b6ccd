package logread

import (
	"time"

	"github.com/evenpace/evenpace/internal/observe/timing"
)

// janPhrases cover Jan's three engines: Nitro and Cortex, which hold an early
// copy of llama-server, and llama-server itself.
var janPhrases = []phrase{
	{text: "[NITRO]::", server: timing.Jan, stamp: janStamp},
	{text: "[CORTEX]::", server: timing.Jan, stamp: janStamp},
	{text: "llama_client_slot", server: timing.Jan},
	{text: "llama_server_context.cc", server: timing.Jan},
	{text: "tauri_plugin_llamacpp", server: timing.Jan},
	{text: `llama_model_path":"`, apply: func(s *session, h *hit) {
		s.serverRestarted()
		s.beginLoad(modelName(h.after(maxWord)), h)
	}},
	{text: "Load model success", apply: func(s *session, h *hit) {
		// The engine warms up with a prompt of its own, which has ended the load.
		e := s.engineOf(h)
		if t := e.latest; t != nil && t.id == 0 {
			t.warmUp = true
		}
	}},
	{text: "processing [task id: %d]", server: timing.Jan, apply: (*session).janLaunch},
	{text: "released (%d tokens in cache)", apply: func(s *session, h *hit) {
		if t := s.engineOf(h).latest; t != nil && t.PromptTokens == 0 {
			t.PromptTokens = h.int(0) - t.AnswerTokens - 1
		}
	}},
	{text: "send stream with transfer-encoding chunked", apply: (*session).janRequest},
	{text: "sent the non stream", apply: (*session).janRequest},
	{text: "Connection closed or buffer is null", server: timing.Jan, apply: func(s *session, _ *hit) { s.jan.closed = true }},
	{text: "slot unavailable", apply: func(s *session, h *hit) {
		if s.jan.waiting {
			s.event(timing.TurnedAway, h)
		}
	}},
}

// jan tells the tasks that a client asked for from those that Nitro runs
// again by itself once the connection has closed.
type jan struct {
	closed  bool // and no request has come since
	waiting bool // a request has come and has no task yet
}

func janStamp(h *hit) time.Time {
	const shape = "0000-00-00T00:00:00.000Z "
	n, ok := matchDigits(h.before(len(shape)), shape[:len(shape)-2])
	if !ok {
		return time.Time{}
	}
	return date(n[0], n[1], n[2], n[3], n[4], n[5])
}

func (s *session) janRequest(*hit) { s.jan = jan{waiting: true} }

func (s *session) janLaunch(h *hit) {
	e := s.engineOf(h)
	previous := e.latest
	t := s.launch(e, h.int(0), h)
	if s.jan.closed && previous != nil {
		t.repeats = previous.read
	}
	s.jan = jan{}
}
