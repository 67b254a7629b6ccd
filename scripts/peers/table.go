package main

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strings"

	"github.com/shirou/gopsutil/v4/cpu"
	"gonum.org/v1/gonum/stat"

	"github.com/evenpace/evenpace/internal/profile/report"
	"github.com/evenpace/evenpace/internal/web"
)

const tableHeader = "| Case | evenpace | llama-server | Ollama | Result | Target | Verdict |\n|---|---|---|---|---|---|---|\n"

// row is a line of the table. Its values are NaN for a server without one.
type row struct {
	title           string
	values          map[kind]float64
	cells           map[kind]string
	result          string
	target, verdict string
}

const notJudged = "not judged"

func (r row) markdown(m measured) string {
	if ours, ok := m[evenpace]; ok && ours.Outcome != report.Pass && r.target != "" {
		r.verdict = "**failed**: " + ours.Reason
	}
	cells := []string{r.title}
	for _, k := range kinds {
		cells = append(cells, cmp.Or(r.cells[k], "-"))
	}
	return "| " + strings.Join(append(cells, r.result, r.target, r.verdict), " | ") + " |"
}

// want judges a value, unless it was not measured.
func (r row) want(target string, value float64, meets func(float64) bool) row {
	r.target = target
	r.verdict = "**missed**"
	if math.IsNaN(value) {
		r.verdict = notJudged
	} else if meets(value) {
		r.verdict = "met"
	}
	return r
}

// lacking owns up to peers that a target names and the run left out.
func (r row) lacking(peers ...kind) row {
	for _, peer := range peers {
		if math.IsNaN(r.values[peer]) && r.verdict == "met" {
			r.verdict = "met, without " + string(peer)
		}
	}
	return r
}

func (m measured) row(title string, value func(kind, finding) float64, format func(float64) string) row {
	r := row{title: title, values: map[kind]float64{}, cells: map[kind]string{}}
	for _, k := range kinds {
		r.values[k] = math.NaN()
		if f, ok := m[k]; ok {
			r.values[k] = value(k, f)
		}
		if !math.IsNaN(r.values[k]) {
			r.cells[k] = format(r.values[k])
		}
	}
	return r
}

// figure is each server's median over its rounds.
func (m measured) figure(title, name string, measure report.Measure, unit report.Unit) row {
	format := unit.Format
	if unit == report.Seconds {
		format = seconds
	}
	return m.row(title, func(_ kind, f finding) float64 { return report.Median(f.Samples(name, measure)) }, format)
}

func (m measured) seconds(title, name string, measure report.Measure) row {
	return m.figure(title, name, measure, report.Seconds)
}

func seconds(s float64) string {
	if s < 1 {
		return web.Number(s*1000) + " ms"
	}
	return web.Number(s) + " s"
}

// lead is how many times sooner evenpace is than the quickest of some peers.
func (r row) lead(peers ...kind) (times float64, text string) {
	peers = slices.DeleteFunc(slices.Clone(peers), func(k kind) bool { return math.IsNaN(r.values[k]) })
	if len(peers) == 0 || math.IsNaN(r.values[evenpace]) {
		return math.NaN(), ""
	}
	best := slices.MinFunc(peers, func(a, b kind) int { return cmp.Compare(r.values[a], r.values[b]) })
	times = r.values[best] / r.values[evenpace]
	if times < 1 {
		return times, fmt.Sprintf("%sx later than %s", web.Number(1/times), best)
	}
	return times, fmt.Sprintf("%sx sooner than %s", web.Number(times), best)
}

func (m measured) sooner(title, name string, measure report.Measure, factor float64, peers ...kind) row {
	r := m.seconds(title, name, measure)
	var times float64
	times, r.result = r.lead(peers...)
	return r.want(fmt.Sprintf("at least %gx", factor), times, func(t float64) bool { return t >= factor }).lacking(peers...)
}

// within sets a case against the same server's baseline, round by round.
func (m measured) within(title, name, baseline string, limit float64) row {
	r := m.seconds(title, name, firstToken)
	for k, cell := range m.seconds("", baseline, firstToken).cells {
		r.cells[k] = cmp.Or(r.cells[k], "-") + ", " + cell
	}
	var ratio float64
	ratio, r.result = pairedRatio(m[evenpace].Samples(name, firstToken), m[evenpace].Samples(baseline, firstToken))
	return r.want(fmt.Sprintf("at most %g", limit), ratio, func(ratio float64) bool { return ratio <= limit })
}

func (m measured) asFast(title, name string, measure report.Measure) row {
	r := m.figure(title, name, measure, report.Rate)
	var ratio float64
	ratio, r.result = pairedRatio(m[evenpace].Samples(name, measure), m[llama].Samples(name, measure))
	return r.want("at least 0.97 of llama-server", ratio, func(ratio float64) bool { return ratio >= 0.97 })
}

func (m measured) added(title, name string) row {
	r := m.seconds(title, name, firstToken)
	ms, margin := paired(m[evenpace].Samples(name, firstToken), m[llama].Samples(name, firstToken), func(a, b float64) float64 { return (a - b) * 1000 })
	if !math.IsNaN(ms) {
		r.result = fmt.Sprintf("%+.1f ms", ms)
	}
	if !math.IsNaN(margin) {
		r.result += fmt.Sprintf(" (%+.1f to %+.1f)", ms-margin, ms+margin)
	}
	return r.want("under 5 ms more than llama-server", ms, func(ms float64) bool { return ms < 5 })
}

func (m measured) noStarts() row {
	r := m.row("Engine starts during that chat", func(k kind, f finding) float64 {
		if k != evenpace {
			return math.NaN()
		}
		return float64(f.starts)
	}, web.Number)
	return r.want("none", r.values[evenpace], func(starts float64) bool { return starts == 0 })
}

func (m measured) memory() row {
	r := m.row("The server's own memory at idle, without its engine", func(k kind, f finding) float64 {
		if k == llama { // which is its engine
			return math.NaN()
		}
		return float64(f.memory) / 1e6
	}, func(mb float64) string { return web.Number(mb) + " MB" })
	return r.want("under 50 MB", r.values[evenpace], func(mb float64) bool { return mb < 50 })
}

func (m measured) manyModels(models int) []row {
	failed := m.row(fmt.Sprintf("%d models, room for %d, asked at random: failures", models, room),
		func(_ kind, f finding) float64 { return float64(f.Requests - f.Correct) }, web.Number)
	for k, f := range m {
		failed.cells[k] += fmt.Sprintf(" of %d", f.Requests)
	}
	wake := m.row("Those models: resume, or a peer's cold start, to first token", func(k kind, f finding) float64 {
		if k == evenpace {
			return report.Median(f.Samples("models-again", firstToken))
		}
		return report.Median(f.Samples("models-first", firstToken))
	}, seconds)
	var times float64
	times, wake.result = wake.lead(bothPeers...)
	return []row{
		failed.want("none", failed.values[evenpace], func(n float64) bool { return n == 0 }),
		wake.want("sooner than either, and under 2 s", times, func(t float64) bool { return t > 1 && wake.values[evenpace] < 2 }).lacking(bothPeers...),
	}
}

// paired is the mean of what each round's pair gives, with half its 95%
// interval. Either is NaN where there are too few pairs.
func paired(a, b []float64, of func(a, b float64) float64) (mean, margin float64) {
	values := make([]float64, min(len(a), len(b)))
	for i := range values {
		values[i] = of(a[i], b[i])
	}
	mean, deviation := stat.MeanStdDev(values, nil)
	if n := float64(len(values)); n > 1 {
		return mean, report.Margin(deviation/math.Sqrt(n), n-1)
	}
	return mean, math.NaN()
}

func logRatio(a, b float64) float64 { return math.Log(a / b) }

func pairedRatio(a, b []float64) (ratio float64, text string) {
	mean, margin := paired(a, b, logRatio)
	if math.IsNaN(mean) {
		return mean, ""
	}
	text = fmt.Sprintf("%.3f", math.Exp(mean))
	if min(len(a), len(b)) > 2 { // of two, the interval says only that there were two
		text += fmt.Sprintf(" (%.2f to %.2f)", math.Exp(mean-margin), math.Exp(mean+margin))
	}
	return math.Exp(mean), text
}

// conditions says what was measured, and on what.
func (b *bench) conditions(ctx context.Context) string {
	processor := runtime.GOARCH
	if info, err := cpu.InfoWithContext(ctx); err == nil && len(info) > 0 {
		processor = info[0].ModelName
	}
	text := fmt.Sprintf("%s on %s, %s, %d threads, a window of %d.", filepath.Base(b.model), processor, runtime.GOOS, b.threads, b.window)
	output, _ := exec.CommandContext(ctx, b.llama, "--version").CombinedOutput()
	if match := regexp.MustCompile(`version: (.*\S)`).FindSubmatch(output); match != nil {
		text += fmt.Sprintf(" llama-server %s.", match[1])
	}
	if b.ollamaVersion != "" {
		text += fmt.Sprintf(" Ollama %s.", b.ollamaVersion)
	}
	return text
}
