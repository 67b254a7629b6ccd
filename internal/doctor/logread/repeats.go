package logread

import (
	"bytes"
	"math/bits"

	"github.com/zeebo/xxh3"
)

// remembered is how many hits back a pasted part is recognized.
const remembered = 1 << 16

// repeats finds the parts of a log that were pasted twice. Most phrases repeat
// by nature, so it starts only from a hit that cannot: one with a precise stamp
// or measurement. From there it follows the earlier copy in both directions.
type repeats struct {
	hashes *[remembered]uint64 // a ring of the hits that were kept
	count  int                 // of those, ever
	keys   *[remembered]keyed  // where a hit that cannot repeat was seen
	replay int                 // the position of the hit that would continue a repeat; zero outside one
	last   [2]uint64           // the hashes of the latest hits
	batch  []identity
}

type identity struct{ hash, key uint64 }

// keyed holds only the low bits of a position, which is always a recent one.
type keyed struct{ check, position uint32 }

func (r *repeats) mark(hits []hit) {
	if r.hashes == nil {
		r.hashes = new([remembered]uint64)
		r.keys = new([remembered]keyed)
	}
	// Hashing comes first so that the processor can overlap the look-ups, which miss its cache.
	r.batch = r.batch[:0]
	for i := range hits {
		hash := hashOf(&hits[i])
		r.batch = append(r.batch, identity{hash, keyOf(&hits[i], hash, r.last)})
		r.last = [2]uint64{hash, r.last[0]}
	}
	for i, id := range r.batch {
		if r.holds(r.replay, id.hash) {
			hits[i].repeat = true
			r.replay++
			continue
		}
		r.replay = 0
		if id.key != 0 {
			seen := &r.keys[id.key%remembered]
			check := uint32(id.key >> 32)
			if position := r.count - int(uint32(r.count)-seen.position); seen.check == check && r.holds(position, id.hash) {
				hits[i].repeat = true
				r.replay = position + 1
				r.markPreceding(hits[:i], hits[i].service, position)
				continue
			}
			*seen = keyed{check, uint32(r.count + 1)}
		}
		r.count++
		r.hashes[r.count%remembered] = id.hash
	}
}

// holds reports whether the hit at a position is remembered and has this hash.
func (r *repeats) holds(position int, hash uint64) bool {
	return position > max(0, r.count-remembered) && position <= r.count && r.hashes[position%remembered] == hash
}

// markPreceding also marks the hits just before a repeat, as far back as they
// equal the hits before its original.
func (r *repeats) markPreceding(hits []hit, service string, original int) {
	for i, at := len(hits)-1, original-1; i >= 0 && r.count > original; i, at = i-1, at-1 {
		if hits[i].repeat || hits[i].service != service || !r.holds(at, r.hashes[r.count%remembered]) {
			return
		}
		hits[i].repeat = true
		r.count--
	}
}

func hashOf(h *hit) uint64 {
	seed := uint64(h.at.Unix())*1e9 + uint64(h.at.Nanosecond()) + xxh3.HashString(h.service)
	return xxh3.HashSeed(h.text[h.start:h.end], seed)
}

// keyOf identifies a hit that cannot repeat by chance, and is otherwise zero.
// One with rounder figures can, as when two requests time out together, but
// not along with the two different hits before it.
func keyOf(h *hit, hash uint64, previous [2]uint64) uint64 {
	if h.at.Nanosecond() != 0 {
		return hash
	}
	if !h.phrase.measured {
		return 0
	}
	text := h.text[h.start:h.end]
	decimals := 0
	if point := bytes.LastIndexByte(text, '.') + 1; point > 0 {
		decimals = digitsEnd(text, point) - point
	}
	if decimals >= 4 {
		return hash
	}
	if hash == previous[0] || decimals == 0 && h.at.IsZero() {
		return 0
	}
	return hash ^ bits.RotateLeft64(previous[0], 21) ^ bits.RotateLeft64(previous[1], 42)
}
