package logread

import (
	"bytes"
	"cmp"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/evenpace/evenpace/internal/observe/timing"
)

// accessPhrases are the access lines of gin (Ollama), of uvicorn (vLLM and
// llama-cpp-python), of llama-swap, and of llama-server while it had any.
var accessPhrases = []phrase{
	{text: "[GIN] %d/%d/%d - %d:%d:%d | %d | %w", stamp: capturedStamp, measured: true, apply: (*session).ginLine},
	{text: `HTTP/1.1" %d %d`, extent: swapTailLength, measured: true, apply: (*session).swapLine},
	{text: `HTTP/1.1" %d`, apply: (*session).uvicornLine},
	{text: "request: POST %w", apply: func(s *session, h *hit) {
		if routeOf(h.word(0)) != nil {
			s.engines.served++
		}
	}},
	{text: "request: GET %w", apply: func(s *session, h *hit) { s.polls.add(h, h.word(0)) }},
}

// route is a path that runs a model.
type route struct {
	path   string
	embeds bool
}

var routes = []route{
	{"/api/chat", false}, {"/api/generate", false}, {"/api/embed", true}, {"/api/embeddings", true},
	{"/v1/chat/completions", false}, {"/v1/completions", false}, {"/v1/embeddings", true},
	{"/v1/responses", false}, {"/v1/messages", false}, {"/v1/audio/transcriptions", false},
	{"/chat/completions", false}, {"/completions", false}, {"/completion", false}, {"/infill", false},
	{"/generate", false}, {"/invocations", false}, {"/embedding", true}, {"/embeddings", true},
	{"/v1/rerank", true}, {"/rerank", true}, {"/v1/score", true}, {"/score", true}, {"/pooling", true}, {"/classify", true},
}

func routeOf(path []byte) *route {
	path, _, _ = bytes.Cut(path, []byte("?"))
	for i := range routes {
		// A line that lost its end, or its break, has other bytes after the path.
		if rest, ok := bytes.CutPrefix(path, []byte(routes[i].path)); ok && (len(rest) == 0 || !isLetter(rest[0]) && rest[0] != '/') {
			return &routes[i]
		}
	}
	return nil
}

// polls counts the requests that run no model.
type polls struct {
	count int
	first timing.Quote
}

// Only these are quoted, since another path may hold anything.
var polledPaths = []string{"/health", "/metrics", "/ping", "/slots", "/props", "/v1/models", "/api/tags", "/api/ps", "/api/version"}

func (p *polls) add(h *hit, path []byte) {
	p.count++
	if p.count > 1 {
		return
	}
	p.first = timing.Quote{Line: h.line, Text: "a health check or a listing"}
	if slices.Contains(polledPaths, string(path)) {
		p.first.Text = "GET " + string(path)
	}
}

// accessLog is the state of a log that says how long each client waited.
type accessLog struct {
	requests     int
	ollamaRoutes bool
	resident     int // models loaded at once, where the log says
}

func (s *session) ginLine(h *hit) {
	// The client's address comes next, and may have been replaced by anything.
	after := h.after(100)
	slash := bytes.IndexByte(after, '/')
	took, ok := goDuration(h.word(7))
	if slash < 0 || !ok {
		return
	}
	path := after[slash:wordEnd(after, slash)]
	if !bytes.Contains(after[:slash], []byte("POST")) {
		s.polls.add(h, path)
		s.access.ollamaRoutes = s.access.ollamaRoutes || string(path) == "/api/tags" || string(path) == "/api/ps"
		return
	}
	if route := routeOf(path); route != nil {
		s.access.ollamaRoutes = true
		r := s.ollama.takeNext()
		r.Total = took
		r.Logged.Line = h.line
		if dated(h.at) {
			r.Start = h.at.Add(-took)
		}
		if s.log.access.wantsNext() {
			r.Logged.Text = h.excerpt() + ` | POST "` + route.path + `"`
		}
		s.served(&r, route, h.int(6))
	}
}

// requestBefore reads the `"POST /v1/completions ` before a hit on "HTTP/1.1".
// The route is nil unless it runs a model.
func requestBefore(h *hit) (path []byte, _ *route) {
	before := trimSpace(h.before(120))
	at := len(before)
	for at > 0 && before[at-1] > ' ' {
		at--
	}
	path = before[at:]
	if !bytes.HasSuffix(trimSpace(before[:at]), []byte("POST")) {
		return path, nil
	}
	return path, routeOf(path)
}

func trimSpace(text []byte) []byte {
	for len(text) > 0 && text[len(text)-1] <= ' ' {
		text = text[:len(text)-1]
	}
	return text
}

func (s *session) uvicornLine(h *hit) {
	if path, route := requestBefore(h); route != nil {
		s.uvicorn.requests++
	} else {
		s.uvicorn.polls.add(h, path)
	}
}

// uvicornLog counts lines that have neither a time nor a duration. Many
// programs print them, so they count only once the server is known.
type uvicornLog struct {
	requests int
	polls    polls
}

// served records a finished request of an access log.
func (s *session) served(r *timing.Record, route *route, status int) {
	s.access.requests++
	r.Route = route.path
	r.Outcome = cmp.Or(r.Outcome, outcomeOf(status))
	// Not every log shows a load end, but an answer that no other model can have given does.
	if l := s.loads.pending; l != nil && (l.ready || r.Outcome == timing.Completed && s.aloneInMemory(l)) {
		l.ready = true
		s.finishLoad()
	}
	m := s.loads.modelOfRequest(r, route.embeds)
	if t := s.engines.lastTimed(); t != nil && !route.embeds {
		m = t.model
	}
	r.Model = m.name
	r.Setup = m.setup
	r.Logged.Run = m.run
	r.Logged.Order = s.log.nextOrder()
	if status == http.StatusServiceUnavailable || status == http.StatusTooManyRequests {
		s.log.addEvent(timing.Event{Kind: timing.TurnedAway, Model: m.name, At: s.now,
			Logged: timing.LoggedEvent{Line: r.Logged.Line, Text: r.Logged.Text}})
	}
	if r.Outcome != timing.Rejected {
		s.engines.dateLastTask(s.now)
		m.served = true
		m.displaced = false
		if !r.Start.IsZero() {
			s.splitWait(r, m)
		}
	}
	s.log.access.add(r, *s.log.limit)
}

// aloneInMemory reports whether a model that is loading is the only one.
func (s *session) aloneInMemory(l *load) bool {
	if s.access.resident > 0 {
		return s.access.resident == 1
	}
	return !slices.ContainsFunc(s.loads.recent, func(m *model) bool { return m.name != l.Model })
}

func outcomeOf(status int) timing.Outcome {
	const clientClosed = 499
	switch {
	case status == clientClosed:
		return timing.Cancelled
	case status < http.StatusBadRequest:
		return timing.Completed
	case status < http.StatusInternalServerError || status == http.StatusServiceUnavailable:
		return timing.Rejected
	}
	return timing.Failed
}

// modelOfRequest guesses the model of a request, which an access line does not name:
// the one that was loaded while it waited, or else the latest of its kind.
func (all *loads) modelOfRequest(r *timing.Record, embeds bool) *model {
	latest := all.current()
	if !latest.served && r.Outcome != timing.Rejected && !r.Start.IsZero() && dated(latest.began) &&
		r.Start.Before(latest.began.Add(stampError)) {
		latest.embeds = embeds
	}
	for _, m := range slices.Backward(all.recent) {
		if m.embeds == embeds {
			return m
		}
	}
	if embeds {
		return &model{embeds: true}
	}
	return all.model("")
}

const (
	// stampError is how much an access line's time may have been rounded down.
	stampError = time.Second
	// usualSlots is the most that Ollama gives a model by itself.
	usualSlots = 4
	maxSlots   = 256
)

// splitWait finds the parts of a request that went on waiting for its model
// and for a slot. With n slots, it cannot have begun before the nth latest
// request ended. Where in doubt this assumes more slots, and so less waiting.
func (s *session) splitWait(r *timing.Record, m *model) {
	end := r.Start.Add(r.Total)
	if dated(m.began) && m.ready.After(r.Start) {
		r.Load = max(0, min(r.Total, m.ready.Sub(r.Start), m.ready.Sub(m.began)))
	}
	slots, known := s.slotsFor(m)
	if n := len(m.ends); n >= slots {
		if waited := m.ends[n-slots].Sub(r.Start) - r.Load; waited > stampError {
			r.Queue = min(waited, r.Total-r.Load)
			r.Logged.QueueGuessed = !known
		}
	}
	if len(m.ends) >= 2*maxSlots {
		m.ends = m.ends[:copy(m.ends, m.ends[maxSlots:])]
	}
	m.ends = append(m.ends, end)
	m.lastUsed = end
}

// slotsFor counts the slots of every loaded model that could have served a request.
func (s *session) slotsFor(m *model) (slots int, known bool) {
	if m.options.slots == 0 {
		if s.ollama.parallel > 0 {
			return min(s.ollama.parallel, maxSlots), false
		}
		return usualSlots, false
	}
	slots = m.options.slots
	recent := s.loads.recent
	for _, other := range recent[max(0, len(recent)-s.access.resident):] {
		if other != m && other.embeds == m.embeds {
			slots += max(1, other.options.slots)
		}
	}
	return min(slots, maxSlots), true
}

// modelName is the name in a model's path, or the start of an Ollama digest.
func modelName(text []byte) string {
	const digest, shown = "sha256", 8
	if at := bytes.Index(text, []byte(digest)); at >= 0 && at+len(digest)+shown < len(text) {
		return safeName(text[at+len(digest)+1:][:shown])
	}
	if end := bytes.Index(text, []byte(".gguf")); end >= 0 {
		return strings.TrimSpace(safeName(text[:end]))
	}
	return ""
}
