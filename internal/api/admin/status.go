package admin

import (
	"slices"
	"sync"
	"time"

	"github.com/evenpace/evenpace/internal/infer"
	"github.com/evenpace/evenpace/internal/observe/diagnose"
	"github.com/evenpace/evenpace/internal/observe/timing"
)

const (
	// recentPeriod is how far back the status and the dashboard's figures look.
	recentPeriod = time.Hour
	// A diagnosis is kept for this many times as long as it took, so a client
	// that polls takes next to none of the engine's CPU.
	diagnosisCacheFactor = 200
	maxDiagnosisAge      = 15 * time.Second
)

// Status is the answer of /evenpace/v1/status.
type Status struct {
	Version  string             `json:"version"`
	Started  time.Time          `json:"started"`
	Healthy  bool               `json:"healthy"`
	Models   []Model            `json:"models"`
	Findings []diagnose.Finding `json:"findings"`
	// LedgerError is why history is not reaching the disk, if it is not.
	LedgerError string `json:"ledger_error,omitempty"`
}

// Model is a model's state, and its speed against normal once that is known.
type Model struct {
	infer.ModelStatus
	Pace float64 `json:"pace,omitempty"` // 0.5 is half speed
}

func (s *server) status() Status {
	models := s.Status()
	paces := s.Paces()
	status := Status{Version: s.Version, Started: s.started, Healthy: !stalled(models), Models: []Model{}, Findings: s.findings()}
	for _, m := range models {
		model := Model{ModelStatus: m}
		for _, p := range paces {
			if p.Model == m.Name && !p.Learning && p.Slowdown > 0 {
				model.Pace = 1 / p.Slowdown
			}
		}
		status.Models = append(status.Models, model)
	}
	if _, err := s.Ledger.Trouble(); err != nil {
		status.LedgerError = err.Error()
	}
	return status
}

// findings joins the watchdog's findings with those in the recent history. The
// watchdog can probe and see the machine, so it wins where both have a finding,
// and only it may report a progressive slowdown.
func (s *server) findings() []diagnose.Finding {
	watched := s.Findings()
	findings := append([]diagnose.Finding{}, watched...)
	for _, f := range s.recent.get(s.Ledger.History) {
		duplicate := slices.ContainsFunc(watched, func(w diagnose.Finding) bool { return w.Code == f.Code && w.Model == f.Model })
		if !duplicate && f.Code != diagnose.ProgressiveSlowdown {
			findings = append(findings, f)
		}
	}
	diagnose.Rank(findings)
	return findings
}

type recentFindings struct {
	mu       sync.Mutex
	expires  time.Time
	findings []diagnose.Finding
}

func (r *recentFindings) get(history func() timing.History) []diagnose.Finding {
	r.mu.Lock()
	defer r.mu.Unlock()
	if now := time.Now(); !now.Before(r.expires) {
		r.findings = diagnose.Diagnose([]timing.History{since(history(), now.Add(-recentPeriod))}).Findings
		r.expires = time.Now().Add(min(diagnosisCacheFactor*time.Since(now), maxDiagnosisAge))
	}
	return r.findings
}

func since(h timing.History, from time.Time) timing.History {
	record, _ := slices.BinarySearchFunc(h.Records, from, func(r timing.Record, t time.Time) int { return r.Start.Compare(t) })
	event, _ := slices.BinarySearchFunc(h.Events, from, func(e timing.Event, t time.Time) int { return e.At.Compare(t) })
	h.Records = h.Records[record:]
	h.Events = h.Events[event:]
	return h
}
