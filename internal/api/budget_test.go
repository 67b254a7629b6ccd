package api_test

import (
	"bufio"
	"context"
	"fmt"
	"net"
	"net/http"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/evenpace/evenpace/internal/api"
	"github.com/evenpace/evenpace/internal/api/httpio"
	"github.com/evenpace/evenpace/internal/config"
)

// listOf returns a request that is cheap to send and is charged for its values.
func listOf(items int) string {
	return `{` + hello + `,"extra":[` + strings.Repeat("0,", items) + `0]}`
}

func TestLargeRequestsWaitTheirTurnAndSmallOnesPass(t *testing.T) {
	service := &script{}
	h := handler(t, service, config.Settings{})
	large, padded := listOf(750_000), streams["/api/chat"]+strings.Repeat(" ", 8<<20)
	service.wait = func(context.Context) {
		service.wait = nil
		for path := range streams {
			w := send(h, "POST "+path, large)
			equal(t, path, w.Code, http.StatusServiceUnavailable)
			equal(t, "Retry-After", w.Header().Get("Retry-After"), "2")
			contains(t, problem(t, path, w.Body.String()), "large requests")
		}
		for _, encoding := range []string{"identity", "gzip", "zstd"} {
			status := func(body string) int {
				return send(h, "POST /api/chat", compress(t, encoding, body), "Content-Encoding", encoding).Code
			}
			equal(t, encoding+", large", status(padded), http.StatusServiceUnavailable)
			equal(t, encoding+", small", status(streams["/api/chat"]), http.StatusOK)
		}
	}
	equal(t, "the first", send(h, "POST /api/chat", large).Code, http.StatusOK)
	equal(t, "after it", send(h, "POST /api/chat", large).Code, http.StatusOK)
	equal(t, "one that can never fit", send(h, "POST /api/chat", listOf(1_000_000)).Code, http.StatusRequestEntityTooLarge)
}

func TestAStalledUploadStarvesNoOne(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server, listener := api.NewServer(handler(t, &script{}, config.Settings{})), make(pipeListener)
		go func() { _ = server.Serve(listener) }()
		defer server.Close()
		begin := func(length int, body string) net.Conn {
			near, far := net.Pipe()
			listener <- far
			fmt.Fprint(near, head("/api/chat", length), body) // a pipe has no buffer, so all of it is read
			synctest.Wait()
			return near
		}
		status := func(conn net.Conn) int {
			defer conn.Close()
			response, err := http.ReadResponse(bufio.NewReader(conn), nil)
			must(t, err)
			conn.Close()
			response.Body.Close()
			synctest.Wait()
			return response.StatusCode
		}
		large := listOf(750_000)
		liar := begin(httpio.MaxBody, "{")
		equal(t, "beside a length that is only announced", status(begin(len(large), large)), http.StatusOK)
		liar.Close()

		stalled := begin(httpio.MaxBody, strings.Repeat(" ", 8<<20))
		equal(t, "beside a new upload", status(begin(len(large), large)), http.StatusServiceUnavailable)
		time.Sleep(httpio.SlowUpload + time.Second)
		equal(t, "beside a stalled one", status(begin(len(large), large)), http.StatusServiceUnavailable)
		equal(t, "the stalled one", status(stalled), http.StatusServiceUnavailable)
		equal(t, "sent again", status(begin(len(large), large)), http.StatusOK)
		time.Sleep(time.Second) // the server lingers over a connection whose body it did not read
	})
}
