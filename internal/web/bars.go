package web

import "strings"

// Bars is a chart of horizontal bars on one scale.
type Bars struct {
	Title string
	Unit  string // follows each figure, such as "s" or "tokens/s"
	Rows  []Bar
}

// Bar is one row. Its parts are stacked; most bars have one.
type Bar struct {
	Label string
	Parts []Part
	Text  string // shown in place of the sum of the parts
}

// Part is a piece of a Bar. Parts of one name share a colour.
type Part struct {
	Name  string
	Value float64
	Color Color
}

// rowsLayout serves Bars and Timeline alike: both are labelled rows of blocks.
type rowsLayout struct {
	Title  string
	Rows   []row
	Ticks  []tick
	Legend legend
}

type row struct {
	Label, Text string
	Blocks      []block
}

type block struct {
	At, Width float64 // percent
	Color     Color
	Note      string
}

func (b Bars) layout() *rowsLayout {
	var longest float64
	for _, bar := range b.Rows {
		var sum float64
		for _, part := range bar.Parts {
			if part.drawn() {
				sum += part.Value
			}
		}
		longest = max(longest, sum)
	}
	scale := axis{high: longest}
	figure := func(v float64) string { return strings.TrimSpace(Number(v) + " " + b.Unit) }
	l := &rowsLayout{Title: b.Title}
	for _, bar := range b.Rows {
		r := row{Label: bar.Label, Text: bar.Text}
		var sum float64
		for _, part := range bar.Parts {
			if part.drawn() {
				note := strings.TrimSpace(part.Name + " " + figure(part.Value))
				r.Blocks = append(r.Blocks, block{scale.place(sum), scale.place(part.Value), l.Legend.add(part.Name, part.Color), note})
				sum += part.Value
			}
		}
		if r.Text == "" {
			r.Text = figure(sum)
		}
		l.Rows = append(l.Rows, r)
	}
	return l
}

func (p Part) drawn() bool { return p.Value > 0 && finite(p.Value) }
