package admin

import (
	_ "embed"
	"fmt"
	"net/http"
	"slices"
	"time"

	"github.com/evenpace/evenpace/internal/infer"
	"github.com/evenpace/evenpace/internal/observe/diagnose"
	"github.com/evenpace/evenpace/internal/observe/ledger"
	"github.com/evenpace/evenpace/internal/observe/timing"
	"github.com/evenpace/evenpace/internal/web"
)

const (
	listedRequests = 20
	plottedModels  = 4
)

var (
	//go:embed dashboard.html
	dashboardBody string
	dashboardPage = web.New(dashboardBody)

	stateColors = map[infer.State]web.Color{
		infer.Cold: web.Grey, infer.Loading: web.Yellow, infer.Ready: web.Green,
		infer.Standby: web.Grey, infer.Resuming: web.Teal, infer.Failed: web.Red,
	}
)

type dashboard struct {
	Status
	Address  string
	Problems int
	Hour     totals
	States   web.Timeline
	Speeds   []web.Plot
	Requests []listedRequest
}

type totals struct {
	Requests, Failed int
	Capped           bool          // there may have been more than the ledger holds in memory
	FirstToken       time.Duration // the median
	Cached           float64       // the share of prompt tokens
	Restarts         int           // of engines that had failed or slowed down
}

type listedRequest struct {
	diagnose.Explanation
	Total  time.Duration
	Blocks []phaseBlock
}

// StateColor is for the dashboard's template.
func (dashboard) StateColor(state infer.State) web.Color { return stateColors[state] }

// Phases is the legend of the list of requests.
func (dashboard) Phases() []web.Part { return phaseColors }

func (s *server) dashboard(w http.ResponseWriter, r *http.Request) {
	now, history := time.Now(), s.Ledger.History()
	full := len(history.Records) == ledger.Recent
	history.Records = slices.DeleteFunc(history.Records, func(r timing.Record) bool { return r.Probe })
	d := dashboard{Status: s.status(), Address: r.Host, Speeds: speedPlots(history)}
	d.Hour = sumUp(since(history, now.Add(-current)))
	d.Hour.Capped = full && d.Hour.Requests == len(history.Records)
	d.States = stateTimeline(d.Models, history.Events, now)
	for _, f := range d.Findings {
		if f.Problem() {
			d.Problems++
		}
	}
	for _, record := range slices.Backward(history.Records[max(0, len(history.Records)-listedRequests):]) {
		e := diagnose.Explain(record, history)
		d.Requests = append(d.Requests, listedRequest{e, record.Total, phaseBlocks(e)})
	}
	subtitle := fmt.Sprintf("%s · up %s", s.Version, web.Duration(now.Sub(s.started).Round(time.Second)))
	show(w, http.StatusOK, dashboardPage, web.Page{Title: "evenpace", Subtitle: subtitle, Live: true, Data: d})
}

func sumUp(history timing.History) totals {
	t := totals{Requests: len(history.Records)}
	var waits []time.Duration
	var prompt, cached int
	for _, r := range history.Records {
		if r.Outcome == timing.Failed {
			t.Failed++
		}
		if r.FirstToken > 0 {
			waits = append(waits, r.FirstToken)
			prompt, cached = prompt+r.PromptTokens, cached+r.CachedTokens
		}
	}
	if len(waits) > 0 {
		slices.Sort(waits)
		t.FirstToken, t.Cached = waits[len(waits)/2], float64(cached)/float64(prompt)
	}
	for _, e := range history.Events {
		if replaced(e) {
			t.Restarts++
		}
	}
	return t
}

func replaced(e timing.Event) bool {
	return e.Kind == timing.Loaded && slices.Contains([]timing.Reason{timing.Crash, timing.Stall, timing.Drift}, e.Reason)
}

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
		if speed, _ := diagnose.AnswerSpeed(r); speed > 0 && len(models) < plottedModels && !slices.Contains(models, r.Model) {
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
		x, note := web.Seconds(r.Start), fmt.Sprintf("%s tokens/s at depth %d", web.Number(speed), r.PromptTokens)
		absolute = append(absolute, web.Point{X: x, Y: speed, Note: note})
		if normal > 0 {
			relative = append(relative, web.Point{X: x, Y: 100 * speed / normal, Note: note})
		}
	}
	plot := web.Plot{Title: model, Clock: time.Local, YLabel: "tokens a second, while its normal speed is being learned"}
	answers := web.Series{Name: "answers", Color: web.Blue, Points: absolute}
	normal := web.Series{Name: "normal for each one's depth and concurrency", Color: web.Grey, Style: web.Dashed}
	if len(relative) > 1 {
		plot.YLabel, answers.Points = "speed, in % of normal", relative
		normal.Points = []web.Point{{X: relative[0].X, Y: 100}, {X: relative[len(relative)-1].X, Y: 100}}
	}
	plot.Series = []web.Series{answers, normal}
	for _, e := range history.Events {
		if x := web.Seconds(e.At); e.Model == model && replaced(e) && x >= answers.Points[0].X {
			plot.Marks = append(plot.Marks, web.Mark{X: x, Name: "engine replaced", Color: web.Orange, Note: "engine replaced: " + string(e.Reason)})
		}
	}
	return plot
}

func show(w http.ResponseWriter, code int, template *web.Template, page web.Page) {
	w.Header().Set("Content-Type", "text/html; charset=utf-8")
	w.Header().Set("Cache-Control", "no-store")
	if code != http.StatusOK {
		w.WriteHeader(code)
	}
	if err := template.Write(w, page); err != nil {
		fmt.Fprintln(w, "cannot draw the page:", err)
	}
}
