// Package diagnose names the causes of lost time. Its rules are pure: records
// and events in, findings out. They serve evenpace's own history and other
// servers' logs alike, so that a cause is written once.
package diagnose

import (
	"slices"

	"github.com/evenpace/evenpace/internal/observe/timing"
)

// Verdict sums up a report.
type Verdict string

// The verdicts.
const (
	Healthy      Verdict = "healthy"
	Problems     Verdict = "problems"     // some finding is above Info
	Inconclusive Verdict = "inconclusive" // too little to judge
)

// Report is the answer of Diagnose.
type Report struct {
	Verdict  Verdict   `json:"verdict"`
	Requests int       `json:"requests"` // inference requests only
	Findings []Finding `json:"findings"`
	// Notes say what the evidence cannot tell, and what to collect next.
	Notes []string `json:"notes"`
}

// rules holds every rule over a history. A cause hides its symptoms, so a rule
// may ask what those before it have found.
var rules = []func(*subject){
	crashes, stalls, abortedLoads, refusedLoads,
	placement, cpuWork,
	reloads, slowLoads, vramWaits,
	abandonedWork, runaways, truncation, cacheMisses, slowSaves,
	kvPressure, queueing, starvedAnswers, starvedInIntervals, contention,
	slowdowns, contextGrowth,
	idleResident, logNoise,
}

// Diagnose applies every rule to each server's history. The findings about a
// machine, which the rules over host facts make, are ranked with the rest.
func Diagnose(histories []timing.History, machine ...Finding) Report {
	report := Report{Verdict: Inconclusive, Findings: append([]Finding{}, machine...), Notes: []string{}}
	for _, history := range histories {
		s := newSubject(history)
		for _, rule := range rules {
			rule(s)
		}
		report.Requests += s.requests
		report.Findings = append(report.Findings, s.findings...)
		for _, note := range s.notes() {
			if !slices.Contains(report.Notes, note) {
				report.Notes = append(report.Notes, note)
			}
		}
		if s.showsEnough() {
			report.Verdict = Healthy
		}
	}
	Rank(report.Findings)
	if slices.ContainsFunc(report.Findings, Finding.Problem) {
		report.Verdict = Problems
	}
	return report
}
