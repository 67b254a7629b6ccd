// Package httpio is what the dialects share: reading a request within limits,
// writing JSON and streams, and turning a failure into an HTTP status.
package httpio

import (
	"context"
	"crypto/rand"
	"encoding/hex"
	"net/http"
	"time"

	"github.com/evenpace/evenpace/internal/infer"
)

// Handle adapts a route. An error that it returns becomes a status or, once a
// stream has begun, the stream's last item, so that a broken answer never
// looks complete.
func (d Dialect) Handle(route func(*Exchange) error) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		x := &Exchange{Request: r, ID: NewID(), w: w, writer: make(chan struct{}, 1)}
		w.Header().Set("X-Request-Id", x.ID)
		err := route(x)
		switch {
		case err == nil:
		case x.started == "":
			d.Fail(w, err)
		case x.started == document:
			x.abort(d(classify(w, err)))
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

// Exchange is one request and its answer. A stream's headers go out with its
// first item or heartbeat, so a failure before that is still an HTTP status.
type Exchange struct {
	*http.Request
	ID string
	// BreakStream, when set, writes the last item of a broken stream in place
	// of the dialect's usual error.
	BreakStream func(*Failure) error
	// Heartbeat writes an item that says nothing. A route that streams sets it
	// before it calls Generate.
	Heartbeat func() error
	// DroppedTurns is, after Generate, how many messages were left out of the chat.
	DroppedTurns int

	w       http.ResponseWriter
	fields  map[string]string // of the body, once it is read
	started string            // the content type, once the headers are out

	// writer is the lock that keeps a heartbeat apart from the answer's own
	// writes. It is a channel, since waiting for a mutex stops synctest's clock.
	writer chan struct{}
	// silence fires when a heartbeat is due. It is nil outside Await.
	silence *time.Timer
}

// Call identifies this request as one for the named model.
func (x *Exchange) Call(model string) (infer.Call, error) {
	if model == "" {
		return infer.Call{}, Required("model")
	}
	tenant, _ := x.Context().Value(tenantKey{}).(string)
	return infer.Call{ID: x.ID, Route: x.URL.Path, Tenant: tenant, Model: model}, nil
}
