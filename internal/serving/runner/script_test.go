package runner

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/evenpace/evenpace/internal/engine"
	"github.com/evenpace/evenpace/internal/infer"
	"github.com/evenpace/evenpace/internal/models/catalog"
	"github.com/evenpace/evenpace/internal/models/chattemplate"
)

const (
	bos       = '^'
	tokenTime = 10 * time.Millisecond
)

// script is an engine whose tokens are bytes, and whose answer is the alphabet
// over and over. It shows on demand the faults that a real one shows by chance.
// Use it under synctest.
type script struct {
	info engine.Info
	dir  string // of saved conversations
	// before is called ahead of each kind of work, and of each token as "token".
	// An error from it is the call's.
	before func(work string) error
	thinks bool

	done   chan struct{}
	frozen chan struct{}

	mu    sync.Mutex
	slots map[int][]int32
	calls []string
}

func newScript(window, kvTokens, slots int) *script {
	return &script{
		info:   engine.Info{PID: -1, Window: window, KVTokens: kvTokens, Slots: slots, Layout: "script"},
		before: func(string) error { return nil },
		done:   make(chan struct{}), frozen: make(chan struct{}), slots: map[int][]int32{},
	}
}

var scriptModel = catalog.Model{Name: "m", Capabilities: []catalog.Capability{catalog.Completion}, Header: catalog.Header{TrainedContext: 8192}}

func (s *script) open(t *testing.T, changes ...func(*Config)) *Runner {
	config := Config{Engine: s, Model: scriptModel, MaxWindow: 8192, History: &History{}, Log: slog.New(slog.DiscardHandler)}
	for _, change := range changes {
		change(&config)
	}
	r := Open(config)
	t.Cleanup(r.Close)
	return r
}

// at runs do ahead of the nth piece of that kind of work.
func (s *script) at(work string, n int, do func() error) {
	seen := 0
	s.before = func(now string) error {
		s.mu.Lock()
		if now == work {
			seen++
		}
		due := now == work && seen == n
		s.mu.Unlock()
		if due {
			return do()
		}
		return nil
	}
}

func (s *script) kill() error {
	close(s.done)
	return engine.ErrLost
}

func (s *script) work(ctx context.Context, kind string, takes time.Duration) error {
	if err := s.before(kind); err != nil {
		return err
	}
	finished := time.After(takes)
	select {
	case <-s.frozen:
		finished = nil
	case <-s.done:
		return engine.ErrLost
	default:
	}
	select {
	case <-finished:
		return nil
	case <-s.done:
		return engine.ErrLost
	case <-ctx.Done():
		return ctx.Err()
	}
}

// hold fills a slot, and returns how many tokens it had already.
func (s *script) hold(call string, slot int, tokens []int32) int {
	s.mu.Lock()
	defer s.mu.Unlock()
	cached := infer.CommonPrefix(s.slots[slot], tokens)
	s.slots[slot] = tokens
	s.calls = append(s.calls, fmt.Sprint(call, " ", len(tokens)))
	return cached
}

func (s *script) Generate(ctx context.Context, job engine.Job, emit func(engine.Progress)) (engine.Outcome, error) {
	tokens := job.Request.Completion.Tokens
	outcome := engine.Outcome{Finish: infer.FinishLength, PromptTokens: len(tokens), CachedTokens: s.hold("generate", job.Slot, tokens)}
	for outcome.AnswerTokens < job.MaxTokens {
		if err := s.work(ctx, "token", tokenTime); err != nil {
			return outcome, err
		}
		event := infer.Event{Text: alphabet(len(tokens)+outcome.AnswerTokens, 1)}
		if s.thinks {
			event = infer.Event{Reasoning: event.Text}
		}
		outcome.AnswerTokens++
		emit(engine.Progress{Event: event, Tokens: outcome.AnswerTokens, CachedTokens: outcome.CachedTokens})
	}
	return outcome, nil
}

// alphabet is the n letters that follow a prompt of that many tokens.
func alphabet(prompt, n int) string {
	return strings.Repeat("abcdefghijklmnopqrstuvwxyz", n/26+2)[prompt%26:][:n]
}

func (s *script) Prefill(ctx context.Context, slot int, tokens []int32, _ func()) (engine.Outcome, error) {
	cached := s.hold("prefill", slot, tokens)
	return engine.Outcome{CachedTokens: cached}, s.work(ctx, "prefill", time.Duration(len(tokens)-cached)*time.Millisecond)
}

func (s *script) Save(ctx context.Context, slot int, file string) (int, error) {
	s.mu.Lock()
	tokens := s.slots[slot]
	s.mu.Unlock()
	return len(tokens), errors.Join(s.work(ctx, "save", 0), os.WriteFile(filepath.Join(s.dir, file), []byte(string(tokens)), 0o600))
}

func (s *script) Restore(ctx context.Context, slot int, file string) (int, error) {
	data, err := os.ReadFile(filepath.Join(s.dir, file))
	if err := errors.Join(err, s.work(ctx, "restore", 0)); err != nil {
		return 0, err
	}
	s.hold("restore", slot, []rune(string(data)))
	return len(data), nil
}

func (s *script) Erase(ctx context.Context, slot int) error {
	s.hold("erase", slot, nil)
	return s.work(ctx, "erase", 0)
}

func (s *script) Tokenize(ctx context.Context, text string, addSpecial bool) ([]int32, error) {
	tokens := []rune(text)
	if addSpecial {
		tokens = slices.Insert(tokens, 0, bos)
	}
	return tokens, s.work(ctx, "tokenize", 0)
}

func (s *script) Detokenize(_ context.Context, tokens []int32) (string, error) {
	return string(tokens), nil
}
func (s *script) Ping(ctx context.Context) (int64, error) { return 0, s.work(ctx, "ping", 0) }
func (s *script) Info() engine.Info                       { return s.info }
func (s *script) Done() <-chan struct{}                   { return s.done }
func (s *script) Err() error                              { return errors.New("it was killed") }
func (s *script) Stop()                                   {}

func (s *script) Render(context.Context, *infer.Request) (string, error) {
	return "", errors.ErrUnsupported
}

func (s *script) ImageTokens(context.Context, []byte) (int, error) { return 0, errors.ErrUnsupported }

func (s *script) Transcript(context.Context, int) (string, int, error) { return "", 0, nil }

func (s *script) PrefillImages(context.Context, int, string, []infer.Image, func()) (engine.Outcome, error) {
	return engine.Outcome{}, errors.ErrUnsupported
}

func (s *script) Traits(context.Context) (chattemplate.Traits, error) {
	return chattemplate.Traits{}, errors.ErrUnsupported
}

func (s *script) Embed(context.Context, []infer.Completion) ([][]float32, int, error) {
	return nil, 0, errors.ErrUnsupported
}

func (s *script) Rerank(context.Context, string, []string) ([]float64, int, error) {
	return nil, 0, errors.ErrUnsupported
}
