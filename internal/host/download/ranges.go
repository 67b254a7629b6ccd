package download

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
)

// rangesAtOnce is how many requests fetch one file. Each range waits in memory
// until those before it are written, so this also bounds the memory.
const rangesAtOnce = 4

// byteRange is a part of a file. One goroutine fills it, while another writes
// out what is filled so far.
type byteRange struct {
	start  int64
	data   []byte
	filled atomic.Int64
	done   chan error // has the outcome of the latest request
}

func (r *byteRange) next() int64 { return r.start + r.filled.Load() }
func (r *byteRange) end() int64  { return r.start + int64(len(r.data)) }

// rangeEnd is where the range that is written next, and has offset, ends.
func (t *transfer) rangeEnd(offset int64) int64 {
	if len(t.pending) > 0 && offset < t.pending[0].end() {
		return t.pending[0].end()
	}
	return min(offset+t.client.RangeSize, t.end)
}

func (t *transfer) rangeHeader(start, end int64) string {
	switch {
	case end < t.file.Size:
		return fmt.Sprintf("bytes=%d-%d", start, end-1)
	case start > 0:
		return fmt.Sprintf("bytes=%d-", start)
	}
	return ""
}

// addRange adds the range after the pending ones, unless they reach the end.
// buffer may be that of a range that is written.
func (t *transfer) addRange(buffer []byte) (*byteRange, bool) {
	start := t.written
	if len(t.pending) > 0 {
		start = t.pending[len(t.pending)-1].end()
	}
	size := t.rangeEnd(start) - start
	if size <= 0 {
		return nil, false
	}
	if int64(len(buffer)) < size {
		buffer = make([]byte, size)
	}
	r := &byteRange{start: start, data: buffer[:size]}
	t.pending = append(t.pending, r)
	return r, true
}

// copyRanges fetches the rest of the file. first answers the request for the
// range that is written next, and cancel ends all requests.
func (t *transfer) copyRanges(ctx context.Context, cancel func(), first *http.Response) error {
	fetcher := &rangeFetcher{transfer: t, arrived: make(chan struct{}, 1)}
	if first.Request.Response != nil {
		fetcher.redirected.Store(first.Request)
	}
	var requests sync.WaitGroup
	defer requests.Wait()
	defer cancel()
	start := func(r *byteRange, fill func() error) {
		r.done = make(chan error, 1)
		requests.Go(func() { r.done <- fill() })
	}

	for range rangesAtOnce - len(t.pending) {
		t.addRange(nil)
	}
	head := t.pending[0]
	start(head, func() error { return fetcher.read(head, first) })
	for _, r := range t.pending[1:] {
		start(r, func() error { return fetcher.fetch(ctx, r) })
	}
	for len(t.pending) > 0 {
		oldest := t.pending[0]
		if err := t.writeOut(oldest, fetcher.arrived); err != nil {
			return err
		}
		t.pending = t.pending[1:]
		if r, ok := t.addRange(oldest.data); ok {
			start(r, func() error { return fetcher.fetch(ctx, r) })
		}
	}
	return nil
}

// writeOut appends a range to the file as it arrives, until its request ends.
func (t *transfer) writeOut(r *byteRange, arrived <-chan struct{}) error {
	var outcome error
	for ended := false; !ended; {
		select {
		case <-arrived:
		case outcome = <-r.done:
			ended = true
		}
		if _, err := t.Write(r.data[t.written-r.start : r.filled.Load()]); err != nil {
			return err
		}
	}
	return outcome
}

// rangeFetcher is what the requests of one attempt share.
type rangeFetcher struct {
	transfer *transfer
	arrived  chan struct{} // signals new bytes in any range
	// redirected is the request that the first one led to. Asking there directly
	// spares the origin, which counts requests against a limit.
	redirected atomic.Pointer[http.Request]
}

func (f *rangeFetcher) fetch(ctx context.Context, r *byteRange) error {
	if r.next() == r.end() {
		return nil
	}
	response, err := f.request(ctx, f.transfer.rangeHeader(r.next(), r.end()))
	if err != nil {
		return err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusPartialContent {
		return transient{error: errors.New("it gives ranges only at times")}
	}
	return f.read(r, response)
}

func (f *rangeFetcher) request(ctx context.Context, byteRange string) (*http.Response, error) {
	t := f.transfer
	if direct := f.redirected.Load(); direct != nil {
		response, err := t.client.get(ctx, Origin{Header: direct.Header}, direct.URL.String(), byteRange)
		if _, retry := errors.AsType[transient](err); err == nil || retry {
			return response, err
		}
		// A signed address expires, and may be good for only one range.
		f.redirected.Store(nil)
	}
	return t.client.get(ctx, t.from, t.file.URL, byteRange)
}

func (f *rangeFetcher) read(r *byteRange, response *http.Response) error {
	if !strings.HasPrefix(response.Header.Get("Content-Range"), fmt.Sprintf("bytes %d-", r.next())) {
		return ErrChecksum
	}
	for {
		n, err := response.Body.Read(r.data[r.filled.Load():])
		r.filled.Add(int64(n))
		select {
		case f.arrived <- struct{}{}:
		default:
		}
		if r.next() == r.end() {
			return nil
		}
		if err != nil {
			return earlyEnd(err)
		}
	}
}
