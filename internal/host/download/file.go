package download

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
)

// File is a download of known size and content.
type File struct {
	URL  string
	Size int64
	Sum  string // as NewChecksum takes it
	// Path is where it grows. What lies there is always the start of the file,
	// without holes, so its length is all that is needed to resume after a kill.
	// The caller keeps other downloads from the same path.
	Path string
	// Progress, if set, is given the bytes so far, on the caller's goroutine.
	Progress func(done int64)
}

// Fetch completes the file at f.Path, verifies and flushes it, and returns its
// digest. It deletes a file with the wrong content, and keeps an unfinished one.
func (c *Client) Fetch(ctx context.Context, from Origin, f File) (digest string, err error) {
	// Once more from the start, since what an earlier download left may be at fault.
	for range 2 {
		digest, err = c.fetchOnce(ctx, from, f)
		if !errors.Is(err, ErrChecksum) {
			return digest, err
		}
		os.Remove(f.Path)
	}
	return "", fmt.Errorf("arrived damaged twice: %w; if a proxy or mirror is in the way, try without it", err)
}

func (c *Client) fetchOnce(ctx context.Context, from Origin, f File) (string, error) {
	t, err := c.open(from, f, f.Size)
	if err != nil {
		return "", err
	}
	defer t.out.Close()
	if err := t.hashExisting(ctx); err != nil {
		return "", err
	}
	if err := t.run(ctx); err != nil {
		return "", err
	}
	digest, err := t.checksum.Digest()
	if err != nil {
		return "", err
	}
	return digest, errors.Join(t.out.Sync(), t.out.Close())
}

// FetchStart sees that f.Path holds at least the first n bytes of the file,
// which cannot be verified yet. A later Fetch goes on from there.
func (c *Client) FetchStart(ctx context.Context, from Origin, f File, n int64) error {
	t, err := c.open(from, f, min(n, f.Size))
	if err != nil {
		return err
	}
	defer t.out.Close()
	t.written, err = t.out.Seek(0, io.SeekEnd)
	if err != nil {
		return err
	}
	return t.run(ctx)
}

// transfer appends to a file until it is end bytes long.
type transfer struct {
	client   *Client
	from     Origin
	file     File
	end      int64
	out      *os.File
	written  int64
	checksum *Checksum
	// pending are the ranges that follow what is written, in order. They keep
	// what they have received when an attempt fails.
	pending []*byteRange
}

func (c *Client) open(from Origin, f File, end int64) (*transfer, error) {
	out, err := os.OpenFile(f.Path, os.O_RDWR|os.O_CREATE, 0o644)
	if err != nil {
		return nil, err
	}
	return &transfer{client: c, from: from, file: f, end: end, out: out, checksum: NewChecksum(f.Sum, f.Size)}, nil
}

func (t *transfer) hashExisting(ctx context.Context) error {
	for ctx.Err() == nil {
		n, err := io.CopyN(t.checksum, t.out, 4<<20)
		t.written += n
		t.report()
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err != nil {
			return err
		}
	}
	return ctx.Err()
}

func (t *transfer) run(ctx context.Context) error {
	furthest := t.received()
	return t.client.retry(ctx, t.from, t.file.URL, func() error {
		err := t.attempt(ctx)
		failure, ok := errors.AsType[transient](err)
		if !ok {
			return err
		}
		failure.progressed = t.received() > furthest
		furthest = max(furthest, t.received())
		return failure
	})
}

// attempt starts with a single request, whose answer shows whether the server
// gives ranges, and where it keeps the file.
func (t *transfer) attempt(ctx context.Context) error {
	if t.written >= t.end {
		return nil
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	response, err := t.client.get(ctx, t.from, t.file.URL, t.rangeHeader(t.written, t.rangeEnd(t.written)))
	if err != nil {
		return err
	}
	defer response.Body.Close()
	if response.StatusCode == http.StatusOK {
		return t.copyFromStart(response.Body)
	}
	return t.copyRanges(ctx, cancel, response)
}

// copyFromStart takes the whole file from one response.
func (t *transfer) copyFromStart(body io.Reader) error {
	if _, err := t.out.Seek(0, io.SeekStart); err != nil {
		return err
	}
	if err := t.out.Truncate(0); err != nil {
		return err
	}
	t.written = 0
	t.pending = nil
	t.checksum = NewChecksum(t.file.Sum, t.file.Size)
	_, err := io.CopyN(t, body, t.end)
	return earlyEnd(err)
}

// earlyEnd makes a response that ends too soon worth a retry.
func earlyEnd(err error) error {
	if errors.Is(err, io.EOF) {
		return transient{error: io.ErrUnexpectedEOF}
	}
	return err
}

// Write appends to the file.
func (t *transfer) Write(p []byte) (int, error) {
	n, err := t.out.Write(p)
	_, _ = t.checksum.Write(p[:n])
	t.written += int64(n)
	t.report()
	return n, err
}

// received counts what is written, and what waits in memory for its turn.
func (t *transfer) received() int64 {
	total := t.written
	for _, r := range t.pending {
		total += r.next() - max(r.start, t.written)
	}
	return total
}

func (t *transfer) report() {
	if t.file.Progress != nil {
		t.file.Progress(min(t.received(), t.file.Size))
	}
}
