package main

import (
	"context"
	"errors"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"slices"

	"github.com/evenpace/evenpace/internal/infer"
	"github.com/evenpace/evenpace/internal/testkit/testmodel"
	"github.com/evenpace/evenpace/internal/testkit/testprocess"
)

// The same weights under two names.
const (
	onGPU = "on-gpu"
	onCPU = "on-cpu"
)

// server is evenpace with one model, for one check.
type server struct {
	*testprocess.Server
	weights string
}

func (b *bench) start(ctx context.Context, dir string, spec testmodel.Spec, env ...string) (s server, err error) {
	s.Server, err = testprocess.New(b.evenpace, dir, append(env, "EVENPACE_WATCHDOG=false")...)
	if err != nil {
		return s, err
	}
	s.weights, err = s.AddModel(onGPU, spec)
	if err != nil {
		return s, err
	}
	if err := s.Create(onCPU, s.weights); err != nil {
		return s, err
	}
	settings := fmt.Sprintf("models:\n  %s: {devices: [%s]}\n  %s: {devices: [cpu]}\n", onGPU, b.gpu.ID, onCPU)
	if err := os.WriteFile(filepath.Join(s.Home, "config.yaml"), []byte(settings), 0o600); err != nil {
		return s, err
	}
	if err := s.Start(ctx); err != nil {
		s.Close()
		return s, err
	}
	return s, nil
}

type logprob struct {
	Token   string
	Logprob float64
}

type answer struct {
	Message  struct{ Content string }
	Logprobs []struct {
		Top []logprob `json:"top_logprobs"`
	}
	Prompt int `json:"prompt_eval_count"`
	Cached int `json:"prompt_eval_cached_count"`
}

// ask sends the user's and the assistant's turns.
func (s server) ask(ctx context.Context, model string, turns ...string) (a answer, err error) {
	var messages []map[string]string
	for i, turn := range turns {
		messages = append(messages, map[string]string{"role": []string{"user", "assistant"}[i%2], "content": turn})
	}
	err = s.Call(ctx, "/api/chat", map[string]any{
		"model": model, "messages": messages, "stream": false, "think": false, "logprobs": true, "top_logprobs": 10,
		"options": map[string]int{"temperature": 0, "num_predict": 8},
	}, &a)
	if err == nil && (len(a.Logprobs) == 0 || len(a.Logprobs[0].Top) < 5) {
		err = errors.New("the answer has no log-probabilities")
	}
	return a, err
}

// distance is the most that the five likeliest first tokens of two answers differ by.
func distance(a, b answer) (most float64) {
	others := b.Logprobs[0].Top
	for _, x := range a.Logprobs[0].Top[:5] {
		at := slices.IndexFunc(others, func(y logprob) bool { return y.Token == x.Token })
		if at < 0 {
			return math.Inf(1)
		}
		most = max(most, math.Abs(x.Logprob-others[at].Logprob))
	}
	return most
}

// load has a model answer, and returns where it is.
func (s server) load(ctx context.Context, model string) (infer.ModelStatus, error) {
	if _, err := s.ask(ctx, model, testmodel.Words(1, 100)); err != nil {
		return infer.ModelStatus{}, err
	}
	return s.status(ctx, model)
}

func (s server) status(ctx context.Context, model string) (infer.ModelStatus, error) {
	status, err := s.Status(ctx)
	for _, m := range status.Models {
		if m.Name == model+":latest" {
			return m.ModelStatus, nil
		}
	}
	return infer.ModelStatus{}, errors.Join(fmt.Errorf("the status lacks %s", model), err)
}

func where(s infer.ModelStatus) string {
	return fmt.Sprintf("a window of %d, with %d of %d layers, %.0f%% of the weights and %s on the GPU", s.Window, s.GPULayers, s.Layers, 100*s.GPUShare, size(s.VRAMBytes))
}
