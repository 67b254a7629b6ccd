// Package testserver starts the whole server, on the real engine, for a test.
package testserver

import (
	"fmt"
	"io"
	"log/slog"
	"os"
	"testing"

	"github.com/evenpace/evenpace/internal/config"
	"github.com/evenpace/evenpace/internal/models/catalog"
	"github.com/evenpace/evenpace/internal/server"
	"github.com/evenpace/evenpace/internal/testkit/testengine"
)

// Server is a running server. It is closed when the test ends.
type Server struct {
	*server.Server
	Settings config.Settings
}

// Start starts a server with an empty home, on a free port of loopback. Its
// engines take one thread, and its watchdog only reports, since tests run side
// by side; changes may alter that and any other setting.
func Start(t testing.TB, changes ...func(*config.Settings)) *Server {
	t.Helper()
	settings := config.Default(t.TempDir())
	settings.Host = "127.0.0.1:0"
	settings.Engine = testengine.Path(t)
	settings.Threads = 1
	settings.Watchdog = false
	for _, change := range changes {
		change(&settings)
	}
	return start(t, settings)
}

func start(t testing.TB, settings config.Settings) *Server {
	t.Helper()
	started, err := server.Start(t.Context(), settings, server.Options{Log: slog.New(slog.NewTextHandler(t.Output(), nil)), Version: "test"})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		if err := started.Close(); err != nil {
			t.Error(err)
		}
	})
	return &Server{started, settings}
}

// Restart closes the server and starts another on the same home, at a new URL.
func (s *Server) Restart(t testing.TB) *Server {
	t.Helper()
	if err := s.Close(); err != nil {
		t.Fatal(err)
	}
	return start(t, s.Settings)
}

// Add registers GGUF files, such as testmodel's, under a name: the weights, and
// a projector if there is one.
func (s *Server) Add(t testing.TB, name string, files ...string) catalog.Model {
	t.Helper()
	spec := catalog.Spec{Files: map[string]string{}}
	for i, path := range files {
		digest, err := s.Catalog.WriteBlob(func(blob io.Writer) error {
			file, err := os.Open(path)
			if err != nil {
				return err
			}
			defer file.Close()
			_, err = io.Copy(blob, file)
			return err
		})
		if err != nil {
			t.Fatal(err)
		}
		spec.Files[fmt.Sprintf("file%d.gguf", i)] = digest
	}
	model, err := s.Catalog.Create(name, spec)
	if err != nil {
		t.Fatal(err)
	}
	return model
}
