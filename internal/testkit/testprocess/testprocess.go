// Package testprocess runs `evenpace serve` as a process of its own, for the
// tests and scripts that signal it or kill it.
package testprocess

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"time"

	"github.com/evenpace/evenpace/internal/cli/client"
	"github.com/evenpace/evenpace/internal/engine/process"
	"github.com/evenpace/evenpace/internal/testkit/testengine"
	"github.com/evenpace/evenpace/internal/testkit/testmodel"
)

// Build compiles evenpace into dir, and returns its path.
func Build(dir string) (string, error) {
	path := filepath.Join(dir, "evenpace.exe") // Windows needs the suffix, and the others don't mind
	return path, run(exec.Command("go", "build", "-o", path, "github.com/evenpace/evenpace/cmd/evenpace"))
}

// Server keeps its home, address and log from one Start to the next.
type Server struct {
	*process.Process // the latest one
	*client.Client

	Address, URL, Home, Log string
	Engine                  string // the llama-server that it runs

	dir, binary string
	env         []string
}

// New prepares a server that keeps everything in dir. env holds KEY=value settings.
func New(binary, dir string, env ...string) (*Server, error) {
	port, err := process.FreePort()
	if err != nil {
		return nil, err
	}
	engine, err := testengine.Find()
	if err != nil {
		return nil, err
	}
	address := "127.0.0.1:" + port
	s := &Server{
		Address: address, URL: "http://" + address, Home: filepath.Join(dir, "home"), Log: filepath.Join(dir, "server.log"),
		Engine: engine.Path, dir: dir, binary: binary,
	}
	s.Client = client.New(s.URL, nil)
	s.env = append([]string{
		"EVENPACE_HOME=" + s.Home, "EVENPACE_HOST=" + address, "EVENPACE_ENGINE=" + s.Engine,
		"EVENPACE_API_KEY=", "EVENPACE_OLLAMA_MODELS=" + filepath.Join(dir, "none"),
	}, env...)
	return s, nil
}

// AddModel generates a model and registers it. It returns the file's path.
func (s *Server) AddModel(name string, spec testmodel.Spec) (string, error) {
	path := filepath.Join(s.dir, name+".gguf")
	if err := testmodel.Write(path, spec); err != nil {
		return "", err
	}
	create := exec.Command(s.binary, "create", name, "--from", path)
	create.Env = append(create.Environ(), s.env...)
	return path, run(create)
}

// Start starts the server, and waits until it answers.
func (s *Server) Start(ctx context.Context) error {
	log, err := os.OpenFile(s.Log, os.O_CREATE|os.O_APPEND|os.O_WRONLY, 0o644)
	if err != nil {
		return err
	}
	started, err := process.Start(process.Spec{Path: s.binary, Args: []string{"serve"}, Env: s.env, Output: log})
	if err != nil {
		return errors.Join(err, log.Close())
	}
	s.Process = started
	go func() {
		<-started.Done()
		log.Close()
	}()
	return Await(ctx, started, func(ctx context.Context) error {
		_, err := s.Status(ctx)
		return err
	})
}

// Close kills the server if it runs.
func (s *Server) Close() {
	if s.Process != nil {
		s.Kill()
	}
}

// Await calls check until it succeeds, the process exits, or two minutes pass.
func Await(ctx context.Context, p *process.Process, check func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(ctx, 2*time.Minute)
	defer cancel()
	for {
		err := check(ctx)
		if err == nil {
			return nil
		}
		select {
		case <-p.Done():
			return errors.Join(errors.New("the process exited"), p.Err(), err)
		case <-ctx.Done():
			return fmt.Errorf("gave up waiting: %w", err)
		case <-time.After(20 * time.Millisecond):
		}
	}
}

func run(cmd *exec.Cmd) error {
	if output, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("%s: %w\n%s", cmd, err, output)
	}
	return nil
}
