package report

import (
	_ "embed"
	"io"
	"slices"

	"github.com/evenpace/evenpace/internal/web"
)

var (
	//go:embed page.html
	pageBody string
	page     = web.New(pageBody)
)

// WriteHTML writes the report as a page that needs no other file.
func (r Report) WriteHTML(w io.Writer) error {
	tables := r.Tables()
	// A page is read from the top, so its scorecard comes first.
	if last := len(tables) - 1; last > 0 && (len(r.Scorecard) > 0 || r.Soak != nil) {
		tables = slices.Concat(tables[last:], tables[:last])
	}
	tone := map[Outcome]string{Pass: "healthy", Fail: "problems", Incomplete: "inconclusive"}[r.Outcome]
	return page.Write(w, web.Page{Title: "Profile", Subtitle: r.Subject(), Data: struct {
		Report
		Tone   string
		Tables []Table
		Bars   []web.Bars
		Plots  []web.Plot
	}{r, tone, tables, r.bars(), slices.Concat(r.loadPlots(), r.soakPlots())}})
}

func (r Report) bars() []web.Bars {
	waits := web.Bars{Title: "First token", Unit: "s"}
	rates := web.Bars{Title: "Answer speed", Unit: "tokens/s"}
	for _, c := range r.Cases {
		if c.FirstToken != nil {
			waits.Rows = append(waits.Rows, web.Bar{Label: c.Name, Text: Seconds.Format(*c.FirstToken), Parts: []web.Part{{Value: *c.FirstToken, Color: web.Blue}}})
		}
		if c.DecodeRate != nil && orNaN(c.CompletionTokens) >= timedTokens {
			rates.Rows = append(rates.Rows, web.Bar{Label: c.Name, Parts: []web.Part{{Value: *c.DecodeRate, Color: web.Green}}})
		}
	}
	return slices.DeleteFunc([]web.Bars{waits, rates}, func(b web.Bars) bool { return len(b.Rows) < 2 })
}

func (r Report) loadPlots() []web.Plot {
	if len(r.Load) < 2 {
		return nil
	}
	const across = "requests at once"
	series := func(name string, of func(Level) float64) web.Series {
		s := web.Series{Name: name, Style: web.LineAndDots}
		for _, level := range r.Load {
			s.Points = append(s.Points, web.Point{X: float64(level.Concurrency), Y: of(level)})
		}
		return s
	}
	spread := func(title string, of func(Level) *Percentiles) web.Plot {
		plot := web.Plot{Title: title, XLabel: across, YLabel: "seconds"}
		for i, name := range []string{"p50", "p90", "p99"} {
			plot.Series = append(plot.Series, series(name, func(level Level) float64 { return of(level).three()[i] }))
		}
		return plot
	}
	return []web.Plot{
		{Title: "Throughput under load", XLabel: across, YLabel: "tokens/s", Series: []web.Series{
			series("all answers", func(level Level) float64 { return orNaN(level.Throughput) }),
		}},
		spread("First token under load", func(level Level) *Percentiles { return level.FirstToken }),
		spread("Gaps between tokens under load", func(level Level) *Percentiles { return level.Gap }),
	}
}

func (r Report) soakPlots() []web.Plot {
	const maxPoints = 1500 // a night's soak would make a page of megabytes
	requests := r.requests("soak")
	if len(requests) == 0 {
		return nil
	}
	plot := func(title, unit string, of reading) web.Plot {
		var s web.Series
		for stretch := range slices.Chunk(requests, len(requests)/maxPoints+1) {
			minutes := (stretch[0].Time - requests[0].Time) / 60
			s.Points = append(s.Points, web.Point{X: minutes, Y: Median(stretch.values(of)), Note: stretch[0].Name})
		}
		return web.Plot{Title: title, XLabel: "minutes", YLabel: unit, Series: []web.Series{s}}
	}
	return []web.Plot{plot("Answer speed during the soak", "tokens/s", decodeRate), plot("First token during the soak", "seconds", firstToken)}
}
