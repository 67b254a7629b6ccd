package httpio

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"strconv"
	"time"
)

// WriteTimeout is how long a client may refuse to take the next piece of an answer.
const WriteTimeout = 5 * time.Minute

// The content types of an answer.
const (
	document    = "application/json; charset=utf-8"
	lineStream  = "application/x-ndjson"
	eventStream = "text/event-stream"
)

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
		if x.w.Header().Get("Content-Length") == "" {
			x.SetHeader("Cache-Control", "no-cache")
			x.SetHeader("X-Accel-Buffering", "no") // or nginx holds tokens and heartbeats back
		}
		x.w.WriteHeader(status)
	}
	if _, err := x.w.Write(data); err != nil {
		return err
	}
	if x.silence != nil {
		x.silence.Reset(HeartbeatInterval)
	}
	return control.Flush()
}

func encode(w io.Writer, value any) error {
	encoder := json.NewEncoder(w)
	encoder.SetEscapeHTML(false)
	return encoder.Encode(value)
}
