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
	kind := "invalid_request_error"
	cause := failure.Cause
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
	tokens, err := httpio.Await(x, func() ([]int32, error) { return s.Service.PromptTokens(x.Context(), req) })
	if err != nil {
		return err
	}
	return x.JSON(object{"input_tokens": len(tokens)})
}
