package diagnose

import (
	"cmp"
	"fmt"

	"github.com/evenpace/evenpace/internal/observe/timing"
)

// waitCause is why a request waited, or its answer was paused.
type waitCause struct {
	code     Code
	why, fix string // fix, where the code's usual one does not apply
	expected bool   // asked for, or unavoidable
}

var waitCauses = map[timing.Reason]waitCause{
	timing.FirstUse: {code: SlowLoad, why: "this was its first use since the server started", expected: true,
		fix: "To load a model ahead of time, send /api/generate its name and no prompt."},
	timing.Idle:    {code: IdleReload, why: "it had gone to standby when its keep_alive ran out"},
	timing.Evicted: {code: ModelThrash, why: "it had made room for another model"},
	timing.Grown: {code: ContextGrowth, why: "a prompt or an answer needed a larger window", expected: true,
		fix: "The larger window is kept while it is needed. To begin with one, set EVENPACE_CONTEXT_LENGTH."},
	timing.Shrunk: {code: ContextGrowth, why: "it was giving back a window that recent requests had not needed", expected: true,
		fix: "To keep a large window, set EVENPACE_CONTEXT_LENGTH."},
	timing.Drift: {code: ProgressiveSlowdown, why: "the watchdog was replacing an engine that had slowed down"},
	timing.Threads: {code: CPUContention, why: "the watchdog was fitting its threads to other programs' load",
		fix: "Find the other program with top, and stop it or keep it to other CPUs."},
	timing.Crash: {code: EngineCrash, why: "its engine had crashed"},
	timing.Stall: {code: Stalled, why: "its engine had frozen"},
	timing.Requested: {code: IdleReload, why: "a client had asked to unload it", expected: true,
		fix: "Have the client stop sending keep_alive: 0, unless it needs the memory."},
	timing.Changed: {code: SlowLoad, why: "its name now stands for other weights", expected: true,
		fix: "None is needed: the next request finds it ready."},

	timing.NoSlot: {code: Queueing, why: "there were more requests than slots"},
	timing.KVPool: {code: KVPressure, why: "other requests had the room in the KV pool",
		fix: "Raise EVENPACE_CONTEXT_LENGTH, which also sizes the pool, or send fewer long requests at once. More slots would not help."},
	timing.Unpausable: {code: Queueing, why: "answers that cannot be paused held the slots or the KV pool",
		fix: "On an old engine build, run `evenpace engine install` for a newer one. Otherwise set a token limit on requests with a grammar, " +
			"or with a format under a Go template. More slots would not help."},
}

func (w waitCause) apply(f Finding) []Finding {
	f.Fix = cmp.Or(w.fix, f.Fix)
	if w.expected {
		f.Severity = Info
	}
	return []Finding{f}
}

func (c requestCase) load() []Finding {
	if !c.matters(c.Load) {
		return nil
	}
	w := cmp.Or(waitCauses[c.LoadReason], waitCauses[timing.FirstUse])
	if (w.code == EngineCrash || w.code == Stalled) && len(c.recovery()) > 0 {
		return nil // the same failure
	}
	took := durationText(c.Load.Seconds())
	return w.apply(c.cause(w.code, c.Load, fmt.Sprintf("It waited %s for the model to load: %s.", took, w.why),
		fmt.Sprintf("load %s of %s", took, durationText(c.Total.Seconds()))))
}

// pause is the time for which the answer stood still after its first token.
func (c requestCase) pause() []Finding {
	if !c.matters(c.Paused) {
		return nil
	}
	w, known := waitCauses[c.PauseReason]
	switch {
	case !known:
		w = waitCause{code: Queueing, why: "it was continued in a new call, as one with a seed or a thinking budget may be", fix: "None is needed.", expected: true}
	case w.code != Queueing && w.code != KVPressure:
		w.why = "the model was loaded again, because " + w.why
	}
	took := durationText(c.Paused.Seconds())
	return w.apply(c.cause(w.code, c.Paused, fmt.Sprintf("The answer was paused for %s: %s.", took, w.why),
		fmt.Sprintf("paused %s of %s", took, durationText(c.Total.Seconds()))))
}

// queue is the time that it waited before its first token.
func (c requestCase) queue() []Finding {
	waited := c.Queue - c.Paused
	if !c.matters(waited) {
		return nil
	}
	took := durationText(waited.Seconds())
	evidence := fmt.Sprintf("queue %s of %s", took, durationText(c.Total.Seconds()))
	if c.QueueReason == timing.KVPool || c.QueueReason == timing.Unpausable {
		w := waitCauses[c.QueueReason]
		return w.apply(c.cause(w.code, waited, fmt.Sprintf("It waited %s: %s.", took, w.why), evidence))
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
	var w waitCause
	if c.QueueReason != timing.NoSlot {
		w.fix = "Send fewer long prompts at once, since they are read by turns."
	}
	switch {
	case same == 1:
		behind += ", while another request used the model"
	case same > 1:
		behind += fmt.Sprintf(", while %d other requests used the model", same)
	case others > 0:
		behind += ", while another model was busy"
		w.fix = fixFor(ModelThrash, timing.Evenpace)
	}
	switch {
	case c.QueueReason != "" || c.Load == 0:
	case c.LoadReason != timing.FirstUse && c.LoadReason != timing.Idle:
		behind = "for the running work to be paused and saved, before the load"
		w.fix = cmp.Or(waitCauses[c.LoadReason].fix, fixFor(waitCauses[c.LoadReason].code, timing.Evenpace))
	case same+others == 0:
		behind = "for the engine to be found and memory to be made ready, before the load"
		w = waitCauses[timing.FirstUse]
	}
	return w.apply(c.cause(Queueing, waited, fmt.Sprintf("It waited %s %s.", took, behind), evidence))
}
