//go:build unix

package main

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"github.com/evenpace/evenpace/internal/api/admin"
	"github.com/evenpace/evenpace/internal/host"
	"github.com/evenpace/evenpace/internal/observe/diagnose"
	"github.com/evenpace/evenpace/internal/profile/endpoint"
	"github.com/evenpace/evenpace/internal/testkit/testmodel"
	"github.com/evenpace/evenpace/internal/testkit/testprocess"
)

const (
	modelName    = "faults"
	answerTokens = 32
)

// server is an "evenpace serve" of our own, with its model loaded.
type server struct {
	*testprocess.Server
	endpoint *endpoint.Endpoint
}

func (b *bench) start(ctx context.Context, name string) (_ *server, err error) {
	s := &server{}
	s.Server, err = testprocess.New(b.evenpace, filepath.Join(b.dir, name), "EVENPACE_WATCHDOG=true")
	if err != nil {
		return nil, err
	}
	if err := s.load(ctx); err != nil {
		s.Close()
		return nil, err
	}
	return s, nil
}

func (s *server) load(ctx context.Context) (err error) {
	if _, err := s.AddModel(modelName, modelSpec); err != nil {
		return err
	}
	if err := s.Start(ctx); err != nil {
		return err
	}
	s.endpoint, err = endpoint.Connect(ctx, endpoint.Config{URL: s.URL + "/v1"})
	if err != nil {
		return err
	}
	_, err = s.ask(ctx, 0)
	return err
}

func (s *server) chat(ctx context.Context, prompt string, tokens int, each func(chunks int) bool) (endpoint.Answer, error) {
	answer, err := s.endpoint.Chat(ctx, endpoint.Request{
		Model: modelName, Messages: []endpoint.Message{{Role: "user", Content: prompt}}, MaxTokens: tokens, KeepReading: each,
	})
	// The model never stops by itself, so any other length is a broken answer.
	if err == nil && answer.Usage.CompletionTokens != tokens {
		err = fmt.Errorf("an answer has %d tokens of %d", answer.Usage.CompletionTokens, tokens)
	}
	return answer, err
}

// ask makes the i-th of a series of like requests, and returns its seconds for each token.
func (s *server) ask(ctx context.Context, i int) (float64, error) {
	answer, err := s.chat(ctx, testmodel.Words(i, 20), answerTokens, nil)
	if err != nil {
		return 0, err
	}
	return (answer.Elapsed - answer.FirstContent).Seconds() / (answerTokens - 1), nil
}

// state is the server's account of the model.
type state struct {
	admin.Model
	findings []diagnose.Finding
}

func (s *server) state(ctx context.Context) (state, error) {
	status, err := s.Status(ctx)
	if err != nil {
		return state{}, err
	}
	if len(status.Models) != 1 {
		return state{}, fmt.Errorf("the status has %d models", len(status.Models))
	}
	return state{Model: status.Models[0], findings: status.Findings}, nil
}

func (s state) found(code diagnose.Code) bool {
	return slices.ContainsFunc(s.findings, func(f diagnose.Finding) bool { return f.Code == code })
}

// engine is the engine's process, once it is sure that our server started it.
func (s *server) engine(ctx context.Context) (*os.Process, state, error) {
	now, err := s.state(ctx)
	if err != nil {
		return nil, now, err
	}
	if !slices.Contains(host.Descendants(s.PID()), now.PID) {
		return nil, now, fmt.Errorf("process %d is not a child of our server", now.PID)
	}
	engine, err := os.FindProcess(now.PID)
	return engine, now, err
}

// warmUp lets the server learn its normal speed.
func (s *server) warmUp(ctx context.Context) (perToken float64, err error) {
	times := make([]float64, 60)
	for i := range times {
		times[i], err = s.ask(ctx, i)
		if err != nil {
			return 0, err
		}
	}
	return testprocess.Median(times), nil
}
