// Package external runs a model on any OpenAI-compatible engine: a command
// that evenpace starts, or a URL that it only calls.
package external

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/url"
	"os/exec"
	"slices"
	"strings"
	"time"

	"github.com/evenpace/evenpace/internal/config"
	"github.com/evenpace/evenpace/internal/engine"
	"github.com/evenpace/evenpace/internal/engine/openaicompat"
	"github.com/evenpace/evenpace/internal/engine/process"
)

const (
	portPlaceholder = "${PORT}"
	// Engines take from a moment to many minutes, so asking slows down as they do.
	minPoll, maxPoll = 10 * time.Millisecond, 250 * time.Millisecond
	// askTimeout bounds one question to an engine that has taken the connection.
	askTimeout = 10 * time.Second
	stopGrace  = 5 * time.Second
)

// Start starts a model's command or reaches its URL, and returns once the
// engine is ready. ctx bounds only that. output gets what a command prints.
// The engine is also an engine.Sleeper where it can sleep.
func Start(ctx context.Context, name string, m config.ExternalModel, output io.Writer) (engine.Engine, error) {
	e := &Engine{client: openaicompat.Client{HTTP: newHTTPClient(), Key: m.APIKey}}
	if m.URL != "" {
		// People copy the base URL that OpenAI's clients take, which ends in /v1.
		e.client.URL = strings.TrimSuffix(strings.TrimRight(m.URL, "/"), "/v1")
	} else if err := e.launch(m, output); err != nil {
		return nil, err
	}
	if err := e.prepare(ctx, name, m.Model); err != nil {
		e.Stop()
		return nil, err
	}
	e.info.Setup = setup(m, e.model)
	if e.process != nil {
		e.info.Measured = measure(ctx, e.info.PID)
	}
	if e.canSleep(ctx, m) {
		return sleeper{e}, nil
	}
	return e, nil
}

func newHTTPClient() *http.Client {
	transport := http.DefaultTransport.(*http.Transport).Clone()
	transport.MaxIdleConnsPerHost = 256 // a connection for each stream
	return &http.Client{Transport: transport}
}

func (e *Engine) launch(m config.ExternalModel, output io.Writer) error {
	if len(m.Command) == 0 {
		return errors.New("it needs a command or a url")
	}
	port, err := process.FreePort()
	if err != nil {
		return fmt.Errorf("finding a port for the engine: %w", err)
	}
	spec := process.Spec{Output: &e.printed}
	if output != nil {
		spec.Output = io.MultiWriter(&e.printed, output)
	}
	for _, arg := range m.Command {
		spec.Args = append(spec.Args, strings.ReplaceAll(arg, portPlaceholder, port))
	}
	spec.Path = spec.Args[0]
	spec.Args = spec.Args[1:]
	for _, key := range slices.Sorted(maps.Keys(m.Env)) {
		spec.Env = append(spec.Env, key+"="+strings.ReplaceAll(m.Env[key], portPlaceholder, port))
	}
	e.process, err = process.Start(spec)
	if errors.Is(err, exec.ErrNotFound) {
		return fmt.Errorf("%s is not on the server's PATH: install it, or give its full path in config.yaml", spec.Path)
	} else if err != nil {
		return err
	}
	e.client.URL = "http://127.0.0.1:" + port
	e.info.PID = e.process.PID()
	return nil
}

// prepare waits for the engine, and learns what it is and what it serves.
func (e *Engine) prepare(ctx context.Context, name, wanted string) error {
	served, err := e.awaitModels(ctx)
	if err != nil {
		return err
	}
	model, err := choose(served, name, wanted)
	if err != nil {
		return err
	}
	e.model = model.ID
	e.info.Window = model.Window
	return e.identify(ctx, model)
}

// awaitModels asks until the engine is ready. It waits for a command that is
// not listening yet, but a URL that is not is an error at once.
func (e *Engine) awaitModels(ctx context.Context) ([]servedModel, error) {
	for began := time.Now(); ; {
		served, err := e.listModels(ctx)
		status := statusOf(err)
		switch {
		case err == nil:
			return served, nil
		case ctx.Err() != nil:
			return nil, fmt.Errorf("the engine was not ready at %s: %w", e.address(), context.Cause(ctx))
		case status == http.StatusUnauthorized || status == http.StatusForbidden:
			return nil, errors.New("the engine refuses the key: set api_key for this model in config.yaml")
		case status == http.StatusServiceUnavailable: // loading
		case status != 0 && status < http.StatusInternalServerError:
			return nil, fmt.Errorf("%s/v1/models answers %d, so that is not an OpenAI-compatible engine: check its address", e.address(), status)
		case e.process == nil:
			return nil, fmt.Errorf("no engine answers at %s: start it, or correct url in config.yaml (%s)", e.address(), rootCause(err))
		}
		select {
		case <-e.Done():
			return nil, fmt.Errorf("the command ended before it was ready: %w", e.Err())
		case <-ctx.Done():
		case <-time.After(min(max(time.Since(began)/20, minPoll), maxPoll)):
		}
	}
}

func (e *Engine) listModels(ctx context.Context) ([]servedModel, error) {
	ctx, cancel := context.WithTimeout(ctx, askTimeout)
	defer cancel()
	var reply struct {
		Data []servedModel `json:"data"`
	}
	if err := e.client.Get(ctx, "/v1/models", &reply); err != nil {
		return nil, err
	}
	// Some engines list their model while they still load it. Not all have /health.
	if err := e.client.Get(ctx, "/health", nil); statusOf(err) == http.StatusServiceUnavailable {
		return nil, err
	}
	return reply.Data, nil
}

// address is the engine's URL without a password that it may hold.
func (e *Engine) address() string {
	if u, err := url.Parse(e.client.URL); err == nil {
		return u.Redacted()
	}
	return "its url"
}

// rootCause drops net/http's repetition of the method and the URL.
func rootCause(err error) string {
	if failed, ok := errors.AsType[*url.Error](err); ok {
		err = failed.Err
	}
	return err.Error()
}

// statusOf is the HTTP status of a refusal, and zero for any other error.
func statusOf(err error) int {
	if refusal, ok := errors.AsType[*openaicompat.Refusal](err); ok {
		return refusal.Status
	}
	return 0
}

// setup changes with whatever may change the speed. It is a digest, because a
// command line may hold a key.
func setup(m config.ExternalModel, model string) string {
	described, _ := json.Marshal([]any{m.Command, m.Env, m.URL, model}) // strings always encode
	sum := sha256.Sum256(described)
	return fmt.Sprintf("external-%x", sum[:8])
}
