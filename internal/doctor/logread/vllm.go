package logread

import (
	"bytes"
	"cmp"
	"fmt"
	"math"
	"strings"
	"time"

	"github.com/evenpace/evenpace/internal/observe/timing"
)

// vllmPhrases cover vLLM's engines V0 and V1, and the table of states that
// InferX shows above a function's log.
var vllmPhrases = []phrase{
	vllmPhrase("prompt throughput: %d tokens/s, Avg generation throughput: %d tokens/s, Running: %d reqs, *GPU KV cache usage: %d%", (*vllm).report),
	vllmPhrase("engine (v%w with config: model='%w'", (*vllm).started),
	vllmPhrase("Loading weights took %d seconds", func(v *vllm, h *hit) { v.reading += duration(h.float(0)) }),
	vllmPhrase("Model loading took %d %w memory and %d seconds", (*vllm).loaded),
	vllmPhrase("Model loading took %d %w and %d seconds", (*vllm).loaded),
	vllmPhrase("preempted by PreemptionMode.", func(v *vllm, h *hit) { v.event(timing.KVFull, h) }),
	vllmPhrase("available shared memory broadcast block found in %d second", (*vllm).workerSilent),
	vllmPhrase("EngineCore encountered a fatal error", func(v *vllm, h *hit) { v.crash(h, "") }),
	vllmPhrase("EngineCore failed to start", func(v *vllm, h *hit) { v.crash(h, "") }),
	vllmPhrase("EngineDeadError", func(v *vllm, h *hit) { v.crash(h, "") }),
	vllmPhrase("Engine iteration timed out", func(v *vllm, h *hit) { v.crash(h, "a step of the engine timed out") }),
	{text: "died unexpectedly", stamp: vllmStamp, apply: ifVLLM(func(v *vllm, h *hit) { v.crash(h, "") })},
	{text: "CUDA out of memory", stamp: vllmStamp, apply: ifVLLM(func(v *vllm, h *hit) { v.crash(h, outOfVRAM) })},
	{text: "[shutdown]", apply: ifVLLM(func(v *vllm, _ *hit) { v.dead = true })},
	{text: "INFO: Shutting down", apply: ifVLLM(func(v *vllm, _ *hit) { v.dead = true })},
	{text: "Aborted request", apply: ifVLLM((*vllm).aborted)},
	{text: "cache size: %d tokens", apply: ifVLLM(func(v *vllm, h *hit) { v.capacity = h.int(0) })},
	{text: "SpecDecoding metrics", apply: ifVLLM(func(v *vllm, _ *hit) { v.speculative = true })},
	{text: "maximum context length is %d tokens", stamp: vllmStamp, apply: ifVLLM(func(v *vllm, h *hit) {
		// A traceback repeats the message within the same second.
		if h.at.IsZero() || !h.at.Equal(v.refused) {
			e := eventAt(timing.TooLong, h)
			e.Model = v.model
			e.Logged.Limit = h.int(0)
			v.refused = h.at
			v.log.addEvent(e)
		}
	})},
	{text: "Received request ", private: requestLength, apply: func(s *session, _ *hit) {
		s.vllm.received++
		s.vllm.open++
	}},
	{text: "Resuming %d/%d/%d %d:%d:%d", stamp: capturedStamp, apply: func(s *session, h *hit) { s.vllm.resuming = h.at }},
	{text: "Ready %d/%d/%d %d:%d:%d", stamp: capturedStamp, apply: func(s *session, h *hit) { s.vllm.resumed(h) }},
}

func vllmPhrase(text string, apply func(*vllm, *hit)) phrase {
	return phrase{text: text, server: timing.VLLM, stamp: vllmStamp, measured: true, apply: ifVLLM(apply)}
}

func ifVLLM(apply func(*vllm, *hit)) func(*session, *hit) {
	return func(s *session, h *hit) {
		if s.vllm.seen {
			apply(&s.vllm, h)
		}
	}
}

// requestLength measures the prompt that follows "Received request".
func requestLength(text []byte) int {
	text = text[:min(len(text), headSize)]
	for at := 0; ; at++ {
		ahead := bytes.IndexByte(text[at:], '\n')
		if ahead < 0 {
			break
		}
		at += ahead
		if endsEntry(text, at) {
			text = text[:at]
			break
		}
	}
	return max(0, bytes.Index(text, []byte("SamplingParams(")))
}

type vllm struct {
	seen        bool
	log         recorder
	model       string
	run         int
	received    int
	open        int           // requests received and not aborted, since none last ran
	abandoned   timing.Record // what has run since the last of those was aborted
	capacity    int           // of the KV cache, in tokens
	speculative bool
	isLoaded    bool
	serving     bool
	dead        bool
	reading     time.Duration
	resuming    time.Time
	refused     time.Time
	engines     [16]reporter // data-parallel ones report apart
}

// reporter follows the reports of one engine.
type reporter struct {
	last    timing.Interval
	silence timing.Event // the stall or the idle time that is going on
}

const (
	usualInterval = 10 * time.Second
	// A long prompt is read in silence too, but fills the KV cache meanwhile.
	shortestStall = time.Minute
	shortestIdled = time.Hour
	// usualCapacity gives depths their proportions where the log lacks the real figure.
	usualCapacity = 100_000
)

var (
	engineField  = compile("Engine %d:")
	waitingField = compile("Waiting: %d")
	pendingField = compile("Pending: %d")
	swappedField = compile("Swapped: %d")
)

func (v *vllm) report(h *hit) {
	e := &v.engines[engineField.intIn(h.before(20))%len(v.engines)]
	fields := h.text[h.captures[2].end:h.end]
	now := timing.Interval{
		Run: v.run, At: h.at, Length: usualInterval,
		PromptRate: h.float(0), AnswerRate: h.float(1), Running: h.int(2), KVUse: min(1, h.float(3)/100),
		Waiting: max(waitingField.intIn(fields), pendingField.intIn(fields)), Swapped: swappedField.intIn(fields),
	}
	now.Line = h.line
	gap := now.At.Sub(e.last.At)
	follows := e.last.Line > 0 && gap >= 0 && gap <= 3*usualInterval
	if follows && gap > 0 {
		now.Length = gap
	}
	if now.Running > 0 {
		now.Depth = int(now.KVUse * float64(cmp.Or(v.capacity, usualCapacity)) / float64(now.Running))
		now.Steady = follows && !v.speculative && steady(e.last, now)
	}
	if v.log.intervals.wantsNext() {
		now.Text = reportText(h, now)
	}
	v.followSilence(e, now, follows, h)
	v.followAbandoned(now)
	v.serving = true
	v.dead = false
	e.last = now
	v.log.intervals.add(&now, *v.log.limit)
}

func reportText(h *hit, i timing.Interval) string {
	waiting := fmt.Sprintf("Waiting: %d reqs, ", i.Waiting)
	if i.Swapped > 0 {
		waiting += fmt.Sprintf("Swapped: %d reqs, ", i.Swapped)
	}
	return "Avg " + strings.Replace(h.excerpt(), "… ", waiting, 1)
}

// steady reports whether about as many requests ran from one report to the
// next. A few may have been idle in between, unless no new one began.
func steady(before, now timing.Interval) bool {
	const crowd = 8
	if now.Running < crowd {
		return now.Running == before.Running && now.PromptRate == 0 && now.AnswerRate > 0 && before.AnswerRate > 0
	}
	return math.Abs(float64(now.Running-before.Running)) <= 0.15*float64(now.Running) && now.AnswerRate > 0
}

// followSilence tracks the reports in a row in which no token moved.
func (v *vllm) followSilence(e *reporter, now timing.Interval, follows bool, h *hit) {
	var kind timing.Kind
	switch {
	case now.PromptRate > 0 || now.AnswerRate > 0:
	case now.Running+now.Waiting+now.Swapped == 0:
		kind = timing.Idled
	case now.KVUse == e.last.KVUse:
		kind = timing.Stalled
	}
	if kind == e.silence.Kind && follows {
		e.silence.Duration += now.Length
		return
	}
	v.endSilence(e)
	if kind != "" {
		e.silence = timing.Event{Kind: kind, Model: v.model, At: now.At, Duration: now.Length,
			Logged: timing.LoggedEvent{Line: h.line, Text: reportText(h, now)}}
	}
}

func (v *vllm) endSilence(e *reporter) {
	silence := e.silence
	e.silence = timing.Event{}
	if silence.Kind == timing.Stalled && silence.Duration >= shortestStall || silence.Kind == timing.Idled && silence.Duration >= shortestIdled {
		silence.At = e.last.At
		v.log.addEvent(silence)
	}
}

func (v *vllm) aborted(h *hit) {
	v.open--
	if v.open == 0 {
		v.endAbandoned()
		v.abandoned = timing.Record{Model: v.model, Outcome: timing.Cancelled, Logged: timing.LoggedRecord{Line: h.line, Text: h.excerpt()}}
	}
	v.open = max(0, v.open)
}

// followAbandoned adds up the reports in which answers go on although every
// request has been aborted.
func (v *vllm) followAbandoned(now timing.Interval) {
	if v.abandoned.Outcome != "" && v.open == 0 && now.Steady && now.PromptRate == 0 {
		v.abandoned.Logged.AfterLeaving += now.Length
	}
	if now.Running+now.Waiting == 0 {
		v.open = 0
		v.endAbandoned()
	}
}

func (v *vllm) endAbandoned() {
	if v.abandoned.Logged.AfterLeaving > 2*usualInterval {
		v.log.records.add(&v.abandoned, *v.log.limit)
	}
	v.abandoned = timing.Record{}
}

func (v *vllm) endSilences() {
	v.endAbandoned()
	for i := range v.engines {
		v.endSilence(&v.engines[i])
		v.engines[i].last = timing.Interval{}
	}
}

func (v *vllm) event(kind timing.Kind, h *hit) {
	e := eventAt(kind, h)
	e.Model = v.model
	v.log.addEvent(e)
}

func (v *vllm) started(h *hit) {
	v.endSilences()
	v.log.Version = safeName(h.word(0))
	v.model = safeName(h.word(1))
	v.run++
	v.isLoaded = false
	v.serving = false
	v.dead = false
	v.speculative = false
	v.reading = 0
}

func (v *vllm) loaded(h *hit) {
	if v.isLoaded {
		return // each worker reports the same load
	}
	e := eventAt(timing.Loaded, h)
	e.Model = v.model
	e.Reason = timing.FirstUse
	e.Logged.Bytes = size(h.float(0), h.word(1))
	e.Logged.Ready = h.quote()
	// The whole may include a download, and the parts may be of several workers.
	e.Duration = duration(h.float(2))
	if v.reading > 0 {
		e.Duration = min(e.Duration, v.reading)
	}
	v.isLoaded = true
	v.log.addEvent(e)
}

func (v *vllm) resumed(h *hit) {
	if v.resuming.IsZero() || h.at.Before(v.resuming) {
		return
	}
	e := eventAt(timing.Loaded, h)
	e.At = time.Time{} // the table is not on vLLM's clock
	e.Reason = timing.FirstUse
	e.Duration = h.at.Sub(v.resuming)
	e.Logged.Ready = h.quote()
	v.seen = true
	v.resuming = time.Time{}
	v.log.addEvent(e)
}

// workerSilent is for a message that is normal while the model compiles.
func (v *vllm) workerSilent(h *hit) {
	if v.serving {
		e := eventAt(timing.Stalled, h)
		e.Model = v.model
		e.Duration = duration(h.float(0))
		v.log.addEvent(e)
	}
}

func (v *vllm) crash(h *hit, detail string) {
	if v.dead {
		return
	}
	v.dead = true
	e := eventAt(timing.Crashed, h)
	e.Model = v.model
	e.Detail = detail
	v.log.addEvent(e)
}

func (v *vllm) finish(access uvicornLog) timing.History {
	v.endSilences()
	history := v.log.history(timing.VLLM, access.polls)
	history.Requests = cmp.Or(access.requests, v.received)
	return history
}
