package main

import (
	"fmt"
	"testing"

	"github.com/evenpace/evenpace/internal/profile/report"
	"github.com/evenpace/evenpace/internal/profile/results"
)

// waited is a run with these first tokens, one a round.
func waited(t *testing.T, end results.Kind, seconds ...float64) finding {
	var file results.File
	for round, wait := range seconds {
		file.Events = append(file.Events, results.Event{
			Kind: results.Finished, Request: &results.Request{Name: fmt.Sprint("case-", round)}, Result: &results.Result{FirstToken: &wait},
		})
	}
	file.Events = append(file.Events, results.Event{Kind: end, Reason: "why"})
	figures, err := report.New(file)
	if err != nil {
		t.Fatal(err)
	}
	return finding{Report: figures}
}

func TestVerdicts(t *testing.T) {
	pass := func(seconds ...float64) finding { return waited(t, results.Passed, seconds...) }
	for want, m := range map[string]measured{
		"| 500 ms | 25 s | 12 s | 24x sooner than Ollama | at least 20x | met |":                 {evenpace: pass(0.5), llama: pass(25), ollama: pass(12)},
		"| 1 s | 25 s | 12 s | 12x sooner than Ollama | at least 20x | **missed** |":             {evenpace: pass(1), llama: pass(25), ollama: pass(12)},
		"| 1 s | 25 s | - | 25x sooner than llama-server | at least 20x | met, without Ollama |": {evenpace: pass(1), llama: pass(25)},
		"| 1 s | - | - |  | at least 20x | not judged |":                                         {evenpace: pass(1)},
		"| 1 s | 25 s | - | 25x sooner than llama-server | at least 20x | **failed**: why |":     {evenpace: waited(t, results.Failed, 1), llama: pass(25)},
	} {
		if got := m.sooner("Wait", "case", firstToken, 20, bothPeers...).markdown(m); got != "| Wait "+want {
			t.Errorf("got  %s\nwant | Wait %s", got, want)
		}
	}

	// A slow period that falls on both servers leaves their difference as it was.
	m := measured{evenpace: pass(0.103, 0.503, 0.203), llama: pass(0.1, 0.5, 0.2)}
	if r := m.added("", "case"); r.result != "+3.0 ms (+3.0 to +3.0)" || r.verdict != "met" {
		t.Errorf("%+v", r)
	}
}
