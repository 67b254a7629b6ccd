package httpio

import (
	"bytes"
	"io"
	"net/http"
	"strings"

	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/zlib"
	"github.com/klauspost/compress/zstd"

	"github.com/evenpace/evenpace/internal/infer"
)

func decompress(memory *reservation, data []byte, encoding string) ([]byte, error) {
	var plain io.ReadCloser
	var err error
	working := int64(len(data)) // what decompressing takes besides its output
	switch strings.ToLower(encoding) {
	case "", "identity":
		return data, nil
	case "gzip", "x-gzip":
		plain, err = gzip.NewReader(bytes.NewReader(data))
	case "deflate":
		plain, err = zlib.NewReader(bytes.NewReader(data))
	case "zstd":
		window := zstdWindow(data)
		working += int64(window)
		var decoder *zstd.Decoder
		decoder, err = zstd.NewReader(bytes.NewReader(data), zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxMemory(window))
		if err == nil {
			plain = decoder.IOReadCloser()
		}
	default:
		return nil, Refuse(http.StatusUnsupportedMediaType, "Content-Encoding %q is not supported: use gzip, deflate, zstd or none", encoding)
	}
	if err != nil {
		return nil, infer.Invalidf("", "the request body is not valid %s: %v", encoding, err)
	}
	defer plain.Close()
	if err := memory.resize(working); err != nil {
		return nil, err
	}
	// The output is held twice while its pieces are joined.
	return readAll(plain, func(size int64) error { return memory.resize(max(working+2*size, copies*size)) })
}

// zstdWindow is the memory that a decoder may set aside before it gives a byte.
func zstdWindow(data []byte) uint64 {
	const usual = 8 << 20 // the most that the format asks every decoder to support
	var header zstd.Header
	_ = header.Decode(data) // the decoder reports a bad one
	if header.SingleSegment {
		header.WindowSize = header.FrameContentSize
	}
	return min(max(header.WindowSize, usual), MaxBody)
}
