// Package api is the HTTP front of the server: it decides who may ask, and
// hands each request to the dialect that it is written in.
package api

import (
	"net/http"
	"time"

	"github.com/evenpace/evenpace/internal/api/anthropic"
	"github.com/evenpace/evenpace/internal/api/httpio"
	"github.com/evenpace/evenpace/internal/api/ollama"
	"github.com/evenpace/evenpace/internal/api/openai"
	"github.com/evenpace/evenpace/internal/config"
	"github.com/evenpace/evenpace/internal/infer"
	"github.com/evenpace/evenpace/internal/models/catalog"
	"github.com/evenpace/evenpace/internal/models/pull"
)

// Config is what the routes are served from.
type Config struct {
	Service infer.Service
	Catalog *catalog.Catalog
	Pull    *pull.Puller // nil: one that fills Catalog
	// Settings gives APIKeys and Origins. Its Host must be the address listened
	// on: Host headers are checked only where that is loopback.
	Settings config.Settings
	// Admin serves /health, /metrics, /ui/ and /evenpace/.
	Admin http.Handler
}

// New returns the handler for every route.
func New(c Config) http.Handler {
	if c.Pull == nil {
		c.Pull = pull.New(c.Catalog)
	}
	r := &router{admin: c.Admin, common: http.NewServeMux(), anthropic: http.NewServeMux()}
	(&ollama.Routes{Service: c.Service, Catalog: c.Catalog, Pull: c.Pull}).Register(r.common)
	(&openai.Routes{Service: c.Service, Catalog: c.Catalog}).Register(r.common)
	(&anthropic.Routes{Service: c.Service, Catalog: c.Catalog}).Register(r.anthropic)
	next := guarded(c.Settings, new(httpio.Budget).Limit(r))
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		next.ServeHTTP(w, httpio.WithBodyDeadline(w, r))
	})
}

// The limits on a connection. Those on a body are in package httpio.
const (
	headerTimeout = 10 * time.Second
	maxHeader     = 256 << 10
	// idleTimeout outlasts the pools of clients and proxies, so that they close
	// a connection first and never send a request into one that is closing.
	idleTimeout = 10 * time.Minute
)

// NewServer returns a server that slow or silent clients cannot hold up. It
// sets no limit on a whole request: loads and answers can take any time.
func NewServer(handler http.Handler) *http.Server {
	return &http.Server{Handler: handler, ReadHeaderTimeout: headerTimeout, MaxHeaderBytes: maxHeader, IdleTimeout: idleTimeout}
}
