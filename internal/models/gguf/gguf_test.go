package gguf

import (
	"bytes"
	"io"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	parser "github.com/gpustack/gguf-parser-go"
	"pgregory.net/rapid"
)

func tensor(name string, kind Type, shape []int, values []float32) Tensor {
	return Tensor{Name: name, Type: kind, Shape: shape, Values: func(emit func([]float32) error) error { return emit(values) }}
}

func TestAnotherParserReadsTheFile(t *testing.T) {
	var file bytes.Buffer
	err := Write(&file, Metadata{
		"general.architecture": "llama", "count": uint32(7), "signed": int32(-7), "ratio": float32(0.5), "flag": true,
		"names": []string{"a", ""}, "kinds": []int32{1, -2}, "scores": []float32{0.25},
	}, []Tensor{
		tensor("half", F16, []int{3}, []float32{1, -2, 0.5}),
		tensor("quantized", Q8, []int{32, 2}, slices.Repeat([]float32{127}, 64)),
		tensor("full", F32, []int{1}, []float32{1}),
	})
	path := filepath.Join(t.TempDir(), "model.gguf")
	if err != nil || os.WriteFile(path, file.Bytes(), 0o600) != nil {
		t.Fatal(err)
	}
	parsed, err := parser.ParseGGUFFile(path)
	if err != nil {
		t.Fatal(err)
	}
	key := func(name string) parser.GGUFMetadataKV {
		kv, _ := parsed.Header.MetadataKV.Get(name)
		return kv
	}
	if key("count").ValueUint32() != 7 || key("signed").ValueInt32() != -7 || key("ratio").ValueFloat32() != 0.5 || !key("flag").ValueBool() ||
		!slices.Equal(key("names").ValueArray().ValuesString(), []string{"a", ""}) ||
		!slices.Equal(key("kinds").ValueArray().ValuesInt32(), []int32{1, -2}) ||
		!slices.Equal(key("scores").ValueArray().ValuesFloat32(), []float32{0.25}) {
		t.Errorf("metadata came back as %+v", parsed.Header.MetadataKV)
	}
	for i, want := range []string{"\x00\x3c\x00\xc0\x00\x38", strings.Repeat("\x00\x3c"+strings.Repeat("\x7f", 32), 2), "\x00\x00\x80\x3f"} {
		info := parsed.TensorInfos[i]
		got := file.Bytes()[parsed.TensorDataStartOffset+int64(info.Offset):][:info.Bytes()]
		if string(got) != want || info.Offset%alignment != 0 {
			t.Errorf("%s at %d is %x, want %x", info.Name, info.Offset, got, want)
		}
	}
}

func TestWriteRefusesWhatWouldBeCorrupt(t *testing.T) {
	for want, bad := range map[string]Tensor{
		"got 2 values":  tensor("t", F32, []int{3}, make([]float32, 2)),
		"rows of shape": tensor("t", Q8, []int{16, 2}, make([]float32, 32)),
		"16 values":     tensor("t", Q8, []int{32}, make([]float32, 16)),
	} {
		if err := Write(io.Discard, nil, []Tensor{bad}); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("want %q, got %v", want, err)
		}
	}
	if err := Write(io.Discard, Metadata{"n": 1}, nil); err == nil {
		t.Error("an int has no size in the format, and was stored")
	}
}

func TestEveryHalfRoundsToNearestEven(t *testing.T) {
	for h, want := range map[uint16]float32{0x0001: 0x1p-24, 0x0400: 0x1p-14, 0x3c00: 1, 0xc000: -2, 0x7bff: 65504} {
		if got := FromHalf(h); got != want {
			t.Errorf("FromHalf(%#x) = %g, want %g", h, got, want)
		}
	}
	for h := range uint16(0x7bff) {
		low, high := FromHalf(h), FromHalf(h+1)
		middle := (low + high) / 2
		got := [...]uint16{toHalf(low), toHalf(-low), toHalf(math.Nextafter32(middle, low)), toHalf(middle), toHalf(math.Nextafter32(middle, high))}
		if want := [...]uint16{h, h | 0x8000, h, h + h&1, h + 1}; got != want {
			t.Fatalf("around %g: got %x, want %x", low, got, want)
		}
	}
	nan := float32(math.NaN())
	if !math.IsInf(float64(FromHalf(toHalf(65520))), 1) || !math.IsNaN(float64(FromHalf(toHalf(nan)))) {
		t.Error("overflow or NaN was lost")
	}
}

func TestQ8FollowsItsDefinition(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		values := rapid.SliceOfN(rapid.Float32Range(-8, 8), q8BlockLen, q8BlockLen).Draw(t, "values")
		scale := max(slices.Max(values), -slices.Min(values), 0) / 127
		want := le.AppendUint16(nil, toHalf(scale))
		for _, v := range values {
			var quant int8
			if toHalf(scale) != 0 {
				quant = int8(math.Round(float64(v * (1 / scale))))
			}
			want = append(want, byte(quant))
		}
		if got := Q8.encode(nil, values); !bytes.Equal(got, want) {
			t.Fatalf("got %x, want %x", got, want)
		}
	})
}
