package profile

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
)

// The limits leave a reasoning model room to reach its answer.
const (
	needleTokens = 2048
	shortTokens  = 512
)

const shortQuestion = "In one paragraph, why does an index make a database faster to read and slower to write?"

func suite(r *round) {
	if r.number == 0 {
		warmup := r.needle(0)
		warmup.name = "warmup"
		warmup.unnumbered = true
		r.ask(warmup)
	}
	r.ask(r.short())
	for _, size := range r.Sizes {
		for _, s := range r.coldAndReused(size) {
			r.ask(s)
		}
	}
	if r.Trace && r.last {
		trace(r)
	}
}

func trace(r *round) {
	steps := append([]step{r.short()}, r.coldAndReused(slices.Max(r.Sizes))...)
	if r.stopped() {
		return
	}
	err := r.endpoint.StartTrace(r.ctx)
	if errors.Is(err, errors.ErrUnsupported) {
		r.skip("no traced cases, since the server has no /start_profile")
		return
	}
	if err != nil {
		r.stop(fmt.Errorf("starting the server's profiler: %w", err))
		return
	}
	for _, s := range steps {
		s.name = "trace-" + s.name
		s.traced = true
		s.unnumbered = true
		r.ask(s)
	}
	// Even after Ctrl-C: a profiler left on slows the server for everyone.
	if err := r.endpoint.StopTrace(context.WithoutCancel(r.ctx)); err != nil {
		r.stop(fmt.Errorf("stopping the server's profiler: %w", err))
	}
}

func (r *round) short() step {
	return step{
		name: "short", prompt: r.measure(r.ctx, user(shortQuestion)), maxTokens: shortTokens,
		correct: func(content string) bool { return strings.TrimSpace(content) != "" },
	}
}

func (r *round) coldAndReused(size int) []step {
	cold := r.needle(size)
	reused := cold
	cold.name = fmt.Sprint("prefill-", size)
	reused.name = fmt.Sprint("reuse-", size)
	return []step{cold, reused}
}

func (r *round) needle(size int) step {
	t := r.newText()
	return step{
		prompt: r.fit(r.ctx, size, t.needle), maxTokens: needleTokens,
		correct: func(content string) bool { return names(content, t.secret()) },
	}
}

// names reports whether an answer holds the number, whole, with or without a
// thousands separator. A thought that was left in the content is no answer.
func names(content, number string) bool {
	if _, after, closed := strings.Cut(content, "</think>"); closed {
		content = after
	}
	notDigit := func(r rune) bool { return r < '0' || r > '9' }
	grouped := number[:len(number)-3] + "," + number[len(number)-3:]
	return slices.Contains(strings.FieldsFunc(strings.ReplaceAll(content, grouped, number), notDigit), number)
}
