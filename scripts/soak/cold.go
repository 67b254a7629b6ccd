package main

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strings"

	"github.com/evenpace/evenpace/internal/testkit/testclient"
	"github.com/evenpace/evenpace/internal/testkit/testmodel"
	"github.com/evenpace/evenpace/internal/testkit/testprocess"
)

// logprobTolerance is how far below a cold engine's best token a greedy answer's
// token may be. Batches of another shape round differently, which decides near ties.
const logprobTolerance = 0.25

var errWrongToken = errors.New("a cold engine would not have said that")

// weights tells the files that one name has stood for apart.
type weights struct {
	model string
	seed  int
}

// sample is an answer to check against a cold engine: a bare llama-server that
// reads the prompt from nothing, has no other work, and is never interrupted.
type sample struct {
	call
	reply testclient.Reply
}

// checkSamples checks the samples that have gathered, and forgets them.
func (s *soak) checkSamples(ctx context.Context) error {
	for w, samples := range s.samples {
		if err := s.checkOn(ctx, w, samples); err != nil {
			return fmt.Errorf("the cold engine of %s: %w", w.model, err)
		}
	}
	clear(s.samples)
	return nil
}

func (s *soak) checkOn(ctx context.Context, w weights, samples []sample) error {
	spec := models[w.model]
	spec.Seed = w.seed
	path := filepath.Join(s.dir, "cold.gguf")
	if err := testmodel.Write(path, spec); err != nil {
		return err
	}
	cold, err := startBare(ctx, s.server.Engine, path)
	if err != nil {
		return err
	}
	defer cold.Close()
	for _, one := range samples {
		worst, err := one.compare(ctx, cold)
		if errors.Is(err, errWrongToken) {
			s.wrongSamples++
			s.fail(fmt.Errorf("request %s, %v: %w", one.reply.ID, one.call, err))
		} else if err != nil {
			return err
		}
		s.checkedSamples++
		s.checkedTokens += one.Limit
		s.worstLogprob = max(s.worstLogprob, worst)
	}
	return nil
}

// startBare starts llama-server with nothing of ours in front of it.
func startBare(ctx context.Context, engine, model string) (*testprocess.Program, error) {
	bare, err := testprocess.NewProgram(filepath.Join(filepath.Dir(model), "bare.log"))
	if err != nil {
		return nil, err
	}
	bare.UseLlamaServer(engine, "-m", model, "-c", "8192", "-np", "1", "-t", "1", "--jinja", "--cache-ram", "0")
	if err := bare.Start(ctx); err != nil {
		bare.Close()
		return nil, err
	}
	return bare, nil
}

// prompt has the cold engine render the request, so that none of our code does.
func (one sample) prompt(ctx context.Context, cold *testprocess.Program) (string, error) {
	r := one.Request
	switch r.Dialect {
	case testclient.Completions:
		return strings.Join(r.Turns, " "), nil
	case testclient.OllamaGenerate:
		r.Turns = []string{strings.Join(r.Turns, " ")}
	}
	r.Dialect = testclient.Chat
	r.Extra = nil
	var rendered struct{ Prompt string }
	err := cold.Call(ctx, "/apply-template", r.Body(), &rendered)
	return rendered.Prompt, err
}

// compare lets the cold engine answer. Wherever it parts from the sample, the
// sample's token must have been nearly as likely, and the engine goes on from
// that one. It returns the largest such difference in log-probability.
func (one sample) compare(ctx context.Context, cold *testprocess.Program) (worst float64, err error) {
	prompt, err := one.prompt(ctx, cold)
	if err != nil {
		return 0, err
	}
	pieces := one.pieces(one.reply)
	at := 0
	if one.Format {
		at = 1 // the grammar chose the opening quote
	}
	for cached := false; at < len(pieces); cached = true {
		const step = 64 // what follows a parting is wasted
		positions, err := topLogprobs(ctx, cold, prompt+strings.Join(pieces[:at], ""), min(step, len(pieces)-at), cached)
		if err != nil {
			return worst, err
		}
		for _, logprobs := range positions {
			best := slices.Max(slices.Collect(maps.Values(logprobs)))
			ours, listed := logprobs[pieces[at]]
			if !listed || best-ours > logprobTolerance {
				return worst, fmt.Errorf("%w: token %d of %d is %q, and its choices are %v", errWrongToken, at+1, len(pieces), pieces[at], logprobs)
			}
			at++
			if ours < best {
				worst = max(worst, best-ours)
				break
			}
		}
	}
	return worst, nil
}

// topLogprobs generates n tokens greedily, and returns the likeliest few at each position.
func topLogprobs(ctx context.Context, cold *testprocess.Program, prompt string, n int, cached bool) ([]map[string]float64, error) {
	var result struct {
		Positions []struct {
			Top []struct {
				Token   string
				Logprob float64
			} `json:"top_logprobs"`
		} `json:"completion_probabilities"`
	}
	body := testclient.Object{"prompt": prompt, "n_predict": n, "n_probs": 6, "temperature": 0, "cache_prompt": cached}
	if err := cold.Call(ctx, "/completion", body, &result); err != nil {
		return nil, err
	}
	if len(result.Positions) != n {
		return nil, fmt.Errorf("it gave log-probabilities for %d tokens of %d", len(result.Positions), n)
	}
	positions := make([]map[string]float64, n)
	for i, position := range result.Positions {
		positions[i] = map[string]float64{}
		for _, candidate := range position.Top {
			positions[i][candidate.Token] = candidate.Logprob
		}
	}
	return positions, nil
}
