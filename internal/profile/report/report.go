// Package report works out the figures of a profile run from its events, and
// compares two runs. A report holds counts and times, never an answer's text.
package report

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/evenpace/evenpace/internal/observe/timing"
	"github.com/evenpace/evenpace/internal/profile/results"
)

// Outcome is how a run ended.
type Outcome string

// The outcomes.
const (
	Pass       Outcome = "pass"
	Fail       Outcome = "fail"
	Incomplete Outcome = "incomplete" // the file has no last event
)

// Report is the figures of one run.
type Report struct {
	Label    string        `json:"label"`
	Server   timing.Server `json:"server,omitempty"`
	Model    string        `json:"model,omitempty"`
	Outcome  Outcome       `json:"outcome"`
	Reason   string        `json:"reason,omitempty"`
	Requests int           `json:"requests"`
	Correct  int           `json:"correct"`

	Cases  []Case `json:"cases"`
	Traced []Case `json:"traced"` // under the server's profiler, and so kept apart
	// Pairs are the prompts that were sent cold and then again.
	Pairs     []Pair   `json:"pairs"`
	Scorecard []Figure `json:"scorecard"`
	Load      []Level  `json:"load"`
	Soak      *Soak    `json:"soak,omitempty"`
	Notes     []string `json:"notes"`

	finished []results.Event
	groups   map[string][]Group // by case
}

// Case is the medians of the requests of one name that did not fail. A nil
// figure is one that no request had.
type Case struct {
	Name     string `json:"name"`
	Scenario string `json:"scenario,omitempty"`
	Runs     int    `json:"runs"`
	Correct  int    `json:"correct"`
	Failed   int    `json:"failed"`

	PromptTokens     *float64 `json:"prompt_tokens"`
	CompletionTokens *float64 `json:"completion_tokens"`
	CachedShare      *float64 `json:"cached_share"`
	FirstToken       *float64 `json:"ttft_s"`
	FirstContent     *float64 `json:"first_content_s"`
	Elapsed          *float64 `json:"elapsed_s"`
	DecodeRate       *float64 `json:"decode_tps"`
}

// Pair is one prompt's answers, cold and reused.
type Pair struct {
	Cold    string `json:"cold"`
	Reused  string `json:"reused"`
	Differs bool   `json:"differs"`
	// AnswerDiffers is false where only the reasoning does.
	AnswerDiffers bool `json:"answer_differs"`
}

// New works out a report. A file that holds runs of several labels is refused,
// since their medians would mean nothing: see Select.
func New(file results.File) (Report, error) {
	if labels := labelsOf(file); len(labels) > 1 {
		return Report{}, fmt.Errorf("it holds runs of several labels (%s); `profile report --label` picks one", strings.Join(labels, ", "))
	}
	r := Report{Outcome: Incomplete, Cases: []Case{}, Traced: []Case{}, Notes: []string{}, groups: map[string][]Group{}}
	for _, name := range r.take(file.Events) {
		requests := slices.Concat(r.groups[name]...)
		if requests[0].Traced {
			r.Traced = append(r.Traced, newCase(name, requests))
		} else {
			r.Cases = append(r.Cases, newCase(name, requests))
		}
	}
	r.Pairs = pairs(r.finished)
	r.Load = r.levels()
	r.Soak = r.soak()
	r.Scorecard = r.scorecard()
	r.addNotes(file)
	return r, nil
}

// Select keeps the events of one label.
func Select(file results.File, label string) (results.File, error) {
	if labels := labelsOf(file); !slices.Contains(labels, fmt.Sprintf("%q", label)) {
		return file, fmt.Errorf("it has no run labelled %q, only %s", label, strings.Join(labels, ", "))
	}
	file.Events = slices.DeleteFunc(slices.Clone(file.Events), func(e results.Event) bool { return e.Label != label })
	return file, nil
}

// labelsOf lists a file's labels, quoted.
func labelsOf(file results.File) (labels []string) {
	for _, event := range file.Events {
		labels = append(labels, fmt.Sprintf("%q", event.Label))
	}
	slices.Sort(labels)
	return slices.Compact(labels)
}

// take sorts the events into groups, and returns the cases in order of first
// use. Files may have been joined, so a round ends with its run.
func (r *Report) take(events []results.Event) (names []string) {
	open := map[string]int{} // the round of each case's last group
	ended := false
	for _, event := range events {
		r.Label = event.Label
		ended = event.Kind == results.Passed || event.Kind == results.Failed
		switch {
		case ended:
			clear(open)
			r.Reason = cmp.Or(r.Reason, event.Reason)
			if r.Outcome != Fail {
				r.Outcome = map[results.Kind]Outcome{results.Passed: Pass, results.Failed: Fail}[event.Kind]
			}
		case event.Kind == results.Skipped:
			r.note("%s", event.Reason)
		case event.Kind == results.Finished:
			name := event.Case()
			if r.groups[name] == nil {
				names = append(names, name)
			}
			if round, ok := open[name]; !ok || round != event.Round || event.Scenario == "" {
				r.groups[name] = append(r.groups[name], nil)
			}
			open[name] = event.Round
			group := &r.groups[name][len(r.groups[name])-1]
			*group = append(*group, event)
			r.count(event)
		}
	}
	if !ended && r.Outcome == Pass {
		r.Outcome = Incomplete
	}
	return names
}

func (r *Report) count(event results.Event) {
	r.finished = append(r.finished, event)
	r.Server = cmp.Or(r.Server, event.Server)
	r.Model = cmp.Or(r.Model, event.Model)
	r.Requests++
	if event.Correct {
		r.Correct++
	}
}

func newCase(name string, requests Group) Case {
	c := Case{Name: name, Scenario: requests[0].Scenario, Runs: len(requests)}
	for _, request := range requests {
		if request.Correct {
			c.Correct++
		}
		if request.Error != "" {
			c.Failed++
		}
	}
	middle := func(of reading) *float64 { return known(Median(requests.values(of))) }
	c.PromptTokens = middle(promptTokens)
	c.CompletionTokens = middle(completionTokens)
	c.CachedShare = middle(cachedShare)
	c.FirstToken = middle(firstToken)
	c.FirstContent = middle(firstContent)
	c.Elapsed = middle(elapsed)
	c.DecodeRate = middle(decodeRate)
	return c
}

func pairs(finished []results.Event) []Pair {
	found := []Pair{}
	cold := map[string]results.Event{}
	for _, event := range finished {
		if event.Error != "" {
			continue
		}
		if rest, ok := strings.CutPrefix(event.Name, "prefill-"); ok {
			cold["reuse-"+rest] = event
		} else if first, ok := cold[event.Name]; ok && first.PromptSHA256 == event.PromptSHA256 {
			found = append(found, Pair{first.Name, event.Name, first.OutputSHA256 != event.OutputSHA256, first.Content != event.Content})
		}
	}
	return found
}

func (r *Report) note(format string, args ...any) {
	if note := fmt.Sprintf(format, args...); !slices.Contains(r.Notes, note) {
		r.Notes = append(r.Notes, note)
	}
}

func (r *Report) addNotes(file results.File) {
	var differing, wrong []string
	answers := 0
	for _, pair := range r.Pairs {
		if pair.Differs {
			differing = append(differing, pair.Reused)
		}
		if pair.AnswerDiffers {
			answers++
		}
	}
	if len(differing) > 0 {
		where := ", in the reasoning only"
		if answers > 0 {
			where = ""
		}
		r.note("output differs between cold and reused in %d of %d pairs%s: %s", len(differing), len(r.Pairs), where, some(differing))
	}
	for _, event := range r.finished {
		switch {
		case event.Error != "":
			r.note("%s failed: %s", event.Case(), event.Error)
		case !event.Correct:
			wrong = append(wrong, event.Name)
		}
		if event.Error == "" && event.FinishReason != results.Left {
			r.noteCounts(event)
		}
	}
	if len(wrong) > 0 {
		r.note("wrong answers, whose times count all the same: %s", some(wrong))
	}
	if len(file.Damaged) > 0 {
		r.note("left out %d damaged lines, the first at line %d", len(file.Damaged), file.Damaged[0])
	}
}

func (r *Report) noteCounts(event results.Event) {
	// Short prompts are left alone: a template can be most of one.
	const long = 256
	switch {
	case event.Usage.Estimated:
		r.note("the server gave no token counts, so prompts are estimated and each chunk counts as a token")
	case event.Preflight > long && event.Usage.PromptTokens < event.Preflight*3/4:
		r.note("%s: the server counted far fewer prompt tokens than were sent; it may have cut the prompt", event.Case())
	}
}

func some(names []string) string {
	const shown = 6
	if len(names) > shown {
		return fmt.Sprintf("%s and %d more", strings.Join(names[:shown], ", "), len(names)-shown)
	}
	return strings.Join(names, ", ")
}
