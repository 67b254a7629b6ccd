// Package ollama speaks Ollama's API.
package ollama

import (
	"io"
	"net/http"
	"strings"

	"github.com/evenpace/evenpace/internal/api/httpio"
	"github.com/evenpace/evenpace/internal/infer"
	"github.com/evenpace/evenpace/internal/models/catalog"
	"github.com/evenpace/evenpace/internal/models/pull"
)

// version is the release of Ollama whose API this is. Clients choose features by it.
const version = "0.33.0"

// Routes serves the dialect.
type Routes struct {
	Service infer.Service
	Catalog *catalog.Catalog
	Pull    *pull.Puller
}

// Register adds the routes to mux.
func (s *Routes) Register(mux *http.ServeMux) {
	mux.HandleFunc("GET /{$}", func(w http.ResponseWriter, _ *http.Request) {
		_, _ = io.WriteString(w, "Ollama is running") // clients compare these words
	})
	for pattern, route := range map[string]func(*httpio.Exchange) error{
		"POST /api/chat":           s.chat,
		"POST /api/generate":       s.generate,
		"POST /api/embed":          s.embed,
		"POST /api/embeddings":     s.embeddings,
		"GET /api/tags":            s.tags,
		"GET /api/ps":              s.running,
		"POST /api/show":           s.show,
		"POST /api/pull":           s.pull,
		"POST /api/create":         s.create,
		"POST /api/copy":           s.copy,
		"DELETE /api/delete":       s.delete,
		"HEAD /api/blobs/{digest}": s.hasBlob,
		"POST /api/blobs/{digest}": s.putBlob,
		"GET /api/version":         func(x *httpio.Exchange) error { return x.JSON(map[string]string{"version": version}) },
		"GET /api/status":          cloudStatus,
		"POST /api/push":           unsupported("evenpace does not push models to a registry; use Ollama for that"),
	} {
		mux.Handle(pattern, Errors.Handle(route))
	}
	for _, path := range []string{"/api/me", "/api/signout", "/api/user/", "/api/experimental/"} {
		mux.Handle(path, Errors.Handle(unsupported("evenpace has no ollama.com account: it neither pushes models nor uses cloud services")))
	}
}

// Errors writes failures in Ollama's shape.
var Errors httpio.Dialect = func(failure *httpio.Failure) any { return map[string]string{"error": failure.Error()} }

func unsupported(reason string) func(*httpio.Exchange) error {
	return func(*httpio.Exchange) error { return infer.Errorf(infer.Unsupported, "%s", reason) }
}

// cloudStatus tells Ollama's own programs not to offer cloud models.
func cloudStatus(x *httpio.Exchange) error {
	return x.JSON(map[string]any{"cloud": map[string]any{"disabled": true, "source": "config"}})
}

// isCloud reports whether a name has a tag such as "cloud" or "120b-cloud".
func isCloud(model string) bool {
	name, _ := catalog.ParseName(model) // a bad name has no tag
	return strings.HasSuffix("-"+strings.ToLower(name.Tag), "-cloud")
}

func errCloud(model string) error {
	return infer.Errorf(infer.Unsupported, "%s is a cloud model: evenpace runs only models on this machine", model)
}

// explainCloud replaces a "not found" that no download would cure.
func explainCloud(model string, err error) error {
	if err != nil && infer.AsError(err).Kind == infer.NotFound && isCloud(model) {
		return errCloud(model)
	}
	return err
}
