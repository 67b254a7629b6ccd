package logread

import (
	"bytes"
	"cmp"
	"time"

	"github.com/evenpace/evenpace/internal/observe/timing"
)

// ollamaPhrases cover Ollama from 0.1.32 on, and ipex-llm's builds of it. Its
// access lines are in access.go, and what its engines print in placement.go
// and llamaserver.go.
var ollamaPhrases = append([]phrase{
	{text: "general.name str = ", apply: (*session).nameModel},
	{text: "loaded meta data with %d key-value pairs and %d tensors from", apply: func(s *session, h *hit) {
		path, _, _ := bytes.Cut(h.after(maxWord), []byte("(version"))
		name := modelName(path)
		if !bytes.Contains(path, []byte(".gguf")) {
			s.ollama.described = name
		} else if l := s.loading(h); l.Model == "" {
			l.Model = name
		}
	}},
	{text: `prompt="`, private: quotedLength},
}, ollamaEntries(map[string]func(*session, *hit){
	`server config" env="map[`:                              (*session).ollamaStarted,
	"Listening on *(version %w":                             func(s *session, h *hit) { s.log.Version = safeName(h.word(0)) },
	`inference compute" id=`:                                (*session).ollamaDevice,
	`msg="system memory" total="%d %w" free="%d %w"`:        (*session).ollamaFreeRAM,
	`msg="gpu memory" id=%w *available="%d %w"`:             (*session).ollamaFreeVRAM,
	"layers.requested=%d layers.model=%d layers.offload=%d": (*session).ollamaEstimate,
	`loaded runners" count=%d`:                              func(s *session, h *hit) { s.access.resident = h.int(0) },

	`starting llama server" cmd=`:                                       (*session).ollamaLoad,
	`starting llama-server" cmd=`:                                       (*session).ollamaLoad,
	`starting runner" cmd=`:                                             (*session).ollamaLoad,
	"starting mlx runner subprocess":                                    func(s *session, h *hit) { s.beginLoad(safeName([]byte(modelField.wordIn(h.rest()))), h) },
	`msg=load request="{Operation:commit`:                               (*session).ollamaCommit,
	"llama runner started in %d seconds":                                (*session).ollamaReady,
	"llama-server started in %d seconds":                                (*session).ollamaReady,
	`msg="mlx runner is ready`:                                          (*session).mlxReady,
	"finished loading, aborting load":                                   func(s *session, h *hit) { s.abandonLoad(timing.LoadAborted, h, "") },
	"timed out waiting for llama runner to start -":                     (*session).ollamaTimedOut,
	"timed out waiting for llama-server to start -":                     (*session).ollamaTimedOut,
	"VRAM usage didn't recover within timeout\" seconds=%d":             (*session).ollamaVRAMWait,
	"model requires more system memory (%d %w than is available (%d %w": marksEvent(timing.OutOfMemory),

	"llama-server reported out-of-memory during startup": func(s *session, h *hit) { s.abandonLoad(timing.OutOfMemory, h, "") },

	"llama runner process has terminated":             (*session).ollamaCrash,
	"llama-server process has terminated":             (*session).ollamaCrash,
	"llama runner process no longer running":          (*session).ollamaCrash,
	"llama-server process no longer running":          (*session).ollamaCrash,
	`llama runner terminated" error="exit status 2`:   (*session).ollamaCrash,
	`llama runner terminated" error="exit status 0xc`: (*session).ollamaCrash,

	`truncating input prompt" limit=%d prompt=%d`: func(s *session, h *hit) {
		s.event(timing.PromptCut, h, func(e *timing.Event) {
			e.Logged.Limit = h.int(0)
			e.Logged.Tokens = h.int(1)
		})
	},
	"truncating input messages which exceed context length": marksEvent(timing.PromptCut),
	"context limit hit - shifting": func(s *session, h *hit) {
		s.ollama.next.Logged.Shifts++
		s.event(timing.ContextShift, h)
	},
	"prediction aborted, token repeat limit reached": func(s *session, _ *hit) { s.ollama.next.Outcome = timing.Repeating },
	"request due to client closing the connection":   marksEvent(timing.TurnedAway),
	`loading cache slot" id=%d cache=%d prompt=%d used=%d`: func(s *session, h *hit) {
		r := &s.ollama.next
		r.PromptTokens = h.int(2)
		r.CachedTokens = h.int(3)
		if held := h.int(1); continues(held, r.PromptTokens) && r.CachedTokens < held/2 {
			r.RereadTokens = held - r.CachedTokens
			r.Miss = timing.MissDiverged
			r.Logged.RereadGuessed = true
		}
	},
	`cache miss" total=%d matched=%d cached=%d`: (*session).mlxCache,
	`cache hit" total=%d matched=%d cached=%d`:  (*session).mlxCache,
})...)

// ollamaEntries makes phrases of what Ollama logs after "time=".
func ollamaEntries(meanings map[string]func(*session, *hit)) []phrase {
	var entries []phrase
	for text, apply := range meanings {
		entries = append(entries, phrase{text: text, server: timing.Ollama, stamp: slogStamp, measured: true, apply: apply})
	}
	return entries
}

// ollama holds what Ollama logs ahead of the load or the request that it is about.
type ollama struct {
	parallel  int
	described string // the model whose metadata is being listed
	upcoming  load
	next      timing.Record
	vramWait  timing.Event
}

func (o *ollama) takeNext() timing.Record {
	r := o.next
	o.next = timing.Record{}
	return r
}

// quotedLength measures a quoted value, as far as the end of its line.
func quotedLength(text []byte) int {
	for i := 0; i < len(text); i++ {
		switch text[i] {
		case '\\':
			i++
		case '"':
			return i
		case '\n':
			if endsEntry(text, i) {
				return i
			}
		}
	}
	return 0
}

// endsEntry tells a real line break from PowerShell's, which follows a space.
func endsEntry(text []byte, newline int) bool { return newline == 0 || text[newline-1] != ' ' }

var (
	keepAliveSetting = compile("OLLAMA_KEEP_ALIVE:%w")
	parallelSetting  = compile("OLLAMA_NUM_PARALLEL:%d")
	libraryField     = compile("library=%w")
	modelField       = compile("model=%w")
	availableField   = compile(`memory.available="[%d %w`)
)

func (s *session) ollamaStarted(h *hit) {
	s.serverRestarted()
	settings := h.rest()
	s.ollama.parallel = parallelSetting.intIn(settings)
	s.access.resident = 0
	s.machine.gpuError = timing.Quote{}
	s.loads.keepAlive = defaultKeepAlive
	if keepAlive, ok := goDuration([]byte(keepAliveSetting.wordIn(settings))); ok {
		s.loads.keepAlive = keepAlive
	}
}

func (s *session) ollamaDevice(h *hit) {
	fields := h.rest()
	if library := libraryField.wordIn(fields); library == "" || library == "cpu" {
		return
	}
	_, name, found := bytes.Cut(fields, []byte(`description="`))
	if !found {
		_, name, _ = bytes.Cut(fields, []byte(`name="`))
	}
	s.machine.sawGPU(name[:quotedLength(name)], h)
}

// loadToDescribe returns the load that Ollama's memory figures belong to. Until
// 0.11.5 it logged them before the start of a load, and since then after.
func (s *session) loadToDescribe() *timing.LoggedEvent {
	if l := s.loads.pending; l != nil && !l.ready && l.Layers == 0 {
		return &l.Logged
	}
	return &s.ollama.upcoming.Logged
}

func (s *session) ollamaFreeRAM(h *hit) {
	loadToDescribe := s.loadToDescribe()
	loadToDescribe.FreeRAM = size(h.float(2), h.word(3))
	loadToDescribe.FreeVRAM = 0
}

func (s *session) ollamaFreeVRAM(h *hit) { s.loadToDescribe().FreeVRAM += size(h.float(1), h.word(2)) }

func (s *session) ollamaEstimate(h *hit) {
	l := &s.ollama.upcoming
	if pending := s.loads.pending; pending != nil && !pending.ready && pending.slots == 0 {
		l = pending
	}
	l.estimate = h.quote()
	l.layersEstimate = [2]int{h.int(2), h.int(1)}
	l.layers = cmp.Or(count(h.int(0)), none)
	if h.word(0)[0] == '-' {
		l.layers = automatic
	}
	// On the CPU, the memory that it calls available is the system's.
	if free, ok := availableField.find(h.rest()); ok && h.int(2) > 0 {
		l.Logged.FreeVRAM = size(free.float(0), free.word(1))
	}
}

// The flags of a runner's command, in their long and short forms.
var (
	modelFlag   = []byte("--model")
	windowFlags = []pattern{compile("--ctx-size %d"), compile("-c %d")}
	slotsFlags  = []pattern{compile("--parallel %d"), compile("-np %d")}
	threadFlags = []pattern{compile("--threads %d"), compile("-t %d")}
	batchFlags  = []pattern{compile("--batch-size %d")}
	layerFlags  = []pattern{compile("--n-gpu-layers %d"), compile("-ngl %d")}
)

func findFlag(command []byte, forms []pattern) (match, bool) {
	for _, form := range forms {
		for m, ok := form.find(command); ok; m, ok = form.find(m.text[m.end:]) {
			if m.start > 0 && gapBytes[m.text[m.start-1]] { // and not within a path
				return m, true
			}
		}
	}
	return match{}, false
}

func flagValue(command []byte, forms []pattern) int {
	if m, ok := findFlag(command, forms); ok {
		return m.int(0)
	}
	return 0
}

func (s *session) ollamaLoad(h *hit) {
	command := h.rest()
	if port := bytes.Index(command, []byte("--port")); port >= 0 {
		// Flags may follow the port, up to the quote that ends the command.
		if end := bytes.IndexByte(command[port:], '"'); end >= 0 {
			command = command[:port+end]
		}
	}
	window := flagValue(command, windowFlags)
	_, path, hasModel := bytes.Cut(command, modelFlag)
	if !hasModel && window == 0 {
		return // a runner that only looks for GPUs
	}
	upcoming := s.ollama.upcoming
	s.ollama.upcoming = load{}
	l := s.beginLoad(modelName(path), h)
	l.options = upcoming.options
	l.placement = upcoming.placement
	l.Logged.FreeRAM = upcoming.Logged.FreeRAM
	l.Logged.FreeVRAM = upcoming.Logged.FreeVRAM
	if window == 0 {
		return // the options follow in a load request
	}
	l.slots = flagValue(command, slotsFlags)
	l.batch = flagValue(command, batchFlags)
	l.window = window / max(1, l.slots)
	l.threads = count(flagValue(command, threadFlags))
	if bytes.Contains(h.text[h.start:h.end], []byte("llama-server")) {
		// From 0.30, these flags are there only if a request asked for them.
		l.layers = automatic
		l.threads = cmp.Or(l.threads, automatic)
		if asked, ok := findFlag(command, layerFlags); ok {
			l.layers = cmp.Or(count(asked.int(0)), none)
		}
	}
	l.Logged.Text += "…"
	for _, forms := range [][]pattern{windowFlags, layerFlags, threadFlags, slotsFlags} {
		if flag, ok := findFlag(command, forms); ok {
			l.Logged.Text += " " + flag.excerpt()
		}
	}
}

var loadRequest = compile("Parallel:%d BatchSize:%d *KvSize:%d *NumThreads:%d")

func (s *session) ollamaCommit(h *hit) {
	m, ok := loadRequest.find(h.rest())
	if !ok {
		return
	}
	if l := s.loads.pending; l == nil || l.ready {
		s.beginLoad("", h)
	}
	l := s.loads.pending
	l.slots = max(1, m.int(0))
	l.batch = m.int(1)
	l.threads = count(m.int(3))
	l.window = m.int(2) / l.slots
	l.Logged.Line = h.line
	l.Logged.Text = h.excerpt() + " … " + m.excerpt()
}

func (s *session) ollamaReady(h *hit) {
	took := duration(h.float(0))
	// Each waiter prints this line, with the time since the same start.
	if l := cmp.Or(s.loads.pending, s.loads.last); l != nil && l.ready {
		if l.began.Sub(h.at.Add(-took)).Abs() < time.Second || h.at.IsZero() {
			return
		}
		s.finishLoad()
	}
	s.loading(h).becomeReady(h, took)
}

func (s *session) mlxReady(h *hit) {
	if l := s.loads.pending; l != nil && !l.ready && dated(l.began) {
		l.becomeReady(h, max(0, h.at.Sub(l.began)))
	}
}

func (s *session) mlxCache(h *hit) {
	r := &s.ollama.next
	r.PromptTokens = h.int(0)
	r.CachedTokens = h.int(2)
	if matched := h.int(1); r.CachedTokens < matched/2 {
		r.RereadTokens = matched - r.CachedTokens
		r.Miss = timing.MissNoRewind
	}
}

func (s *session) ollamaTimedOut(h *hit) {
	s.abandonLoad(timing.LoadAborted, h, "it made no progress within OLLAMA_LOAD_TIMEOUT")
}

func (s *session) ollamaCrash(h *hit) {
	detail := ""
	rest := h.rest()
	rest = rest[:min(len(rest), 200)]
	switch {
	case bytes.Contains(rest, []byte("out of memory")), bytes.Contains(rest, []byte("unable to allocate")):
		detail = "it ran out of memory"
	case bytes.Contains(rest, []byte("killed")):
		detail = "it was killed, as the system does when memory runs out"
	}
	s.crash(h, detail)
}

// ollamaVRAMWait keeps one of the three warnings that each wait prints.
func (s *session) ollamaVRAMWait(h *hit) {
	if wait := s.ollama.vramWait; wait.Kind != "" && h.at.Sub(wait.At).Abs() < 3*time.Second {
		return
	}
	s.finishVRAMWait(time.Time{})
	s.ollama.vramWait = eventAt(timing.WaitedVRAM, h)
	s.ollama.vramWait.Duration = duration(h.float(0))
}

// finishVRAMWait records a wait if it held up a load. After an unload for
// idling, nobody is waiting.
func (s *session) finishVRAMWait(loadBegan time.Time) {
	wait := s.ollama.vramWait
	if wait.Kind == "" || wait.Duration == 0 {
		return
	}
	if dated(loadBegan) && loadBegan.Sub(wait.At) < 5*time.Second {
		s.log.addEvent(wait)
	}
	s.ollama.vramWait.Duration = 0
}

func (s *session) nameModel(h *hit) {
	if s.ollama.described == "" {
		return
	}
	// Where line breaks were lost, the name runs into the next entry or its stamp.
	var name []byte
	text, _, _ := bytes.Cut(h.after(100), []byte("\n"))
	for word := range bytes.FieldsSeq(text) {
		if _, stamp := matchDigits(word, "0000-00-00"); stamp || bytes.ContainsAny(word, `:|=["`) {
			break
		}
		name = append(append(name, word...), ' ')
	}
	if s.server == timing.Ollama {
		s.loads.name(s.ollama.described, safeName(bytes.TrimRight(name, `\ `)))
	}
	s.ollama.described = ""
}
