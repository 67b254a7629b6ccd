// Package gguf writes GGUF files, the format that llama.cpp loads, as a stream:
// no tensor is ever held whole.
package gguf

import (
	"bufio"
	"encoding/binary"
	"fmt"
	"io"
	"maps"
	"slices"
)

const (
	version   = 3
	alignment = 32
)

// Metadata holds a file's keys. A value is a string, bool, uint32, int32 or
// float32, or a slice of string, bool, int32 or float32.
type Metadata map[string]any

// Tensor is a named array of weights.
type Tensor struct {
	Name  string
	Shape []int // in GGUF order: the length of a row comes first
	Type  Type
	// Values passes every value to emit, in order. Each call to emit holds a
	// whole number of the type's blocks, and may reuse its slice afterwards.
	Values func(emit func([]float32) error) error
}

// Len is the number of values in the tensor.
func (t Tensor) Len() int64 {
	n := int64(1)
	for _, dimension := range t.Shape {
		n *= int64(dimension)
	}
	return n
}

// Write writes one GGUF file. The same input gives the same bytes.
func Write(w io.Writer, metadata Metadata, tensors []Tensor) error {
	head, _, err := Header(metadata, tensors)
	if err != nil {
		return err
	}
	out := bufio.NewWriterSize(w, 256<<10)
	if _, err := out.Write(head); err != nil {
		return err
	}
	var encoded []byte
	for _, tensor := range tensors {
		if tensor.Type > Q8 {
			return fmt.Errorf("tensor %s: cannot encode type %d", tensor.Name, tensor.Type)
		}
		var count int64
		err := tensor.Values(func(values []float32) error {
			if len(values)%tensor.Type.BlockLen() != 0 {
				return fmt.Errorf("%d values are not a whole number of blocks", len(values))
			}
			count += int64(len(values))
			encoded = tensor.Type.encode(encoded[:0], values)
			_, err := out.Write(encoded)
			return err
		})
		if err == nil && count != tensor.Len() {
			err = fmt.Errorf("got %d values for shape %v", count, tensor.Shape)
		}
		if err == nil {
			_, err = out.Write(padding(tensor.Type.size(count)))
		}
		if err != nil {
			return fmt.Errorf("tensor %s: %w", tensor.Name, err)
		}
	}
	return out.Flush()
}

var le = binary.LittleEndian

// Header returns all that comes before the weights, and the size of the whole file.
func Header(metadata Metadata, tensors []Tensor) ([]byte, int64, error) {
	b := le.AppendUint32([]byte("GGUF"), version)
	b = le.AppendUint64(b, uint64(len(tensors)))
	b = le.AppendUint64(b, uint64(len(metadata)))
	for _, key := range slices.Sorted(maps.Keys(metadata)) {
		var err error
		b, err = appendValue(appendString(b, key), metadata[key])
		if err != nil {
			return nil, 0, fmt.Errorf("key %s: %w", key, err)
		}
	}
	var offset int64
	for _, tensor := range tensors {
		if len(tensor.Shape) == 0 || tensor.Shape[0]%tensor.Type.BlockLen() != 0 {
			return nil, 0, fmt.Errorf("tensor %s: rows of shape %v are not a whole number of blocks", tensor.Name, tensor.Shape)
		}
		b = le.AppendUint32(appendString(b, tensor.Name), uint32(len(tensor.Shape)))
		for _, dimension := range tensor.Shape {
			b = le.AppendUint64(b, uint64(dimension))
		}
		b = le.AppendUint64(le.AppendUint32(b, uint32(tensor.Type)), uint64(offset))
		size := tensor.Type.size(tensor.Len())
		offset += size + int64(len(padding(size)))
	}
	b = append(b, padding(int64(len(b)))...)
	return b, int64(len(b)) + offset, nil
}

// The format's tags for metadata values.
const (
	tagUint32  = 4
	tagInt32   = 5
	tagFloat32 = 6
	tagBool    = 7
	tagString  = 8
	tagArray   = 9
)

func appendValue(b []byte, value any) ([]byte, error) {
	switch v := value.(type) {
	case uint32:
		b = le.AppendUint32(b, tagUint32)
	case int32:
		b = le.AppendUint32(b, tagInt32)
	case float32:
		b = le.AppendUint32(b, tagFloat32)
	case bool:
		b = le.AppendUint32(b, tagBool)
	case []bool:
		b = appendArrayHead(b, tagBool, len(v))
	case []int32:
		b = appendArrayHead(b, tagInt32, len(v))
	case []float32:
		b = appendArrayHead(b, tagFloat32, len(v))
	case string:
		return appendString(le.AppendUint32(b, tagString), v), nil
	case []string:
		b = appendArrayHead(b, tagString, len(v))
		for _, s := range v {
			b = appendString(b, s)
		}
		return b, nil
	default:
		return nil, fmt.Errorf("cannot store a %T", value)
	}
	return binary.Append(b, le, value)
}

func appendArrayHead(b []byte, tag uint32, n int) []byte {
	return le.AppendUint64(le.AppendUint32(le.AppendUint32(b, tagArray), tag), uint64(n))
}

func appendString(b []byte, s string) []byte {
	return append(le.AppendUint64(b, uint64(len(s))), s...)
}

func padding(size int64) []byte { return make([]byte, -size&(alignment-1)) }
