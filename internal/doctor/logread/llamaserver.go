package logread

import (
	"bytes"
	"time"

	"github.com/evenpace/evenpace/internal/observe/timing"
)

// llamaServerPhrases cover llama-server from 2024 on. Ollama from 0.30,
// llama-swap and Jan pass them through.
var llamaServerPhrases = []phrase{
	{text: "prompt eval time = %d ms / %d tokens", server: timing.LlamaServer, stamp: uptimeStamp, apply: (*session).promptTimed},
	{text: "eval time = %d ms / %d %w", server: timing.LlamaServer, stamp: uptimeStamp, measured: true, apply: (*session).answerTimed},
	{text: "print_timing: id %d | task %d", apply: func(s *session, h *hit) { s.engineOf(h).timed = h.int(1) }},
	{text: "draft acceptance", apply: func(s *session, h *hit) {
		if t := s.engineOf(h).latest; t != nil {
			t.Speculative = true
		}
	}},

	slotPhrase("processing task", func(s *session, h *hit, id int) { s.launch(s.engineOf(h), id, h) }),
	{text: `slot is processing task" `, apply: func(s *session, h *hit) { s.launch(s.engineOf(h), trailingTask(h), h) }},
	{text: "sim_best = %d", apply: func(s *session, h *hit) { s.engineOf(h).similarity = h.float(0) }},
	{text: "prompt cache update took %d ms", apply: func(s *session, h *hit) { s.engineOf(h).saving = duration(h.float(0) / 1e3) }},
	taskPhrase("n_ctx_slot = %d, n_keep = %d, %w = %d", func(t *task, h *hit) { t.PromptTokens = h.int(3) }),
	taskPhrase("n_past = %d, slot.prompt.tokens.size()", func(t *task, h *hit) { t.common = h.int(0) }),
	taskPhrase("forcing full prompt re-processing", func(t *task, _ *hit) { t.Miss = timing.MissNoRewind }),
	taskPhrase("n_decoded = %d, tg =", func(t *task, h *hit) {
		t.generated = h.int(0)
		t.progress = h.line
	}),
	slotPhrase("stop processing: %w = %d, truncated = %d", func(s *session, h *hit, id int) {
		s.release(s.engineOf(h), id, h.int(1), h)
	}),
	{text: `slot released" `, apply: func(s *session, h *hit) {
		s.release(s.engineOf(h), trailingTask(h), pastField.intIn(h.after(maxSkip)), h)
	}},
	{text: "cancel task, id_task = %d", server: timing.LlamaServer, stamp: uptimeStamp, apply: func(s *session, h *hit) {
		if t := s.engineOf(h).task(h.int(0)); t != nil && !t.done {
			t.Outcome = timing.Cancelled
			t.left = h.at
			t.Logged.Line = h.line
			t.Logged.Text = h.excerpt()
		}
	}},

	{text: "slot context shift", apply: func(s *session, h *hit) {
		if t := s.engineOf(h).task(leadingTask(h)); t != nil {
			t.Logged.Shifts++
			if t.Outcome == "" {
				t.Logged.Line = h.line
				t.Logged.Text = h.excerpt()
			}
		}
		s.event(timing.ContextShift, h)
	}},
	{text: "input truncated, n_ctx = %d", apply: func(s *session, h *hit) {
		s.event(timing.PromptCut, h, func(e *timing.Event) { e.Logged.Limit = h.int(0) })
	}},
	{text: "request (%d tokens) exceeds the available context size (%d tokens)", apply: (*session).tooLong},
	{text: "request exceeds the available context size", apply: marksEvent(timing.TooLong)},
	{text: "failed to find free space in the KV cache", server: timing.LlamaServer, apply: marksEvent(timing.KVFull)},
	{text: "purging slot %d with %d tokens", apply: marksEvent(timing.KVFull)},

	{text: "load_model: loading model", server: timing.LlamaServer, stamp: uptimeStamp, measured: true, apply: (*session).serverLoad},
	{text: "n_slots = %d", apply: func(s *session, h *hit) {
		if l := s.loads.pending; l != nil && l.slots == 0 {
			l.slots = h.int(0)
		}
	}},
	{text: "model loaded", stamp: uptimeStamp, apply: (*session).serverReady},
	{text: "exiting due to model loading error", apply: crashed("the model could not be loaded")},
	{text: "server is exiting sleeping state", server: timing.LlamaServer, apply: func(s *session, _ *hit) {
		s.finishLoad()
		s.loads.managed = true
		s.loads.current().ended = timing.Idle
		s.engines.waking = true
	}},
	{text: "spawning server instance with name=%w on port %d", server: timing.LlamaServer, stamp: uptimeStamp, apply: func(s *session, h *hit) {
		s.loads.managed = true
		s.engines.routed = true
		s.beginLoad(safeName(h.word(0)), h).began = time.Time{} // the child has a clock of its own
	}},
	{text: "removing LRU name=%w", server: timing.LlamaServer, apply: func(s *session, h *hit) {
		s.finishLoad()
		s.loads.model(safeName(h.word(0))).ended = timing.Evicted
	}},
}

var (
	taskField = compile(`id_task=%d`)
	taskKey   = compile(`id_task":%d`)
	pastField = compile(`n_past=%d`)
)

// slotPhrase is a phrase that follows "id  0 | task 7 | ".
func slotPhrase(text string, apply func(s *session, h *hit, id int)) phrase {
	return phrase{text: text, stamp: uptimeStamp, apply: func(s *session, h *hit) {
		if id := leadingTask(h); id >= 0 {
			s.recognize(timing.LlamaServer)
			apply(s, h, id)
		}
	}}
}

// taskPhrase is a slotPhrase that says something of a task under way.
func taskPhrase(text string, apply func(*task, *hit)) phrase {
	return phrase{text: text, apply: func(s *session, h *hit) {
		if t := s.engineOf(h).task(leadingTask(h)); t != nil {
			apply(t, h)
		}
	}}
}

// leadingTask is the number after the last "task" before a hit, or -1.
func leadingTask(h *hit) int {
	before := h.before(48)
	at := bytes.LastIndex(before, []byte("task"))
	if at < 0 {
		return -1
	}
	start := gapEnd(before, at+len("task"))
	end := digitsEnd(before, start)
	if end == start || end-start > 9 {
		return -1
	}
	return int(parseNumber(before[start:end]))
}

// trailingTask is the task that the builds of 2024 name after the message, or -1.
func trailingTask(h *hit) int {
	after := h.after(maxSkip)
	if !bytes.Contains(after, []byte("id_task")) {
		return -1
	}
	return max(taskField.intIn(after), taskKey.intIn(after))
}

func (s *session) tooLong(h *hit) {
	s.event(timing.TooLong, h, func(e *timing.Event) {
		e.Logged.Tokens = h.int(0)
		e.Logged.Limit = h.int(1)
	})
}

func (s *session) serverLoad(h *hit) {
	l := s.loads.pending
	switch {
	case l != nil && !l.ready && !l.implicit && (s.server == timing.Ollama || s.engines.routed):
		// The outer server has announced this load.
		if l.began.IsZero() {
			l.began = h.at
		}
	default:
		if (s.server == timing.LlamaServer || s.server == timing.Jan) && !s.engines.waking && !s.engines.routed {
			s.serverRestarted()
		}
		s.beginLoad(modelName(h.after(maxWord)), h)
	}
	s.engines.waking = false
	s.stopEngine(s.engineOf(h))
}

func (s *session) serverReady(h *hit) {
	l := s.loads.pending
	if l == nil || l.ready || s.server == timing.Ollama {
		return
	}
	var took time.Duration
	if !l.began.IsZero() && h.at.After(l.began) {
		took = h.at.Sub(l.began)
	}
	l.becomeReady(h, took)
}
