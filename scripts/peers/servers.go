package main

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/evenpace/evenpace/internal/engine/process"
	"github.com/evenpace/evenpace/internal/host"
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
	kind    kind
	url     string
	home    string
	spec    process.Spec
	log     *os.File
	process *process.Process
}

func (b *bench) start(ctx context.Context, k kind, e experiment) (s *server, err error) {
	models, err := b.copies(max(e.models, 1))
	if err != nil {
		return nil, err
	}
	port, err := process.FreePort()
	if err != nil {
		return nil, err
	}
	address := "127.0.0.1:" + port
	s = &server{kind: k, url: "http://" + address}
	s.home, err = os.MkdirTemp(b.dir, "home")
	if err != nil {
		return s, err
	}
	s.log, err = os.Create(b.file(e, k, ".log"))
	if err != nil {
		return s, err
	}
	window := strconv.Itoa(b.window)
	room := strconv.Itoa(max(e.room, 1))
	switch k {
	case evenpace:
		s.spec = process.Spec{Path: b.evenpace, Args: []string{"serve"}, Env: []string{
			"EVENPACE_HOME=" + s.home, "EVENPACE_HOST=" + address, "EVENPACE_ENGINE=" + b.llama, "EVENPACE_API_KEY=",
			"EVENPACE_OLLAMA_MODELS=" + filepath.Join(s.home, "none"),
			"EVENPACE_CONTEXT_LENGTH=" + window, fmt.Sprint("EVENPACE_PARALLEL=", slots), "EVENPACE_MAX_LOADED_MODELS=" + room,
		}}
		if b.threads != host.Threads() {
			s.spec.Env = append(s.spec.Env, fmt.Sprint("EVENPACE_THREADS=", b.threads))
		}
		err = s.fillEvenpace(ctx, models)
	case llama:
		s.spec = process.Spec{Path: b.llama, Env: []string{"LLAMA_CACHE=" + s.home}, Args: []string{
			"--offline", "--host", "127.0.0.1", "--port", port, "-c", window, "-np", strconv.Itoa(slots), "--kv-unified",
			"-t", strconv.Itoa(b.threads), "--no-warmup", "-fit", "off", "--no-webui",
		}}
		if e.noCache {
			s.spec.Args = append(s.spec.Args, "--no-cache-prompt", "--cache-ram", "0")
		}
		err = s.fillLlama(models, room)
	case ollama:
		parallel := slots
		if e.oneUser {
			parallel = 1
		}
		s.spec = process.Spec{Path: b.ollama, Args: []string{"serve"}, Env: []string{
			"HOME=" + s.home, "OLLAMA_MODELS=" + s.home, "OLLAMA_HOST=" + address, "OLLAMA_NO_CLOUD=1", "OLLAMA_KEEP_ALIVE=1h",
			"OLLAMA_CONTEXT_LENGTH=" + window, fmt.Sprint("OLLAMA_NUM_PARALLEL=", parallel), "OLLAMA_MAX_LOADED_MODELS=" + room,
		}}
	}
	s.spec.Output = s.log
	if err == nil {
		err = s.restart(ctx)
	}
	if err == nil && k == ollama {
		err = b.fillOllama(ctx, s, models)
	}
	return s, err
}

func (s *server) fillEvenpace(ctx context.Context, models []model) error {
	var creating errgroup.Group
	creating.SetLimit(4) // each copies and hashes its file
	for _, m := range models {
		create := exec.CommandContext(ctx, s.spec.Path, "create", m.name, "--from", m.path)
		create.Env = append(os.Environ(), s.spec.Env...)
		creating.Go(func() error { return command(create) })
	}
	return creating.Wait()
}

func (s *server) fillLlama(models []model, room string) error {
	if len(models) == 1 {
		s.spec.Args = append(s.spec.Args, "-m", models[0].path, "--alias", models[0].name)
		return nil
	}
	s.spec.Args = append(s.spec.Args, "--models-dir", s.home, "--models-max", room)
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
	if err := s.get(ctx, "/api/version", &about); err != nil {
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
		body, _ := json.Marshal(map[string]any{
			"model": m.name, "files": map[string]string{"model.gguf": "sha256:" + m.digest}, "stream": false,
			"template": string(template), "parameters": map[string]any{"num_thread": b.threads, "repeat_penalty": 1},
		})
		if _, err := s.call(ctx, http.MethodPost, "/api/create", body); err != nil {
			return err
		}
	}
	return nil
}

// restart stops the server as a service manager would, if it runs, and starts it.
func (s *server) restart(ctx context.Context) (err error) {
	if s.process != nil {
		s.process.Stop(30 * time.Second)
	}
	s.process, err = process.Start(s.spec)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, 2*time.Minute)
	defer cancel()
	for {
		if _, err = s.call(ctx, http.MethodGet, "/v1/models", nil); err == nil {
			return nil
		}
		select {
		case <-s.process.Done():
			return fmt.Errorf("it exited; see %s", s.log.Name())
		case <-ctx.Done():
			return fmt.Errorf("it did not become ready (%w); see %s", err, s.log.Name())
		case <-time.After(50 * time.Millisecond):
		}
	}
}

func (s *server) close() {
	if s.process != nil {
		s.process.Stop(2 * time.Second)
	}
	s.log.Close()
	os.RemoveAll(s.home)
}

func (s *server) call(ctx context.Context, method, path string, body []byte) ([]byte, error) {
	request, err := http.NewRequestWithContext(ctx, method, s.url+path, bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	request.Close = true
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	reply, err := io.ReadAll(response.Body)
	if err == nil && response.StatusCode != http.StatusOK {
		err = fmt.Errorf("%s: %s: %s", path, response.Status, reply)
	}
	return reply, err
}

func (s *server) get(ctx context.Context, path string, reply any) error {
	text, err := s.call(ctx, http.MethodGet, path, nil)
	if err != nil {
		return err
	}
	return json.Unmarshal(text, reply)
}

// engineStarts is how often evenpace has started an engine.
func (s *server) engineStarts(ctx context.Context) (starts int, err error) {
	var status struct{ Models []struct{ Starts int } }
	err = s.get(ctx, "/evenpace/v1/status", &status)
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
		usage, err := host.TreeUsage(s.process.PID())
		if err != nil {
			return since, fmt.Errorf("%s is gone (%w); see %s", s.kind, err, s.log.Name())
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
