// Package openaicompat speaks the OpenAI-style HTTP that llama-server and other engines
// have in common.
package openaicompat

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"

	"github.com/evenpace/evenpace/internal/engine"
	"github.com/evenpace/evenpace/internal/infer"
)

// Body is a JSON request. Each engine adds its own keys to the common ones.
type Body map[string]any

// Client calls one engine. Its errors are the context's, a wrapped
// engine.ErrLost, or a *Refusal.
type Client struct {
	HTTP *http.Client
	URL  string // without a trailing slash
	Key  string
}

// Get fetches path into reply, which may be nil.
func (c *Client) Get(ctx context.Context, path string, reply any) error {
	return c.call(ctx, http.MethodGet, path, nil, reply)
}

// Post sends body to path and decodes the answer into reply, which may be nil.
func (c *Client) Post(ctx context.Context, path string, body Body, reply any) error {
	return c.call(ctx, http.MethodPost, path, body, reply)
}

func (c *Client) call(ctx context.Context, method, path string, body Body, reply any) error {
	response, err := c.open(ctx, method, path, body, false)
	if err != nil {
		return err
	}
	defer response.Close()
	data, err := io.ReadAll(response)
	if err != nil {
		return lost(ctx, err)
	}
	if reply == nil {
		return nil
	}
	return decode(data, reply)
}

func (c *Client) open(ctx context.Context, method, path string, body Body, stream bool) (io.ReadCloser, error) {
	var encoded bytes.Buffer
	if body != nil {
		encoder := json.NewEncoder(&encoded)
		encoder.SetEscapeHTML(false)
		if err := encoder.Encode(body); err != nil {
			return nil, infer.Errorf(infer.Invalid, "the request cannot be passed to the engine: %v", err)
		}
	}
	request, err := http.NewRequestWithContext(ctx, method, c.URL+path, &encoded)
	if err != nil {
		return nil, err
	}
	request.Header.Set("Content-Type", "application/json")
	// llama-server hangs up after a stream, though it says that it will not.
	request.Close = stream
	// No call here has an effect that matters twice, so net/http may repeat one
	// that met an idle connection as the engine closed it. A nil value is not sent.
	request.Header["Idempotency-Key"] = nil
	if c.Key != "" {
		request.Header.Set("Authorization", "Bearer "+c.Key)
	}
	response, err := c.HTTP.Do(request)
	if err != nil {
		return nil, lost(ctx, err)
	}
	if response.StatusCode/100 != 2 {
		defer response.Body.Close()
		data, _ := io.ReadAll(io.LimitReader(response.Body, 64<<10))
		return nil, refusal(response.StatusCode, data)
	}
	return response.Body, nil
}

func decode(data []byte, reply any) error {
	if err := json.Unmarshal(data, reply); err != nil {
		return infer.Errorf(infer.Internal, "the engine's reply cannot be read: %v", err)
	}
	return nil
}

func lost(ctx context.Context, err error) error {
	if ctx.Err() != nil {
		return ctx.Err()
	}
	return fmt.Errorf("%w: %w", engine.ErrLost, err)
}
