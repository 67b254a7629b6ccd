package gguf

import "math"

// Type is how a tensor's values are stored. The numbers are ggml's.
type Type uint32

// The types that can be written.
const (
	F32 Type = 0
	F16 Type = 1
	Q8  Type = 8 // Q8_0: blocks of 32 signed bytes with one 16-bit scale
)

// The types that only a Header can describe.
const (
	Q4K   Type = 12
	Q5K   Type = 13
	Q6K   Type = 14
	MXFP4 Type = 39
)

const q8BlockLen = 32

// blocks says how many values each type stores together, and in how many bytes.
var blocks = map[Type]struct{ values, bytes int64 }{
	F32: {1, 4}, F16: {1, 2}, Q8: {q8BlockLen, 2 + q8BlockLen},
	Q4K: {256, 144}, Q5K: {256, 176}, Q6K: {256, 210}, MXFP4: {32, 17},
}

// BlockLen is how many values are stored together. It must divide a row.
func (t Type) BlockLen() int { return int(blocks[t].values) }

// FileType is the value of general.file_type for a file that is mostly t.
func (t Type) FileType() uint32 {
	if t == Q8 {
		return 7
	}
	return uint32(t)
}

// Largest is the greatest magnitude that t can store.
func (t Type) Largest() float32 {
	const largestHalf = 65504
	switch t {
	case F16:
		return largestHalf
	case Q8:
		return largestHalf * 127
	default:
		return math.MaxFloat32
	}
}

func (t Type) size(values int64) int64 { return values / blocks[t].values * blocks[t].bytes }

func (t Type) encode(b []byte, values []float32) []byte {
	switch t {
	case F16:
		for _, v := range values {
			b = le.AppendUint16(b, toHalf(v))
		}
	case Q8:
		for ; len(values) > 0; values = values[q8BlockLen:] {
			b = appendQ8(b, (*[q8BlockLen]float32)(values))
		}
	default:
		for _, v := range values {
			b = le.AppendUint32(b, math.Float32bits(v))
		}
	}
	return b
}

const signBit = 1 << 31

// appendQ8 has no branch on a value: the signs of weights cannot be predicted.
func appendQ8(b []byte, block *[q8BlockLen]float32) []byte {
	var largest uint32 // magnitudes are ordered as their bits are
	for _, v := range block {
		largest = max(largest, math.Float32bits(v)&^signBit)
	}
	scale := math.Float32frombits(largest) / 127
	half := toHalf(scale)
	var quants [q8BlockLen]byte
	if half != 0 {
		// Adding the largest float below a half, then truncating, rounds as
		// C's roundf does in ggml's own quantizer.
		const almostHalf = 0x3effffff
		inverse := 1 / scale
		for i, v := range block {
			nudge := math.Float32frombits(math.Float32bits(v)&signBit | almostHalf)
			quants[i] = byte(int32(float32(v*inverse) + nudge))
		}
	}
	return append(le.AppendUint16(b, half), quants[:]...)
}

// toHalf rounds to the nearest IEEE 754 half, ties to even.
func toHalf(v float32) uint16 {
	bits := math.Float32bits(v)
	sign := uint16(bits >> 16 & 0x8000)
	bits &^= signBit
	switch {
	case bits > 0x7f800000:
		return sign | 0x7e00 // NaN
	case bits >= 0x47800000:
		return sign | 0x7c00 // infinity
	case bits < 0x38800000:
		// Subnormal. Floats near 0.5 are spaced as subnormal halves are, so
		// the addition does the rounding.
		return sign | uint16(math.Float32bits(math.Float32frombits(bits)+0.5)-0x3f000000)
	}
	bits += 0xfff + bits>>13&1
	return sign | uint16((bits-(127-15)<<23)>>13)
}

// FromHalf widens an IEEE 754 half.
func FromHalf(h uint16) float32 {
	sign := uint32(h&0x8000) << 16
	rest := uint32(h & 0x7fff)
	switch {
	case rest >= 0x7c00:
		return math.Float32frombits(sign | 0x7f800000 | rest<<13)
	case rest < 0x400:
		return math.Float32frombits(sign | math.Float32bits(float32(rest)*0x1p-24))
	}
	return math.Float32frombits(sign | (rest<<13 + (127-15)<<23))
}

// The kinds of token in tokenizer.ggml.token_type.
const (
	TokenNormal      int32 = 1
	TokenUnknown     int32 = 2
	TokenControl     int32 = 3 // never shown in an answer
	TokenUserDefined int32 = 4 // matched whole, and shown
	TokenUnused      int32 = 5
	TokenByte        int32 = 6
)

// The values of a model's pooling_type.
const (
	PoolingMean uint32 = 1
	PoolingCLS  uint32 = 2
	PoolingLast uint32 = 3
	PoolingRank uint32 = 4
)
