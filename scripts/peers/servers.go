package main

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/evenpace/evenpace/internal/host"
	"github.com/evenpace/evenpace/internal/testkit/testprocess"
)

type kind string

const (
	evenpace kind = "evenpace"
	llama    kind = "llama-server"
	ollama   kind = "Ollama"
)

var kinds = []kind{evenpace, llama, ollama}

const slots = 4

// setup is how an experiment wants its servers.
type setup struct {
	// With several models, llama-server runs as a router, and room of them may be loaded.
	models, room int
	// oneUser leaves Ollama its default of one slot, with which it loads fastest.
	oneUser bool
	// noCache has llama-server read every prompt whole.
	noCache bool
}

// server is one of the three, with a home and a port of its own.
type server struct {
	*testprocess.Program
	kind kind
	home string
}

func (b *bench) start(ctx context.Context, k kind, e experiment) (s *server, err error) {
	models, err := b.copies(max(e.models, 1))
	if err != nil {
		return nil, err
	}
	program, err := testprocess.NewProgram(b.file(e, k, ".log"))
	if err != nil {
		return nil, err
	}
	s = &server{Program: program, kind: k}
	s.home, err = os.MkdirTemp(b.dir, "home")
	if err != nil {
		return s, err
	}
	window := strconv.Itoa(b.window)
	room := strconv.Itoa(max(e.room, 1))
	switch k {
	case evenpace:
		s.UseEvenpace(b.evenpace, s.home, b.llama,
			"EVENPACE_CONTEXT_LENGTH="+window, fmt.Sprint("EVENPACE_PARALLEL=", slots), "EVENPACE_MAX_LOADED_MODELS="+room)
		if b.threads != host.Threads() {
			s.Spec.Env = append(s.Spec.Env, fmt.Sprint("EVENPACE_THREADS=", b.threads))
		}
		err = s.fillEvenpace(models)
	case llama:
		s.UseLlamaServer(b.llama, "-c", window, "-np", strconv.Itoa(slots), "--kv-unified", "-t", strconv.Itoa(b.threads), "--no-webui")
		s.Spec.Env = []string{"LLAMA_CACHE=" + s.home}
		if e.noCache {
			s.Spec.Args = append(s.Spec.Args, "--no-cache-prompt", "--cache-ram", "0")
		}
		err = s.fillLlama(models, room)
	case ollama:
		parallel := slots
		if e.oneUser {
			parallel = 1
		}
		s.UseOllama(b.ollama, s.home, "OLLAMA_KEEP_ALIVE=1h",
			"OLLAMA_CONTEXT_LENGTH="+window, fmt.Sprint("OLLAMA_NUM_PARALLEL=", parallel), "OLLAMA_MAX_LOADED_MODELS="+room)
	}
	if err == nil {
		err = s.restart(ctx)
	}
	if err == nil && k == ollama {
		err = b.fillOllama(ctx, s, models)
	}
	return s, err
}

func (s *server) fillEvenpace(models []model) error {
	var creating errgroup.Group
	creating.SetLimit(4) // each copies and hashes its file
	for _, m := range models {
		creating.Go(func() error { return s.Create(m.name, m.path) })
	}
	return creating.Wait()
}

func (s *server) fillLlama(models []model, room string) error {
	if len(models) == 1 {
		s.Spec.Args = append(s.Spec.Args, "-m", models[0].path, "--alias", models[0].name)
		return nil
	}
	s.Spec.Args = append(s.Spec.Args, "--models-dir", s.home, "--models-max", room)
	for _, m := range models {
		if err := os.Link(m.path, filepath.Join(s.home, m.name+".gguf")); err != nil {
			return err
		}
	}
	return nil
}

// chatML is for Ollama, which does not use the Jinja template in a model's file.
const chatML = "{{ range .Messages }}<|im_start|>{{ .Role }}\n{{ .Content }}<|im_end|>\n{{ end }}<|im_start|>assistant\n"

func (b *bench) fillOllama(ctx context.Context, s *server, models []model) (err error) {
	var about struct{ Version string }
	if err := s.Call(ctx, "/api/version", nil, &about); err != nil {
		return err
	}
	b.ollamaVersion = about.Version
	template := []byte(chatML)
	if b.template != "" {
		template, err = os.ReadFile(b.template)
		if err != nil {
			return err
		}
	}
	if err := os.MkdirAll(filepath.Join(s.home, "blobs"), 0o755); err != nil {
		return err
	}
	for _, m := range models {
		// A link in place of an upload: thirty copies would take longer than the row.
		if err := os.Link(m.path, filepath.Join(s.home, "blobs", "sha256-"+m.digest)); err != nil {
			return err
		}
		body := map[string]any{
			"model": m.name, "files": map[string]string{"model.gguf": "sha256:" + m.digest}, "stream": false,
			"template": string(template), "parameters": map[string]any{"num_thread": b.threads, "repeat_penalty": 1},
		}
		if err := s.Call(ctx, "/api/create", body, nil); err != nil {
			return err
		}
	}
	return nil
}

// restart stops the server as a service manager would, if it runs, and starts it.
func (s *server) restart(ctx context.Context) error {
	if s.Process != nil {
		s.Stop(30 * time.Second)
	}
	return s.Start(ctx)
}

func (s *server) close() {
	if s.Process != nil {
		s.Stop(2 * time.Second)
	}
	os.RemoveAll(s.home)
}

// engineStarts is how often evenpace has started an engine.
func (s *server) engineStarts(ctx context.Context) (starts int, err error) {
	var status struct{ Models []struct{ Starts int } }
	err = s.Call(ctx, "/evenpace/v1/status", nil, &status)
	for _, m := range status.Models {
		starts += m.Starts
	}
	return starts, err
}

// awaitRest waits until the server and its children use under a tenth of a CPU,
// and returns when that stretch began.
func (s *server) awaitRest(ctx context.Context) (time.Time, error) {
	const stretch, step = 200 * time.Millisecond, 50 * time.Millisecond
	ctx, cancel := context.WithTimeoutCause(ctx, 10*time.Minute, fmt.Errorf("%s never came to rest", s.kind))
	defer cancel()
	var since time.Time
	var used time.Duration
	for ctx.Err() == nil {
		usage, err := host.TreeUsage(s.PID())
		if err != nil {
			return since, fmt.Errorf("%s is gone (%w); see %s", s.kind, err, s.Log)
		}
		if since.IsZero() || (usage.CPU-used).Abs() > stretch/10 {
			since = time.Now()
			used = usage.CPU
		} else if time.Since(since) >= stretch {
			return since, nil
		}
		time.Sleep(step)
	}
	return since, context.Cause(ctx)
}
