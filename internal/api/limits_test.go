package api_test

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/zlib"
	"github.com/klauspost/compress/zstd"

	"github.com/evenpace/evenpace/internal/api"
	"github.com/evenpace/evenpace/internal/api/httpio"
	"github.com/evenpace/evenpace/internal/config"
)

func compress(t *testing.T, encoding, text string) string {
	var packed bytes.Buffer
	var w io.WriteCloser
	switch encoding {
	case "gzip":
		w = gzip.NewWriter(&packed)
	case "deflate":
		w = zlib.NewWriter(&packed)
	case "zstd":
		w, _ = zstd.NewWriter(&packed)
	default:
		return text
	}
	_, err := io.WriteString(w, text)
	must(t, err)
	must(t, w.Close())
	return packed.String()
}

func TestBodySizeIsLimitedAfterDecompression(t *testing.T) {
	h := handler(t, &script{}, config.Settings{})
	small, large := "\ufeff"+streams["/api/chat"], strings.Repeat(" ", httpio.MaxBody+1)
	for _, encoding := range []string{"identity", "gzip", "deflate", "zstd"} {
		status := func(body string) int { return send(h, "POST /api/chat", body, "Content-Encoding", encoding).Code }
		equal(t, encoding, status(compress(t, encoding, small)), http.StatusOK)
		equal(t, encoding+", cut short", status(compress(t, encoding, small)[:20]), http.StatusBadRequest)
		equal(t, encoding+", too large", status(compress(t, encoding, large)), http.StatusRequestEntityTooLarge)
	}
	equal(t, "unknown encoding", send(h, "POST /api/chat", small, "Content-Encoding", "br").Code, http.StatusUnsupportedMediaType)
}

func TestShapeIsLimited(t *testing.T) {
	h := handler(t, &script{}, config.Settings{})
	status := func(extra string) int { return send(h, "POST /api/chat", `{`+hello+`,"extra":`+extra+`}`).Code }
	nested := func(depth int) string { return strings.Repeat("[", depth) + strings.Repeat("]", depth) }
	equal(t, "at the limit", status(nested(httpio.MaxNesting-1)), http.StatusOK)
	equal(t, "too deep", status(nested(httpio.MaxNesting)), http.StatusBadRequest)
	equal(t, "brackets in a string", status(`"\"`+nested(1000)+`"`), http.StatusOK)
	equal(t, "too many values", status("["+strings.Repeat("0,", httpio.MaxValues)+"0]"), http.StatusRequestEntityTooLarge)
}

// pipeListener accepts connections in memory, where time can be simulated.
type pipeListener chan net.Conn

func (l pipeListener) Accept() (net.Conn, error) {
	if conn, ok := <-l; ok {
		return conn, nil
	}
	return nil, net.ErrClosed
}

func (l pipeListener) Close() error   { close(l); return nil }
func (l pipeListener) Addr() net.Addr { return &net.TCPAddr{} }

// converse connects to a real server on a simulated clock, and returns all that
// the server says until it hangs up, and how long that took.
func converse(t *testing.T, service *script, client func(conn net.Conn)) (said string, took time.Duration) {
	synctest.Test(t, func(t *testing.T) {
		server, listener := api.NewServer(handler(t, service, config.Settings{})), make(pipeListener)
		go func() { _ = server.Serve(listener) }()
		defer server.Close()
		near, far := net.Pipe()
		listener <- far
		start, done := time.Now(), make(chan struct{})
		go func() {
			defer close(done)
			client(near)
		}()
		data, _ := io.ReadAll(near)
		said, took = string(data), time.Since(start)
		<-done
	})
	return said, took
}

func head(path string, length int) string {
	return fmt.Sprintf("POST %s HTTP/1.1\r\nHost: localhost\r\nContent-Length: %d\r\n\r\n", path, length)
}

func TestSlowClientsAreCutOff(t *testing.T) {
	_, took := converse(t, &script{}, func(conn net.Conn) { fmt.Fprint(conn, "POST /api/chat HTTP/1.1\r\n") })
	equal(t, "unfinished headers", took, 10*time.Second)

	for path, status := range map[string]string{"/api/chat": "408", "/api/nothing": "404", "/api/blobs/sha256:" + strings.Repeat("a", 64): "408"} {
		said, took := converse(t, &script{}, func(conn net.Conn) {
			for _, err := fmt.Fprint(conn, head(path, 1000)); err == nil; _, err = fmt.Fprint(conn, " ") {
				time.Sleep(7 * time.Second)
			}
		})
		contains(t, said, "HTTP/1.1 "+status)
		equal(t, "a trickle to "+path, took.Truncate(time.Second), httpio.BodyTimeout)
	}
}

func TestASteadyUploadAndALongAnswerAreNot(t *testing.T) {
	service := richAnswer()
	service.wait = func(context.Context) { time.Sleep(time.Hour) }
	body, padding := streams["/api/chat"], strings.Repeat(" ", 32<<10)
	said, took := converse(t, service, func(conn net.Conn) {
		fmt.Fprint(conn, head("/api/chat", len(body)+6*len(padding)), body)
		for range 6 {
			time.Sleep(20 * time.Second)
			fmt.Fprint(conn, padding)
		}
	})
	contains(t, said, `"done":true`)
	equal(t, "upload, answer and idle time", took, 2*time.Minute+time.Hour+10*time.Minute)
}

func TestAClientThatStopsReadingIsCutOff(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		service, ended := richAnswer(), make(chan struct{})
		service.wait = func(ctx context.Context) { context.AfterFunc(ctx, func() { close(ended) }) }
		server, listener := api.NewServer(handler(t, service, config.Settings{})), make(pipeListener)
		go func() { _ = server.Serve(listener) }()
		defer server.Close()
		near, far := net.Pipe()
		listener <- far
		start := time.Now()
		fmt.Fprint(near, head("/api/chat", len(streams["/api/chat"])), streams["/api/chat"])
		<-ended
		equal(t, "time until the work was cancelled", time.Since(start), httpio.WriteTimeout)
	})
}
