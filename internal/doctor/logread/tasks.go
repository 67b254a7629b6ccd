package logread

import (
	"bytes"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/evenpace/evenpace/internal/observe/timing"
)

// engines are the llama.cpp processes of one server.
type engines struct {
	all      []*engine
	requests int // tasks that were begun
	served   int // requests that their access lines count
	routed   bool
	waking   bool
}

// engine follows the tasks of one process.
type engine struct {
	port    string // under a router
	model   *model
	running []*task
	latest  *task // the last to have been timed
	timed   int   // the task that the next timings are of
	// Said of the next task, before it has a number.
	similarity float64
	saving     time.Duration

	overlaps
	conversations conversations
}

// task is a request as llama.cpp sees it.
type task struct {
	timing.Record
	id       int
	model    *model
	done     bool      // its timings have been read
	released bool      // before its timings, as in the builds of 2025
	held     int       // tokens in its slot then
	launched time.Time // on the log's clock, if it has one
	left     time.Time // when its client did
	from, to time.Duration

	read       int // prompt tokens that were not cached
	kept       int // and those that were, where the log gives no total
	common     int // prompt tokens that the slot held
	similarity float64
	generated  int
	progress   int  // the line that last said so
	warmUp     bool // the server's own
	repeats    int  // the length of the last prompt, if this began as its client left
}

const (
	maxEngines = 16
	maxRunning = 512
	noTask     = -1
)

// engineOf tells a router's children apart by the "[40001] " before their lines.
func (s *session) engineOf(h *hit) *engine {
	var port []byte
	if s.engines.routed {
		before := h.before(lookBack)
		before = before[bytes.LastIndexByte(before, '\n')+1:]
		if open := bytes.LastIndexByte(before, '['); open >= 0 {
			port = before[open+1 : digitsEnd(before, open+1)]
		}
	}
	for _, e := range s.engines.all {
		if e.port == string(port) {
			return e
		}
	}
	if len(s.engines.all) == maxEngines {
		s.stopEngine(s.engines.all[0])
		s.engines.all = s.engines.all[1:]
	}
	e := &engine{port: string(port), timed: noTask}
	s.engines.all = append(s.engines.all, e)
	return e
}

func (e *engine) task(id int) *task {
	for _, t := range slices.Backward(e.running) {
		if t.id == id {
			return t
		}
	}
	return nil
}

func (s *session) launch(e *engine, id int, h *hit) *task {
	if l := s.loads.pending; l != nil && (l.ready || s.server != timing.Ollama) {
		if !l.ready && s.loads.managed && !l.began.IsZero() && h.at.After(l.began) {
			l.Duration = h.at.Sub(l.began) // woken by this request, which prints no "model loaded"
		}
		l.ready = true
		s.finishLoad()
	}
	// What has been timed and never released is over: not every log shows releases.
	for _, t := range slices.Backward(e.running) {
		if t.id == id || t.released || t.done && (id == noTask || t != e.latest) || len(e.running) > maxRunning {
			s.finishTask(e, t)
		}
	}
	if e.model == nil || e.port == "" {
		e.model = s.loads.owner(id)
	}
	e.model.lastTask = id
	e.model.nextTask = id + 1
	t := &task{id: id, model: e.model, launched: h.at, similarity: e.similarity, from: e.clockAt(h.at)}
	t.Model = e.model.name
	t.Setup = e.model.setup
	t.Restore = e.saving
	t.Start = s.now
	t.Logged.Run = e.model.run
	t.Logged.Line = h.line
	t.Logged.Order = s.log.nextOrder()
	e.similarity = 0
	e.saving = 0
	e.running = append(e.running, t)
	if e.model.ended == timing.Crash { // it lives, so that was another model's engine
		e.model.ended = ""
	}
	return t
}

// owner is the model that a task most likely belongs to, where several engines
// write to one log. Each numbers its tasks from zero, and counts every token.
func (all *loads) owner(id int) *model {
	best := all.current()
	distance := func(m *model) int {
		if id <= m.lastTask {
			return math.MaxInt
		}
		return max(id-m.nextTask, m.nextTask-id)
	}
	for _, m := range slices.Backward(all.recent) {
		if all.managed && m.run > 0 && distance(m) < distance(best) {
			best = m
		}
	}
	return best
}

// timedTask is the task that a line of timings is about. Where the log does
// not show tasks begin, one begins here.
func (s *session) timedTask(e *engine, h *hit) *task {
	id := e.timed
	if id == noTask {
		id = trailingTask(h)
	}
	if t := e.task(id); t != nil && !t.done {
		return t
	}
	if n := len(e.running); id == noTask && n > 0 && !e.running[n-1].done {
		return e.running[n-1]
	}
	t := s.launch(e, id, h)
	t.launched = time.Time{}
	return t
}

func (s *session) promptTimed(h *hit) {
	t := s.timedTask(s.engineOf(h), h)
	t.Prompt = duration(h.float(0) / 1e3)
	t.read = h.int(1)
}

func (s *session) answerTimed(h *hit) {
	e := s.engineOf(h)
	t := s.timedTask(e, h)
	t.Answer = duration(h.float(0) / 1e3)
	t.AnswerTokens = h.int(1)
	t.Total = t.Prompt + t.Answer
	t.FirstToken = t.Prompt
	t.done = true
	e.latest = t
	t.model.nextTask = max(t.model.nextTask, t.id+t.AnswerTokens)
	t.Logged.Line = h.line
	t.Logged.Text = h.excerpt()
	if t.Outcome == "" {
		t.Outcome = timing.Completed
	}
	if !t.left.IsZero() && h.at.After(t.left) {
		t.Logged.AfterLeaving = h.at.Sub(t.left)
	}
	if t.abandoned() {
		t.Outcome = timing.Cancelled
		t.Logged.AfterLeaving = t.Total
	}
	e.end(t, h.at)
	if t.released {
		s.release(e, t.id, t.held, h)
	}
}

// abandoned reports whether a task ran the last prompt again, for nobody.
func (t *task) abandoned() bool { return t.repeats > 0 && t.repeats == t.read }

func (s *session) release(e *engine, id, held int, h *hit) {
	t := e.task(id)
	if t == nil {
		return
	}
	if t.done && t.PromptTokens == 0 && t.Logged.Shifts == 0 {
		t.PromptTokens = held - t.AnswerTokens + 1 // the last token is not held
	}
	if !t.done && !h.at.IsZero() {
		if !t.launched.IsZero() {
			t.Total = max(0, h.at.Sub(t.launched))
		}
		if !t.left.IsZero() {
			t.Logged.AfterLeaving = max(0, h.at.Sub(t.left))
		}
		e.end(t, h.at)
	}
	t.released = true
	t.held = held
	if t.done || t.Outcome == timing.Cancelled {
		s.finishTask(e, t)
	}
}

// finishTask completes a task's record.
func (s *session) finishTask(e *engine, t *task) {
	e.running = slices.DeleteFunc(e.running, func(other *task) bool { return other == t })
	if t.warmUp || t.repeats > 0 && !t.done { // no client asked for it
		return
	}
	s.engines.requests++
	if !t.done && t.generated > 0 {
		t.AnswerTokens = t.generated
		if t.Outcome == "" {
			t.Logged.Line = t.progress
			t.Logged.Text = fmt.Sprintf("n_decoded = %d", t.generated)
		}
	}
	if t.done {
		t.PromptTokens = max(t.PromptTokens, t.kept+t.read)
		t.CachedTokens = t.PromptTokens - t.read
		e.conversations.follow(t)
	}
	for _, r := range e.hold(t, len(e.running) == 0 && s.server != timing.Ollama) {
		s.log.records.add(&r.Record, *s.log.limit)
	}
}

func (s *session) stopEngine(e *engine) {
	for len(e.running) > 0 {
		s.finishTask(e, e.running[0])
	}
	for _, r := range e.drain() {
		s.log.records.add(&r.Record, *s.log.limit)
	}
	*e = engine{port: e.port, timed: noTask}
}

func (s *session) stopEngines() {
	for _, e := range s.engines.all {
		s.stopEngine(e)
	}
}

// lastTimed is the task that an access line is most likely about.
func (all *engines) lastTimed() *task {
	if len(all.all) != 1 {
		return nil
	}
	return all.all[0].latest
}

// dateLastTask dates the task that ended last, which has no time of its own in
// Ollama's log, by the access line that follows it.
func (all *engines) dateLastTask(end time.Time) {
	if t := all.lastTimed(); t != nil {
		all.all[0].latest = nil
		if dated(end) {
			t.Start = end.Add(-t.Total)
		}
	}
}
