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
	now := time.Now()
	history := s.Ledger.History()
	full := len(history.Records) == ledger.Recent
	history.Records = slices.DeleteFunc(history.Records, func(r timing.Record) bool { return r.Probe })
	d := dashboard{Status: s.status(), Address: r.Host, Speeds: speedPlots(history)}
	d.Hour = totalsOf(since(history, now.Add(-recentPeriod)))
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
	writePage(w, http.StatusOK, dashboardPage, web.Page{Title: "evenpace", Subtitle: subtitle, Live: true, Data: d})
}

func totalsOf(history timing.History) totals {
	t := totals{Requests: len(history.Records)}
	var waits []time.Duration
	var prompt, cached int
	for _, r := range history.Records {
		if r.Outcome == timing.Failed {
			t.Failed++
		}
		if r.FirstToken > 0 {
			waits = append(waits, r.FirstToken)
			prompt += r.PromptTokens
			cached += r.CachedTokens
		}
	}
	if len(waits) > 0 {
		slices.Sort(waits)
		t.FirstToken = waits[len(waits)/2]
		t.Cached = float64(cached) / float64(prompt)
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

func writePage(w http.ResponseWriter, code int, template *web.Template, page web.Page) {
	w.Header().Set("Content-Type", "text/html; charset=utf-8")
	w.Header().Set("Cache-Control", "no-store")
	if code != http.StatusOK {
		w.WriteHeader(code)
	}
	if err := template.Write(w, page); err != nil {
		fmt.Fprintln(w, "cannot draw the page:", err)
	}
}
