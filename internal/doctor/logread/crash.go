package logread

import (
	"bytes"
	"cmp"

	"github.com/evenpace/evenpace/internal/observe/timing"
)

// crashPhrases are what llama.cpp prints as it dies, and what the system logs about that.
var crashPhrases = []phrase{
	{text: "GGML_ASSERT(", apply: crashed("an assertion failed")},
	{text: "GGML_ASSERT: ", apply: crashed("an assertion failed")},
	{text: "CUDA error: out of memory", apply: crashed(outOfVRAM)},
	{text: "ROCm error: out of memory", apply: crashed(outOfVRAM)},
	{text: "CUDA error: ", apply: crashed("a CUDA call failed")},
	{text: "ROCm error: ", apply: crashed("a ROCm call failed")},
	{text: "vk::DeviceLostError", apply: crashed("the GPU was lost")},
	{text: "SIGSEGV: segmentation violation", apply: crashed("a segmentation fault")},
	{text: "Segmentation fault", apply: crashed("a segmentation fault")},
	{text: "terminate called after throwing", apply: crashed("an uncaught exception")},
	{text: "cudaMalloc failed: out of memory", apply: func(s *session, _ *hit) {
		// Ollama tries again with fewer layers, so this matters only if the load fails.
		if l := s.loads.pending; l != nil {
			l.Detail = outOfVRAM
		}
	}},
	{text: "memory: Killed process %d (%w", system: true, apply: func(s *session, h *hit) {
		name := bytes.ToLower(h.word(1))
		if bytes.Contains(name, []byte("llama")) || bytes.Contains(name, []byte("vllm")) {
			crashed(outOfRAM)(s, h)
		}
	}},
	{text: "Main process exited, code=dumped", system: true, apply: unitEnded("")},
	{text: "Failed with result 'oom-kill'", system: true, apply: unitEnded(outOfRAM)},
}

const (
	outOfVRAM = "it ran out of GPU memory"
	outOfRAM  = "the system killed it for want of memory"
)

func crashed(detail string) func(*session, *hit) {
	return func(s *session, h *hit) {
		if s.vllm.seen && s.server == "" {
			s.vllm.crash(h, detail)
		} else if s.server != "" {
			s.crash(h, detail)
		}
	}
}

// unitEnded is for systemd's lines, which count if they name the server's unit.
func unitEnded(detail string) func(*session, *hit) {
	return func(s *session, h *hit) {
		before := h.before(60)
		unit := before[bytes.LastIndexByte(before, '\n')+1:]
		if bytes.Contains(unit, []byte("llama")) || bytes.Contains(unit, []byte("vllm")) ||
			s.service != "" && bytes.Contains(unit, []byte(s.service+".service")) {
			crashed(detail)(s, h)
		}
	}
}

// crash records an engine's death once, though many lines report it.
func (s *session) crash(h *hit, detail string) {
	if l := s.loads.pending; l != nil && !l.ready && !l.implicit {
		s.abandonLoad(timing.LoadFailed, h, cmp.Or(l.Detail, detail))
		return
	}
	s.finishLoad()
	m := s.loads.current()
	if last := s.loads.last; m.ended == timing.Crash || last != nil && s.loads.model(last.Model).ended == timing.FirstUse {
		return
	}
	m.ended = timing.Crash
	s.event(timing.Crashed, h, func(e *timing.Event) {
		e.At = s.now
		e.Detail = detail
	})
	s.stopEngines()
}
