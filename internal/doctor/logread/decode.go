package logread

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"

	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/zstd"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// headSize is how much of the input shows how it was saved. It is also the
// longest piece of a line that is held at once.
const headSize = 128 << 10

var (
	gzipMagic = []byte{0x1f, 0x8b}
	zstdMagic = []byte{0x28, 0xb5, 0x2f, 0xfd}
)

// input is a log as UTF-8.
type input struct {
	*bufio.Reader
	source *stickyReader
	close  func()
}

// stickyReader repeats its error, which looking ahead would otherwise use up.
type stickyReader struct {
	r   io.Reader
	err error
}

func (s *stickyReader) Read(p []byte) (n int, _ error) {
	if s.err == nil {
		n, s.err = s.r.Read(p)
	}
	return n, s.err
}

func (in *input) readFrom(r io.Reader) {
	in.source = &stickyReader{r: r}
	in.Reader = bufio.NewReaderSize(in.source, headSize)
}

func (in *input) head() []byte {
	head, _ := in.Peek(headSize) // an error comes again on reading
	return head
}

// decode undoes compression, follows a byte order mark (PowerShell writes UTF-16
// with one), and refuses what is not text.
func decode(r io.Reader) (*input, error) {
	in := &input{close: func() {}}
	in.readFrom(r)
	if err := in.decompress(); err != nil {
		return nil, fmt.Errorf("it is a damaged archive: %w", err)
	}
	in.readFrom(transform.NewReader(in.Reader, unicode.BOMOverride(transform.Nop)))
	if err := in.check(); err != nil {
		in.close()
		return nil, err
	}
	return in, nil
}

func (in *input) decompress() error {
	switch head := in.head(); {
	case bytes.HasPrefix(head, gzipMagic):
		r, err := gzip.NewReader(in.Reader)
		if err != nil {
			return err
		}
		in.readFrom(r)
	case bytes.HasPrefix(head, zstdMagic):
		r, err := zstd.NewReader(in.Reader, zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxWindow(64<<20))
		if err != nil {
			return err
		}
		in.readFrom(r)
		in.close = r.Close
	}
	return nil
}

// check refuses an input that is empty, or is not text.
func (in *input) check() error {
	head := in.head()
	if len(head) < headSize && len(bytes.TrimSpace(head)) == 0 {
		if err := in.source.err; err != nil && !errors.Is(err, io.EOF) {
			return err
		}
		return ErrEmpty
	}
	// Zeros don't count: a log that was truncated while open begins with a run of them.
	control := 0
	for _, b := range head {
		if b != 0 && b < ' ' && (b < '\b' || b > '\r') && b != escape {
			control++
		}
	}
	if control > len(head)/25 || len(head) < headSize && len(bytes.Trim(head, "\x00")) == 0 {
		return ErrBinary
	}
	return nil
}
