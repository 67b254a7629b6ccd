package testprocess

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/evenpace/evenpace/internal/engine/process"
)

// Program is evenpace, Ollama or llama-server on a port of loopback. It keeps
// its address and its log from one Start to the next.
type Program struct {
	*process.Process // the latest one

	Address, URL string
	Log          string       // the file that its output is appended to
	Spec         process.Spec // what Start runs; the Use methods fill it in
}

// NewProgram chooses a free port.
func NewProgram(log string) (*Program, error) {
	port, err := process.FreePort()
	if err != nil {
		return nil, err
	}
	address := "127.0.0.1:" + port
	return &Program{Address: address, URL: "http://" + address, Log: log}, nil
}

// UseEvenpace makes the program an `evenpace serve` that has no key and sees
// none of the user's models. env holds further KEY=value settings.
func (p *Program) UseEvenpace(binary, home, engine string, env ...string) {
	p.Spec = process.Spec{Path: binary, Args: []string{"serve"}, Env: append([]string{
		"EVENPACE_HOME=" + home, "EVENPACE_HOST=" + p.Address, "EVENPACE_ENGINE=" + engine,
		"EVENPACE_API_KEY=", "EVENPACE_OLLAMA_MODELS=" + filepath.Join(home, "none"),
	}, env...)}
}

// UseOllama makes the program an `ollama serve` that keeps everything in home,
// with its cloud features off.
func (p *Program) UseOllama(binary, home string, env ...string) {
	p.Spec = process.Spec{Path: binary, Args: []string{"serve"}, Env: append([]string{
		"HOME=" + home, "USERPROFILE=" + home, "OLLAMA_MODELS=" + home, "OLLAMA_HOST=" + p.Address, "OLLAMA_NO_CLOUD=1",
	}, env...)}
}

// UseLlamaServer makes the program an offline llama-server.
func (p *Program) UseLlamaServer(binary string, flags ...string) {
	host, port, _ := strings.Cut(p.Address, ":")
	p.Spec = process.Spec{Path: binary, Args: append([]string{
		"--offline", "--host", host, "--port", port, "--no-warmup", "--fit", "off",
	}, flags...)}
}

// Start starts the program, and waits until it answers.
func (p *Program) Start(ctx context.Context) error {
	log, err := os.OpenFile(p.Log, os.O_CREATE|os.O_APPEND|os.O_WRONLY, 0o644)
	if err != nil {
		return err
	}
	spec := p.Spec
	spec.Output = log
	started, err := process.Start(spec)
	if err != nil {
		return errors.Join(err, log.Close())
	}
	p.Process = started
	go func() {
		<-started.Done()
		log.Close()
	}()
	// All three servers have this route, and llama-server fails it until its model is loaded.
	err = p.Await(ctx, func(ctx context.Context) error { return p.Call(ctx, "/v1/models", nil, nil) })
	if err != nil {
		return fmt.Errorf("starting %s: %w\n%s", filepath.Base(spec.Path), err, p.LogTail())
	}
	return nil
}

// Close kills the program if it runs.
func (p *Program) Close() {
	if p.Process != nil {
		p.Kill()
	}
}

// Await calls check until it succeeds, the program exits, or two minutes pass.
func (p *Program) Await(ctx context.Context, check func(context.Context) error) error {
	return Await(ctx, p.Process, check)
}

// Call posts body as JSON, or sends a GET if body is nil, and decodes the reply
// into result unless that is nil. It leaves no connection open.
func (p *Program) Call(ctx context.Context, path string, body, result any) error {
	method := http.MethodGet
	var encoded bytes.Buffer
	if body != nil {
		method = http.MethodPost
		if err := json.NewEncoder(&encoded).Encode(body); err != nil {
			return err
		}
	}
	request, err := http.NewRequestWithContext(ctx, method, p.URL+path, &encoded)
	if err != nil {
		return err
	}
	request.Header.Set("Content-Type", "application/json")
	request.Close = true
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	reply, err := io.ReadAll(response.Body)
	switch {
	case err != nil:
		return err
	case response.StatusCode != http.StatusOK:
		return fmt.Errorf("%s: %s: %s", path, response.Status, reply)
	case result == nil:
		return nil
	}
	return json.Unmarshal(reply, result)
}

// LogTail returns the last lines of the log, to show with an error.
func (p *Program) LogTail() string {
	log, _ := os.ReadFile(p.Log) // it only adds to another error
	lines := strings.SplitAfter(string(log), "\n")
	return fmt.Sprintf("the end of %s:\n%s", p.Log, strings.Join(lines[max(0, len(lines)-20):], ""))
}

// Await is Program.Await for any process.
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
