// Package openai speaks OpenAI's API, and the routes for reranking and
// tokenizing that its other servers have added.
package openai

import (
	"fmt"
	"net/http"

	"github.com/evenpace/evenpace/internal/api/httpio"
	"github.com/evenpace/evenpace/internal/infer"
	"github.com/evenpace/evenpace/internal/models/catalog"
)

// Routes serves the dialect.
type Routes struct {
	Service infer.Service
	Catalog *catalog.Catalog
}

// Register adds the routes to mux.
func (s *Routes) Register(mux *http.ServeMux) {
	for pattern, route := range map[string]func(*httpio.Exchange) error{
		"POST /v1/chat/completions": s.chat,
		"POST /v1/completions":      s.completions,
		"POST /v1/responses":        s.responses,
		"POST /v1/embeddings":       s.embeddings,
		"POST /v1/rerank":           s.rerank,
		"POST /tokenize":            s.tokenize,
		"POST /detokenize":          s.detokenize,
		"GET /v1/models":            s.models,
		"GET /v1/models/{name...}":  s.model,
	} {
		mux.Handle(pattern, Errors.Handle(route))
	}
}

var errorCodes = map[infer.Kind]string{infer.TooLong: "context_length_exceeded", infer.NotFound: "model_not_found"}

// Errors writes failures in OpenAI's shape.
var Errors httpio.Dialect = func(failure *httpio.Failure) any {
	cause := failure.Cause
	problem := object{"message": errorMessage(cause), "type": "invalid_request_error", "param": nil, "code": nil}
	if cause.Field != "" {
		problem["param"] = cause.Field
	}
	if code, ok := errorCodes[cause.Kind]; ok {
		problem["code"] = code
	}
	switch {
	case failure.Status == http.StatusUnauthorized:
		problem["code"] = "invalid_api_key"
	case failure.Status == http.StatusNotFound:
		problem["type"] = "not_found_error"
	case failure.Status >= http.StatusInternalServerError:
		problem["type"] = "server_error"
	}
	return object{"error": problem}
}

// errorMessage opens the error for a prompt that is too long with the words
// that agents look for before they shorten a conversation.
func errorMessage(cause *infer.Error) string {
	switch {
	case cause.Kind != infer.TooLong || cause.Limit <= 0:
		return cause.Message
	case cause.Tokens == 0:
		return fmt.Sprintf("This model's maximum context length is %d tokens. (%s)", cause.Limit, cause.Message)
	}
	return fmt.Sprintf("This model's maximum context length is %d tokens. However, your messages resulted in %d tokens. (%s)",
		cause.Limit, cause.Tokens, cause.Message)
}

// opencodeError is the last event of a broken stream for opencode. Within a
// stream it compacts a conversation that is too long only if the error's message
// is itself JSON, in the form of the Responses API's error event.
func opencodeError(failure *httpio.Failure) any {
	body := Errors(failure).(object)
	if failure.Cause.Kind == infer.TooLong {
		problem := body["error"].(object)
		problem["message"] = httpio.Encode(object{"type": "error", "error": problem})
	}
	return body
}
