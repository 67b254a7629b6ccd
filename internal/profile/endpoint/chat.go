package endpoint

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptrace"
	"strings"
	"time"

	"github.com/evenpace/evenpace/internal/profile/results"
)

// Message is one turn of a chat.
type Message struct {
	Role    string `json:"role"`
	Content string `json:"content"`
}

// Request is a chat to be answered greedily, as a stream.
type Request struct {
	Model     string
	Messages  []Message
	MaxTokens int
	NumCtx    int // sent only by the Ollama API; 0 leaves it out

	// KeepReading, if set, is called after each chunk that held tokens, with their
	// number so far. The client leaves when it returns false.
	KeepReading func(chunks int) bool
	// LeaveAfter, if set, is how long the client waits for a first token before it leaves.
	LeaveAfter time.Duration
}

// Answer is what came back, and when. Times count from the moment that there
// was a connection to send on.
type Answer struct {
	Content, Reasoning string
	Arrivals           []time.Duration // of each chunk that held tokens, reasoning included
	FirstContent       time.Duration   // 0 without content
	Elapsed            time.Duration
	Load               time.Duration // the server's own figure
	FinishReason       string        // results.Left where the client left
	Usage              results.Usage // zero where the server sent none
	RequestID          string
}

// chunk is one line of a stream, in either dialect.
type chunk struct {
	content, reasoning string
	finish             string
	usage              *results.Usage
	load               time.Duration
	last               bool
}

var errLeft = errors.New("the client left")

// Chat sends a request and times its answer. With an error, the answer holds
// what had arrived.
func (e *Endpoint) Chat(ctx context.Context, request Request) (Answer, error) {
	path := "/v1/chat/completions"
	body := openAIBody(request)
	parse := parseOpenAI
	if e.Native {
		path = "/api/chat"
		body = ollamaBody(request)
		parse = parseOllama
	}
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	silence := time.AfterFunc(e.timeout, func() { cancel(e.silent()) })
	defer silence.Stop()
	stopWaiting := func() bool { return false }
	if request.LeaveAfter > 0 {
		stopWaiting = time.AfterFunc(request.LeaveAfter, func() { cancel(errLeft) }).Stop
		defer stopWaiting()
	}

	s := stream{start: time.Now(), parse: parse, keepReading: func(chunks int) bool {
		silence.Reset(e.timeout)
		stopWaiting()
		return request.KeepReading == nil || request.KeepReading(chunks)
	}}
	trace := &httptrace.ClientTrace{GotConn: func(httptrace.GotConnInfo) { s.start = time.Now() }}
	response, err := e.send(httptrace.WithClientTrace(ctx, trace), http.MethodPost, path, body)
	if err == nil {
		defer response.Body.Close()
		s.RequestID = response.Header.Get("X-Request-Id")
		err = s.read(response.Body)
	}
	s.Elapsed = time.Since(s.start)
	s.Content = s.content.String()
	s.Reasoning = s.reasoning.String()
	if err != nil && ctx.Err() != nil {
		err = context.Cause(ctx)
	}
	if errors.Is(err, errLeft) {
		s.FinishReason = results.Left
		err = nil
	}
	return s.Answer, err
}

// stream puts an Answer together.
type stream struct {
	Answer
	start              time.Time
	parse              func(line []byte) (chunk, error)
	keepReading        func(chunks int) bool
	content, reasoning strings.Builder
}

func (s *stream) read(body io.Reader) error {
	lines := bufio.NewScanner(body)
	lines.Buffer(nil, 16<<20)
	for lines.Scan() {
		arrived := time.Since(s.start)
		line := bytes.TrimSpace(lines.Bytes())
		if len(line) == 0 {
			continue
		}
		c, err := s.parse(line)
		if err != nil {
			return err
		}
		s.add(c, arrived)
		if c.last {
			return nil
		}
		if c.holdsTokens() && !s.keepReading(len(s.Arrivals)) {
			return errLeft
		}
	}
	if err := lines.Err(); err != nil {
		return fmt.Errorf("the stream broke: %w", err)
	}
	if s.FinishReason == "" {
		return errors.New("the stream ended before the answer did")
	}
	return nil
}

func (s *stream) add(c chunk, arrived time.Duration) {
	if c.holdsTokens() {
		s.Arrivals = append(s.Arrivals, arrived)
	}
	if c.content != "" && s.content.Len() == 0 {
		s.FirstContent = arrived
	}
	s.content.WriteString(c.content)
	s.reasoning.WriteString(c.reasoning)
	if c.finish != "" {
		s.FinishReason = c.finish
	}
	if c.usage != nil {
		s.Usage = *c.usage
		s.Load = c.load
	}
}

func (c chunk) holdsTokens() bool { return c.content != "" || c.reasoning != "" }
