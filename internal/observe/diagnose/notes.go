package diagnose

import (
	"fmt"
	"slices"

	"github.com/evenpace/evenpace/internal/observe/pace"
	"github.com/evenpace/evenpace/internal/observe/timing"
)

// fewestRequests is how many must have gone well for a server to be called healthy.
const fewestRequests = 3

func (s *subject) outcomes() (completed, failed int) {
	for _, r := range s.calls {
		switch r.Outcome {
		case timing.Failed:
			failed += r.Logged.Weight.Count()
		case timing.Completed, timing.Limited:
			completed += r.Logged.Weight.Count()
		}
	}
	return completed, failed
}

// showsEnough reports whether finding nothing means that nothing is wrong.
func (s *subject) showsEnough() bool {
	if len(s.Intervals) >= fewestRequests {
		return slices.ContainsFunc(s.Intervals, func(i timing.Interval) bool { return i.AnswerRate+i.PromptRate > 0 })
	}
	completed, failed := s.outcomes()
	return completed >= fewestRequests && completed > failed
}

// notes say what this history cannot tell, and how to get one that can.
func (s *subject) notes() []string {
	var notes []string
	note := func(format string, args ...any) { notes = append(notes, fmt.Sprintf(format, args...)) }
	completed, failed := s.outcomes()
	timed := 0
	for _, series := range s.series {
		timed = max(timed, len(series.speeds))
	}

	switch {
	case s.Server == timing.Evenpace:
		return nil
	case s.requests == 0 && len(s.Intervals) == 0:
		note("The log of %s shows no request. Send a few that are slow, and save it again from the server's start.", s.Server)
	case s.Server == timing.VLLM && len(s.Intervals) == 0:
		note("The log of vLLM has no throughput reports, so it shows no speed. Start vLLM without --disable-log-stats.")
	case s.Server == timing.VLLM:
		if n := len(s.Intervals); s.Intervals[n-1].Running > 0 && s.Intervals[n-1].AnswerRate == 0 && !s.found(Stalled, EngineCrash) {
			note("The log of vLLM ends with requests running and no token moving. A long prompt and a hang look alike: " +
				"see whether vllm:generation_tokens_total in /metrics still rises.")
		}
	case timed == 0 && len(s.Access) > 0:
		note("The log of %s has no token counts, so a longer answer and a slower server look alike. %s", s.Server, howToTime(s.Server))
	case timed < pace.MinSamples:
		note("The log of %s times %s, and telling a slowdown from noise takes %d of one model. %s",
			s.Server, plural(timed, "answer"), pace.MinSamples, profileAdvice)
	}
	if failed > 0 && failed*10 >= completed && !s.found(EngineCrash, Stalled, LoadAborted, MemoryPressure) {
		note("%s of %s ended in a server error, and the log does not say why. Ollama also logs one when a client gives up: "+
			"compare their durations with the client's timeout.", grouped(failed), plural(s.requests, "request"))
	}
	if thinned(s.calls) || len(s.Intervals) > 0 && s.Intervals[0].Weight > 0 {
		note("The log is so long that an even sample of its requests was judged, so times lost are estimates.")
	}
	return notes
}

const profileAdvice = `"evenpace profile" measures the same request again and again.`

func howToTime(server timing.Server) string {
	if server == timing.LlamaSwap {
		return "Set logToStdout to both, so that it has the engines' lines too."
	}
	return "Ollama logs them from version 0.30. " + profileAdvice
}

func thinned(records []timing.Record) bool { return len(records) > 0 && records[0].Logged.Weight > 0 }
