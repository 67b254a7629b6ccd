// Package testprocess builds, starts and calls servers that are processes of
// their own. It is the harness of the scripts, and of the tests that signal or
// kill `evenpace serve`.
package testprocess

import (
	"os"
	"os/exec"
	"path/filepath"

	"github.com/evenpace/evenpace/internal/cli/client"
	"github.com/evenpace/evenpace/internal/testkit/testengine"
	"github.com/evenpace/evenpace/internal/testkit/testmodel"
)

// Build compiles evenpace into dir, and returns its path.
func Build(dir string) (string, error) {
	path := filepath.Join(dir, "evenpace.exe") // Windows needs the suffix, and the others don't mind
	return path, Run(exec.Command("go", "build", "-o", path, "github.com/evenpace/evenpace/cmd/evenpace"))
}

// Server is evenpace on the engine that the tests use.
type Server struct {
	*Program
	*client.Client

	Home   string
	Engine string // the llama-server that it runs

	dir string
}

// New prepares a server that keeps everything in dir. env holds KEY=value settings.
func New(binary, dir string, env ...string) (*Server, error) {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, err
	}
	program, err := NewProgram(filepath.Join(dir, "server.log"))
	if err != nil {
		return nil, err
	}
	engine, err := testengine.Find()
	if err != nil {
		return nil, err
	}
	s := &Server{Program: program, Client: client.New(program.URL, nil), Home: filepath.Join(dir, "home"), Engine: engine.Path, dir: dir}
	s.UseEvenpace(binary, s.Home, s.Engine, env...)
	return s, nil
}

// AddModel generates a model and registers it. It returns the file's path.
func (s *Server) AddModel(name string, spec testmodel.Spec) (string, error) {
	path := filepath.Join(s.dir, name+".gguf")
	if err := testmodel.Write(path, spec); err != nil {
		return "", err
	}
	return path, s.Create(name, path)
}

// Create registers a GGUF file with a program that is evenpace, running or not.
func (p *Program) Create(name, path string) error {
	create := exec.Command(p.Spec.Path, "create", name, "--from", path)
	create.Env = append(create.Environ(), p.Spec.Env...)
	return Run(create)
}
