package pace

import (
	"cmp"
	"maps"
	"math"
	"slices"
)

// Normal is what a Learner has learned, in a form that can be stored as JSON:
// the reference samples of each basis.
type Normal map[Basis][]Sample

// bucket is a range of depth, batch size and fullness of the KV pool within which samples are alike.
type bucket struct{ depth, batch, others int }

func bucketOf(s Sample) bucket {
	return bucket{
		depth:  int(math.Log2(1 + s.Depth/128)),
		batch:  int(math.Round(1.5 * math.Log2(s.Batch))),
		others: int(math.Log2(1 + s.Others/4096)),
	}
}

// fewestAlike is how many samples it takes to say anything of a bucket.
const fewestAlike = 3

// table is the normal of one basis. The curve gives the broad shape, and each
// bucket corrects it, since real engines have cliffs that no curve follows.
type table struct {
	buckets map[bucket][]Sample
	size    int
	curve   Curve
	refitAt int // the size at which the curve is next fitted
}

func (t *table) add(s Sample) {
	if t.buckets == nil {
		t.buckets = map[bucket][]Sample{}
	}
	t.buckets[bucketOf(s)] = append(t.buckets[bucketOf(s)], s)
	t.size++
}

// refit fits the curve again once the table has grown by a fifth.
func (t *table) refit() {
	if t.size >= t.refitAt {
		t.curve = Fit(t.samples())
		t.refitAt = t.size + t.size/5 + 1
	}
}

func (t *table) forget(c bucket) {
	t.size -= len(t.buckets[c])
	delete(t.buckets, c)
	t.refitAt = 0
}

func (t *table) scale(factor float64) {
	t.curve.Base *= factor
	for _, samples := range t.buckets {
		for i := range samples {
			samples[i].Seconds *= factor
		}
	}
}

// expect is the normal time for a sample's depth and batch size, and the number of
// like samples behind it. With few of them it is the curve's estimate.
func (t *table) expect(s Sample) (seconds float64, like int) {
	seconds = t.curve.Seconds(s.Depth, s.Batch)
	samples := t.buckets[bucketOf(s)]
	if len(samples) >= fewestAlike {
		seconds *= math.Exp(median(logRatios(t.curve, samples)))
	}
	return seconds, len(samples)
}

// reaches reports whether samples at the depth and batch size of s, or beyond, have been seen.
// Beyond them the curve is a guess, by which a healthy engine can look slow.
func (t *table) reaches(s Sample) bool {
	want := bucketOf(s)
	seen := 0
	for c, samples := range t.buckets {
		if c.depth >= want.depth && c.batch >= want.batch {
			seen += len(samples)
		}
	}
	return seen >= fewestAlike
}

func (t *table) samples() []Sample {
	var all []Sample
	for _, c := range slices.SortedFunc(maps.Keys(t.buckets), func(a, b bucket) int {
		return cmp.Or(a.depth-b.depth, a.batch-b.batch, a.others-b.others)
	}) {
		all = append(all, t.buckets[c]...)
	}
	return all
}

// valid guards against a damaged store, and against a log's absurd figures.
func (s Sample) valid() bool {
	return s.Seconds > 1e-9 && s.Seconds < 1e6 && s.Depth >= 0 && s.Depth < 1e9 && s.Batch >= 1 && s.Batch < 1e9 && s.Others >= 0
}
