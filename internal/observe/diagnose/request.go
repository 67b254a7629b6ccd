package diagnose

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/evenpace/evenpace/internal/observe/timing"
)

// Explanation says where one request's time went, and why.
type Explanation struct {
	ID      string         `json:"id"`
	Model   string         `json:"model"`
	Route   string         `json:"route"`
	Start   time.Time      `json:"start"`
	Outcome timing.Outcome `json:"outcome"`
	Summary string         `json:"summary"` // the main cause, in a sentence

	Seconds           float64 `json:"seconds"`
	FirstTokenSeconds float64 `json:"first_token_seconds"`
	Phases            []Phase `json:"phases"`
	Tokens            Tokens  `json:"tokens"`
	Concurrency       float64 `json:"concurrency"`

	Notes    []string  `json:"notes"` // what the server changed or ignored
	Findings []Finding `json:"findings"`
}

// Phase is a stretch of a request. They follow one another.
type Phase struct {
	Name    string  `json:"name"`
	Seconds float64 `json:"seconds"`
	// NormalSeconds is zero for a phase that has no normal, or none yet.
	NormalSeconds float64 `json:"normal_seconds,omitempty"`
	Detail        string  `json:"detail,omitempty"`
}

// Tokens counts a request's tokens. Prompt is Cached plus Read.
type Tokens struct {
	Prompt int `json:"prompt"`
	Cached int `json:"cached"`
	Read   int `json:"read"`
	Reread int `json:"reread"` // of Read, those that an earlier turn had read
	Cut    int `json:"cut"`
	Answer int `json:"answer"`
}

// Explain explains a request. The history tells what went on around it.
func Explain(r timing.Record, history timing.History) Explanation {
	e := Explanation{
		ID: r.ID, Model: cmp.Or(r.AskedModel, r.Model), Route: r.Route, Start: r.Start, Outcome: r.Outcome,
		Seconds: r.Total.Seconds(), FirstTokenSeconds: r.FirstToken.Seconds(),
		Phases: Phases(r), Concurrency: r.Concurrency, Notes: requestNotes(r),
		Tokens: Tokens{
			Prompt: r.PromptTokens, Cached: r.CachedTokens, Read: r.PromptTokens - r.CachedTokens,
			Reread: r.RereadTokens, Cut: r.CutTokens, Answer: r.AnswerTokens,
		},
		Findings: requestCase{r, history}.findings(),
	}
	for i, phase := range e.Phases {
		e.Phases[i].Detail = requestPhaseDetail(r, phase.Name)
	}
	e.Summary = e.summary(r)
	return e
}

// Phases lists the phases that took any time. They add up to the record's Total.
func Phases(r timing.Record) []Phase {
	rest := r.Total - r.Queue - r.Load - r.Restore - r.Prompt - r.Answer - r.Recovery
	return slices.DeleteFunc([]Phase{
		{Name: "queue", Seconds: r.Queue.Seconds()},
		{Name: "load", Seconds: r.Load.Seconds()},
		{Name: "restore", Seconds: r.Restore.Seconds()},
		{Name: "prompt", Seconds: r.Prompt.Seconds(), NormalSeconds: r.NormalPrompt.Seconds()},
		{Name: "answer", Seconds: r.Answer.Seconds(), NormalSeconds: r.NormalAnswer.Seconds()},
		{Name: "recovery", Seconds: r.Recovery.Seconds()},
		{Name: "other", Seconds: rest.Seconds()},
	}, func(p Phase) bool { return p.Seconds <= 0 })
}

func requestPhaseDetail(r timing.Record, phase string) string {
	switch phase {
	case "queue":
		if r.Paused > 0 {
			return durationText(r.Paused.Seconds()) + " of it in pauses of the answer"
		}
	case "load":
		return string(r.LoadReason)
	case "prompt":
		if r.PromptTokens == 0 {
			return "" // another engine counts only at the end of an answer
		}
		return fmt.Sprintf("%s read, %s cached", plural(r.PromptTokens-r.CachedTokens, "token"), grouped(r.CachedTokens))
	case "answer":
		const fewestToTime = 8
		if r.AnswerTokens >= fewestToTime {
			return fmt.Sprintf("%s at %s a second", plural(r.AnswerTokens, "token"), speedText(r.Answer.Seconds()/float64(r.AnswerTokens-1)))
		}
		return plural(r.AnswerTokens, "token")
	}
	return ""
}

// summary names the finding that explains most, or else the longest phase.
func (e Explanation) summary(r timing.Record) string {
	if len(e.Findings) > 0 {
		if first := e.Findings[0]; first.Problem() || first.SecondsLost >= requestMainShare*e.Seconds {
			return first.Summary
		}
	}
	switch r.Outcome {
	case timing.Rejected:
		return "It was refused; the response to the client says why."
	case timing.Failed:
		return "It failed; the response to the client and the server's log say why."
	case timing.Cancelled:
		return fmt.Sprintf("The client left after %s, and the work stopped there.", durationText(r.Total.Seconds()))
	}
	if len(e.Phases) == 0 {
		return "No time was measured for it."
	}
	longest := slices.MaxFunc(e.Phases, func(a, b Phase) int { return cmp.Compare(a.Seconds, b.Seconds) })
	doing := map[string]string{
		"queue":    "waiting for its turn",
		"load":     "starting the engine",
		"restore":  "bringing its conversation back from disk",
		"prompt":   "reading " + plural(e.Tokens.Read, "token") + " of the prompt",
		"answer":   "generating " + plural(r.AnswerTokens, "token"),
		"recovery": "replacing the engine",
		"other":    "work outside the engine's timers, such as preparing the prompt",
	}[longest.Name]
	switch {
	case requestSlow(longest.NormalSeconds, longest.Seconds):
		doing += ", faster than normal"
	case longest.NormalSeconds > 0 && !requestSlow(longest.Seconds, longest.NormalSeconds):
		doing += ", at normal speed"
	case longest.NormalSeconds == 0 && (longest.Name == "prompt" || longest.Name == "answer"):
		doing += "; this model's normal speed was not known yet"
	}
	return fmt.Sprintf("%s of the time went to %s.", percent(longest.Seconds/max(e.Seconds, longest.Seconds)), doing)
}

func requestNotes(r timing.Record) []string {
	notes := []string{}
	for _, note := range r.Notes {
		option, ignored := strings.CutPrefix(note, "ignored:")
		model, unknown := strings.CutPrefix(note, "unknown-model:")
		switch {
		case unknown:
			note = fmt.Sprintf("It asked for %s, and there is no such model.", model)
		case ignored:
			note = fmt.Sprintf("The option %s was ignored: the server decides how a model is loaded.", option)
		case rewrites[note] != "":
			note = rewrites[note]
		}
		notes = append(notes, note)
	}
	if r.AskedModel != "" {
		notes = append(notes, fmt.Sprintf("It ran on the engine of %s, which has the same weights.", r.Model))
	}
	if r.Outcome == timing.Limited {
		notes = append(notes, "The answer ended at its token limit or at the end of the window.")
	}
	if r.Probe {
		notes = append(notes, "This was the watchdog's own probe.")
	}
	return notes
}
