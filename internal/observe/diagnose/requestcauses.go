package diagnose

import (
	"cmp"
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
			c.recovery(), c.truncation(), c.repetition(), c.load(), c.queue(), c.reread(),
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

func (c requestCase) load() []Finding {
	if !c.matters(c.Load) {
		return nil
	}
	type reason struct {
		code     Code
		why, fix string // fix, where the cause's usual one does not apply
		expected bool   // asked for, or unavoidable
	}
	r, known := map[timing.Reason]reason{
		timing.Idle:    {code: IdleReload, why: "it had gone to standby when its keep_alive ran out"},
		timing.Evicted: {code: ModelThrash, why: "it had made room for another model"},
		timing.Grown: {code: ContextGrowth, why: "a prompt needed a larger window", expected: true,
			fix: "The larger window is remembered. To begin with one, set EVENPACE_CONTEXT_LENGTH."},
		timing.Drift: {code: ProgressiveSlowdown, why: "the watchdog was replacing an engine that had slowed down"},
		timing.Threads: {code: CPUContention, why: "the watchdog was fitting its threads to other programs' load",
			fix: "Find the other program with top, and stop it or keep it to other CPUs."},
		timing.Crash: {code: EngineCrash, why: "its engine had crashed"},
		timing.Stall: {code: Stalled, why: "its engine had frozen"},
		timing.Requested: {code: IdleReload, why: "a client had asked to unload it", expected: true,
			fix: "Have the client stop sending keep_alive: 0, unless it needs the memory."},
		timing.Changed: {code: SlowLoad, why: "its name now stands for other weights", expected: true,
			fix: "None is needed: the next request finds it ready."},
	}[c.LoadReason]
	if !known {
		r = reason{code: SlowLoad, why: "this was its first use since the server started", expected: true,
			fix: "To load a model ahead of time, send /api/generate its name and no prompt."}
	}
	if (r.code == EngineCrash || r.code == Stalled) && len(c.recovery()) > 0 {
		return nil // the same failure
	}
	f := c.cause(r.code, c.Load, fmt.Sprintf("It waited %s for the model to load: %s.", durationText(c.Load.Seconds()), r.why),
		fmt.Sprintf("load %s of %s", durationText(c.Load.Seconds()), durationText(c.Total.Seconds())))
	f.Fix = cmp.Or(r.fix, f.Fix)
	if r.expected {
		f.Severity = Info
	}
	return []Finding{f}
}

func (c requestCase) queue() []Finding {
	if !c.matters(c.Queue) {
		return nil
	}
	// Requests that are still running are not in the history yet.
	var same, others int
	waitedUntil := c.Start.Add(cmp.Or(c.FirstToken, c.Total))
	for _, r := range c.history.Records {
		if r.ID == c.ID || r.Outcome == timing.Rejected || r.Start.After(waitedUntil) || r.Start.Add(r.Total).Before(c.Start) {
			continue
		}
		if r.Model == c.Model {
			same++
		} else {
			others++
		}
	}
	behind := "for its turn"
	fix := fixFor(Queueing, timing.Evenpace)
	switch {
	case same == 1:
		behind += ", while another request used the model"
	case same > 1:
		behind += fmt.Sprintf(", while %d other requests used the model", same)
	case others > 0:
		behind += ", while another model was busy"
		fix = fixFor(ModelThrash, timing.Evenpace)
	}
	f := c.cause(Queueing, c.Queue, fmt.Sprintf("It waited %s %s.", durationText(c.Queue.Seconds()), behind),
		fmt.Sprintf("queue %s of %s", durationText(c.Queue.Seconds()), durationText(c.Total.Seconds())))
	f.Fix = fix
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
		why = "prompts with images are not cached"
		fix = "Drop images from earlier turns once the model has described them."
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
