package logread

import "github.com/evenpace/evenpace/internal/observe/timing"

// pythonPhrases are llama-cpp-python's. It serves one request at a time, and
// its timings are read as llama-server's are.
var pythonPhrases = []phrase{
	{text: "llama_print_timings: load time", server: timing.LlamaCppPython},
	{text: "llama_perf_context_print: load time", server: timing.LlamaCppPython},
	{text: "Llama.generate: %d prefix-match hit, remaining %d prompt tokens", server: timing.LlamaCppPython, apply: func(s *session, h *hit) {
		s.launch(s.engineOf(h), noTask, h).PromptTokens = h.int(0) + h.int(1)
	}},
	{text: "Llama.generate: %d prefix-match found but partial kv removal not supported", server: timing.LlamaCppPython, apply: func(s *session, h *hit) {
		t := s.launch(s.engineOf(h), noTask, h)
		t.common = h.int(0)
		t.Miss = timing.MissNoRewind
	}},
	{text: "Llama.generate: prefix-match hit", server: timing.LlamaCppPython, apply: func(s *session, h *hit) {
		// Older versions don't say how much matched. Taking it to be all that
		// the last request left can only excuse a slow answer.
		e := s.engineOf(h)
		last := e.latest
		t := s.launch(e, noTask, h)
		t.Logged.DepthGuessed = true
		if last != nil && last.PromptTokens < longestGuessedDepth {
			t.kept = last.PromptTokens + last.AnswerTokens
		}
	}},
	{text: "Disconnected from client (via refresh/close)", server: timing.LlamaCppPython, apply: func(s *session, h *hit) {
		if t := s.engineOf(h).task(noTask); t != nil && !t.done {
			t.Outcome = timing.Cancelled
			t.Logged.Line = h.line
			t.Logged.Text = h.excerpt()
		}
	}},
	{text: "Requested tokens (%d) exceed context window of %d", server: timing.LlamaCppPython, apply: (*session).tooLong},
}

// longestGuessedDepth is where a guessed conversation is taken to start again.
const longestGuessedDepth = 8192
