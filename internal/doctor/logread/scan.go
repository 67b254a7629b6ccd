package logread

import (
	"bytes"
	"encoding/binary"
	"slices"
	"sync"
	"time"

	"github.com/evenpace/evenpace/internal/observe/timing"
)

// phrase is something that a server prints, and what follows from it.
type phrase struct {
	text string // a pattern, whose first four bytes are literal
	// server is set where no other program prints this.
	server timing.Server
	stamp  func(*hit) time.Time
	// measured is set where the numbers make a chance repeat unlikely.
	measured bool
	// extent gives the length of what else belongs to a hit and tells it from others.
	extent func(after []byte) int
	// private gives the length of a prompt that follows, which is not searched.
	private func(after []byte) int
	// system is set where the operating system prints this about a server.
	system bool
	apply  func(*session, *hit)

	pattern pattern
}

// hit is one occurrence of a phrase. It is valid only while it is applied.
type hit struct {
	match
	phrase  *phrase
	at      time.Time // zero without a stamp
	line    int
	service string
	repeat  bool
}

func (h *hit) before(n int) []byte { return h.text[max(0, h.start-n):h.start] }
func (h *hit) after(n int) []byte  { return h.text[h.end:min(len(h.text), h.end+n)] }
func (h *hit) quote() timing.Quote { return timing.Quote{Line: h.line, Text: h.excerpt()} }

// rest is what follows in the same entry of a log whose entries begin with "time=".
func (h *hit) rest() []byte {
	rest := h.after(lookAhead)
	rest, _, _ = bytes.Cut(rest, []byte("time="))
	rest, _, _ = bytes.Cut(rest, []byte("[GIN]"))
	return rest
}

// phraseIndex finds phrases by a hash of their first four bytes, so that the
// cost of a search does not grow with their number.
type phraseIndex struct {
	bucket  [1 << 16]uint8 // zero for none
	buckets [][]*phrase
}

func anchor(text []byte) uint16 {
	return uint16(binary.LittleEndian.Uint32(text) * 0x9e3779b1 >> 16)
}

var phrases = sync.OnceValue(func() *phraseIndex {
	index := &phraseIndex{buckets: make([][]*phrase, 1)}
	for _, p := range slices.Concat(ollamaPhrases, placementPhrases, crashPhrases, llamaServerPhrases,
		pythonPhrases, janPhrases, swapPhrases, vllmPhrases, accessPhrases) {
		p.pattern = compile(p.text)
		bucket := &index.bucket[anchor([]byte(p.pattern[0].text))]
		if *bucket == 0 {
			*bucket = uint8(len(index.buckets))
			index.buckets = append(index.buckets, nil)
		}
		index.buckets[*bucket] = append(index.buckets[*bucket], &p)
	}
	return index
})

// next is the first place from at, and before end, where a phrase may begin.
func (index *phraseIndex) next(text []byte, at, end int) int {
	for text = text[at:max(at, min(len(text), end+3))]; len(text) >= 4; text = text[1:] {
		if index.bucket[anchor(text)] != 0 {
			return at
		}
		at++
	}
	return max(at, end)
}

const (
	windowSize = 256 << 10
	lookAhead  = 4 << 10 // the longest entry that is read whole
)

// scanner searches a sliding window of text for phrases.
type scanner struct {
	apply   func(*hit)
	text    []byte
	next    int // where the search goes on
	lines   []lineStart
	service string
	hits    []hit
	repeats repeats
}

type lineStart struct {
	offset, number int
	service        string
}

func newScanner(apply func(*hit)) *scanner { return &scanner{apply: apply} }

func (s *scanner) add(l line) {
	// A line that names no service continues the one before it.
	if l.service != nil && string(l.service) != s.service {
		s.service = string(l.service)
	}
	s.lines = append(s.lines, lineStart{len(s.text), l.number, s.service})
	s.text = append(s.text, l.text...)
	if !l.unfinished {
		s.text = append(s.text, '\n')
	}
	if len(s.text) >= windowSize {
		s.flush(false)
	}
}

// flush applies the hits in the window, and slides it on.
func (s *scanner) flush(last bool) {
	end := len(s.text)
	if !last {
		end -= lookAhead
	}
	s.search(end)
	s.repeats.mark(s.hits)
	for i := range s.hits {
		if !s.hits[i].repeat {
			s.apply(&s.hits[i])
		}
	}

	drop := max(0, s.next-lookBack)
	s.text = s.text[:copy(s.text, s.text[drop:])]
	s.next -= drop
	first := 0
	for first+1 < len(s.lines) && s.lines[first+1].offset <= drop {
		first++
	}
	s.lines = s.lines[:copy(s.lines, s.lines[first:])]
	for i := range s.lines {
		s.lines[i].offset -= drop
	}
}

func (s *scanner) search(end int) {
	index := phrases()
	line := 0
	s.hits = s.hits[:0]
	var m match
	for {
		s.next = index.next(s.text, s.next, end)
		if s.next >= end {
			return
		}
		candidates := index.buckets[index.bucket[anchor(s.text[s.next:])]]
		found := slices.IndexFunc(candidates, func(p *phrase) bool { return p.pattern.matchAt(s.text, s.next, &m) })
		if found < 0 {
			s.next++
			continue
		}
		for line+1 < len(s.lines) && s.lines[line+1].offset <= m.start {
			line++
		}
		p := candidates[found]
		if p.extent != nil {
			m.end += p.extent(s.text[m.end:])
		}
		s.hits = append(s.hits, hit{match: m, phrase: p, line: s.lines[line].number, service: s.lines[line].service})
		if p.stamp != nil {
			h := &s.hits[len(s.hits)-1]
			h.at = p.stamp(h)
		}
		s.next = m.end
		if p.private != nil {
			s.next += p.private(s.text[m.end:])
		}
	}
}
