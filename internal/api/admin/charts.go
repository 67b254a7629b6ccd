package admin

import (
	"fmt"
	"slices"
	"time"

	"github.com/evenpace/evenpace/internal/infer"
	"github.com/evenpace/evenpace/internal/observe/diagnose"
	"github.com/evenpace/evenpace/internal/observe/timing"
	"github.com/evenpace/evenpace/internal/web"
)

func stateTimeline(models []Model, events []timing.Event, now time.Time) web.Timeline {
	timeline := web.Timeline{Title: "States over time", To: now}
	for _, m := range models {
		lane := web.Lane{Label: m.Name}
		var brief []web.Span // drawn last, or the long states would cover them
		for i, change := range m.History {
			span := web.Span{From: change.At, To: now, Name: string(change.State), Color: stateColors[change.State]}
			if i+1 < len(m.History) {
				span.To = m.History[i+1].At
			}
			span.Note = fmt.Sprintf("%s for %s %s", change.State, web.Duration(span.To.Sub(span.From)), change.Reason)
			switch change.State {
			case infer.Loading, infer.Resuming:
				brief = append(brief, span)
			case infer.Ready, infer.Standby, infer.Failed:
				lane.Spans = append(lane.Spans, span)
			}
		}
		for _, e := range events {
			failed := e.Kind == timing.Crashed || e.Kind == timing.Stalled
			if failed && e.Model == m.Name && len(m.History) > 0 && e.At.After(m.History[0].At) {
				brief = append(brief, web.Span{From: e.At, Name: string(e.Kind), Color: web.Red, Note: e.Detail})
			}
		}
		lane.Spans = append(lane.Spans, brief...)
		timeline.Lanes = append(timeline.Lanes, lane)
	}
	return timeline
}

// speedPlots draws the models that answered most recently. Normal changes with
// each request's depth and concurrency, so speed is drawn as a share of it.
func speedPlots(history timing.History) []web.Plot {
	var plots []web.Plot
	var models []string
	for _, r := range slices.Backward(history.Records) {
		speed, _ := diagnose.AnswerSpeed(r)
		if speed > 0 && len(models) < plottedModels && !slices.Contains(models, r.Model) {
			models = append(models, r.Model)
		}
	}
	slices.Sort(models)
	for _, model := range models {
		plots = append(plots, speedPlot(model, history))
	}
	return plots
}

func speedPlot(model string, history timing.History) web.Plot {
	var relative, absolute []web.Point
	for _, r := range history.Records {
		speed, normal := diagnose.AnswerSpeed(r)
		if r.Model != model || speed == 0 {
			continue
		}
		x := web.Seconds(r.Start)
		note := fmt.Sprintf("%s tokens/s at depth %d", web.Number(speed), r.PromptTokens)
		absolute = append(absolute, web.Point{X: x, Y: speed, Note: note})
		if normal > 0 {
			relative = append(relative, web.Point{X: x, Y: 100 * speed / normal, Note: note})
		}
	}
	plot := web.Plot{Title: model, Clock: time.Local, YLabel: "tokens a second, while its normal speed is being learned"}
	answers := web.Series{Name: "answers", Color: web.Blue, Points: absolute}
	normal := web.Series{Name: "normal for each one's depth and concurrency", Color: web.Grey, Style: web.Dashed}
	if len(relative) > 1 {
		plot.YLabel = "speed, in % of normal"
		answers.Points = relative
		normal.Points = []web.Point{{X: relative[0].X, Y: 100}, {X: relative[len(relative)-1].X, Y: 100}}
	}
	plot.Series = []web.Series{answers, normal}
	for _, e := range history.Events {
		x := web.Seconds(e.At)
		if e.Model == model && replaced(e) && x >= answers.Points[0].X {
			plot.Marks = append(plot.Marks, web.Mark{X: x, Name: "engine replaced", Color: web.Orange, Note: "engine replaced: " + string(e.Reason)})
		}
	}
	return plot
}
