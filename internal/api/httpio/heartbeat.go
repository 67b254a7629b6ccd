package httpio

import (
	"net/http"
	"strconv"
	"strings"
	"time"

	"github.com/evenpace/evenpace/internal/infer"
)

const (
	// HeartbeatInterval is the longest that a stream stays silent. An error that
	// comes before the first heartbeat is still an HTTP status.
	HeartbeatInterval = 8 * time.Second
	// HeaderDelay is how long an answer that is not streamed holds back its
	// headers, so that a failure can still be a status. Many proxies give up on
	// a silent server after 60 seconds, and Node's fetch after 300.
	HeaderDelay = 45 * time.Second
)

// DroppedTurnsHeader counts the messages that were left out to make a chat fit.
// It is missing where a heartbeat sent the headers first.
const DroppedTurnsHeader = "X-Dropped-Turns"

// Generate runs a request on service, with heartbeats while nothing is sent.
// Only events that say something reach emit, which never runs at the same time
// as x.Heartbeat.
func (x *Exchange) Generate(service infer.Service, req *infer.Request, emit func(infer.Event) error) (infer.Result, error) {
	req.Unstreamed = x.Heartbeat == nil
	return Await(x, func() (infer.Result, error) {
		return service.Generate(x.Context(), req, func(event infer.Event) error {
			defer x.lock()()
			if event.DroppedTurns > 0 {
				x.DroppedTurns = event.DroppedTurns
				x.SetHeader(DroppedTurnsHeader, strconv.Itoa(event.DroppedTurns))
			}
			if event.Empty() {
				return nil
			}
			return emit(event)
		})
	})
}

// Await runs work that may wait for a model, and keeps the client from giving
// up meanwhile. A stream gets x.Heartbeat. Any other answer gets spaces, which
// JSON allows before a document. work must not write to x.
func Await[T any](x *Exchange, work func() (T, error)) (T, error) {
	delay := HeartbeatInterval
	if x.Heartbeat == nil {
		delay = HeaderDelay
	}
	unlock := x.lock()
	x.silence = time.AfterFunc(delay, x.beat)
	unlock()
	defer func() {
		defer x.lock()()
		x.silence.Stop()
		x.silence = nil
	}()
	return work()
}

func (x *Exchange) lock() (unlock func()) {
	x.writer <- struct{}{}
	return func() { <-x.writer }
}

// beat ignores a failed write, since that also cancels the request's context.
func (x *Exchange) beat() {
	defer x.lock()()
	switch {
	case x.silence == nil: // the work ended while this waited for the lock
	case x.Heartbeat != nil:
		_ = x.Heartbeat()
	default:
		_ = x.send(http.StatusOK, document, []byte(" ")) // not a line break: Ollama's Go client reads by lines
	}
}

// abort ends a document whose status, 200, has been sent. Clients would take a
// well-formed error for an empty answer, so they get it without its last brace,
// which a person can still read, and then a broken connection.
func (x *Exchange) abort(failure any) {
	_ = x.send(http.StatusOK, document, []byte(strings.TrimSuffix(Encode(failure), "}")))
	panic(http.ErrAbortHandler)
}
