package api_test

import (
	"io"
	"net/http"
	"strings"
	"testing"

	"github.com/evenpace/evenpace/internal/config"
	"github.com/evenpace/evenpace/internal/infer"
)

// bothWays returns a request of streams, and the same for a whole answer.
func bothWays(stream string) []string {
	return []string{stream, strings.TrimSuffix(stream, "}") + `,"stream":false}`}
}

func TestDroppedTurnsAreCountedInAHeader(t *testing.T) {
	dropped, said := infer.Event{DroppedTurns: 3}, infer.Event{Text: "hi"}
	for path, stream := range streams {
		for _, body := range bothWays(stream) {
			answer := func(s *script) http.Response {
				response := send(handler(t, s, config.Settings{}), "POST "+path, body, "Origin", "http://localhost").Result()
				t.Cleanup(func() { response.Body.Close() })
				return *response
			}
			with, without := answer(&script{events: []infer.Event{dropped, said}}), answer(&script{events: []infer.Event{said}})
			failed := answer(&script{events: []infer.Event{dropped}, err: infer.Errorf(infer.Busy, "full")})
			equal(t, body, with.Header.Get("X-Dropped-Turns"), "3")
			contains(t, with.Header.Get("Access-Control-Expose-Headers"), "X-Dropped-Turns")
			equal(t, body, without.Header.Get("X-Dropped-Turns"), "")
			if strings.HasPrefix(path, "/api/") {
				text, _ := io.ReadAll(with.Body)
				contains(t, string(text), `"dropped_turns":3`)
			}
			equal(t, body+": a failure after it", failed.StatusCode, http.StatusServiceUnavailable)
		}
	}
}

func TestAFilteredAnswerSaysSo(t *testing.T) {
	h := handler(t, &script{events: []infer.Event{piece(0, "c", "f", `{"a":`)}, result: infer.Result{Finish: infer.FinishFiltered}}, config.Settings{})
	for path, want := range map[string]string{
		"/api/chat": `"done_reason":"content_filter"`, "/api/generate": `"done_reason":"content_filter"`,
		"/v1/chat/completions": `"finish_reason":"content_filter"`, "/v1/completions": `"finish_reason":"content_filter"`,
		"/v1/responses": `"incomplete_details":{"reason":"content_filter"}`, "/v1/messages": `"stop_reason":"refusal"`,
	} {
		for _, body := range bothWays(streams[path]) {
			contains(t, send(h, "POST "+path, body).Body.String(), want)
		}
	}
}

func TestOnlyOneEmbeddingRouteTruncates(t *testing.T) {
	for _, c := range []struct {
		path, fields string
		truncate     bool
		limit        int
	}{
		{"/api/embed", `"input":"a"`, true, 0},
		{"/api/embed", `"input":"a","truncate":false,"options":{"num_ctx":16}`, false, 16},
		{"/api/embeddings", `"prompt":"a","options":{"num_ctx":16}`, false, 16},
		{"/v1/embeddings", `"input":"a"`, false, 0},
	} {
		service := &script{}
		send(handler(t, service, config.Settings{}), "POST "+c.path, `{"model":"m",`+c.fields+`}`)
		equal(t, c.fields, service.embed.Truncate, c.truncate)
		equal(t, c.fields, service.embed.ContextLimit, c.limit)
	}
}

func TestRerankTruncatesOnlyWhenAsked(t *testing.T) {
	for field, want := range map[string]bool{``: false, `,"truncate":false`: false, `,"truncate":true`: true} {
		service := &script{}
		send(handler(t, service, config.Settings{}), "POST /v1/rerank", `{"model":"m","query":"q","documents":["a"]`+field+`}`)
		equal(t, field, service.rerank.Truncate, want)
	}
}

func TestAnOverflowOfUnknownSizeNamesNoSize(t *testing.T) {
	h := handler(t, &script{err: &infer.Error{Kind: infer.TooLong, Limit: 8, Message: "it exceeds the context length"}}, config.Settings{})
	for path, body := range streams {
		message := problem(t, path, send(h, "POST "+path, body).Body.String())
		contains(t, message, "exceeds the context length")
		equal(t, message, strings.Contains(message, " 0 tokens"), false)
	}
}
