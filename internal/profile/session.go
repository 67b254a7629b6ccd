// Package profile measures a server from outside: the default suite, and
// scenarios that show whether it keeps its pace. A run only writes events;
// every figure is worked out from them afterwards, by package report.
package profile

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/bits"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/evenpace/evenpace/internal/profile/endpoint"
	"github.com/evenpace/evenpace/internal/profile/results"
)

// Options says what to measure. A zero field has a default.
type Options struct {
	Model      string // the only one that the server lists
	OtherModel string // to swap with; one of the server's own
	Label      string
	Sizes      []int // of prompts, in tokens; scenarios take the largest
	MaxTokens  int   // of answers; each case has its own
	Trace      bool  // end the suite with cases under the server's own profiler

	Concurrency []int         // the levels of load; soak takes the highest
	PerClient   int           // requests that each client of load sends in a round
	Duration    time.Duration // of soak
	Count       int           // requests in soak

	// Seed makes the prompts repeatable, so that several servers can get the
	// same ones. A server that is given a seed twice has seen them.
	Seed uint64
	// For a caller that owns the server: Restart adds a restart to Return, and
	// AwaitRest, which tells since when the engine is idle, makes Abandon time that.
	Restart   func(context.Context) error
	AwaitRest func(context.Context) (time.Time, error)

	// Emit gets each event as it happens, one at a time. Its error ends the run.
	Emit func(results.Event) error
}

// Session is a series of scenarios on one server and model.
type Session struct {
	Options
	// Notes are what the user should know about how the run was set up.
	Notes []string

	endpoint  *endpoint.Endpoint
	window    int
	numCtx    int // what every request asks for, where the sizes need more than the default
	longSize  int // the scenarios' long prompt
	tokenizer bool
	metrics   bool
	scale     scale
	rounds    map[string]int   // done so far, by scenario
	chats     map[string]*chat // the long chat of each scenario that has one

	mu          sync.Mutex
	random      *rand.Rand
	sent        map[string]int // by case
	finished    int
	wrong       int
	failed      int
	failedInRow int
}

const (
	assumedWindow = 4096
	// MinSize is the shortest prompt that has room for the task.
	MinSize = 64
	// minAnswer is the room that a prompt must leave in the window.
	minAnswer = 16
)

// Open checks that the model answers, which loads it, and learns its window
// and how it counts tokens. It emits nothing.
func Open(ctx context.Context, server *endpoint.Endpoint, options Options) (*Session, error) {
	s := &Session{
		Options: options, endpoint: server,
		rounds: map[string]int{}, chats: map[string]*chat{}, sent: map[string]int{},
		random: rand.New(rand.NewPCG(cmp.Or(options.Seed, rand.Uint64()), 0)),
	}
	if s.Model == "" {
		if len(server.Models) != 1 {
			return nil, fmt.Errorf("name a model with --model: %s", s.modelList())
		}
		s.Model = server.Models[0]
	}
	first := prompt{messages: s.newText().story(0)}
	var err error
	first.tokens, err = s.probe(ctx, first.messages)
	if err != nil {
		if endpoint.Refused(err) && !server.Lists(s.Model) {
			return nil, fmt.Errorf("unknown model %q: %s", s.Model, s.modelList())
		}
		return nil, err
	}
	if len(server.Models) == 1 && !server.Lists(s.Model) {
		s.note("the server answers to %q, but its only model is %s", s.Model, server.Models[0])
	}
	if err := s.chooseSizes(ctx); err != nil {
		return nil, err
	}
	if err := s.calibrate(ctx, first); err != nil {
		return nil, err
	}
	_, err = server.Counters(ctx, s.Model)
	s.metrics = err == nil
	return s, context.Cause(ctx)
}

// probe sends a request that is not recorded, and returns its prompt's length.
func (s *Session) probe(ctx context.Context, messages []endpoint.Message) (int, error) {
	answer, err := s.endpoint.Chat(ctx, endpoint.Request{Model: s.Model, Messages: messages, MaxTokens: 1, NumCtx: s.numCtx})
	if err != nil {
		return 0, fmt.Errorf("%s did not answer: %w", s.Model, err)
	}
	return answer.Usage.PromptTokens, nil
}

func (s *Session) modelList() string {
	const shown = 8
	switch models := s.endpoint.Models; {
	case len(models) == 0:
		return "the server lists none"
	case len(models) > shown:
		return fmt.Sprintf("the server has %s and %d more", strings.Join(models[:shown], ", "), len(models)-shown)
	default:
		return "the server has " + strings.Join(models, ", ")
	}
}

func (s *Session) chooseSizes(ctx context.Context) error {
	now, most := s.endpoint.Window(ctx, s.Model)
	if len(s.Sizes) == 0 {
		s.window = now
		if now == 0 {
			s.window = assumedWindow
			s.note("the server does not tell its window, so the sizes fit %d tokens; --sizes sets others", assumedWindow)
		}
		s.Sizes = defaultSizes(s.window)
		s.longSize = min(3000, s.window*2/3)
		return nil
	}

	s.longSize = slices.Max(s.Sizes)
	if most > 0 && s.longSize+minAnswer > most {
		return fmt.Errorf("a prompt of %d tokens and its answer do not fit the window of %d; use --sizes up to %d, or give the server a larger window",
			s.longSize, most, most-minAnswer)
	}
	needed := s.longSize + cmp.Or(s.MaxTokens, needleTokens)
	s.window = cmp.Or(now, needed)
	if s.longSize+minAnswer > s.window {
		// Ollama would cut the prompt without a word. Its reload comes now, untimed.
		s.window = min(needed, cmp.Or(most, needed))
		s.numCtx = s.window
		s.note("the sizes need a window of %d tokens, where the server began with %d", s.window, now)
		_, err := s.probe(ctx, s.newText().story(0))
		return err
	}
	return nil
}

// defaultSizes is 8192 and 32768, or the largest such pair that leaves room for an answer.
func defaultSizes(window int) []int {
	room := uint(max(window-min(needleTokens, window/4), MinSize))
	large := min(32768, 1<<(bits.Len(room)-1))
	return slices.Compact([]int{max(large/4, MinSize), large})
}

func (s *Session) note(format string, args ...any) {
	s.Notes = append(s.Notes, fmt.Sprintf(format, args...))
}

func (s *Session) newText() text {
	s.mu.Lock()
	defer s.mu.Unlock()
	return text(s.random.Uint64())
}

// Run runs a scenario's rounds. A wrong answer or a failed request is recorded
// and the run goes on; the error is what stopped it.
func (s *Session) Run(ctx context.Context, scenario Scenario, repeats int) error {
	ctx, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	if scenario.once {
		repeats = 1
	}
	for i := 0; i < repeats && ctx.Err() == nil; i++ {
		scenario.run(&round{Session: s, ctx: ctx, stop: stop, scenario: scenario, number: s.rounds[scenario.Name], last: i == repeats-1})
		s.rounds[scenario.Name]++
	}
	return context.Cause(ctx)
}

// Finish emits the last event. It returns nil only if nothing stopped the run
// and every answer was correct.
func (s *Session) Finish(stopped error) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	var reasons []string
	if errors.Is(stopped, context.Canceled) {
		reasons = append(reasons, "interrupted")
	} else if stopped != nil {
		reasons = append(reasons, stopped.Error())
	}
	if s.failed > 0 {
		reasons = append(reasons, fmt.Sprintf("%d of %d requests failed", s.failed, s.finished))
	}
	if s.wrong > 0 {
		reasons = append(reasons, fmt.Sprintf("%d of %d answers were wrong", s.wrong, s.finished))
	}
	if len(reasons) == 0 {
		return s.emitLocked(results.Event{Kind: results.Passed})
	}
	reason := strings.Join(reasons, "; ")
	_ = s.emitLocked(results.Event{Kind: results.Failed, Reason: reason}) // the run has failed either way
	return errors.New(reason)
}

func (s *Session) emitLocked(event results.Event) error {
	event.Label = s.Label
	if event.Time == 0 {
		event.Time = unixSeconds(time.Now())
	}
	return s.Emit(event)
}

func unixSeconds(t time.Time) float64 { return float64(t.UnixMicro()) / 1e6 }
