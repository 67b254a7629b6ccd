// Package download gets documents and large files over HTTP, for models and
// engines alike. It retries, resumes and verifies, and keeps credentials and
// HTTPS across redirects.
package download

import (
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/url"
	"time"
)

// Client makes downloads. It is safe for concurrent use once its fields are set.
type Client struct {
	Transport  http.RoundTripper
	RetryDelay time.Duration // before the first retry; it doubles
	StallLimit time.Duration // how long a response may send nothing
	RangeSize  int64         // the most that one request for a file asks for
}

// New returns a Client that follows the proxy variables.
func New() *Client {
	return &Client{
		Transport:  transport,
		RetryDelay: 500 * time.Millisecond,
		StallLimit: time.Minute,
		RangeSize:  16 << 20,
	}
}

// transport speaks only HTTP/1, since HTTP/2 would put all the ranges of a file
// on one connection, and so lose the speed of several.
var transport = func() *http.Transport {
	var protocols http.Protocols
	protocols.SetHTTP1(true)
	return &http.Transport{
		Proxy:               http.ProxyFromEnvironment,
		Protocols:           &protocols,
		MaxIdleConnsPerHost: rangesAtOnce,
		IdleConnTimeout:     30 * time.Second,
		TLSHandshakeTimeout: 10 * time.Second,
	}
}()

// Origin is a server to download from. Its functions are all optional.
type Origin struct {
	// Header goes with every request. Its Authorization follows no redirect to
	// another scheme, host or port.
	Header http.Header
	// Refused explains an answer that no retry would change.
	Refused func(response *http.Response, body []byte) error
	// Say tells the user of a wait that the server asked for. It is called on
	// the goroutine that started the download.
	Say func(status string)
}

// redirectError is a redirect that is not followed, now or on a retry.
type redirectError struct{ error }

func checkRedirect(request *http.Request, via []*http.Request) error {
	previous := via[len(via)-1].URL
	if len(via) >= 10 {
		return redirectError{fmt.Errorf("%s redirects without end: if a proxy or mirror is in the way, try without it", previous.Host)}
	}
	if previous.Scheme == "https" && request.URL.Scheme != "https" {
		return redirectError{fmt.Errorf("%s redirects from HTTPS to plain HTTP (%s), where others could read or change the download: "+
			"use another mirror or proxy, or have its owner correct the redirect", previous.Host, request.URL.Host)}
	}
	// The default would pass credentials to subdomains and other ports.
	first := via[0].URL
	if request.URL.Host != first.Host || request.URL.Scheme != first.Scheme {
		request.Header.Del("Authorization")
	}
	return nil
}

// maxDocument bounds what is read into memory.
const maxDocument = 64 << 20

// Document fetches something small, such as a manifest or a listing.
func (c *Client) Document(ctx context.Context, from Origin, address string) (data []byte, header http.Header, err error) {
	err = c.retry(ctx, from, address, func() error {
		response, err := c.get(ctx, from, address, "")
		if err != nil {
			return err
		}
		defer response.Body.Close()
		header = response.Header
		data, err = io.ReadAll(io.LimitReader(response.Body, maxDocument+1))
		if len(data) > maxDocument {
			return fmt.Errorf("%s sends over %d MiB where a short document belongs", hostOf(address), maxDocument>>20)
		}
		return err
	})
	return data, header, err
}

// get makes one request, and returns a response only for the statuses 200 and
// 206. byteRange is the Range header, or empty.
func (c *Client) get(ctx context.Context, from Origin, address, byteRange string) (*http.Response, error) {
	ctx, cancel := context.WithCancelCause(ctx)
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, address, nil)
	if err != nil {
		cancel(nil)
		return nil, err
	}
	maps.Copy(request.Header, from.Header)
	request.Header.Set("User-Agent", "evenpace")
	request.Header.Set("Accept-Encoding", "identity")
	if byteRange != "" {
		request.Header.Set("Range", byteRange)
	}
	body := &watchedBody{ctx: ctx, cancel: cancel, limit: c.StallLimit}
	body.timer = time.AfterFunc(c.StallLimit, func() { cancel(errStalled) })
	client := http.Client{Transport: c.Transport, CheckRedirect: checkRedirect}
	response, err := client.Do(request)
	body.timer.Stop()
	if err != nil {
		defer cancel(nil)
		if wrapped, ok := errors.AsType[*url.Error](err); ok {
			err = wrapped.Err // The address may hold a signature.
		}
		if _, refused := errors.AsType[redirectError](err); refused {
			return nil, err
		}
		return nil, body.failure(err)
	}
	body.ReadCloser = response.Body
	response.Body = body
	if response.StatusCode == http.StatusOK || response.StatusCode == http.StatusPartialContent {
		return response, nil
	}
	defer response.Body.Close()
	return nil, from.explain(response)
}

func (o Origin) explain(response *http.Response) error {
	status := response.StatusCode
	if status >= 500 || status == http.StatusTooManyRequests || status == http.StatusRequestTimeout {
		return transient{error: fmt.Errorf("it answers %s", response.Status), wait: requestedWait(response.Header, time.Now())}
	}
	if o.Refused == nil {
		return fmt.Errorf("%s answered %s", response.Request.URL.Host, response.Status)
	}
	text, _ := io.ReadAll(io.LimitReader(response.Body, 4096))
	return o.Refused(response, text)
}

func hostOf(address string) string {
	parsed, err := url.Parse(address)
	if err != nil {
		return "the server"
	}
	return parsed.Host
}

var errStalled = errors.New("it stopped sending")

// watchedBody gives up on a connection that stays open and sends nothing.
type watchedBody struct {
	io.ReadCloser
	ctx    context.Context
	cancel context.CancelCauseFunc
	timer  *time.Timer
	limit  time.Duration
}

func (b *watchedBody) Read(p []byte) (int, error) {
	b.timer.Reset(b.limit)
	n, err := b.ReadCloser.Read(p)
	b.timer.Stop()
	if err != nil && !errors.Is(err, io.EOF) {
		err = b.failure(err)
	}
	return n, err
}

func (b *watchedBody) Close() error {
	defer b.cancel(nil)
	return b.ReadCloser.Close()
}

func (b *watchedBody) failure(err error) error {
	if cause := context.Cause(b.ctx); cause != nil {
		err = cause
	}
	return transient{error: err}
}
