// Package testclient sends the same request in any dialect, with tools, thinking
// or a format, and reads every dialect's answer into one form. It uses nothing
// of the server's code, so the scripts see only what a client would.
package testclient

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"time"

	"github.com/tidwall/gjson"
)

// HTTP keeps connections open between requests, as agents do.
var HTTP = &http.Client{Transport: &http.Transport{MaxIdleConnsPerHost: 16}}

// Request is for a generated model with testmodel.ThinkingTemplate.
type Request struct {
	Dialect *Dialect
	Model   string
	// Turns are the user's and the assistant's, in turn. With PastCalls the
	// assistant's are the arguments of a call, and what follows each is its result.
	Turns     []string
	PastCalls bool
	Limit     int // in tokens; zero is none
	Stream    bool

	Tools, Think, Format bool
	Extra                Object // further fields of the body

	SlowReader bool
	// OnPiece is called with the number of pieces so far, each time that a line
	// of the response adds to the answer.
	OnPiece func(n int)
}

// Reply is an answer, a Refusal in the server's words, or Err for anything else.
type Reply struct {
	Status  int
	ID      string
	Refusal string
	Err     error

	Text, Reasoning string
	Calls           []Call
	Tokens          int // of the answer, by the server's count

	Sent     time.Time
	Arrivals []time.Time // of each piece; heartbeats are not pieces
}

// Call is a tool call.
type Call struct{ Name, Arguments string }

// Answered reports whether a whole answer came.
func (r Reply) Answered() bool { return r.Err == nil && r.Refusal == "" }

func (r Reply) String() string {
	return fmt.Sprintf("request %q, status %d, refusal %q, error %v", r.ID, r.Status, r.Refusal, r.Err)
}

// addToCall begins a call where there is a name, and adds to the last one's arguments.
func (r *Reply) addToCall(name, arguments string) {
	if name != "" || arguments != "" && len(r.Calls) == 0 {
		r.Calls = append(r.Calls, Call{Name: name})
	}
	if arguments != "" {
		r.Calls[len(r.Calls)-1].Arguments += arguments
	}
}

func (r *Reply) size() int {
	n := len(r.Text) + len(r.Reasoning)
	for _, call := range r.Calls {
		n += len(call.Name) + len(call.Arguments)
	}
	return n
}

// Send posts the request to the server at url, and reads the reply to its end.
func (r Request) Send(ctx context.Context, url string) Reply {
	body, err := json.Marshal(r.Body())
	if err != nil {
		return Reply{Err: err}
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, url+r.Dialect.Path, bytes.NewReader(body))
	if err != nil {
		return Reply{Err: err}
	}
	request.Header.Set("Content-Type", "application/json")
	sent := time.Now()
	response, err := HTTP.Do(request)
	if err != nil {
		return Reply{Sent: sent, Err: err}
	}
	defer response.Body.Close()
	var source io.Reader = response.Body
	if r.SlowReader {
		source = slowReader{source}
	}
	reply := r.Read(source)
	reply.Sent = sent
	reply.Status = response.StatusCode
	reply.ID = response.Header.Get("X-Request-Id")
	if reply.Answered() && reply.Status != http.StatusOK {
		reply.Err = errors.New("an error status without a message")
	}
	return reply
}

// Read reads the body of a response to the request.
func (r Request) Read(body io.Reader) (reply Reply) {
	var last string
	lines := bufio.NewScanner(body)
	lines.Buffer(nil, 4<<20)
	for lines.Scan() {
		line := strings.TrimSpace(strings.TrimPrefix(lines.Text(), "data: "))
		if line == "" || strings.HasPrefix(line, "event:") || strings.HasPrefix(line, ":") {
			continue
		}
		last = line
		if line != "[DONE]" {
			r.readLine(line, &reply)
		}
	}
	reply.Err = cmp.Or(lines.Err(), reply.Err)
	if reply.Answered() && (last == "" || r.Stream && !strings.Contains(last, r.Dialect.end)) {
		reply.Err = fmt.Errorf("it broke off after %.200q", last)
	}
	return reply
}

func (r Request) readLine(line string, reply *Reply) {
	if !gjson.Valid(line) {
		reply.Err = fmt.Errorf("not JSON: %.80q", line)
		return
	}
	value := gjson.Parse(line)
	reply.Refusal = cmp.Or(reply.Refusal, value.Get("error").Str, value.Get("error.message").Str, value.Get("response.error.message").Str)
	before := reply.size()
	r.Dialect.read(value, reply)
	if reply.size() == before {
		return
	}
	reply.Arrivals = append(reply.Arrivals, time.Now())
	if r.OnPiece != nil {
		r.OnPiece(len(reply.Arrivals))
	}
}

// slowReader takes a stream more slowly than the models produce it.
type slowReader struct{ io.Reader }

func (s slowReader) Read(p []byte) (int, error) {
	time.Sleep(3 * time.Millisecond)
	return s.Reader.Read(p[:min(len(p), 100)])
}
