package server

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"strings"
	"time"

	"github.com/evenpace/evenpace/internal/observe/ledger"
	"github.com/evenpace/evenpace/internal/observe/metrics"
	"github.com/evenpace/evenpace/internal/observe/timing"
	"github.com/evenpace/evenpace/internal/observe/watchdog"
)

const lullAfter = 5 * time.Second

// sinks hands each measurement to all that keep them, and logs it in one line.
type sinks struct {
	log      *slog.Logger
	ledger   *ledger.Ledger
	metrics  *metrics.Metrics
	watchdog *watchdog.Watchdog
	lull     *time.Timer // fires once requests have stopped for a while
}

func (s *sinks) Record(r timing.Record) {
	normal := s.watchdog.Expect(r)
	r.NormalPrompt, r.NormalAnswer = normal.Prompt, normal.Answer
	s.ledger.Record(r)
	s.metrics.Record(r)
	s.watchdog.Record(r)
	s.lull.Reset(lullAfter)
	if r.Probe {
		return
	}
	line := []any{
		"id", r.ID, "route", r.Route, "model", cmp.Or(r.AskedModel, r.Model), "outcome", r.Outcome, "total", short(r.Total),
		"queue", short(r.Queue), "load", short(r.Load), "prompt", short(r.Restore + r.Prompt),
		"prompt_tokens", r.PromptTokens, "cached", r.CachedTokens, "answer", short(r.Answer), "answer_tokens", r.AnswerTokens,
	}
	if r.CutTokens > 0 {
		line = append(line, "cut", r.CutTokens)
	}
	if r.Retries > 0 {
		line = append(line, "retries", r.Retries)
	}
	if len(r.Notes) > 0 {
		line = append(line, "notes", strings.Join(r.Notes, ","))
	}
	s.log.Info("request", line...)
}

func (s *sinks) Event(e timing.Event) {
	s.ledger.Event(e)
	s.metrics.Event(e)
	s.watchdog.Event(e)

	level := slog.LevelInfo
	line := []any{"model", e.Model, "reason", e.Reason, "took", short(e.Duration)}
	if e.Window > 0 {
		line = append(line, "window", e.Window, "threads", e.Threads, "layers", e.Layers, "gpu_layers", e.GPULayers, "gpu_share", fmt.Sprintf("%.2f", e.GPUShare))
	}
	if e.Detail != "" {
		level = slog.LevelError
		line = append(line, "error", e.Detail)
	}
	s.log.Log(context.Background(), level, "engine "+string(e.Kind), line...)
}

func short(d time.Duration) time.Duration { return d.Round(time.Millisecond) }
