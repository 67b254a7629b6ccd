package openaicompat

import (
	"cmp"
	"encoding/json"
	"errors"
	"net/http"
	"strings"
	"time"

	"github.com/evenpace/evenpace/internal/infer"
)

// Refusal is an error that a working engine answered with. It unwraps to an
// *infer.Error.
type Refusal struct {
	Status int
	Reason string // in the engine's words
	Err    *infer.Error
}

func (r *Refusal) Error() string { return r.Err.Message }
func (r *Refusal) Unwrap() error { return r.Err }

// AsRefusal returns the Refusal in err's chain, or nil.
func AsRefusal(err error) *Refusal {
	refused, _ := errors.AsType[*Refusal](err)
	return refused
}

type errorBody struct {
	Message      string          `json:"message"`
	Type         string          `json:"type"`
	Code         json.RawMessage `json:"code"`
	PromptTokens int             `json:"n_prompt_tokens"`
	Window       int             `json:"n_ctx"`
}

// refusal reads an error in any of the usual shapes: nested under "error", a
// string there, at the top level, or plain text. In a stream, status is zero.
func refusal(status int, data []byte) *Refusal {
	var body struct {
		errorBody
		Error json.RawMessage `json:"error"`
	}
	if json.Unmarshal(data, &body) == nil && json.Unmarshal(body.Error, &body.errorBody) != nil {
		_ = json.Unmarshal(body.Error, &body.Message)
	}
	if status == 0 {
		_ = json.Unmarshal(body.Code, &status)
	}
	message := cmp.Or(body.Message, strings.TrimSpace(string(data)), http.StatusText(status))
	err := &infer.Error{Kind: infer.Internal, Message: "the engine failed: " + message}
	switch {
	case body.Type == "exceed_context_size_error" || string(body.Code) == `"context_length_exceeded"`:
		err = &infer.Error{Kind: infer.TooLong, Message: message, Tokens: body.PromptTokens, Limit: body.Window}
	case status == http.StatusBadRequest || status == http.StatusUnprocessableEntity:
		err = &infer.Error{Kind: infer.Invalid, Message: message}
	case status == http.StatusNotImplemented:
		err = &infer.Error{Kind: infer.Unsupported, Message: message}
	case status == http.StatusTooManyRequests || status == http.StatusServiceUnavailable:
		err = &infer.Error{Kind: infer.Busy, Message: "the engine is busy: " + message, RetryAfter: time.Second}
	}
	return &Refusal{Status: status, Reason: message, Err: err}
}
