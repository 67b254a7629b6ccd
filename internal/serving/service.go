// Package serving takes a request from start to end. It resolves the model,
// gets an engine from the pool, has that engine's runner work on the request,
// and goes on with the next engine when the work is interrupted.
package serving

import (
	"context"
	"log/slog"

	"github.com/evenpace/evenpace/internal/infer"
	"github.com/evenpace/evenpace/internal/models/catalog"
	"github.com/evenpace/evenpace/internal/observe/timing"
	"github.com/evenpace/evenpace/internal/serving/pool"
	"github.com/evenpace/evenpace/internal/serving/prompt"
	"github.com/evenpace/evenpace/internal/serving/runner"
)

// Service is the infer.Service behind every route.
type Service struct {
	*pool.Pool
	Catalog   *catalog.Catalog
	SortTools bool
	Sink      timing.Sink
	Log       *slog.Logger
}

// Generate streams an answer.
func (s *Service) Generate(ctx context.Context, asked *infer.Request, emit func(infer.Event) error) (result infer.Result, err error) {
	req := s.newRequest(asked.Call)
	defer req.close()
	task, err := s.newTask(req, asked)
	if err != nil {
		req.report(err)
		return result, err
	}
	err = relay(ctx, emit, func(ctx context.Context, send func(infer.Event)) error {
		task.Emit = send
		req.tokens = task.ExpectedTokens()
		err := req.serve(ctx, func(ctx context.Context, r *runner.Runner) (err error) {
			result, err = r.Generate(ctx, task, req.progress.isolation())
			req.tokens = max(req.tokens, task.Tokens())
			return err
		})
		result.Usage = req.report(err)
		result.ReasoningTokens = task.ReasoningTokens()
		return err
	})
	return result, err
}

// PromptTokens returns the tokens that Generate would read.
func (s *Service) PromptTokens(ctx context.Context, asked *infer.Request) (tokens []int32, err error) {
	req := s.newRequest(asked.Call)
	defer req.close()
	task, err := s.newTask(req, asked)
	if err != nil {
		return nil, err
	}
	err = req.serve(ctx, func(ctx context.Context, r *runner.Runner) (err error) {
		tokens, err = r.PromptTokens(ctx, task)
		return err
	})
	return tokens, err
}

func (s *Service) newTask(req *request, asked *infer.Request) (*runner.Task, error) {
	if err := req.resolve(); err != nil {
		return nil, err
	}
	prepared, err := prompt.Prepare(req.model, asked, s.SortTools)
	if err != nil {
		return nil, err
	}
	req.stopwatch.Record.Notes = prepared.Rewrites
	return &runner.Task{Model: req.model, Request: prepared, Stopwatch: req.stopwatch}, nil
}

// Embed returns a vector for each input.
func (s *Service) Embed(ctx context.Context, asked *infer.EmbedRequest) (result infer.Embeddings, err error) {
	req := s.newRequest(asked.Call)
	err = req.serveOnce(ctx, catalog.Embedding, func(ctx context.Context, r *runner.Runner) (err error) {
		result.Vectors, err = r.Embed(ctx, req.model, asked, req.stopwatch)
		return err
	})
	result.Usage = req.report(err)
	return result, err
}

// Rerank returns a score for each document.
func (s *Service) Rerank(ctx context.Context, asked *infer.RerankRequest) (result infer.Ranking, err error) {
	req := s.newRequest(asked.Call)
	err = req.serveOnce(ctx, catalog.Rerank, func(ctx context.Context, r *runner.Runner) (err error) {
		result.Scores, err = r.Rerank(ctx, req.model, asked, req.stopwatch)
		return err
	})
	result.Usage = req.report(err)
	return result, err
}

// Tokenize turns text into a model's tokens.
func (s *Service) Tokenize(ctx context.Context, call infer.Call, text string, addSpecial bool) (tokens []int32, err error) {
	err = s.newRequest(call).serveOnce(ctx, "", func(ctx context.Context, r *runner.Runner) (err error) {
		tokens, err = r.Tokenize(ctx, text, addSpecial)
		return err
	})
	return tokens, err
}

// Detokenize turns a model's tokens into text.
func (s *Service) Detokenize(ctx context.Context, call infer.Call, tokens []int32) (text string, err error) {
	err = s.newRequest(call).serveOnce(ctx, "", func(ctx context.Context, r *runner.Runner) (err error) {
		text, err = r.Detokenize(ctx, tokens)
		return err
	})
	return text, err
}

// Load makes a model resident.
func (s *Service) Load(ctx context.Context, call infer.Call) error {
	return s.newRequest(call).serveOnce(ctx, "", func(context.Context, *runner.Runner) error { return nil })
}

// ContextLength is the most tokens that a request to a model may use.
func (s *Service) ContextLength(ctx context.Context, name string) int {
	model, err := s.Catalog.Get(name)
	if err != nil {
		return 0
	}
	length := s.MaxWindow(ctx, model)
	if numCtx := model.Options.ContextLimit; numCtx != nil && *numCtx > 1 {
		return min(length, *numCtx)
	}
	return length
}

// Unload puts a model in standby.
func (s *Service) Unload(ctx context.Context, name string) error {
	model, unknown := s.Catalog.Get(name)
	if unknown != nil {
		model = catalog.Model{Name: name} // it may have been removed while resident
	}
	if wasResident, err := s.Standby(ctx, model); wasResident {
		return err
	}
	return unknown
}

// Probe times a fixed short answer on a model that is ready. It does not count
// as a use, so it keeps no model out of standby.
func (s *Service) Probe(ctx context.Context, name string) (timing.Record, error) {
	req := s.newRequest(infer.Call{})
	record := &req.stopwatch.Record
	record.Model = name
	record.Probe = true
	lease, err := s.Borrow(name)
	if err != nil {
		return *record, err
	}
	defer lease.ReleaseUnused()
	err = lease.Runner.Probe(ctx, req.stopwatch)
	req.report(err)
	return *record, err
}
