package doctor

import (
	"fmt"
	"io"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/jedib0t/go-pretty/v6/text"

	"github.com/evenpace/evenpace/internal/observe/diagnose"
	"github.com/evenpace/evenpace/internal/web"
)

// Headline is the verdict as a sentence.
func (r Result) Headline() string {
	problems := 0
	for _, f := range r.Findings {
		if f.Problem() {
			problems++
		}
	}
	switch {
	case r.Verdict == diagnose.Healthy && r.Requests == 0:
		return "Healthy: no problem found."
	case r.Verdict == diagnose.Healthy:
		return fmt.Sprintf("Healthy: no problem found in %s.", count(r.Requests, "request"))
	case r.Verdict == diagnose.Problems:
		return fmt.Sprintf("Problems: %d found.", problems)
	}
	return "Inconclusive: no problem found, but there is too little here to judge."
}

func count(n int, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return humanize.Comma(int64(n)) + " " + noun
}

func (s Source) String() string {
	switch s.Kind {
	case "machine":
		return s.Name + ": " + s.Detail
	case "nvidia-smi":
		return strings.TrimSuffix(s.Name+": nvidia-smi, "+s.Detail, ", ")
	}
	return fmt.Sprintf("%s: %s, %s", s.Name, strings.TrimSpace(s.Kind+" "+s.Detail), count(s.Requests, "request"))
}

// WriteText writes the report for a terminal of a width: the verdict, the
// findings, and then a chart of speed.
func (r Result) WriteText(w io.Writer, width int) error {
	p := page{width: min(max(width, 40), 100)}
	p.paragraph("", r.Headline())
	for _, source := range r.Sources {
		p.paragraph("  ", source.String())
	}
	severalFiles := slices.ContainsFunc(r.Sources, func(s Source) bool { return s.Name != r.Sources[0].Name })
	for _, f := range r.Findings {
		p.finding(f, severalFiles)
	}
	for _, history := range r.histories {
		s := speedsOf(history).ofBusiestModel()
		if len(r.histories) > 1 {
			s.title = string(history.Server) + ": " + s.title
		}
		p.chart(s)
	}
	for _, note := range r.Notes {
		p.line("")
		p.paragraph("Note: ", note)
	}
	_, err := io.WriteString(w, p.String())
	return err
}

// page is the one way out to the terminal, so that nothing unprintable gets there.
type page struct {
	strings.Builder
	width int
}

func (p *page) line(format string, args ...any) {
	p.WriteString(strings.TrimRight(printable(fmt.Sprintf(format, args...)), " ") + "\n")
}

func (p *page) paragraph(lead, words string) {
	for row := range strings.SplitSeq(text.WrapSoft(printable(words), p.width-len(lead)), "\n") {
		p.line("%s%s", lead, row)
		lead = strings.Repeat(" ", len(lead))
	}
}

func (p *page) finding(f diagnose.Finding, nameFiles bool) {
	facts := []string{string(f.Confidence)}
	if f.SecondsLost > 0 {
		facts = append(facts, web.Duration(time.Duration(min(f.SecondsLost, 9e9)*float64(time.Second)))+" lost")
	}
	if f.Model != "" {
		facts = append(facts, f.Model)
	}
	p.line("")
	p.line("%s %s: %s", strings.ToUpper(string(f.Severity)), f.Code, strings.Join(facts, ", "))
	p.paragraph("  ", f.Summary)
	for _, e := range f.Evidence {
		switch {
		case e.Line == 0:
			p.line("    %s", e.Text)
		case nameFiles && e.File != "":
			p.line("    %s:%d: %s", e.File, e.Line, e.Text)
		default:
			p.line("    line %d: %s", e.Line, e.Text)
		}
	}
	p.paragraph("  Fix: ", f.Fix)
}

// chart draws bars from zero, each the median of as many requests in a row.
func (p *page) chart(s speeds) {
	const rows, fewest, margin = 5, 4, 9
	eighths := []rune(" ▁▂▃▄▅▆▇█")
	n := len(s.points)
	if n < fewest {
		return
	}
	bars := make([]float64, min(n, p.width-margin-1, 64))
	for i := range bars {
		var values []float64
		for _, point := range s.points[i*n/len(bars) : (i+1)*n/len(bars)] {
			values = append(values, point.value)
		}
		slices.Sort(values)
		bars[i] = values[len(values)/2]
	}
	top := slices.Max(bars)
	wide := max(1, min(p.width-margin-1, 64)/len(bars))
	if top <= 0 {
		return
	}

	p.line("")
	p.line("%s, in %s", s.title, s.unit)
	for row := rows - 1; row >= 0; row-- {
		var drawn strings.Builder
		for _, bar := range bars {
			height := max(1, int(math.Round(bar/top*rows*8))) - row*8
			drawn.WriteString(strings.Repeat(string(eighths[min(max(height, 0), 8)]), wide))
		}
		label := map[int]string{rows - 1: web.Number(top), 0: "0"}[row]
		p.line("%*s │%s", margin-2, label, drawn.String())
	}
	first, last := s.place(s.points[0]), s.place(s.points[n-1])
	p.line("%*s%s %*s", margin, "", first, max(0, len(bars)*wide-len(first)-1), last)
}
