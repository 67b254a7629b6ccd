package external

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"net/http"
	"os/exec"
	"strings"
	"sync"
	"syscall"

	"github.com/evenpace/evenpace/internal/engine"
	"github.com/evenpace/evenpace/internal/engine/openaicompat"
	"github.com/evenpace/evenpace/internal/engine/process"
	"github.com/evenpace/evenpace/internal/infer"
)

// Engine is an engine.Engine that schedules its own requests.
type Engine struct {
	client  openaicompat.Client
	program program
	model   string // the engine's name for it
	info    engine.Info
	process *process.Process // nil for a URL
	printed lastLines
}

// Info is what the engine has told of itself.
func (e *Engine) Info() engine.Info { return e.info }

// Embed returns a vector for each input.
func (e *Engine) Embed(ctx context.Context, inputs []infer.Completion) ([][]float32, int, error) {
	vectors, tokens, err := e.client.Embed(ctx, openaicompat.Body{"model": e.model}, inputs)
	return vectors, tokens, e.explain(err, "embed")
}

// Rerank returns a score for each document.
func (e *Engine) Rerank(ctx context.Context, query string, documents []string) ([]float64, int, error) {
	scores, tokens, err := e.client.Rerank(ctx, openaicompat.Body{"model": e.model}, query, documents)
	return scores, tokens, e.explain(err, "rerank")
}

// Tokenize works on engines that have /tokenize, and is Unsupported on others.
func (e *Engine) Tokenize(ctx context.Context, text string, addSpecial bool) ([]int32, error) {
	body := openaicompat.Body{"model": e.model, "prompt": text, "add_special_tokens": addSpecial}
	if e.program == llamaCpp {
		body = openaicompat.Body{"model": e.model, "content": text, "add_special": addSpecial}
	}
	var reply struct {
		Tokens []int32 `json:"tokens"`
	}
	err := e.client.Post(ctx, "/tokenize", body, &reply)
	return reply.Tokens, e.explain(err, "tokenize")
}

// Detokenize is the reverse of Tokenize.
func (e *Engine) Detokenize(ctx context.Context, tokens []int32) (string, error) {
	var reply struct {
		Prompt  string `json:"prompt"`  // vLLM
		Content string `json:"content"` // llama-server
		Text    string `json:"text"`    // SGLang
	}
	err := e.client.Post(ctx, "/detokenize", openaicompat.Body{"model": e.model, "tokens": append([]int32{}, tokens...)}, &reply)
	return reply.Prompt + reply.Content + reply.Text, e.explain(err, "detokenize")
}

// explain words a refusal in terms of the model's configuration.
func (e *Engine) explain(err error, verb string) error {
	switch statusOf(err) {
	case http.StatusNotFound, http.StatusMethodNotAllowed:
		return infer.Errorf(infer.Unsupported, "this model's engine cannot %s with %s (%v)", verb, e.model, err)
	case http.StatusUnauthorized, http.StatusForbidden:
		return infer.Errorf(infer.Internal, "the engine refuses the key: set api_key for this model in config.yaml")
	case http.StatusBadRequest:
		return tooLong(err)
	}
	return err
}

// Ping shows that the engine answers. Only vLLM also counts its tokens.
func (e *Engine) Ping(ctx context.Context) (int64, error) {
	if e.program == vLLM {
		return e.tokensCounted(ctx)
	}
	err := e.client.Get(ctx, "/v1/models", nil)
	if statusOf(err) != 0 {
		return 0, nil // a refusal is an answer
	}
	return 0, err
}

// Done is closed when the command ends. It is nil for a URL.
func (e *Engine) Done() <-chan struct{} {
	if e.process == nil {
		return nil
	}
	return e.process.Done()
}

// Err says how the command ended, with the last that it printed.
func (e *Engine) Err() error {
	select {
	case <-e.Done():
	default:
		return nil
	}
	err := e.process.Err()
	if err == nil {
		err = errors.New("exit status 0; the command must stay in the foreground")
	}
	if wasKilled(err) { // it had no chance to print a reason
		return fmt.Errorf("%w (from outside, or by the system for lack of memory)", err)
	}
	if last := e.printed.String(); last != "" {
		return fmt.Errorf("%w: %s", err, last)
	}
	return err
}

func wasKilled(err error) bool {
	exit, ok := errors.AsType[*exec.ExitError](err)
	if !ok {
		return false
	}
	status, ok := exit.Sys().(syscall.WaitStatus)
	return ok && status.Signal() == syscall.SIGKILL
}

// Stop ends the command and all that it started. It leaves a URL's engine alone.
func (e *Engine) Stop() {
	e.client.HTTP.CloseIdleConnections()
	if e.process != nil {
		e.process.Stop(stopGrace)
	}
}

// lastLines keeps the end of a command's output, where its reason for ending is.
type lastLines struct {
	mu   sync.Mutex
	text []byte
}

const keptBytes, keptLines = 2048, 3

func (l *lastLines) Write(p []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.text = append(l.text, p...)
	l.text = l.text[max(0, len(l.text)-keptBytes):]
	return len(p), nil
}

func (l *lastLines) String() string {
	l.mu.Lock()
	defer l.mu.Unlock()
	lines := strings.FieldsFunc(string(bytes.ToValidUTF8(l.text, nil)), func(r rune) bool { return r == '\n' || r == '\r' })
	return strings.TrimSpace(strings.Join(lines[max(0, len(lines)-keptLines):], " | "))
}
