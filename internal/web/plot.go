package web

import (
	"fmt"
	"math"
	"slices"
	"strings"
	"time"
)

// Plot is a chart of series against two axes. Y includes zero.
type Plot struct {
	Title          string
	XLabel, YLabel string
	// Clock, if set, says that each X is the Seconds of a time, to be shown in this zone.
	Clock  *time.Location
	Series []Series
	Marks  []Mark
}

// Series is a set of points in one colour. Points that are not finite are left out.
type Series struct {
	Name   string
	Style  Style
	Color  Color
	Points []Point
}

// Style is how a Series is drawn.
type Style int

// The styles. Lines join the points in the order given.
const (
	Dots Style = iota
	Line
	LineAndDots
	Dashed // a reference, such as what is normal
)

// Point is one measurement.
type Point struct {
	X, Y float64
	Note string // shown on hover
}

// Mark is a vertical line at something that happened.
type Mark struct {
	X     float64
	Name  string // marks of one name share an entry in the legend
	Color Color
	Note  string // shown on hover
}

type plotLayout struct {
	Plot
	X, Y   axis
	Drawn  []drawnSeries
	Lines  []Mark
	Legend legend
}

type drawnSeries struct {
	Color  Color
	Dashed bool
	Path   string
	Dots   []Point
}

func (p Plot) layout() *plotLayout {
	l := &plotLayout{Plot: p}
	if !l.fitAxes() {
		return l
	}
	for _, series := range p.Series {
		points := l.place(series.Points)
		if len(points) == 0 {
			continue
		}
		drawn := drawnSeries{Color: l.Legend.add(series.Name, series.Color), Dashed: series.Style == Dashed}
		if series.Style != Dots {
			var path strings.Builder
			for _, point := range points {
				fmt.Fprintf(&path, "%g,%g ", point.X, point.Y)
			}
			drawn.Path = path.String()
		}
		if series.Style == Dots || series.Style == LineAndDots || len(points) == 1 {
			drawn.Dots = withoutOverlaps(points)
		}
		l.Drawn = append(l.Drawn, drawn)
	}
	for _, mark := range p.Marks {
		if finite(mark.X) {
			mark.X = l.X.place(mark.X)
			mark.Color = l.Legend.add(mark.Name, mark.Color)
			l.Lines = append(l.Lines, mark)
		}
	}
	return l
}

// fitAxes reports whether there is anything to draw.
func (l *plotLayout) fitAxes() bool {
	var xs []float64
	var low, high float64
	for _, series := range l.Series {
		for _, point := range series.Points {
			if finite(point.X) && finite(point.Y) {
				xs = append(xs, point.X)
				low = min(low, point.Y)
				high = max(high, point.Y)
			}
		}
	}
	if len(xs) == 0 {
		return false
	}
	for _, mark := range l.Marks {
		if finite(mark.X) {
			xs = append(xs, mark.X)
		}
	}
	left, right := slices.Min(xs), slices.Max(xs)
	if l.Clock != nil {
		at := func(x float64) time.Time { return time.UnixMilli(int64(math.Round(x * 1000))).In(l.Clock) }
		l.X = timeAxis(at(left), at(right))
	} else {
		l.X = numberAxis(left, right)
	}
	l.Y = numberAxis(low, high)
	for i := range l.Y.Ticks {
		l.Y.Ticks[i].At = fromTop(l.Y.Ticks[i].At)
	}
	return true
}

func (l *plotLayout) place(points []Point) []Point {
	placed := make([]Point, 0, len(points))
	for _, point := range points {
		if finite(point.X) && finite(point.Y) {
			placed = append(placed, Point{l.X.place(point.X), fromTop(l.Y.place(point.Y)), point.Note})
		}
	}
	return placed
}

// fromTop turns a height into SVG's distance from the top.
func fromTop(percent float64) float64 { return math.Round(1e4-100*percent) / 100 }

// withoutOverlaps drops dots that others would cover, so that a log of a million requests
// makes a page of bounded size and still shows every outlier.
func withoutOverlaps(points []Point) []Point {
	taken := map[[2]int]bool{}
	return slices.DeleteFunc(points, func(p Point) bool {
		cell := [2]int{int(p.X * 2), int(p.Y / 2)}
		covered := taken[cell]
		taken[cell] = true
		return covered
	})
}
