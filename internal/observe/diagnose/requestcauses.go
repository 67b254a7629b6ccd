package diagnose

import (
	"fmt"
	"slices"
	"time"

	"github.com/evenpace/evenpace/internal/observe/timing"
)

const (
	// A cause that took less than this share of a request, or less than
	// requestLeast, is not worth a finding.
	requestLeastShare = 0.05
	requestLeast      = 10 * time.Millisecond
	// One that took this share is the main cause, and a warning if it also took
	// long enough for a person to notice.
	requestMainShare  = 0.25
	requestNoticeable = 500 * time.Millisecond
	// Chat templates often write the end of a turn differently the next time.
	requestLeastReread = 32
)

// requestCase is one request, and the history around it.
type requestCase struct {
	timing.Record
	history timing.History
}

func (c requestCase) findings() []Finding {
	findings := []Finding{}
	if c.Outcome != timing.Rejected {
		findings = append(findings, slices.Concat(
			c.recovery(), c.truncation(), c.repetition(), c.load(), c.queue(), c.pause(), c.reread(),
			c.placement(), c.decodeStalls(), c.contention(), c.slowness(),
		)...)
	}
	Rank(findings)
	return findings
}

// cause makes a confirmed finding, as severe as the time that it cost.
func (c requestCase) cause(code Code, lost time.Duration, summary, evidence string) Finding {
	f := Finding{
		Code: code, Severity: Info, Confidence: Confirmed, Model: c.Model, SecondsLost: max(0, lost.Seconds()),
		Summary: summary, Evidence: []Evidence{{Text: evidence}}, Fix: fixFor(code, timing.Evenpace),
	}
	if lost >= requestNoticeable && lost.Seconds() >= requestMainShare*c.Total.Seconds() {
		f.Severity = Warning
	}
	return f
}

func (c requestCase) matters(lost time.Duration) bool {
	return lost >= requestLeast && lost.Seconds() >= requestLeastShare*c.Total.Seconds()
}

func (c requestCase) end() time.Time { return c.Start.Add(c.Total) }

// lastEvent finds what last happened to the model's engine, up to the request's end.
func (c requestCase) lastEvent(kinds ...timing.Kind) (timing.Event, bool) {
	for _, e := range slices.Backward(c.history.Events) {
		if e.Model == c.Model && !e.At.After(c.end()) && slices.Contains(kinds, e.Kind) {
			return e, true
		}
	}
	return timing.Event{}, false
}

func (c requestCase) recovery() []Finding {
	e, found := c.lastEvent(timing.Crashed, timing.Stalled, timing.LoadFailed)
	found = found && !e.At.Before(c.Start)
	if c.Recovery == 0 && c.Retries == 0 && (!found || c.Outcome != timing.Failed) {
		return nil
	}
	code := EngineCrash
	what := "The engine failed under this request"
	switch {
	case found && e.Kind == timing.Stalled:
		code = Stalled
		what = "The engine froze under this request"
	case found && e.Kind == timing.Crashed:
		what = "The engine crashed under this request"
	case found:
		what = "The engine could not load the model"
	}
	result := fmt.Sprintf("; it was replaced and the request went on, %s later.", durationText(c.Recovery.Seconds()))
	if c.Outcome == timing.Failed {
		result = ", so the request ended with an error."
	}
	f := c.cause(code, c.Recovery, what+result, fmt.Sprintf("recovery %s, retries %d", durationText(c.Recovery.Seconds()), c.Retries))
	f.Severity = Warning
	if c.Outcome == timing.Failed {
		f.Severity = Critical
	}
	if found && e.Kind == timing.LoadFailed {
		f.Fix = loadFailureFix
	}
	if found && e.Detail != "" {
		f.Evidence = append(f.Evidence, Evidence{Text: e.Detail})
	}
	return []Finding{f}
}

func (c requestCase) truncation() []Finding {
	if c.CutTokens <= 0 {
		return nil
	}
	summary := fmt.Sprintf("The prompt did not fit, so %s of it never reached the model", plural(c.CutTokens, "token"))
	var lost time.Duration
	if c.Miss == timing.MissTruncated && c.RereadTokens > 0 {
		lost = c.rereadTime()
		summary += fmt.Sprintf(", and %s had to be read again", grouped(c.RereadTokens))
	}
	f := c.cause(PromptTruncated, lost, summary+".", fmt.Sprintf("kept %d, cut %d", c.PromptTokens, c.CutTokens))
	f.Severity = Warning
	return []Finding{f}
}

func (c requestCase) repetition() []Finding {
	if c.Outcome != timing.Repeating {
		return nil
	}
	f := c.cause(RunawayGeneration, 0,
		fmt.Sprintf("The answer only repeated itself, and was stopped after %s.", plural(c.AnswerTokens, "token")),
		"answer "+durationText(c.Answer.Seconds()))
	f.Severity = Warning
	return []Finding{f}
}

func (c requestCase) reread() []Finding {
	if c.RereadTokens < requestLeastReread || c.Miss == timing.MissTruncated && c.CutTokens > 0 {
		return nil
	}
	why := "the cache did not hold them"
	fix := stablePrefix
	switch c.Miss {
	case timing.MissDiverged:
		why = "the prompt differs from the previous turn at token " + grouped(c.DivergedAt)
		fix = "Have the client send earlier messages unchanged, and add only to the end."
		switch c.DivergedIn {
		case "":
		case "system":
			why += ", inside the system message"
			fix = "Move what changes, such as the time, from the system message to the last message. If the client shuffles its tools, set EVENPACE_SORT_TOOLS=1."
		case "assistant":
			why += ", inside an assistant message"
		default:
			why += ", inside a " + c.DivergedIn + " message"
		}
	case timing.MissTruncated:
		why = "old turns were dropped, which moved all the rest"
		fix = fixFor(PromptTruncated, timing.Evenpace)
	case timing.MissNoRewind:
		why = "this kind of model cannot go back to the point where the prompt changed"
		fix = "Add to the conversation without editing earlier turns."
	case timing.MissUnusable:
		why = "the saved conversation was damaged, or the engine refused it"
		fix = "None is needed once. If it repeats, check the disk that holds EVENPACE_HOME."
	case timing.MissNotKept:
		why = "the conversation had lost its place in the engine without being saved"
		fix = "Keep EVENPACE_SAVE_CONVERSATIONS on, and raise EVENPACE_CACHE_SIZE or EVENPACE_CACHE_DAILY_WRITES if they run out."
	case timing.MissImages:
		why = "this engine build cannot save a conversation with images"
		fix = "Run `evenpace engine install` for a newer build."
	case timing.MissRewritten:
		why = "the last answer came back in another form than the model wrote it, as when its reasoning is left out"
		fix = "Have the client send the answer back whole, with its reasoning. Some chat templates leave that out all the same."
	}
	f := c.cause(CacheMiss, c.rereadTime(), fmt.Sprintf("%s were read again: %s.", plural(c.RereadTokens, "token"), why),
		fmt.Sprintf("prompt tokens %d, cached %d, read in %s", c.PromptTokens, c.CachedTokens, durationText(c.Prompt.Seconds())))
	f.Fix = fix
	return []Finding{f}
}

func (c requestCase) rereadTime() time.Duration {
	read := max(c.PromptTokens-c.CachedTokens, c.RereadTokens, 1)
	return c.Prompt * time.Duration(c.RereadTokens) / time.Duration(read)
}
