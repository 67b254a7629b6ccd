// Package anthropic speaks Anthropic's Messages API.
package anthropic

import (
	"cmp"
	"fmt"
	"net/http"

	"github.com/evenpace/evenpace/internal/api/httpio"
	"github.com/evenpace/evenpace/internal/infer"
	"github.com/evenpace/evenpace/internal/models/catalog"
)

// object is a JSON object. The stream has many small ones, each used once.
type object = map[string]any

// Routes serves the dialect.
type Routes struct {
	Service infer.Service
	Catalog *catalog.Catalog
}

// Register adds the routes to mux.
func (s *Routes) Register(mux *http.ServeMux) {
	mux.Handle("POST /v1/messages", Errors.Handle(s.messages))
	mux.Handle("POST /v1/messages/count_tokens", Errors.Handle(s.countTokens))
	mux.Handle("GET /v1/models", Errors.Handle(s.models))
	mux.Handle("GET /v1/models/{name...}", Errors.Handle(s.model))
}

var errorTypes = map[int]string{
	http.StatusUnauthorized:          "authentication_error",
	http.StatusForbidden:             "permission_error",
	http.StatusNotFound:              "not_found_error",
	http.StatusRequestEntityTooLarge: "request_too_large",
	http.StatusServiceUnavailable:    "overloaded_error",
}

// Errors writes failures in Anthropic's shape.
var Errors httpio.Dialect = func(failure *httpio.Failure) any {
	kind, cause := "invalid_request_error", failure.Cause
	if failure.Status >= http.StatusInternalServerError {
		kind = "api_error"
	}
	message := cause.Message
	// Claude Code looks for these words before it compacts a conversation.
	if cause.Kind == infer.TooLong && cause.Tokens > 0 {
		message = fmt.Sprintf("prompt is too long: %d tokens > %d maximum (%s)", cause.Tokens, cause.Limit, message)
	} else if cause.Kind == infer.TooLong {
		message = "prompt is too long: " + message
	}
	problem := object{"type": cmp.Or(errorTypes[failure.Status], kind), "message": message}
	return object{"type": "error", "error": problem, "request_id": failure.RequestID}
}

func (s *Routes) countTokens(x *httpio.Exchange) error {
	_, req, err := readRequest(x)
	if err != nil {
		return err
	}
	tokens, err := s.Service.PromptTokens(x.Context(), req)
	if err != nil {
		return err
	}
	return x.JSON(object{"input_tokens": len(tokens)})
}

func describe(m catalog.Model) object {
	return object{"type": "model", "id": m.Name, "display_name": m.Name, "created_at": m.Modified.UTC()}
}

func (s *Routes) models(x *httpio.Exchange) error {
	models, err := s.Catalog.List()
	if err != nil {
		return err
	}
	data := make([]object, len(models))
	for i, m := range models {
		data[i] = describe(m)
	}
	page := object{"data": data, "has_more": false, "first_id": nil, "last_id": nil}
	if len(models) > 0 {
		page["first_id"], page["last_id"] = models[0].Name, models[len(models)-1].Name
	}
	return x.JSON(page)
}

func (s *Routes) model(x *httpio.Exchange) error {
	m, err := s.Catalog.Get(x.PathValue("name"))
	if err != nil {
		return err
	}
	return x.JSON(describe(m))
}
