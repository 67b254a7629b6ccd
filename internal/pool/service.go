package pool

import (
	"context"
	"time"

	"github.com/evenpace/evenpace/internal/catalog"
	"github.com/evenpace/evenpace/internal/infer"
	"github.com/evenpace/evenpace/internal/prompt"
	"github.com/evenpace/evenpace/internal/runner"
	"github.com/evenpace/evenpace/internal/timing"
)

// defaults are Ollama's. Every value is sent, since llama-server's own differ.
var defaults = infer.Options{
	Temperature: new(0.8), TopK: new(40), TopP: new(0.9), MinP: new(0.0), TypicalP: new(1.0),
	RepeatPenalty: new(1.0), RepeatLastN: new(64), PresencePenalty: new(0.0), FrequencyPenalty: new(0.0),
}

// Generate streams an answer.
func (p *Pool) Generate(ctx context.Context, req *infer.Request, emit func(infer.Event) error) (result infer.Result, err error) {
	record := newRecord(req.Call)
	task, release, err := p.newTask(req, record)
	if err != nil {
		p.report(record, err)
		return result, err
	}
	defer release()
	err = relay(ctx, emit, func(ctx context.Context, send func(infer.Event)) error {
		task.Emit = send
		err := p.serve(ctx, task.Model, req.Call, record, task, func(ctx context.Context, r *runner.Runner) (err error) {
			result, err = r.Generate(ctx, task)
			return err
		})
		result.Usage = p.report(record, err)
		return err
	})
	return result, err
}

// newTask prepares a request. Its model's files are kept until release is called.
func (p *Pool) newTask(req *infer.Request, record *timing.Record) (_ *runner.Task, release func(), _ error) {
	model, release, err := p.lookUp(req.Model, record)
	if err != nil {
		return nil, nil, err
	}
	prepared, err := prompt.Prepare(model, req, p.Settings.SortTools)
	if err != nil {
		release()
		return nil, nil, err
	}
	record.Notes = prepared.Rewrites
	// Another engine knows its model's own defaults, which come before the dialect's.
	if !model.External {
		prepared.Options = prepared.Options.Or(req.Defaults).Or(defaults)
	}
	return &runner.Task{Model: model, Request: prepared, Record: record}, release, nil
}

// Embed returns a vector for each input.
func (p *Pool) Embed(ctx context.Context, req *infer.EmbedRequest) (result infer.Embeddings, err error) {
	record := newRecord(req.Call)
	err = p.use(ctx, req.Call, catalog.Embedding, record, func(ctx context.Context, r *runner.Runner, model catalog.Model) (err error) {
		result.Vectors, err = r.Embed(ctx, model, req, record)
		return err
	})
	result.Usage = p.report(record, err)
	return result, err
}

// Rerank returns a score for each document.
func (p *Pool) Rerank(ctx context.Context, req *infer.RerankRequest) (result infer.Ranking, err error) {
	record := newRecord(req.Call)
	err = p.use(ctx, req.Call, catalog.Rerank, record, func(ctx context.Context, r *runner.Runner, model catalog.Model) (err error) {
		result.Scores, err = r.Rerank(ctx, model, req, record)
		return err
	})
	result.Usage = p.report(record, err)
	return result, err
}

// PromptTokens returns the tokens that Generate would read for req.
func (p *Pool) PromptTokens(ctx context.Context, req *infer.Request) (tokens []int32, err error) {
	task, release, err := p.newTask(req, &timing.Record{})
	if err != nil {
		return nil, err
	}
	defer release()
	err = p.serve(ctx, task.Model, req.Call, task.Record, nil, func(ctx context.Context, r *runner.Runner) (err error) {
		tokens, err = r.PromptTokens(ctx, task)
		return err
	})
	return tokens, err
}

// Tokenize turns text into a model's tokens.
func (p *Pool) Tokenize(ctx context.Context, call infer.Call, text string, addSpecial bool) (tokens []int32, err error) {
	err = p.use(ctx, call, "", &timing.Record{}, func(ctx context.Context, r *runner.Runner, _ catalog.Model) (err error) {
		tokens, err = r.Tokenize(ctx, text, addSpecial)
		return err
	})
	return tokens, err
}

// Detokenize turns a model's tokens into text.
func (p *Pool) Detokenize(ctx context.Context, call infer.Call, tokens []int32) (text string, err error) {
	err = p.use(ctx, call, "", &timing.Record{}, func(ctx context.Context, r *runner.Runner, _ catalog.Model) (err error) {
		text, err = r.Detokenize(ctx, tokens)
		return err
	})
	return text, err
}

// Load makes a model resident.
func (p *Pool) Load(ctx context.Context, call infer.Call) error {
	return p.use(ctx, call, "", &timing.Record{}, func(context.Context, *runner.Runner, catalog.Model) error { return nil })
}

// Unload puts a model in standby once its running requests are done.
func (p *Pool) Unload(ctx context.Context, name string) error {
	model, err := p.Catalog.Get(name)
	var gone chan struct{}
	p.update(func() {
		e := p.entries[name] // one that was removed while resident
		if err == nil {
			e = p.findLocked(model)
		}
		if e != nil && e.resident() {
			e.leave(timing.Requested)
			gone = e.gone
		}
	})
	if gone == nil {
		return err
	}
	select {
	case <-gone:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// use serves a request that streams nothing. needs may be empty.
func (p *Pool) use(ctx context.Context, call infer.Call, needs catalog.Capability, record *timing.Record, do func(context.Context, *runner.Runner, catalog.Model) error) error {
	model, release, err := p.lookUp(call.Model, record)
	if err != nil {
		return err
	}
	defer release()
	if needs != "" && !model.Can(needs) {
		what := map[catalog.Capability]string{catalog.Embedding: "embeddings", catalog.Rerank: "reranking"}[needs]
		return infer.Invalidf("model", "%q does not support %s; use a model made for that", call.Model, what)
	}
	return p.serve(ctx, model, call, record, nil, func(ctx context.Context, r *runner.Runner) error { return do(ctx, r, model) })
}

// lookUp finds a model, and names it in the record. A client may send anything
// as a name, so an unknown one is only noted, and only if it has the form of one.
func (p *Pool) lookUp(name string, record *timing.Record) (catalog.Model, func(), error) {
	model, release, err := p.Catalog.Hold(name)
	if record.Model = model.Name; err != nil && infer.AsError(err).Kind == infer.NotFound {
		if parsed, err := catalog.ParseName(name); err == nil {
			record.Notes = []string{"unknown-model:" + parsed.String()}
		}
	}
	return model, release, err
}

func newRecord(call infer.Call) *timing.Record {
	return &timing.Record{ID: call.ID, Route: call.Route, Start: time.Now()}
}
