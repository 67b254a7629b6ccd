package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"github.com/evenpace/evenpace/internal/testkit/testprocess"
)

// server is evenpace or Ollama, on loopback with a home of its own.
type server struct {
	*testprocess.Program
	name, home string
	ollama     string // the command line that manages it
}

func (h *harness) startEvenpace(ctx context.Context) (*server, error) {
	return h.start(ctx, "evenpace", h.binary)
}

// start runs "program serve", and gives it the models with Ollama's command line.
func (h *harness) start(ctx context.Context, name, program string) (*server, error) {
	s := &server{name: name, home: filepath.Join(h.work, name), ollama: h.ollama}
	err := os.Mkdir(s.home, 0o700)
	if err != nil {
		return nil, err
	}
	s.Program, err = testprocess.NewProgram(filepath.Join(s.home, "log"))
	if err != nil {
		return nil, err
	}
	env := append(s.clientEnv(), "OLLAMA_CONTEXT_LENGTH=2048", "OLLAMA_ORIGINS=")
	if program == h.ollama {
		s.UseOllama(program, s.home, env...)
	} else {
		// Threads spin, which crawls on a busy machine.
		s.UseEvenpace(program, s.home, h.engine, append(env, "EVENPACE_THREADS=1")...)
	}
	if err := s.Start(ctx); err != nil {
		s.Close()
		return nil, err
	}
	for model, modelfile := range h.modelfiles {
		if err == nil {
			err = s.create(ctx, model, modelfile)
		}
	}
	if err != nil {
		s.stop()
		return nil, fmt.Errorf("starting %s: %w\n%s", name, err, s.LogTail())
	}
	return s, nil
}

func (s *server) stop() { s.Stop(10 * time.Second) }

// await polls until ready, for as long as the server lives.
func (s *server) await(ctx context.Context, ready func() bool) error {
	return s.Await(ctx, func(context.Context) error {
		if !ready() {
			return errors.New("the condition never held")
		}
		return nil
	})
}

// clientEnv points a client at this server, and away from the user's own files.
func (s *server) clientEnv() []string {
	return []string{"OLLAMA_HOST=http://" + s.Address, "OLLAMA_NO_CLOUD=1", "OLLAMA_API_KEY=", "HOME=" + s.home, "USERPROFILE=" + s.home, "NO_PROXY=127.0.0.1"}
}

// command runs Ollama's command line against this server.
func (s *server) command(ctx context.Context, args ...string) (string, error) {
	return execute(ctx, s.home, s.clientEnv(), s.ollama, args...)
}

func (s *server) create(ctx context.Context, model, modelfile string) error {
	if err := os.WriteFile(filepath.Join(s.home, "Modelfile"), []byte(modelfile+"\n"), 0o600); err != nil {
		return err
	}
	_, err := s.command(ctx, "create", model, "-f", "Modelfile")
	return err
}
