package runner

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/evenpace/evenpace/internal/infer"
	"github.com/evenpace/evenpace/internal/models/catalog"
	"github.com/evenpace/evenpace/internal/observe/timing"
)

// A long list goes to the engine in batches, so that a short one gets in between.
const (
	batchInputs = 32
	batchBytes  = 8 << 10
)

// Embed returns a vector for each input.
func (r *Runner) Embed(ctx context.Context, model catalog.Model, req *infer.EmbedRequest, stopwatch *Stopwatch) ([][]float32, error) {
	limit := r.MaxWindow
	if asked := cmp.Or(req.ContextLimit, *cmp.Or(model.Options.ContextLimit, new(0))); asked > 0 {
		limit = min(limit, asked)
	}
	vectors, err := r.embed(ctx, model, req, limit, stopwatch)
	// The engine keeps the last token of a causal model's window for an answer.
	if err != nil && infer.AsError(err).Kind == infer.TooLong && req.Truncate && limit == r.MaxWindow {
		vectors, err = r.embed(ctx, model, req, limit-1, stopwatch)
	}
	for i, vector := range vectors {
		if req.Dimensions > len(vector) {
			return nil, infer.Invalidf("dimensions", "dimensions is %d, and the vectors of %s have only %d", req.Dimensions, model.Name, len(vector))
		}
		if req.Dimensions > 0 {
			vectors[i] = vector[:req.Dimensions]
		}
		if req.Normalize {
			normalize(vectors[i])
		}
	}
	return vectors, err
}

func (r *Runner) embed(ctx context.Context, model catalog.Model, req *infer.EmbedRequest, limit int, stopwatch *Stopwatch) ([][]float32, error) {
	record := r.resetRecord(stopwatch)
	inputs := slices.Clone(req.Inputs)
	for i, input := range inputs {
		tokens, cut, err := r.head(ctx, input.Text, limit, 0)
		switch {
		case err != nil:
			return nil, err
		case cut > 0 && !req.Truncate:
			return nil, r.tooLong(model, fmt.Sprintf("input %d", i), limit+cut, limit)
		case cut > 0 && len(tokens) == 0:
			return nil, infer.Invalidf("num_ctx", "input exceeds maximum context length and cannot be truncated further: num_ctx %d leaves no room for text", limit)
		case cut > 0:
			inputs[i] = infer.Completion{Tokens: tokens}
			record.CutTokens += cut
		}
	}
	size := func(input infer.Completion) int { return len(input.Text) + 4*len(input.Tokens) }
	return inBatches(ctx, r, stopwatch, inputs, size, r.Engine.Embed)
}

// Rerank returns a score for each document.
func (r *Runner) Rerank(ctx context.Context, model catalog.Model, req *infer.RerankRequest, stopwatch *Stopwatch) ([]float64, error) {
	record := r.resetRecord(stopwatch)
	documents := slices.Clone(req.Documents)
	if r.slotted != nil {
		query, err := r.Tokenize(ctx, req.Query, true)
		if err != nil {
			return nil, err
		}
		taken := len(query) + min(r.MaxWindow/16, 128) // with what the model puts around a pair
		if taken+2 >= r.MaxWindow {
			return nil, r.tooLong(model, "the query", taken, r.MaxWindow)
		}
		for i, document := range documents {
			tokens, cut, err := r.head(ctx, document, r.MaxWindow-taken, taken)
			if err == nil && cut > 0 && !req.Truncate {
				err = r.tooLong(model, fmt.Sprintf("document %d with the query", i), r.MaxWindow+cut, r.MaxWindow)
			}
			if err == nil && cut > 0 {
				documents[i], err = r.Detokenize(ctx, tokens[1:len(tokens)-1])
			}
			if err != nil {
				return nil, err
			}
			record.CutTokens += cut
		}
	}
	size := func(document string) int { return len(req.Query) + len(document) }
	return inBatches(ctx, r, stopwatch, documents, size, func(ctx context.Context, batch []string) ([]float64, int, error) {
		return r.Engine.Rerank(ctx, req.Query, batch)
	})
}

// head checks an input against a limit, and has the window grow for it and
// beside more tokens. Of one that is too long, it returns the tokens that fit,
// or none if no text does, and how many are left out.
func (r *Runner) head(ctx context.Context, text string, limit, beside int) (tokens []int32, cut int, err error) {
	const mostSpecial = 8
	if r.slotted == nil || len(text)+mostSpecial <= min(limit, r.info.Window-beside) {
		return nil, 0, nil // no token is shorter than a byte
	}
	over, err := r.findExcess(ctx, limit, text)
	if err != nil {
		return nil, 0, err
	}
	if over.tokens > 0 {
		text = text[:over.enough]
	}
	tokens, err = r.Tokenize(ctx, text, true)
	if err != nil {
		return nil, 0, err
	}
	if len(tokens) <= limit {
		return nil, 0, r.needWindow(len(tokens) + beside + 1)
	}
	cut = max(len(tokens), over.tokens) - limit
	special, err := r.Tokenize(ctx, "", true)
	if err != nil || limit <= len(special) {
		return nil, cut, err
	}
	// A token that closes the input stays, since some models pool on it.
	if last := tokens[len(tokens)-1]; len(special) > 0 && special[len(special)-1] == last {
		tokens[limit-1] = last
	}
	return tokens[:limit], cut, r.needWindow(limit + beside + 1)
}

// resetRecord forgets the counts of an earlier attempt.
func (r *Runner) resetRecord(stopwatch *Stopwatch) *timing.Record {
	record := &stopwatch.Record
	record.Setup = r.info.Setup
	record.PromptTokens, record.CutTokens = 0, 0
	return record
}

// batchCall is Engine.Embed or Engine.Rerank: it returns a result for each input, and the tokens read.
type batchCall[In, Out any] func(context.Context, []In) ([]Out, int, error)

func inBatches[In, Out any](ctx context.Context, r *Runner, stopwatch *Stopwatch, inputs []In, size func(In) int, do batchCall[In, Out]) ([]Out, error) {
	var results []Out
	for len(inputs) > 0 {
		n := 1
		bytes := size(inputs[0])
		for ; n < min(len(inputs), batchInputs) && bytes+size(inputs[n]) <= batchBytes; n++ {
			bytes += size(inputs[n])
		}
		batch, err := runBatch(ctx, r, stopwatch, inputs[:n], do)
		if err != nil {
			return nil, err
		}
		results = append(results, batch...)
		inputs = inputs[n:]
	}
	return results, nil
}

func runBatch[In, Out any](ctx context.Context, r *Runner, stopwatch *Stopwatch, inputs []In, do batchCall[In, Out]) (results []Out, err error) {
	if r.slotted != nil { // other engines schedule batches themselves
		waited, err := r.batches.acquire(ctx)
		stopwatch.prepared(waited, 0, 0)
		if err != nil {
			return nil, err
		}
		defer r.batches.release()
	}
	defer r.activity.beginPrefill()()
	defer r.silence.reset()
	began := time.Now()
	var tokens int
	err = r.call(ctx, 0, func(ctx context.Context) error {
		results, tokens, err = do(ctx, inputs)
		return err
	})
	stopwatch.prepared(0, 0, time.Since(began))
	stopwatch.Record.PromptTokens += tokens
	return results, err
}

func normalize(vector []float32) {
	var sum float64
	for _, x := range vector {
		sum += float64(x) * float64(x)
	}
	for i := range vector {
		vector[i] = float32(float64(vector[i]) / max(math.Sqrt(sum), 1e-12))
	}
}
