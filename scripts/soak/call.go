package main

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
)

// patience is how long a request may take before it counts as hung.
const patience = 3 * time.Minute

type object = map[string]any

// route is how one dialect is spoken. A field is a path of keys; lists on the way give their first item.
type route struct {
	path         string
	input, limit string   // where the conversation and the token limit go
	texts        []string // where an answer's text is, streamed or whole
	end          string   // what a finished stream has in its last line
}

var (
	ollamaChat  = route{"/api/chat", "messages", "", []string{"message.content"}, `"done":true`}
	completions = route{"/v1/completions", "prompt", "max_tokens", []string{"choices.text"}, "[DONE]"}
	textRoutes  = []route{
		ollamaChat,
		{"/api/generate", "prompt", "", []string{"response"}, `"done":true`},
		{"/v1/chat/completions", "messages", "max_tokens", []string{"choices.delta.content", "choices.message.content"}, "[DONE]"},
		completions,
		{"/v1/responses", "input", "max_output_tokens", []string{"delta", "output.content.text"}, `"response.incomplete"`},
		{"/v1/messages", "messages", "max_tokens", []string{"delta.text", "content.text"}, `"message_stop"`},
	}
	embeddingRoutes = []route{{path: "/api/embed", end: `"embeddings":[[`}, {path: "/v1/embeddings", end: `"embedding":[`}}
	rerankRoute     = route{path: "/v1/rerank", end: `"relevance_score"`}

	web = &http.Client{Transport: &http.Transport{MaxIdleConnsPerHost: clients}}
)

type call struct {
	route route
	body  object
	// words is how long the answer must be. The generated models say one word a
	// token and never stop, so a token lost or sent twice at a crash shows.
	words      int
	wantStatus int // of a request that is wrong on purpose
	leaveAfter time.Duration
	slowReader bool
	onFirst    func() // called when the response begins
}

func generation(r route, model string, turns []string, limit int, stream bool) call {
	body := object{"model": model, "stream": stream}
	if r.limit == "" {
		body["options"] = object{"num_predict": limit, "temperature": 0}
	} else {
		body[r.limit] = limit
		body["temperature"] = 0
	}
	var messages []object
	for i, turn := range turns {
		messages = append(messages, object{"role": []string{"user", "assistant"}[i%2], "content": turn})
	}
	body[r.input] = messages
	if r.input == "prompt" {
		body[r.input] = strings.Join(turns, " ")
	}
	if !stream {
		r.end = "}"
	}
	return call{route: r, body: body, words: limit}
}

// reply is an answer, a refusal in the server's words, or err for anything else.
type reply struct {
	status        int
	id            string
	text, refusal string
	err           error
}

func (r reply) answered() bool { return r.err == nil && r.refusal == "" }

func (r reply) String() string {
	return fmt.Sprintf("request %q, status %d, refusal %q, error %v", r.id, r.status, r.refusal, r.err)
}

func (c call) send(ctx context.Context, url string) reply {
	ctx, cancel := context.WithTimeout(ctx, cmp.Or(c.leaveAfter, patience))
	defer cancel()
	body, _ := json.Marshal(c.body)
	request, _ := http.NewRequestWithContext(ctx, http.MethodPost, url+c.route.path, bytes.NewReader(body))
	request.Header.Set("Content-Type", "application/json")
	response, err := web.Do(request)
	if err != nil {
		return reply{err: err}
	}
	defer response.Body.Close()
	if c.onFirst != nil {
		c.onFirst()
	}
	var source io.Reader = response.Body
	if c.slowReader {
		source = slowReader{source}
	}
	r := c.read(source)
	r.status = response.StatusCode
	r.id = response.Header.Get("X-Request-Id")
	if r.answered() && r.status != http.StatusOK {
		r.err = errors.New("an error status without a message")
	}
	return r
}

func (c call) read(body io.Reader) (r reply) {
	var last string
	lines := bufio.NewScanner(body)
	lines.Buffer(nil, 1<<20)
	for lines.Scan() {
		line := strings.TrimPrefix(lines.Text(), "data: ")
		if line == "" || strings.HasPrefix(line, "event:") || strings.HasPrefix(line, ":") {
			continue
		}
		last = line
		var value any
		if err := json.Unmarshal([]byte(line), &value); err != nil && line != "[DONE]" {
			r.err = fmt.Errorf("not JSON: %.80q", line)
		}
		r.refusal = cmp.Or(r.refusal, field(value, "error"), field(value, "error.message"), field(value, "response.error.message"))
		for _, path := range c.route.texts {
			r.text += field(value, path)
		}
	}
	r.err = cmp.Or(lines.Err(), r.err)
	switch words := len(strings.Fields(r.text)); {
	case !r.answered():
	case !strings.Contains(last, c.route.end):
		r.err = fmt.Errorf("it ended without %s: %.200s", c.route.end, last)
	case words != c.words:
		r.err = fmt.Errorf("%d words in place of %d: %.200q", words, c.words, r.text)
	}
	return r
}

func field(value any, path string) string {
	for key := range strings.SplitSeq(path, ".") {
		if list, ok := value.([]any); ok && len(list) > 0 {
			value = list[0]
		}
		fields, _ := value.(object)
		value = fields[key]
	}
	text, _ := value.(string)
	return text
}

// slowReader takes a stream more slowly than the models produce it.
type slowReader struct{ io.Reader }

func (s slowReader) Read(p []byte) (int, error) {
	time.Sleep(3 * time.Millisecond)
	return s.Reader.Read(p[:min(len(p), 100)])
}
