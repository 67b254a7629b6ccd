package main

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/evenpace/evenpace/internal/engine/process"
)

// server is evenpace or Ollama, on loopback with a home of its own.
type server struct {
	name, address, home string
	ollama              string // the command line that manages it
	log                 *os.File
	process             *process.Process
}

func (h *harness) startEvenpace(ctx context.Context) (*server, error) {
	return h.start(ctx, "evenpace", h.binary)
}

// start runs "program serve", and gives it the models with Ollama's command line.
func (h *harness) start(ctx context.Context, name, program string) (*server, error) {
	port, err := process.FreePort()
	if err != nil {
		return nil, err
	}
	s := &server{name: name, address: "127.0.0.1:" + port, home: filepath.Join(h.work, name), ollama: h.ollama}
	if err := os.Mkdir(s.home, 0o700); err != nil {
		return nil, err
	}
	if s.log, err = os.Create(filepath.Join(s.home, "log")); err != nil {
		return nil, err
	}
	env := append(s.clientEnv(), "OLLAMA_MODELS="+filepath.Join(s.home, "ollama-models"), "OLLAMA_CONTEXT_LENGTH=2048", "OLLAMA_ORIGINS=",
		"EVENPACE_HOME="+s.home, "EVENPACE_HOST="+s.address, "EVENPACE_ENGINE="+h.engine, "EVENPACE_API_KEY=",
		"EVENPACE_THREADS=1") // threads spin, which crawls on a busy machine
	if s.process, err = process.Start(process.Spec{Path: program, Args: []string{"serve"}, Env: env, Output: s.log}); err != nil {
		s.log.Close()
		return nil, err
	}
	err = s.await(ctx, func() bool {
		_, err := s.ask(ctx, request{route: "GET /"})
		return err == nil
	})
	for model, modelfile := range h.modelfiles {
		if err == nil {
			err = s.create(ctx, model, modelfile)
		}
	}
	if err != nil {
		s.stop()
		return nil, fmt.Errorf("starting %s: %w\n%s", name, err, s.logTail())
	}
	return s, nil
}

func (s *server) stop() {
	s.process.Stop(10 * time.Second)
	s.log.Close()
}

// await polls until ready, for as long as the server lives and a minute at most.
func (s *server) await(ctx context.Context, ready func() bool) error {
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	for tick := time.Tick(50 * time.Millisecond); !ready(); <-tick {
		select {
		case <-s.process.Done():
			return fmt.Errorf("%s exited", s.name)
		case <-ctx.Done():
			return ctx.Err()
		default:
		}
	}
	return nil
}

// clientEnv points a client at this server, and away from the user's own files.
func (s *server) clientEnv() []string {
	return []string{"OLLAMA_HOST=http://" + s.address, "OLLAMA_NO_CLOUD=1", "OLLAMA_API_KEY=", "HOME=" + s.home, "USERPROFILE=" + s.home, "NO_PROXY=127.0.0.1"}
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

func (s *server) logTail() string {
	log, _ := os.ReadFile(s.log.Name()) // it only adds to another error
	lines := strings.SplitAfter(string(log), "\n")
	return fmt.Sprintf("the end of %s's log:\n%s", s.name, strings.Join(lines[max(0, len(lines)-20):], ""))
}
