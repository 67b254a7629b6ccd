// Package httpio is what the dialects share: reading a request within limits,
// writing JSON and streams, and turning a failure into an HTTP status.
package httpio

import (
	"bytes"
	"context"
	"crypto/rand"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math"
	"net/http"
	"strconv"
	"time"

	"github.com/evenpace/evenpace/internal/infer"
)

// WriteTimeout is how long a client may refuse to take the next piece of an answer.
const WriteTimeout = 5 * time.Minute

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

// Handle adapts a route. An error that it returns becomes a status or, once a
// stream has begun, the stream's last item, so that a broken answer never
// looks complete.
func (d Dialect) Handle(route func(*Exchange) error) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		x := &Exchange{Request: r, ID: NewID(), w: w}
		w.Header().Set("X-Request-Id", x.ID)
		err := route(x)
		switch {
		case err == nil:
		case x.started == "":
			d.Fail(w, err)
		case x.BreakStream != nil:
			_ = x.BreakStream(classify(w, err))
		case x.started == lineStream:
			_ = x.Line(d(classify(w, err)))
		case x.started == eventStream:
			_ = x.Event("", d(classify(w, err)))
		}
	}
}

// NewID returns a random identifier that is short enough to type.
func NewID() string {
	var id [8]byte
	rand.Read(id[:])
	return hex.EncodeToString(id[:])
}

type tenantKey struct{}

// WithTenant notes whose key opened a request.
func WithTenant(ctx context.Context, tenant string) context.Context {
	return context.WithValue(ctx, tenantKey{}, tenant)
}

// The content types of an answer.
const (
	document    = "application/json; charset=utf-8"
	lineStream  = "application/x-ndjson"
	eventStream = "text/event-stream"
)

// Exchange is one request and its answer. A stream's headers go out with its
// first item, so a failure before that is still an HTTP status.
type Exchange struct {
	*http.Request
	ID string
	// BreakStream, when set, writes the last item of a broken stream in place
	// of the dialect's usual error.
	BreakStream func(*Failure) error

	w       http.ResponseWriter
	fields  map[string]string // of the body, once it is read
	started string            // the content type, once the headers are out
}

// Call identifies this request as one for the named model.
func (x *Exchange) Call(model string) (infer.Call, error) {
	if model == "" {
		return infer.Call{}, Required("model")
	}
	tenant, _ := x.Context().Value(tenantKey{}).(string)
	return infer.Call{ID: x.ID, Route: x.URL.Path, Tenant: tenant, Model: model}, nil
}

// DroppedTurnsHeader counts the messages that were left out to make a chat fit.
const DroppedTurnsHeader = "X-Dropped-Turns"

// Generate runs a request on service. Only events that say something reach
// emit, so news of dropped turns starts no stream.
func (x *Exchange) Generate(service infer.Service, req *infer.Request, emit func(infer.Event) error) (infer.Result, error) {
	return service.Generate(x.Context(), req, func(event infer.Event) error {
		if event.DroppedTurns > 0 {
			x.SetHeader(DroppedTurnsHeader, strconv.Itoa(event.DroppedTurns))
		}
		if event.Empty() {
			return nil
		}
		return emit(event)
	})
}

// SetHeader sets a header of the answer.
func (x *Exchange) SetHeader(name, value string) { x.w.Header().Set(name, value) }

// Empty answers with a status alone.
func (x *Exchange) Empty(status int) error {
	x.w.WriteHeader(status)
	return nil
}

// JSON answers with one document.
func (x *Exchange) JSON(value any) error { return x.reply(http.StatusOK, value) }

func (x *Exchange) reply(status int, value any) error {
	var body bytes.Buffer
	if err := encode(&body, value); err != nil {
		return err
	}
	body.Truncate(body.Len() - 1)
	x.SetHeader("Content-Length", strconv.Itoa(body.Len()))
	return x.send(status, document, body.Bytes())
}

// Line streams one line of JSON.
func (x *Exchange) Line(value any) error {
	var line bytes.Buffer
	if err := encode(&line, value); err != nil {
		return err
	}
	return x.send(http.StatusOK, lineStream, line.Bytes())
}

// Event streams one server-sent event, whose name may be empty.
func (x *Exchange) Event(name string, value any) error {
	var event bytes.Buffer
	if name != "" {
		fmt.Fprintf(&event, "event: %s\n", name)
	}
	event.WriteString("data: ")
	if err := encode(&event, value); err != nil {
		return err
	}
	event.WriteByte('\n')
	return x.send(http.StatusOK, eventStream, event.Bytes())
}

// Done ends a complete stream of events in OpenAI's way.
func (x *Exchange) Done() error {
	return x.send(http.StatusOK, eventStream, []byte("data: [DONE]\n\n"))
}

func (x *Exchange) send(status int, contentType string, data []byte) error {
	control := http.NewResponseController(x.w)
	_ = control.SetWriteDeadline(time.Now().Add(WriteTimeout)) // not every writer has deadlines
	if x.started == "" {
		x.started = contentType
		x.SetHeader("Content-Type", contentType)
		if contentType != document {
			x.SetHeader("Cache-Control", "no-cache")
			x.SetHeader("X-Accel-Buffering", "no") // or nginx holds tokens back
		}
		x.w.WriteHeader(status)
	}
	if _, err := x.w.Write(data); err != nil {
		return err
	}
	return control.Flush()
}

func encode(w io.Writer, value any) error {
	encoder := json.NewEncoder(w)
	encoder.SetEscapeHTML(false)
	return encoder.Encode(value)
}
