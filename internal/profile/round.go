package profile

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/evenpace/evenpace/internal/profile/endpoint"
	"github.com/evenpace/evenpace/internal/profile/results"
)

// maxFailedInRow ends a run against a server that is up and fails everything.
const maxFailedInRow = 20

// round is one repeat of a scenario. Once it has been stopped its methods do
// nothing, so a scenario reads as a plain list of steps.
type round struct {
	*Session
	ctx      context.Context
	stop     context.CancelCauseFunc
	scenario Scenario
	number   int
	last     bool
}

// step is one request of a scenario.
type step struct {
	name string // of its case, within the scenario
	prompt
	maxTokens int                       // unless the user set it
	correct   func(content string) bool // nil takes any answer

	model       string // another than the session's
	numCtx      int
	fixedLimit  bool // the scenario depends on maxTokens, so the user's limit does not apply
	unnumbered  bool
	traced      bool
	concurrency int
	keepReading func(chunks int) bool
	leaveAfter  time.Duration
}

func (r *round) stopped() bool { return r.ctx.Err() != nil }

func (r *round) wants(part string) bool {
	return r.scenario.parts == nil || slices.Contains(r.scenario.parts, part)
}

// try stops the run if something that it depends on fails.
func (r *round) try(what string, do func(context.Context) error) {
	if r.stopped() {
		return
	}
	if err := do(r.ctx); err != nil {
		r.stop(fmt.Errorf("%s: %w", what, err))
	}
}

// skip records that a part of the scenario cannot be measured.
func (r *round) skip(reason string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if !r.stopped() {
		r.record(results.Event{Kind: results.Skipped, Reason: cmp.Or(r.scenario.Name, "suite") + ": " + reason})
	}
}

// record emits an event. The caller holds r.mu.
func (r *round) record(event results.Event) {
	if err := r.emitLocked(event); err != nil {
		r.stop(err)
	}
}

// ask sends one request and records it.
func (r *round) ask(s step) endpoint.Answer {
	if r.stopped() {
		return endpoint.Answer{}
	}
	if !s.fixedLimit {
		s.maxTokens = cmp.Or(r.MaxTokens, s.maxTokens)
	}
	request := endpoint.Request{
		Model: cmp.Or(s.model, r.Model), Messages: s.messages, NumCtx: cmp.Or(s.numCtx, r.numCtx),
		MaxTokens:   min(s.maxTokens, max(r.window-s.tokens, 1)), // vLLM refuses more than fits
		KeepReading: s.keepReading, LeaveAfter: s.leaveAfter,
	}
	before := r.counters()
	started := r.begin(s, request.Model)
	answer, err := r.endpoint.Chat(r.ctx, request)
	ended := time.Now()
	if err != nil && r.stopped() {
		return endpoint.Answer{} // cut short by us, which says nothing of the server
	}

	result := newResult(request, answer, s.tokens)
	result.Correct = err == nil && (s.correct == nil || s.correct(answer.Content))
	if err != nil {
		result.Error = err.Error()
	}
	if answer.FinishReason == results.Left && r.AwaitRest != nil {
		r.try("waiting for the engine to rest", func(ctx context.Context) error {
			since, err := r.AwaitRest(ctx)
			if err == nil {
				result.Rest = new(since.Sub(ended).Seconds())
			}
			return err
		})
	}
	result.MetricsDelta = growth(before, r.counters())
	r.end(results.Event{Kind: results.Finished, Time: unixSeconds(ended), Request: started, Result: result}, err)
	return answer
}

func (r *round) begin(s step, model string) *results.Request {
	name := s.name
	switch {
	case name == "":
		name = r.scenario.Name
	case r.scenario.Name != "":
		name = r.scenario.Name + "-" + name
	}
	request := &results.Request{
		Name: name, Traced: s.traced, Preflight: s.tokens, Estimated: s.estimated || model != r.Model,
		Server: r.endpoint.Server, Model: model, Scenario: r.scenario.Name, Round: r.number, Concurrency: s.concurrency,
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if !s.unnumbered {
		request.Name = fmt.Sprintf("%s-%d", name, r.sent[name])
		r.sent[name]++
	}
	r.record(results.Event{Kind: results.Started, Request: request})
	return request
}

func (r *round) end(event results.Event, err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.record(event)
	r.finished++
	if err == nil {
		r.failedInRow = 0
		if !event.Correct {
			r.wrong++
		}
		return
	}
	r.failed++
	r.failedInRow++
	if errors.Is(err, endpoint.ErrUnreachable) || errors.Is(err, endpoint.ErrSilent) || r.failedInRow >= maxFailedInRow {
		r.stop(err)
	}
}

func newResult(request endpoint.Request, answer endpoint.Answer, preflight int) *results.Result {
	var asked []byte
	for _, message := range request.Messages {
		asked = fmt.Appendf(asked, "%s\n%s\n", message.Role, message.Content)
	}
	result := &results.Result{
		Content: answer.Content, FinishReason: answer.FinishReason, Usage: answer.Usage, MaxTokens: request.MaxTokens,
		PromptSHA256: fmt.Sprintf("%x", sha256.Sum256(asked)),
		OutputSHA256: fmt.Sprintf("%x", sha256.Sum256([]byte(answer.Reasoning+answer.Content))),
		Elapsed:      answer.Elapsed.Seconds(), Load: answer.Load.Seconds(), RequestID: answer.RequestID,
	}
	chunks := len(answer.Arrivals)
	if answer.Usage.PromptTokens == 0 && answer.Usage.CompletionTokens == 0 {
		result.Usage = results.Usage{PromptTokens: preflight, CompletionTokens: chunks, TotalTokens: preflight + chunks, Estimated: true}
	}
	if chunks == 0 {
		return result
	}
	first, last := answer.Arrivals[0], answer.Arrivals[chunks-1]
	result.FirstToken = new(first.Seconds())
	if answer.Content != "" {
		result.FirstContent = new(answer.FirstContent.Seconds())
	}
	if tokens := result.Usage.CompletionTokens; tokens > 1 && last > first {
		result.DecodeRate = new(float64(tokens-1) / (last - first).Seconds())
	}
	for i := 1; i < chunks; i++ {
		result.GapsMS = append(result.GapsMS, float64((answer.Arrivals[i]-answer.Arrivals[i-1]).Microseconds())/1000)
	}
	return result
}

// counters reads /metrics, in scenarios where one request runs at a time.
func (r *round) counters() map[string]float64 {
	if !r.metrics || !r.scenario.serial {
		return nil
	}
	counters, _ := r.endpoint.Counters(r.ctx, r.Model) // an unloaded model has none
	return counters
}

// growth is how much each counter grew. Those that stood still are left out,
// but for cache hits, where zero is news.
func growth(before, after map[string]float64) map[string]float64 {
	delta := map[string]float64{}
	if before == nil {
		return delta
	}
	for name, value := range after {
		grown := math.Round((value-before[name])*1e6) / 1e6
		if grown > 0 || grown == 0 && name == results.CacheHits {
			delta[name] = grown
		}
	}
	return delta
}
