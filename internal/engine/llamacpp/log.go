package llamacpp

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/evenpace/evenpace/internal/engine"
)

var (
	offloaded   = regexp.MustCompile(`offloaded (\d+)/(\d+) layers to GPU`)
	bufferSize  = regexp.MustCompile(`(\S+) +(model|KV|RS|compute|output|LoRA) buffer size = +([\d.]+) MiB`)
	configFile  = regexp.MustCompile(`using config file: (.*)`)
	loaded      = regexp.MustCompile(`model loaded|listening on`)
	outOfMemory = regexp.MustCompile(`(?i)out of memory|OutOf\w*Memory|failed to allocate|unable to allocate|bad_alloc|insufficient memory`)
	complaint   = regexp.MustCompile(`^[\d.]+ E |^error|error loading|error while|failed to load|out of memory`)
	abort       = regexp.MustCompile(`\w+\.(?:cpp|c|cu|cuh|h|m):\d+: .*|what\(\): .*`)
	logPrefix   = regexp.MustCompile(`^(?:[\d.]+ [EWI] )?(?:(?:srv|slot) +)?(?:\w+_\w+: )*`)
	// A request's own errors can quote its text, and do not end the engine.
	ofRequest = regexp.MustCompile(`send_error|got exception|launch_slot_`)
	working   = regexp.MustCompile(`launch_slot_.*processing task`)
)

// advice turns the engine's words into what a user can do about them.
var advice = []struct {
	pattern *regexp.Regexp
	text    string
}{
	{regexp.MustCompile(`unknown (model architecture|pre-tokenizer|projector)`), "this build is too old for the model; run `evenpace engine install`, or set EVENPACE_ENGINE to a newer one"},
	{regexp.MustCompile(`not within the file bounds|failed to read|invalid magic|corrupted or incomplete`), "the model file is damaged or incomplete; pull or create it again"},
	{regexp.MustCompile(`missing tensor|tensor '.*' not found|wrong number of tensors|wrong shape|key not found`), "the file is not laid out as this build expects; try another GGUF of the model, or a newer engine"},
	{regexp.MustCompile(`invalid argument|while handling argument`), "this build does not take one of our options; run `evenpace engine install`"},
	{regexp.MustCompile(`signal: killed`), "if nobody killed it, the system ran out of memory"},
	{regexp.MustCompile(`illegal instruction`), "this build needs a newer CPU; run `evenpace engine install`"},
}

// log picks out of the engine's output where its layers went and why it ended.
type log struct {
	mu         sync.Mutex
	partial    []byte
	complaints []string // the first since it last took up a request
	lastWords  string   // of an abort, which overtake the log lines before them
	account    loadAccount
	loaded     chan struct{} // closed once account is whole
}

// loadAccount is what the engine said while it loaded the model.
type loadAccount struct {
	gpuLayers, layers int
	buffers           []buffer
	configFiles       []string
	pastModel         bool // what follows is about its draft
}

func newLog() *log { return &log{loaded: make(chan struct{})} }

func (l *log) Write(data []byte) (int, error) {
	const longestLine = 4 << 10
	l.mu.Lock()
	defer l.mu.Unlock()
	for piece := range bytes.Lines(data) {
		l.partial = append(l.partial, piece[:min(len(piece), longestLine-len(l.partial))]...)
		if piece[len(piece)-1] == '\n' {
			l.readLocked(strings.TrimSpace(string(l.partial)))
			l.partial = l.partial[:0]
		}
	}
	return len(data), nil
}

func (l *log) readLocked(line string) {
	const kept = 2
	switch {
	case strings.Contains(line, "processing task") && working.MatchString(line):
		l.complaints = nil
	case !l.isLoaded() && l.readLoadLocked(line):
	case strings.Contains(line, " I slot ") || strings.Contains(line, " I srv "): // most lines, so skipped cheaply
	case abort.MatchString(line):
		l.lastWords = abort.FindString(line)
	case len(l.complaints) < kept && complaint.MatchString(line) && !ofRequest.MatchString(line):
		l.complaints = append(l.complaints, logPrefix.ReplaceAllString(line, ""))
	}
}

// readLoadLocked reports whether a line is part of the account of the load.
func (l *log) readLoadLocked(line string) bool {
	a := &l.account
	if match := offloaded.FindStringSubmatch(line); match != nil {
		a.pastModel = a.layers > 0
		if !a.pastModel {
			a.gpuLayers, _ = strconv.Atoi(match[1])
			a.layers, _ = strconv.Atoi(match[2])
		}
	} else if match := bufferSize.FindStringSubmatch(line); match != nil {
		size, _ := strconv.ParseFloat(match[3], 64)
		b := buffer{place: match[1], kind: match[2], bytes: int64(size * (1 << 20))}
		if a.pastModel {
			b.kind = "draft " + b.kind
		}
		if match[2] == "compute" { // it is reserved again when the graph changes
			a.buffers = slices.DeleteFunc(a.buffers, func(old buffer) bool { return old.place == b.place && old.kind == b.kind })
		}
		a.buffers = append(a.buffers, b)
	} else if match := configFile.FindStringSubmatch(line); match != nil {
		a.configFiles = append(a.configFiles, match[1])
	} else if loaded.MatchString(line) && len(a.buffers) > 0 {
		close(l.loaded)
	} else {
		return false
	}
	return true
}

func (l *log) isLoaded() bool {
	select {
	case <-l.loaded:
		return true
	default:
		return false
	}
}

// awaitLoaded lets the log catch up with an engine that answers already.
func (l *log) awaitLoaded(ctx context.Context, ended <-chan struct{}) {
	select {
	case <-l.loaded:
	case <-ended:
	case <-ctx.Done():
	case <-time.After(2 * time.Second):
	}
}

func (l *log) load() loadAccount {
	l.mu.Lock()
	defer l.mu.Unlock()
	account := l.account
	account.buffers = slices.Clone(account.buffers)
	return account
}

// explain says why the engine ended. Its first complaint is the cause; the
// later ones are that cause on its way up.
func (l *log) explain(exit error) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	ending := fmt.Sprintf("the engine ended (%v)", cmp.Or(exit, errors.New("exit status 0")))
	said := append(slices.Clone(l.complaints), l.lastWords)
	if said[0] != "" {
		ending += fmt.Sprintf(", saying %q", said[0])
	}
	if outOfMemory.MatchString(strings.Join(said, "\n")) {
		return fmt.Errorf("%s: %w; close other programs, lower EVENPACE_CONTEXT_LENGTH, or use a smaller model", ending, engine.ErrOutOfMemory)
	}
	for _, known := range advice {
		if known.pattern.MatchString(ending + strings.Join(said, "\n")) {
			return fmt.Errorf("%s: %s", ending, known.text)
		}
	}
	return errors.New(ending)
}
