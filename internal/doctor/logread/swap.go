package logread

import (
	"bytes"
	"fmt"

	"github.com/evenpace/evenpace/internal/observe/timing"
)

// swapPhrases are llama-swap's own, but for its access lines.
var swapPhrases = []phrase{
	{text: "llama-swap listening on", server: timing.LlamaSwap, apply: func(s *session, _ *hit) { s.serverRestarted() }},
	{text: "Health check passed on", server: timing.LlamaSwap, apply: func(s *session, h *hit) {
		// The engine's own lines are there only if llama-swap was told to pass them on.
		if l := s.loads.pending; l == nil || l.confirmed {
			s.beginLoad("", h)
		}
		l := s.loads.pending
		l.Model = swapModel(h)
		l.ready = true
		l.confirmed = true
		l.implicit = false
	}},
	{text: "Unloading model, TTL of %d", server: timing.LlamaSwap, apply: func(s *session, h *hit) {
		s.finishLoad()
		s.loads.model(swapModel(h)).ended = timing.Idle
	}},
	{text: "health check timed out after", apply: func(s *session, h *hit) {
		if s.server == timing.LlamaSwap {
			s.abandonLoad(timing.LoadAborted, h, "it took longer than healthCheckTimeout")
		}
	}},
	// Being killed is not here, as that is how llama-swap ends an engine that is slow to stop.
	{text: "ExitError >> exit status %d", server: timing.LlamaSwap, apply: crashed("")},
	{text: "ExitError >> signal: aborted", server: timing.LlamaSwap, apply: crashed("it aborted")},
	{text: "ExitError >> signal: segmentation fault", server: timing.LlamaSwap, apply: crashed("a segmentation fault")},
}

// swapModel is the name in the "<name> " before a hit.
func swapModel(h *hit) string {
	before := h.before(100)
	return safeName(bytes.TrimRight(before[bytes.LastIndexByte(before, '<')+1:], "> \n"))
}

// swapTailLength measures the `"curl/8" 2.5s` that ends an access line.
func swapTailLength(text []byte) int {
	text = text[:min(len(text), 300)]
	_, agent, opened := bytes.Cut(text, []byte(`"`))
	_, rest, closed := bytes.Cut(agent, []byte(`"`))
	if !opened || !closed || len(text)-len(agent) > 3 {
		return 0
	}
	return wordEnd(text, gapEnd(text, len(text)-len(rest)))
}

func (s *session) swapLine(h *hit) {
	tail := h.text[h.captures[1].end:h.end]
	last := tail[bytes.LastIndexAny(tail, " \n\"")+1:]
	took, timed := goDuration(last)
	if !timed || !bytes.HasSuffix(last, []byte("s")) {
		return // the line of some proxy
	}
	path, route := requestBefore(h)
	if route == nil {
		s.polls.add(h, path)
		return
	}
	s.recognize(timing.LlamaSwap)
	r := timing.Record{Total: took}
	r.Logged.Line = h.line
	r.Logged.Text = fmt.Sprintf(`"POST %s HTTP/1.1" %d … %v`, route.path, h.int(0), took)
	s.served(&r, route, h.int(0))
}
