package serving

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/evenpace/evenpace/internal/infer"
	"github.com/evenpace/evenpace/internal/models/catalog"
	"github.com/evenpace/evenpace/internal/observe/timing"
	"github.com/evenpace/evenpace/internal/serving/pool"
	"github.com/evenpace/evenpace/internal/serving/runner"
)

// request is one call to the Service, of any kind.
type request struct {
	service *Service
	call    infer.Call
	// model is resolved once. Whatever happens to its name, the request stays on these weights.
	model     catalog.Model
	release   func() // lets its files be deleted
	tokens    int    // the largest window that it has needed, or is expected to
	lease     *pool.Lease
	progress  progress
	stopwatch *runner.Stopwatch
}

// work is what a request has a runner do. It may be run again on another.
type work func(context.Context, *runner.Runner) error

func (s *Service) newRequest(call infer.Call) *request {
	return &request{service: s, call: call, stopwatch: runner.StartStopwatch(call)}
}

// resolve finds the request's model, and keeps its files until close is called.
func (req *request) resolve() (err error) {
	req.model, req.release, err = req.service.Catalog.Hold(req.call.Model)
	req.stopwatch.Record.Model = req.model.Name
	if err == nil || infer.AsError(err).Kind != infer.NotFound {
		return err
	}
	// A client may send anything as a name, so it is noted only if it has the form of one.
	if name, invalid := catalog.ParseName(req.call.Model); invalid == nil {
		req.stopwatch.Record.Notes = []string{"unknown-model:" + name.String()}
	}
	return err
}

func (req *request) close() {
	if req.release != nil {
		req.release()
	}
}

// serveOnce is the whole path of a request that streams nothing. needs may be empty.
func (req *request) serveOnce(ctx context.Context, needs catalog.Capability, do work) error {
	defer req.close()
	if err := req.resolve(); err != nil {
		return err
	}
	if needs != "" && !req.model.Can(needs) {
		what := map[catalog.Capability]string{catalog.Embedding: "embeddings", catalog.Rerank: "reranking"}[needs]
		return infer.Invalidf("model", "%q does not support %s; use a model made for that", req.call.Model, what)
	}
	return req.serve(ctx, do)
}

// serve makes attempts at the work until its progress says that it is over.
func (req *request) serve(ctx context.Context, do work) error {
	lifetime := req.service.Lifetime()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(lifetime, cancel)()

	for !req.progress.over() {
		req.progress.advance(req.attempt(ctx, do))
	}
	req.stopwatch.Record.Retries = req.progress.retries
	if errors.Is(req.progress.err, context.Canceled) && lifetime.Err() != nil {
		return pool.ErrStopping
	}
	return req.progress.err
}

// attempt runs the work on one engine. It keeps that engine afterwards only if
// the answer is to go on there.
func (req *request) attempt(ctx context.Context, do work) (err error) {
	if err := req.acquire(ctx); err != nil {
		return err
	}
	defer func() {
		// net/http keeps a bug to its one request only on the handler's goroutine.
		if cause := recover(); cause != nil {
			err = runner.Bug(req.service.Log, cause)
		}
		req.endAttempt(err)
	}()
	req.stopwatch.BeginAttempt()
	return do(ctx, req.lease.Runner)
}

func (req *request) acquire(ctx context.Context) error {
	if req.lease != nil {
		return nil
	}
	lease, wait, err := req.service.Acquire(ctx, pool.Need{Model: req.model, Tokens: req.tokens, Resumed: req.progress.resumed()})
	req.lease = lease
	req.stopwatch.Waited(wait.Queue, wait.Load, wait.LoadReason)
	req.noteEngine(wait.Engine)
	return err
}

func (req *request) endAttempt(err error) {
	stopped, interrupted := errors.AsType[*runner.Interruption](err)
	switch {
	case !interrupted:
		req.lease.Used(req.tokens, err == nil)
	case stopped.Cause == runner.Preempted && !stopped.Unresumable:
		return
	case stopped.Cause == runner.WindowTooSmall:
		req.tokens = max(req.tokens, stopped.Window)
		req.lease.Grow(stopped.Window)
	case stopped.Cause == runner.EngineLost:
		req.stopwatch.LoseAttempt()
	}
	req.lease.Release(cmp.Or(req.call.KeepAlive, req.model.Settings.KeepAlive))
	req.lease = nil
}

func (req *request) noteEngine(name string) {
	record := &req.stopwatch.Record
	record.Model = name
	record.AskedModel = ""
	if name != req.model.Name {
		record.AskedModel = req.model.Name
	}
}

// report completes the request's record, hands it to the sink, and returns its summary.
func (req *request) report(err error) infer.Usage {
	record := &req.stopwatch.Record
	record.Total = time.Since(record.Start)
	if err != nil || record.Outcome == "" {
		record.Outcome = outcomeOf(err)
	}
	req.service.Sink.Record(*record)
	return infer.Usage{
		PromptTokens: record.PromptTokens, CachedTokens: record.CachedTokens, AnswerTokens: record.AnswerTokens,
		Total: record.Total, Load: record.Load, Prompt: record.Restore + record.Prompt, Answer: record.Answer,
	}
}

func outcomeOf(err error) timing.Outcome {
	if err == nil {
		return timing.Completed
	}
	if errors.Is(err, context.Canceled) || errors.Is(err, context.DeadlineExceeded) {
		return timing.Cancelled
	}
	if kind := infer.AsError(err).Kind; kind == infer.Internal || kind == infer.Interrupted {
		return timing.Failed
	}
	return timing.Rejected
}
