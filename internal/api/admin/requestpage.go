package admin

import (
	_ "embed"
	"net/http"
	"slices"
	"time"

	"github.com/evenpace/evenpace/internal/observe/diagnose"
	"github.com/evenpace/evenpace/internal/web"
)

var (
	//go:embed request.html
	requestBody string
	requestPage = web.New(requestBody)

	phaseColors = []web.Part{
		{Name: "queue", Color: web.Orange}, {Name: "load", Color: web.Yellow}, {Name: "restore", Color: web.Teal},
		{Name: "prompt", Color: web.Purple}, {Name: "answer", Color: web.Blue}, {Name: "recovery", Color: web.Red},
		{Name: "other", Color: web.Grey},
	}
)

type requestView struct {
	diagnose.Explanation
	Error             error
	Total, FirstToken time.Duration
	Bars              web.Bars
}

type phaseBlock struct {
	At, Width float64 // percent of the request
	Color     web.Color
	Note      string
}

func (s *server) requestPage(w http.ResponseWriter, r *http.Request) {
	e, code, err := s.explain(r.PathValue("id"))
	view := requestView{Explanation: e, Error: err, Total: duration(e.Seconds), FirstToken: duration(e.FirstTokenSeconds)}
	view.Bars.Title = "Where the time went"
	view.Bars.Unit = "s"
	for _, phase := range e.Phases {
		view.Bars.Rows = append(view.Bars.Rows, phaseBar(phase.Name, phase.Seconds, phaseColor(phase.Name)))
		if phase.NormalSeconds > 0 {
			view.Bars.Rows = append(view.Bars.Rows, phaseBar(phase.Name+", normally", phase.NormalSeconds, web.Green))
		}
	}
	writePage(w, code, requestPage, web.Page{Title: "One request", Subtitle: e.ID, Data: view})
}

func phaseBar(label string, seconds float64, color web.Color) web.Bar {
	return web.Bar{Label: label, Text: web.Duration(duration(seconds)), Parts: []web.Part{{Value: seconds, Color: color}}}
}

func phaseBlocks(e diagnose.Explanation) []phaseBlock {
	var blocks []phaseBlock
	var total, at float64
	for _, phase := range e.Phases {
		total += phase.Seconds
	}
	for _, phase := range e.Phases {
		width := 100 * phase.Seconds / total
		blocks = append(blocks, phaseBlock{at, width, phaseColor(phase.Name), phase.Name + " " + web.Duration(duration(phase.Seconds))})
		at += width
	}
	return blocks
}

func phaseColor(name string) web.Color {
	if i := slices.IndexFunc(phaseColors, func(p web.Part) bool { return p.Name == name }); i >= 0 {
		return phaseColors[i].Color
	}
	return web.Grey
}

func duration(seconds float64) time.Duration { return time.Duration(seconds * float64(time.Second)) }
