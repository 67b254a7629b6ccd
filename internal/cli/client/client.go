// Package client is how our own commands talk to a running server.
package client

import (
	"bytes"
	"cmp"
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
)

// What Status can find in place of an evenpace server.
var (
	ErrNoServer    = errors.New("no server is running")
	ErrOtherServer = errors.New("not evenpace")
)

// Client talks to one server. Only its context limits a request: loads and
// answers can take any time.
type Client struct {
	url  string
	key  string
	http *http.Client
}

// New returns a client of the server at baseURL. It sends the first key, if any.
func New(baseURL string, keys []string) *Client {
	transport := http.DefaultTransport.(*http.Transport).Clone()
	transport.DialContext = (&net.Dialer{Timeout: 5 * time.Second}).DialContext
	transport.DisableKeepAlives = true // so that there is nothing to close
	return &Client{url: strings.TrimSuffix(baseURL, "/"), key: cmp.Or(keys...), http: &http.Client{Transport: transport}}
}

// Local reports whether the server's address is a loopback one.
func (c *Client) Local() bool {
	parsed, err := url.Parse(c.url)
	return err == nil && (parsed.Hostname() == "localhost" || net.ParseIP(parsed.Hostname()).IsLoopback())
}

// Refusal is an HTTP error status, in the server's words.
type Refusal struct {
	Code    int
	Message string
}

func (r *Refusal) Error() string { return r.Message }

// IsNotFound reports whether the server has no such model, request or route.
func IsNotFound(err error) bool {
	refusal, ok := errors.AsType[*Refusal](err)
	return ok && refusal.Code == http.StatusNotFound
}

// Get decodes the JSON at a path into result.
func (c *Client) Get(ctx context.Context, path string, result any) error {
	return c.call(ctx, path, nil, result)
}

func (c *Client) call(ctx context.Context, path string, body, result any) error {
	response, err := c.send(ctx, path, body)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	if err := json.NewDecoder(response.Body).Decode(result); err != nil {
		return fmt.Errorf("%w from %s%s: %w", errUnreadable, c.url, path, err)
	}
	return nil
}

var errUnreadable = errors.New("cannot read the reply")

// send posts body, or gets if that is nil. The response's status is 200.
func (c *Client) send(ctx context.Context, path string, body any) (*http.Response, error) {
	method := http.MethodGet
	encoded := &bytes.Buffer{}
	if body != nil {
		method = http.MethodPost
		if err := json.NewEncoder(encoded).Encode(body); err != nil {
			return nil, err
		}
	}
	request, err := http.NewRequestWithContext(ctx, method, c.url+path, encoded)
	if err != nil {
		return nil, err
	}
	request.Header.Set("Content-Type", "application/json")
	if c.key != "" {
		request.Header.Set("Authorization", "Bearer "+c.key)
	}
	response, err := c.http.Do(request)
	if failed, ok := errors.AsType[*net.OpError](err); ok && failed.Op == "dial" && ctx.Err() == nil {
		if c.Local() {
			return nil, fmt.Errorf("%w at %s; start one with `evenpace serve`", ErrNoServer, c.url)
		}
		return nil, fmt.Errorf("%w at %s, or it is out of reach (%w); check EVENPACE_HOST and OLLAMA_HOST", ErrNoServer, c.url, failed.Err)
	} else if err != nil {
		return nil, err
	}
	if response.StatusCode != http.StatusOK {
		defer response.Body.Close()
		return nil, c.refusal(response)
	}
	return response, nil
}

func (c *Client) refusal(response *http.Response) *Refusal {
	if response.StatusCode == http.StatusUnauthorized {
		return &Refusal{response.StatusCode, fmt.Sprintf("the server at %s needs one of its API keys; set EVENPACE_API_KEY", c.url)}
	}
	var body struct{ Error string }
	_ = json.NewDecoder(io.LimitReader(response.Body, 1<<20)).Decode(&body) // a proxy's errors are not JSON
	return &Refusal{response.StatusCode, cmp.Or(body.Error, fmt.Sprintf("%s answered %s", response.Request.URL, response.Status))}
}

// stream passes each line of a response to take, until that reports the last.
// A stream that ends any other way is an error.
func stream[Line any](ctx context.Context, response *http.Response, take func(Line) (last bool, err error)) error {
	for decoder := json.NewDecoder(response.Body); ; {
		var line Line
		var raw json.RawMessage
		var failure struct{ Error string }
		if err := decoder.Decode(&raw); err != nil {
			return cmp.Or(ctx.Err(), fmt.Errorf("the server stopped before it had finished (%w); see its log", err))
		}
		if json.Unmarshal(raw, &failure) == nil && failure.Error != "" {
			return errors.New(failure.Error)
		}
		if err := json.Unmarshal(raw, &line); err != nil {
			return fmt.Errorf("%w: %w", errUnreadable, err)
		}
		if last, err := take(line); last || err != nil {
			return err
		}
	}
}
