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

// cell is a range of depth, width and fullness of the KV pool within which samples are alike.
type cell struct{ depth, width, others int }

func cellOf(s Sample) cell {
	return cell{
		depth:  int(math.Log2(1 + s.Depth/128)),
		width:  int(math.Round(1.5 * math.Log2(s.Width))),
		others: int(math.Log2(1 + s.Others/4096)),
	}
}

// fewestAlike is how many samples it takes to say anything of a cell.
const fewestAlike = 3

// table is the normal of one basis. The curve gives the broad shape, and each
// cell corrects it, since real engines have cliffs that no curve follows.
type table struct {
	cells   map[cell][]Sample
	size    int
	curve   Curve
	refitAt int // the size at which the curve is next fitted
}

func (t *table) add(s Sample) {
	if t.cells == nil {
		t.cells = map[cell][]Sample{}
	}
	t.cells[cellOf(s)] = append(t.cells[cellOf(s)], s)
	t.size++
}

// refit fits the curve again once the table has grown by a fifth.
func (t *table) refit() {
	if t.size >= t.refitAt {
		t.curve = Fit(t.samples())
		t.refitAt = t.size + t.size/5 + 1
	}
}

func (t *table) forget(c cell) {
	t.size -= len(t.cells[c])
	delete(t.cells, c)
	t.refitAt = 0
}

func (t *table) scale(factor float64) {
	t.curve.Base *= factor
	for _, samples := range t.cells {
		for i := range samples {
			samples[i].Seconds *= factor
		}
	}
}

// expect is the normal time for a sample's depth and width, and the number of
// like samples behind it. With few of them it is the curve's estimate.
func (t *table) expect(s Sample) (seconds float64, like int) {
	seconds = t.curve.Seconds(s.Depth, s.Width)
	samples := t.cells[cellOf(s)]
	if len(samples) >= fewestAlike {
		seconds *= math.Exp(median(excesses(t.curve, samples)))
	}
	return seconds, len(samples)
}

// reaches reports whether samples as deep and as wide as s have been seen.
// Beyond them the curve is a guess, by which a healthy engine can look slow.
func (t *table) reaches(s Sample) bool {
	want := cellOf(s)
	seen := 0
	for c, samples := range t.cells {
		if c.depth >= want.depth && c.width >= want.width {
			seen += len(samples)
		}
	}
	return seen >= fewestAlike
}

func (t *table) samples() []Sample {
	var all []Sample
	for _, c := range slices.SortedFunc(maps.Keys(t.cells), func(a, b cell) int {
		return cmp.Or(a.depth-b.depth, a.width-b.width, a.others-b.others)
	}) {
		all = append(all, t.cells[c]...)
	}
	return all
}

// valid guards against a damaged store, and against a log's absurd figures.
func (s Sample) valid() bool {
	return s.Seconds > 1e-9 && s.Seconds < 1e6 && s.Depth >= 0 && s.Depth < 1e9 && s.Width >= 1 && s.Width < 1e9 && s.Others >= 0
}
