package httpio

import (
	"context"
	"errors"
	"math"
	"net/http"
	"strconv"

	"github.com/evenpace/evenpace/internal/infer"
)

// Failure is an error with its HTTP status.
type Failure struct {
	Status    int
	Cause     *infer.Error
	RequestID string
}

func (f *Failure) Error() string { return f.Cause.Message }

// Refuse returns a failure that HTTP has a status for and infer has no kind for.
func Refuse(status int, format string, args ...any) *Failure {
	return &Failure{Status: status, Cause: infer.Errorf(infer.Invalid, format, args...)}
}

var statuses = map[infer.Kind]int{
	infer.Invalid:     http.StatusBadRequest,
	infer.TooLong:     http.StatusBadRequest,
	infer.NotFound:    http.StatusNotFound,
	infer.Busy:        http.StatusServiceUnavailable,
	infer.Interrupted: http.StatusServiceUnavailable,
	infer.NoRoom:      http.StatusInsufficientStorage,
	infer.Unsupported: http.StatusNotImplemented,
}

// classify gives any error its status.
func classify(w http.ResponseWriter, err error) *Failure {
	id := w.Header().Get("X-Request-Id")
	if failure, ok := errors.AsType[*Failure](err); ok {
		return &Failure{failure.Status, failure.Cause, id}
	}
	// A client that is still there to read this was cut off by the server.
	if errors.Is(err, context.Canceled) {
		err = infer.Errorf(infer.Interrupted, "the request was cancelled before it was complete")
	}
	cause := infer.AsError(err)
	status, ok := statuses[cause.Kind]
	if !ok {
		status = http.StatusInternalServerError
	}
	return &Failure{status, cause, id}
}

// Dialect gives a failure the shape that one API's clients expect.
type Dialect func(*Failure) any

// Fail answers with an error, before anything else has been written.
func (d Dialect) Fail(w http.ResponseWriter, err error) {
	if w.Header().Get("X-Request-Id") == "" { // refused before any route
		w.Header().Set("X-Request-Id", NewID())
	}
	failure := classify(w, err)
	if failure.Status == http.StatusServiceUnavailable {
		seconds := max(1, int(math.Ceil(failure.Cause.RetryAfter.Seconds())))
		w.Header().Set("Retry-After", strconv.Itoa(seconds))
	}
	_ = (&Exchange{w: w}).reply(failure.Status, d(failure)) // the client has left
}
