package httpio

import (
	"bytes"
	"errors"
	"io"
	"net/http"
	"os"
	"time"

	"github.com/klauspost/compress/zstd"

	"github.com/evenpace/evenpace/internal/infer"
)

// The limits on a request's body.
const (
	MaxBody    = 64 << 20 // bytes of JSON, after decompression
	MaxNesting = 128
	MaxValues  = 2_000_000
	// BodyTimeout is how long a client may take over each bodyStep of a body.
	BodyTimeout = 30 * time.Second
	bodyStep    = 16 << 10
	// copies is how many times its size a body is held on its way to the engine:
	// as it came, decoded, joined into messages, rendered and encoded again.
	copies = 6
)

// WithBodyDeadline returns the request with a deadline on its body that moves on while
// data keeps coming: a model may take an hour to upload, but a trickle holds no
// connection open.
func WithBodyDeadline(w http.ResponseWriter, r *http.Request) *http.Request {
	if r.ContentLength == 0 {
		return r
	}
	body := &deadlineBody{ReadCloser: r.Body, control: http.NewResponseController(w)}
	body.extend()
	limited := *r // a copy, since net/http goes on using r
	limited.Body = body
	return &limited
}

type deadlineBody struct {
	io.ReadCloser
	control *http.ResponseController
	due     int // bytes still to come before the deadline moves
}

func (b *deadlineBody) extend() {
	b.due = bodyStep
	_ = b.control.SetReadDeadline(time.Now().Add(BodyTimeout)) // not every writer has deadlines
}

func (b *deadlineBody) Read(p []byte) (int, error) {
	if b.due <= 0 {
		b.extend()
	}
	n, err := b.ReadCloser.Read(p)
	b.due -= n
	switch {
	case errors.Is(err, io.EOF):
		// From here the server reads only to notice a client that leaves, and
		// a deadline would cancel a long answer.
		b.due = bodyStep
		_ = b.control.SetReadDeadline(time.Time{})
	case errors.Is(err, os.ErrDeadlineExceeded):
		err = Refuse(http.StatusRequestTimeout, "the request body came too slowly: under %d KiB in %s", bodyStep>>10, BodyTimeout)
	}
	return n, err
}

// Read decodes the request's JSON into target, whatever its Content-Type says.
func (x *Exchange) Read(target any) error {
	memory := x.Context().Value(reservationKey{}).(*reservation)
	data, err := x.receive(memory)
	if err != nil {
		return err
	}
	if data, err = decompress(memory, data, x.Header.Get("Content-Encoding")); err != nil {
		return err
	}
	size := int64(len(data))
	data = bytes.TrimSpace(bytes.TrimPrefix(data, []byte("\ufeff")))
	if len(data) == 0 {
		return infer.Invalidf("", "missing request body")
	}
	stats, err := scan(data)
	if err != nil {
		return err
	}
	if err := memory.resize(copies*size + stats.overhead()); err != nil {
		return err
	}
	x.fields = stats.fields
	return Decode("", data, target)
}

// receive reads the body as it was sent.
func (x *Exchange) receive(memory *reservation) ([]byte, error) {
	if x.ContentLength > MaxBody {
		return nil, tooLarge()
	}
	interrupt := func() { _ = http.NewResponseController(x.w).SetReadDeadline(time.Now()) } // not every writer has deadlines
	data, err := memory.uploading(interrupt, func() ([]byte, error) {
		if err := memory.check(copies * x.ContentLength); err != nil {
			return nil, err
		}
		return readAll(x.Body, func(size int64) error { return memory.resize(copies * size) })
	})
	switch {
	case errors.Is(err, errEvicted):
		return nil, errOverBudget
	case errors.Is(err, errOverBudget):
		// Many clients read no answer until they have sent everything.
		_, _ = io.CopyN(io.Discard, x.Body, MaxBody)
	}
	return data, err
}

func tooLarge() error {
	return Refuse(http.StatusRequestEntityTooLarge, "the request body is over the limit of %d MiB", MaxBody>>20)
}

// countingReader tells charge how much has been read so far, and stops if charge
// refuses or the size passes MaxBody.
type countingReader struct {
	io.Reader
	size   int64
	charge func(size int64) error
}

func (m *countingReader) Read(p []byte) (int, error) {
	n, err := m.Reader.Read(p)
	m.size += int64(n)
	if m.size > MaxBody {
		return 0, tooLarge()
	}
	if refusal := m.charge(m.size); refusal != nil {
		return 0, refusal
	}
	return n, err
}

func readAll(r io.Reader, charge func(size int64) error) ([]byte, error) {
	data, err := io.ReadAll(&countingReader{Reader: r, charge: charge})
	if _, known := errors.AsType[*Failure](err); known {
		return nil, err
	}
	switch {
	case errors.Is(err, zstd.ErrWindowSizeExceeded), errors.Is(err, zstd.ErrDecoderSizeExceeded):
		return nil, tooLarge()
	case err != nil:
		return nil, infer.Invalidf("", "cannot read the request body: %v", err)
	}
	return data, nil
}
