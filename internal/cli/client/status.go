package client

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"time"

	"github.com/evenpace/evenpace/internal/api/admin"
)

// statusTimeout is generous: the status never waits for an engine.
const statusTimeout = 10 * time.Second

// Status returns the server's status. The error matches ErrNoServer if nothing
// listens there, and ErrOtherServer if another program does.
func (c *Client) Status(ctx context.Context) (admin.Status, error) {
	ctx, cancel := context.WithTimeout(ctx, statusTimeout)
	defer cancel()
	var status admin.Status
	err := c.Get(ctx, "/evenpace/v1/status", &status)
	refusal, refused := errors.AsType[*Refusal](err)
	switch {
	case err == nil && !status.Started.IsZero(), errors.Is(err, ErrNoServer):
		return status, err
	case errors.Is(ctx.Err(), context.DeadlineExceeded):
		return status, fmt.Errorf("what listens at %s gave no answer in %v; restart it, or set EVENPACE_HOST to another address", c.url, statusTimeout)
	case err == nil, errors.Is(err, errUnreadable), refused && refusal.Code == http.StatusNotFound:
		return status, c.otherServer(ctx)
	}
	return status, err
}

// IsEvenpace reports whether an evenpace server answers.
func (c *Client) IsEvenpace(ctx context.Context) bool {
	_, err := c.Status(ctx)
	return err == nil
}

func (c *Client) otherServer(ctx context.Context) error {
	const advice = "stop it, or set EVENPACE_HOST to another address"
	var ollama struct{ Version string }
	if c.Get(ctx, "/api/version", &ollama) == nil && ollama.Version != "" {
		return fmt.Errorf("the server at %s is Ollama %s, %w; %s", c.url, ollama.Version, ErrOtherServer, advice)
	}
	return fmt.Errorf("the server at %s is %w; %s", c.url, ErrOtherServer, advice)
}
