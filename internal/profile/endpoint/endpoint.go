// Package endpoint talks to a server of language models, by the OpenAI or the
// Ollama API, and times its answers.
package endpoint

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/evenpace/evenpace/internal/observe/timing"
)

const (
	// DefaultTimeout allows for a long prompt on a slow machine.
	DefaultTimeout = 15 * time.Minute
	// connectTimeout bounds the requests that load nothing.
	connectTimeout = 20 * time.Second
)

// ErrUnreachable is in the error of a request that got no connection.
var ErrUnreachable = errors.New("cannot reach")

// Config says what to connect to.
type Config struct {
	// URL is the server's root. One that ends in /v1 asks for the OpenAI API
	// even where the server has Ollama's.
	URL       string
	APIKey    string
	Timeout   time.Duration     // how long the server may stay silent
	Transport http.RoundTripper // nil is the network
}

// Endpoint is a server that has been identified. It is safe for concurrent use.
type Endpoint struct {
	Server timing.Server
	// Native is true where chats go by the Ollama API.
	Native bool
	// Models are the names that the server lists.
	Models []string

	root    string
	router  bool // llama-server with a child process for each model
	key     string
	timeout time.Duration
	client  *http.Client
}

// Connect finds out what is at the URL. It loads no model.
func Connect(ctx context.Context, config Config) (*Endpoint, error) {
	address, err := ParseURL(config.URL)
	if err != nil {
		return nil, err
	}
	var openAI bool
	address.Path, openAI = strings.CutSuffix(strings.TrimSuffix(address.Path, "/chat/completions"), "/v1")
	e := &Endpoint{root: address.String(), key: config.APIKey, timeout: config.Timeout, client: &http.Client{Transport: config.Transport}}
	if e.timeout <= 0 {
		e.timeout = DefaultTimeout
	}
	if config.Transport == nil {
		// A connection for each request: a kept one can be closed by the server
		// just as it is used, which would count as the server's failure.
		e.client.Transport = &http.Transport{Proxy: http.ProxyFromEnvironment, DisableKeepAlives: true, DisableCompression: true}
	}

	ctx, cancel := context.WithTimeoutCause(ctx, connectTimeout, fmt.Errorf("%s did not answer within %s", e.root, connectTimeout))
	defer cancel()
	listed, err := e.list(ctx)
	if err != nil && !answered(err) {
		return nil, err
	}
	e.identify(ctx, listed)
	if err != nil && !e.speaksOllama() {
		return nil, fmt.Errorf("%s does not list its models as an OpenAI or Ollama server does (%w); check --url", e.root, err)
	}
	for _, model := range listed {
		e.Models = append(e.Models, model.ID)
	}
	e.Native = e.speaksOllama() && !openAI
	return e, nil
}

// ParseURL reads a server's address as people type it, with or without a scheme.
func ParseURL(text string) (*url.URL, error) {
	full := strings.TrimSpace(text)
	if !strings.Contains(full, "://") {
		full = "http://" + full
	}
	address, err := url.Parse(full)
	if err != nil || address.Hostname() == "" || address.RawQuery != "" || address.Scheme != "http" && address.Scheme != "https" {
		return nil, fmt.Errorf("%q is not a server's address, such as http://127.0.0.1:8080", text)
	}
	if address.User != nil {
		return nil, errors.New("the URL holds a password: pass the key with --api-key")
	}
	address.Path = strings.TrimRight(address.Path, "/")
	return address, nil
}

func (e *Endpoint) identify(ctx context.Context, listed []listedModel) {
	var reply struct {
		Version   string
		Role      string
		Models    json.RawMessage
		BuildInfo string `json:"build_info"`
	}
	serves := func(path string) bool { return e.call(ctx, http.MethodGet, path, nil, &reply) == nil }
	switch {
	case len(listed) > 0 && listed[0].OwnedBy == "vllm":
		e.Server = timing.VLLM
	case serves("/props") && reply.BuildInfo != "":
		e.Server = timing.LlamaServer
		e.router = reply.Role == "router"
	case serves("/evenpace/v1/status") && reply.Models != nil:
		e.Server = timing.Evenpace
	case serves("/api/version") && reply.Version != "":
		e.Server = timing.Ollama
	default:
		e.Server = timing.Endpoint
	}
}

func (e *Endpoint) speaksOllama() bool {
	return e.Server == timing.Ollama || e.Server == timing.Evenpace
}

// statusError is an answer with a status other than 2xx.
type statusError struct {
	status  int
	message string
}

func (e *statusError) Error() string {
	return strings.TrimSuffix(fmt.Sprintf("HTTP %d: %s", e.status, e.message), ": ")
}

var errNotJSON = errors.New("the answer is not the JSON expected")

// answered reports whether a server was there and let us in, to refuse the route.
func answered(err error) bool {
	_, refused := errors.AsType[*statusError](err)
	return refused || errors.Is(err, errNotJSON)
}

// send returns a response only if its status is 2xx.
func (e *Endpoint) send(ctx context.Context, method, path string, body any) (*http.Response, error) {
	var encoded []byte
	if body != nil {
		var err error
		encoded, err = json.Marshal(body)
		if err != nil {
			return nil, err
		}
	}
	request, err := http.NewRequestWithContext(ctx, method, e.root+path, bytes.NewReader(encoded))
	if err != nil {
		return nil, err
	}
	request.Header.Set("Content-Type", "application/json")
	if e.key != "" {
		request.Header.Set("Authorization", "Bearer "+e.key)
	}
	response, err := e.client.Do(request)
	if err != nil {
		return nil, e.explain(ctx, err)
	}
	if response.StatusCode/100 == 2 {
		return response, nil
	}
	defer response.Body.Close()
	if response.StatusCode == http.StatusUnauthorized {
		if e.key == "" {
			return nil, fmt.Errorf("%s wants an API key: pass it with --api-key", e.root)
		}
		return nil, fmt.Errorf("%s refused the API key: check --api-key", e.root)
	}
	text, _ := io.ReadAll(io.LimitReader(response.Body, 64<<10))
	return nil, &statusError{response.StatusCode, errorMessage(text)}
}

// explain says why a request got no response.
func (e *Endpoint) explain(ctx context.Context, err error) error {
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	if failed, ok := errors.AsType[*net.OpError](err); ok && (failed.Op == "dial" || failed.Op == "proxyconnect") {
		return fmt.Errorf("%w %s (%w): is the server running there?", ErrUnreachable, e.root, failed.Err)
	}
	return fmt.Errorf("no answer from %s: %w", e.root, errors.Unwrap(err))
}

// errorMessage finds the sentence in an error body of any dialect.
func errorMessage(body []byte) string {
	type nested struct{ Message string }
	var (
		openAI struct{ Error nested }
		ollama struct{ Error string }
		flat   nested
	)
	text := string(body)
	switch {
	case json.Unmarshal(body, &openAI) == nil && openAI.Error.Message != "":
		text = openAI.Error.Message
	case json.Unmarshal(body, &ollama) == nil && ollama.Error != "":
		text = ollama.Error
	case json.Unmarshal(body, &flat) == nil && flat.Message != "":
		text = flat.Message
	case bytes.HasPrefix(bytes.TrimSpace(body), []byte("<")):
		return "" // a proxy's page
	}
	return fmt.Sprintf("%.300s", strings.Join(strings.Fields(text), " "))
}

// fetch returns the whole body of an answer.
func (e *Endpoint) fetch(ctx context.Context, method, path string, body any) ([]byte, error) {
	ctx, cancel := context.WithTimeoutCause(ctx, e.timeout, e.silent())
	defer cancel()
	response, err := e.send(ctx, method, path, body)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	return io.ReadAll(io.LimitReader(response.Body, 64<<20))
}

func (e *Endpoint) call(ctx context.Context, method, path string, body, reply any) error {
	text, err := e.fetch(ctx, method, path, body)
	if err == nil && reply != nil && json.Unmarshal(text, reply) != nil {
		return errNotJSON
	}
	return err
}

// ErrSilent is in the error of a request that ran into Config.Timeout.
var ErrSilent = errors.New("the server sent nothing")

func (e *Endpoint) silent() error {
	return fmt.Errorf("%w for %s; if it is only slow, raise --timeout", ErrSilent, e.timeout)
}

// object is the body of a request.
type object = map[string]any
