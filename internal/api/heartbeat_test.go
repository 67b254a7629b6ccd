package api_test

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"net"
	"net/http"
	"net/url"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/anthropics/anthropic-sdk-go/v2"
	anthropicoption "github.com/anthropics/anthropic-sdk-go/v2/option"
	ollama "github.com/ollama/ollama/api"
	"github.com/openai/openai-go/v3"
	openaioption "github.com/openai/openai-go/v3/option"

	"github.com/evenpace/evenpace/internal/api"
	"github.com/evenpace/evenpace/internal/api/httpio"
	"github.com/evenpace/evenpace/internal/config"
	"github.com/evenpace/evenpace/internal/infer"
)

// slowServer is a real server on a simulated clock. Its URL is never dialled.
type slowServer struct {
	http *http.Client
	// longestSilence is the longest that a client has waited for its next byte.
	longestSilence atomic.Int64
}

const slowURL = "http://localhost"

// withSlowServer runs test against a service that waits that long before it does anything.
func withSlowServer(t *testing.T, service *script, wait time.Duration, test func(*testing.T, *slowServer)) {
	synctest.Test(t, func(t *testing.T) {
		service.wait = func(context.Context) { time.Sleep(wait) }
		listener := make(pipeListener)
		server := api.NewServer(handler(t, service, config.Settings{}))
		go func() { _ = server.Serve(listener) }()
		defer server.Close()
		s := &slowServer{}
		s.http = &http.Client{Transport: &http.Transport{DisableKeepAlives: true, DialContext: func(context.Context, string, string) (net.Conn, error) {
			near, far := net.Pipe()
			listener <- far
			return timedConn{near, &s.longestSilence}, nil
		}}}
		test(t, s)
	})
}

type timedConn struct {
	net.Conn
	longest *atomic.Int64
}

func (c timedConn) Read(p []byte) (int, error) {
	start := time.Now()
	n, err := c.Conn.Read(p)
	c.longest.Store(max(c.longest.Load(), int64(time.Since(start))))
	return n, err
}

func (s *slowServer) post(t *testing.T, path, body string, headers ...string) (status int, text string, err error) {
	r, err := http.NewRequestWithContext(t.Context(), http.MethodPost, slowURL+path, strings.NewReader(body))
	must(t, err)
	for i := 0; i < len(headers); i += 2 {
		r.Header.Set(headers[i], headers[i+1])
	}
	response, err := s.http.Do(r)
	must(t, err)
	defer response.Body.Close()
	data, err := io.ReadAll(response.Body)
	return response.StatusCode, string(data), err
}

func (s *slowServer) openai() *openai.Client {
	return new(openai.NewClient(append(openaiClient(slowURL).Options, openaioption.WithHTTPClient(s.http))...))
}

func (s *slowServer) anthropic() *anthropic.Client {
	return new(anthropic.NewClient(append(anthropicClient(slowURL).Options, anthropicoption.WithHTTPClient(s.http))...))
}

func (s *slowServer) ollamaChat(t *testing.T, stream bool) (whole ollama.Message, err error) {
	request := &ollama.ChatRequest{Model: "m", Messages: []ollama.Message{{Role: "user", Content: "hi"}}, Stream: &stream}
	err = ollama.NewClient(&url.URL{Scheme: "http", Host: "localhost"}, s.http).Chat(t.Context(), request, func(r ollama.ChatResponse) error {
		whole.Content += r.Message.Content
		whole.ToolCalls = append(whole.ToolCalls, r.Message.ToolCalls...)
		return nil
	})
	return whole, err
}

// haltingAnswer pauses after each event, and so also inside a tool call.
func haltingAnswer(pause time.Duration) *script {
	service := richAnswer()
	service.pause = pause
	return service
}

func TestNoStreamIsSilentForTenSeconds(t *testing.T) {
	for path, body := range streams {
		// The short pause is for events that a dialect holds back, which are no sign of life.
		for _, pause := range []time.Duration{5 * time.Second, 6 * time.Minute} {
			withSlowServer(t, haltingAnswer(pause), 10*time.Minute, func(t *testing.T, s *slowServer) {
				_, stream, err := s.post(t, path, body)
				must(t, err)
				if silence := time.Duration(s.longestSilence.Load()); silence >= 10*time.Second {
					t.Errorf("%s was silent for %s", path, silence)
				}
				for _, item := range items(strings.TrimSuffix(stream, "data: [DONE]\n\n")) {
					decode[object](t, item) // no comments, and no blank lines in NDJSON
				}
			})
		}
	}
}

func TestHeartbeatsLeaveTheSDKsAnswersAsTheyAre(t *testing.T) {
	withSlowServer(t, haltingAnswer(time.Minute), 3*time.Minute, func(t *testing.T, s *slowServer) {
		chunks := s.openai().Chat.Completions.NewStreaming(t.Context(), chatParams("m", "hi"))
		defer chunks.Close()
		var chat openai.ChatCompletionAccumulator
		var finished []string
		for chunks.Next() {
			equal(t, "the SDK took the chunk", chat.AddChunk(chunks.Current()), true)
			if text, ok := chat.JustFinishedContent(); ok {
				finished = append(finished, text)
			}
			if call, ok := chat.JustFinishedToolCall(); ok {
				finished = append(finished, call.Name+call.Arguments)
			}
		}
		must(t, chunks.Err())
		equal(t, "each part once, and whole", finished, []string{"One <moment>", `weather{"z":1,"a":2}`, "clock"})
		equal(t, "role", string(chat.Choices[0].Message.Role), "assistant")

		events := s.openai().Responses.NewStreaming(t.Context(), responseParams("m", "hi"))
		defer events.Close()
		var text string
		for n := 0; events.Next(); n++ {
			event := events.Current()
			equal(t, "sequence number", int(event.SequenceNumber), n)
			equal(t, "only the first creates the response", event.Type == "response.created", n == 0)
			switch event.Type {
			case "response.output_text.delta":
				text += event.Delta
			case "response.in_progress", "response.completed":
				equal(t, "the text so far", event.Response.OutputText(), text)
			}
		}
		must(t, events.Err())
		equal(t, "response", []string{events.Current().Type, text}, []string{"response.completed", "One <moment>"})

		blocks := s.anthropic().Messages.NewStreaming(t.Context(), messageParams("m", "hi"))
		defer blocks.Close()
		var message anthropic.Message
		for blocks.Next() {
			must(t, message.Accumulate(blocks.Current()))
		}
		must(t, blocks.Err())
		c := message.Content
		equal(t, "blocks", len(c), 4)
		equal(t, "message", []string{c[0].Thinking, c[1].Text, string(c[2].Input), c[3].Name}, []string{"Let me see.", "One <moment>", `{"z":1,"a":2}`, "clock"})
		equal(t, "usage", []int64{message.Usage.InputTokens, message.Usage.CacheReadInputTokens}, []int64{10, 20})

		for _, stream := range []bool{true, false} {
			reply, err := s.ollamaChat(t, stream)
			must(t, err)
			equal(t, "Ollama's text", reply.Content, "One <moment>")
			equal(t, "Ollama's calls", len(reply.ToolCalls), 2)
		}
	})
}

func TestClaudeCodeGetsMoreThanPings(t *testing.T) {
	for thinking, service := range map[string]*script{
		"enabled":  haltingAnswer(time.Hour),
		"disabled": {events: []infer.Event{{Text: "Late"}}, pause: time.Hour},
	} {
		withSlowServer(t, service, time.Hour, func(t *testing.T, s *slowServer) {
			// The SDK hides pings, as it does from Claude Code.
			events := s.anthropic().Messages.NewStreaming(t.Context(), messageParams("m", "hi"), anthropicoption.WithJSONSet("thinking.type", thinking))
			defer events.Close()
			var message anthropic.Message
			for last := time.Now(); events.Next(); last = time.Now() {
				must(t, message.Accumulate(events.Current()))
				if time.Since(last) >= 5*time.Minute {
					t.Fatalf("no event for %s", time.Since(last))
				}
			}
			must(t, events.Err())
			first := message.Content[0]
			equal(t, "the first block", first.Thinking+first.Text, map[string]string{"enabled": "Let me see.", "disabled": "Late"}[thinking])
		})
	}
}

// unstreamed holds a request for one document on each route that waits for a model.
func unstreamed() map[string]string {
	bodies := map[string]string{
		"/api/embed":                `{"model":"m","input":"a"}`,
		"/api/embeddings":           `{"model":"m","prompt":"a"}`,
		"/v1/embeddings":            `{"model":"m","input":"a"}`,
		"/v1/rerank":                `{"model":"m","query":"q","documents":["a"]}`,
		"/tokenize":                 `{"model":"m","content":"a"}`,
		"/detokenize":               `{"model":"m","tokens":[1]}`,
		"/v1/messages/count_tokens": `{` + hello + `}`,
	}
	for path, stream := range streams {
		bodies[path] = bothWays(stream)[1]
	}
	return bodies
}

func TestAnUnstreamedRequestStaysAlive(t *testing.T) {
	for path, body := range unstreamed() {
		withSlowServer(t, richAnswer(), time.Hour, func(t *testing.T, s *slowServer) {
			status, text, err := s.post(t, path, body)
			must(t, err)
			equal(t, path, status, http.StatusOK)
			equal(t, path+": error", decode[object](t, text)["error"], nil)
			if silence := time.Duration(s.longestSilence.Load()); silence >= time.Minute {
				t.Errorf("%s was silent for %s", path, silence)
			}
		})
	}
}

var tooLong = &infer.Error{Kind: infer.TooLong, Message: "it does not fit", Tokens: 9, Limit: 8}

func TestAFailureBeforeTheFirstHeartbeatKeepsItsStatus(t *testing.T) {
	for wait, bodies := range map[time.Duration]map[string]string{httpio.HeartbeatInterval: streams, httpio.HeaderDelay: unstreamed()} {
		withSlowServer(t, &script{err: tooLong}, wait-time.Second, func(t *testing.T, s *slowServer) {
			for path, body := range bodies {
				status, text, err := s.post(t, path, body)
				must(t, err)
				equal(t, path, status, http.StatusBadRequest)
				contains(t, problem(t, path, text), tooLong.Message)
			}
		})
	}
}

func TestAnOverflowAfterAHeartbeatHasTheWordsThatAgentsLookFor(t *testing.T) {
	withSlowServer(t, &script{err: tooLong}, time.Minute, func(t *testing.T, s *slowServer) {
		last := func(path string, headers ...string) string {
			_, stream, err := s.post(t, path, streams[path], headers...)
			must(t, err)
			list := items(stream)
			return list[len(list)-1]
		}
		equal(t, "Ollama", problem(t, "/api/chat", last("/api/chat")), tooLong.Message)
		contains(t, last("/v1/messages"), `"type":"invalid_request_error"`, "prompt is too long: 9 tokens > 8 maximum")
		contains(t, last("/v1/responses"), `"type":"response.failed"`, `"code":"context_length_exceeded"`, "maximum context length is 8")
		const chat = "/v1/chat/completions"
		contains(t, last(chat), `"code":"context_length_exceeded"`, `"message":"This model's maximum context length is 8`)
		inner := decode[struct {
			Type  string
			Error struct{ Code string }
		}](t, problem(t, chat, last(chat, "User-Agent", "opencode/1.19.5")))
		equal(t, "for opencode", []string{inner.Type, inner.Error.Code}, []string{"error", "context_length_exceeded"})
	})
}

func TestCodexIsNotToldToRetryARefusal(t *testing.T) {
	for kind, code := range map[infer.Kind]string{infer.Invalid: "invalid_prompt", infer.Interrupted: "server_error"} {
		withSlowServer(t, &script{err: infer.Errorf(kind, "no")}, time.Minute, func(t *testing.T, s *slowServer) {
			_, stream, err := s.post(t, "/v1/responses", streams["/v1/responses"])
			must(t, err)
			contains(t, stream, `"code":"`+code+`"`)
		})
	}
}

func TestALateFailureOfAnUnstreamedRequestIsNoSuccess(t *testing.T) {
	withSlowServer(t, &script{err: infer.Errorf(infer.Interrupted, "the engine died")}, time.Hour, func(t *testing.T, s *slowServer) {
		for path, body := range unstreamed() {
			_, text, err := s.post(t, path, body)
			contains(t, text, "the engine died")
			if !errors.Is(err, io.ErrUnexpectedEOF) || json.NewDecoder(strings.NewReader(text)).Decode(&object{}) == nil {
				t.Errorf("%s looks complete: %q, %v", path, strings.TrimSpace(text), err)
			}
		}
		failures := map[string]error{}
		_, failures["chat"] = s.openai().Chat.Completions.New(t.Context(), chatParams("m", "hi"))
		_, failures["responses"] = s.openai().Responses.New(t.Context(), responseParams("m", "hi"))
		_, failures["embeddings"] = s.openai().Embeddings.New(t.Context(), openai.EmbeddingNewParams{
			Model: "m", Input: openai.EmbeddingNewParamsInputUnion{OfString: openai.String("a")},
		})
		_, failures["messages"] = s.anthropic().Messages.New(t.Context(), messageParams("m", "hi"))
		_, failures["Ollama"] = s.ollamaChat(t, false)
		for sdk, err := range failures {
			if err == nil {
				t.Errorf("the SDK took a failure of %s for an answer", sdk)
			}
		}
	})
}
