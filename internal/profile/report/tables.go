package report

import (
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/evenpace/evenpace/internal/web"
)

// Table is figures laid out for a reader, in a terminal or on a page.
type Table struct {
	Title  string
	Header []string
	Rows   [][]string
}

const unknown = "-"

// Format writes a figure with its unit.
func (u Unit) Format(value float64) string {
	switch {
	case math.IsNaN(value):
		return unknown
	case u == Share:
		return web.Percent(value)
	case u == Seconds && value < 0.1:
		return web.Number(value*1000) + " ms"
	case u == Seconds:
		return fmt.Sprintf("%.3f s", value)
	}
	return web.Number(value) + " " + string(u)
}

func number(value *float64) string {
	if value == nil {
		return unknown
	}
	return web.Number(*value)
}

// Subject names what was measured.
func (r Report) Subject() string {
	parts := []string{r.Label, r.Model, string(r.Server)}
	return strings.Join(slices.DeleteFunc(parts, func(part string) bool { return part == "" }), ", ")
}

// Summary says how the run ended.
func (r Report) Summary() string {
	counts := fmt.Sprintf("%d of %d answers correct", r.Correct, r.Requests)
	if !slices.ContainsFunc(r.Cases, func(c Case) bool { return c.Scenario == "" }) {
		counts = fmt.Sprintf("%d of %d requests served", r.Correct, r.Requests) // scenarios check no answer
	}
	switch r.Outcome {
	case Pass:
		return "Passed: " + counts
	case Incomplete:
		return "The run did not end: " + counts + " until then"
	}
	if r.Reason == "" {
		return "Failed: " + counts
	}
	return "Failed: " + r.Reason
}

// Tables lays the report out, with the scorecard last, where a terminal leaves it in view.
func (r Report) Tables() []Table {
	tables := []Table{caseTable("Medians", r.Cases), caseTable("Traced, and not in the medians", r.Traced), r.loadTable(), r.scorecardTable()}
	return slices.DeleteFunc(tables, func(t Table) bool { return len(t.Rows) == 0 })
}

func caseTable(title string, cases []Case) Table {
	t := Table{Title: title, Header: []string{"Case", "Correct", "Prompt", "Cached", "First token", "Answer", "Tokens/s", "Total"}}
	for _, c := range cases {
		t.Rows = append(t.Rows, []string{
			c.Name, fmt.Sprintf("%d/%d", c.Correct, c.Runs), number(c.PromptTokens), Share.Format(orNaN(c.CachedShare)),
			Seconds.Format(orNaN(c.FirstToken)), number(c.CompletionTokens), number(c.DecodeRate), Seconds.Format(orNaN(c.Elapsed)),
		})
	}
	return t
}

func (r Report) loadTable() Table {
	t := Table{Title: "Load", Header: []string{"At once", "Requests", "Tokens/s", "First token p50", "p90", "p99", "Gap p50", "p90", "p99"}}
	for _, level := range r.Load {
		row := []string{fmt.Sprint(level.Concurrency), fmt.Sprint(level.Requests), number(level.Throughput)}
		for _, p := range []*Percentiles{level.FirstToken, level.Gap} {
			for _, seconds := range p.three() {
				row = append(row, Seconds.Format(seconds))
			}
		}
		t.Rows = append(t.Rows, row)
	}
	return t
}

func (r Report) scorecardTable() Table {
	t := Table{Title: "Scorecard", Header: []string{"Situation", "Measured", "Baseline", "Ratio"}}
	for _, f := range r.Scorecard {
		row := []string{f.Title, f.Unit.Format(f.Value), unknown, unknown}
		if f.Ratio != nil {
			row[2] = f.Unit.Format(*f.Baseline) + " " + f.Against
			row[3] = number(f.Ratio) + "x"
		}
		t.Rows = append(t.Rows, row)
	}
	if s := r.Soak; s != nil && s.Window > 0 {
		t.Rows = append(t.Rows, []string{
			"End of the soak: " + soakUnits[s.Basis], Seconds.Format(s.After), Seconds.Format(s.Before) + " at first", web.Number(s.Ratio) + "x",
		})
	}
	return t
}

// Table lays the comparison out.
func (c Comparison) Table() Table {
	t := Table{Header: []string{"Case", "Figure", "A", "B", "B/A", "95% interval", "B is"}}
	for _, d := range c.Cases {
		interval := unknown
		if d.Low != nil && d.High != nil {
			interval = fmt.Sprintf("%s to %s", number(d.Low), number(d.High))
		}
		t.Rows = append(t.Rows, []string{d.Name, d.Metric, d.Unit.Format(d.A), d.Unit.Format(d.B), web.Number(d.Ratio), interval, string(d.Verdict)})
	}
	return t
}
