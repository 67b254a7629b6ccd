package results

import (
	"time"

	"github.com/evenpace/evenpace/internal/observe/timing"
)

// History gives a record for each finished request, in the file's order.
func (f File) History() timing.History {
	history := timing.History{Server: timing.Endpoint}
	for _, event := range f.Events {
		if event.Kind == Finished {
			history.Records = append(history.Records, event.Record())
		}
	}
	return history
}

// Record is a Finished event as a client sees it: it cannot tell waiting from
// reading, so Prompt holds both.
func (e Event) Record() timing.Record {
	record := timing.Record{
		ID:           e.Name,
		Model:        e.Model,
		Setup:        e.Label,
		Start:        e.At().Add(-seconds(e.Elapsed)),
		Total:        seconds(e.Elapsed),
		PromptTokens: e.Usage.PromptTokens,
		AnswerTokens: e.Usage.CompletionTokens,
		Concurrency:  float64(max(e.Concurrency, 1)),
		Outcome:      e.outcome(),
		Logged:       timing.LoggedRecord{Line: e.Line},
	}
	if e.Traced {
		record.Setup += " (traced)" // a profiler slows the server down
	}
	record.CachedTokens, _ = e.CachedTokens()
	if e.FirstToken != nil {
		record.FirstToken = seconds(*e.FirstToken)
		record.Load = min(seconds(e.Load), record.FirstToken)
		record.Prompt = record.FirstToken - record.Load
	}
	if e.DecodeRate != nil && *e.DecodeRate > 0 {
		record.Answer = seconds(float64(e.Usage.CompletionTokens-1) / *e.DecodeRate)
	}
	return record
}

func (r *Result) outcome() timing.Outcome {
	switch {
	case r.Error != "":
		return timing.Failed
	case r.FinishReason == Left:
		return timing.Cancelled
	case r.FinishReason == "length":
		return timing.Limited
	}
	return timing.Completed
}

func seconds(s float64) time.Duration { return time.Duration(s * float64(time.Second)) }
