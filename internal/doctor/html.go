package doctor

import (
	"cmp"
	_ "embed"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/evenpace/evenpace/internal/observe/timing"
	"github.com/evenpace/evenpace/internal/web"
)

//go:embed report.html
var reportBody string

var reportPage = web.New(reportBody)

// charts are those of one history.
type charts struct {
	Title    string
	Speed    *web.Plot
	Timeline *web.Timeline
}

// WriteHTML writes the report as one page that loads nothing.
func (r Result) WriteHTML(w io.Writer) error {
	data := struct {
		Result
		Charts []charts
		Lost   *web.Bars
	}{Result: r}
	for _, history := range r.histories {
		c := charts{strings.TrimSpace(string(history.Server) + " " + history.Version), speedPlot(history), timelineOf(history)}
		if c.Speed != nil || c.Timeline != nil {
			data.Charts = append(data.Charts, c)
		}
	}
	lost := web.Bars{Title: "Time lost", Unit: "s"}
	for _, f := range r.Findings {
		if f.SecondsLost > 0 {
			lost.Rows = append(lost.Rows, web.Bar{Label: string(f.Code), Parts: []web.Part{{Value: f.SecondsLost, Color: web.Orange}}})
		}
	}
	if len(lost.Rows) > 1 {
		data.Lost = &lost
	}
	return reportPage.Write(w, web.Page{Title: "Diagnosis", Subtitle: "evenpace doctor", Data: data})
}

// maxMarks is the most events that a chart shows.
const maxMarks = 300

func eventColor(kind timing.Kind) web.Color {
	switch kind {
	case timing.Loaded:
		return web.Purple
	case timing.Crashed, timing.Stalled, timing.LoadFailed, timing.LoadAborted, timing.OutOfMemory:
		return web.Red
	case timing.Stopped, timing.Idled:
		return web.Grey
	}
	return web.Yellow
}

// evenly picks at most n values.
func evenly[T any](values []T, n int) []T {
	if len(values) <= n {
		return values
	}
	picked := make([]T, n)
	for i := range picked {
		picked[i] = values[i*len(values)/n]
	}
	return picked
}

// clockOf is the zone in which a history's times read as its server showed them.
func clockOf(history timing.History) *time.Location {
	if history.Server == timing.Evenpace {
		return time.Local
	}
	return time.UTC
}

// speedPlot is against time, or against the line in a log that has no clock.
func speedPlot(history timing.History) *web.Plot {
	s := speedsOf(history)
	if len(s.points) == 0 {
		return nil
	}
	plot := &web.Plot{Title: s.title, YLabel: s.unit, XLabel: "line of the log"}
	x := func(_ time.Time, line int) float64 { return float64(line) }
	if s.dated {
		plot.XLabel = ""
		plot.Clock = clockOf(history)
		x = func(at time.Time, _ int) float64 { return web.Seconds(at) }
	}
	for _, p := range s.points {
		name := cmp.Or(p.model, "requests")
		at := slices.IndexFunc(plot.Series, func(series web.Series) bool { return series.Name == name })
		if at < 0 {
			at = len(plot.Series)
			plot.Series = append(plot.Series, web.Series{Name: name})
		}
		note := fmt.Sprintf("%s %s, %s", web.Number(p.value), s.unit, s.place(p))
		plot.Series[at].Points = append(plot.Series[at].Points, web.Point{X: x(p.at, p.line), Y: p.value, Note: note})
	}
	for _, e := range evenly(history.Events, maxMarks) {
		// Where there is a timeline, it shows the lesser events.
		if color := eventColor(e.Kind); !s.dated || !e.At.IsZero() && color != web.Yellow {
			plot.Marks = append(plot.Marks, web.Mark{X: x(e.At, e.Logged.Line), Name: string(e.Kind), Color: color, Note: eventNote(e)})
		}
	}
	return plot
}

func eventNote(e timing.Event) string {
	if e.Logged.Line > 0 {
		return fmt.Sprintf("line %d: %s", e.Logged.Line, e.Logged.Text)
	}
	return strings.TrimSpace(fmt.Sprintf("%s %s", e.Kind, e.Reason))
}

// timelineOf has a lane for each model, with when it worked and what happened to it.
func timelineOf(history timing.History) *web.Timeline {
	timeline := &web.Timeline{Title: "Timeline"}
	add := func(model string, span web.Span) {
		label := cmp.Or(model, "server")
		at := slices.IndexFunc(timeline.Lanes, func(lane web.Lane) bool { return lane.Label == label })
		if at < 0 {
			at = len(timeline.Lanes)
			timeline.Lanes = append(timeline.Lanes, web.Lane{Label: label})
		}
		span.From = span.From.In(clockOf(history))
		span.To = span.To.In(clockOf(history))
		timeline.Lanes[at].Spans = append(timeline.Lanes[at].Spans, span)
	}
	const maxSpans = 1500
	calls := history.Access
	if len(calls) == 0 {
		calls = history.Records
	}
	for _, r := range evenly(calls, maxSpans) {
		if !r.Start.IsZero() && r.Outcome != timing.Rejected {
			add(r.Model, web.Span{From: r.Start, To: endOf(r), Name: "request", Color: web.Blue, Note: web.Duration(r.Total)})
		}
	}
	busy := slices.DeleteFunc(slices.Clone(history.Intervals), func(i timing.Interval) bool {
		return i.At.IsZero() || i.Running == 0 && i.AnswerRate == 0
	})
	for _, i := range evenly(busy, maxSpans) {
		span := web.Span{From: i.At.Add(-i.Length), To: i.At, Name: "running", Color: web.Blue, Note: i.Text}
		if i.Waiting > 0 {
			span.Name = "requests waiting"
			span.Color = web.Orange
		}
		add("", span)
	}
	for _, e := range evenly(history.Events, maxMarks) {
		if !e.At.IsZero() {
			add(e.Model, web.Span{From: e.At.Add(-e.Duration), To: e.At, Name: string(e.Kind), Color: eventColor(e.Kind), Note: eventNote(e)})
		}
	}
	if len(timeline.Lanes) == 0 {
		return nil
	}
	return timeline
}
