package web

import "time"

// Timeline is a chart of what each of several things was doing when.
type Timeline struct {
	Title string
	// From and To default to the first and last moment of the spans.
	From, To time.Time
	Lanes    []Lane
}

// Lane is one row of a Timeline.
type Lane struct {
	Label string
	Spans []Span
}

// Span is a stretch of a Lane. One without a To is a moment, drawn as a thin line.
type Span struct {
	From, To time.Time
	Name     string // spans of one name share a colour
	Color    Color
	Note     string // shown on hover
}

// minSpanWidth keeps a moment visible on a Timeline, in percent.
const minSpanWidth = 0.4

func (t Timeline) layout() *rowsLayout {
	l := &rowsLayout{Title: t.Title}
	from, to := t.extent()
	if from.IsZero() {
		return l
	}
	scale := timeAxis(from, to)
	l.Ticks = scale.Ticks
	for _, lane := range t.Lanes {
		r := row{Label: lane.Label}
		for _, span := range lane.Spans {
			left, right := scale.place(Seconds(span.From)), scale.place(Seconds(span.end()))
			if span.From.IsZero() || right < 0 || left > 100 {
				continue
			}
			left = min(max(left, 0), 100-minSpanWidth)
			width := max(min(right, 100)-left, minSpanWidth)
			note := span.Note
			if note == "" {
				note = span.Name
			}
			r.Blocks = append(r.Blocks, block{left, width, l.Legend.add(span.Name, span.Color), note})
		}
		l.Rows = append(l.Rows, r)
	}
	return l
}

func (t Timeline) extent() (from, to time.Time) {
	from, to = t.From, t.To
	for _, lane := range t.Lanes {
		for _, span := range lane.Spans {
			if t.From.IsZero() && !span.From.IsZero() && (from.IsZero() || span.From.Before(from)) {
				from = span.From
			}
			if t.To.IsZero() && span.end().After(to) {
				to = span.end()
			}
		}
	}
	return from, to
}

func (s Span) end() time.Time {
	if s.To.Before(s.From) {
		return s.From
	}
	return s.To
}
