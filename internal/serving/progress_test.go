package serving

import (
	"errors"
	"slices"
	"strings"
	"testing"

	"github.com/evenpace/evenpace/internal/serving/runner"
)

func TestWhatBecomesOfARequest(t *testing.T) {
	lost := func(blame runner.Blame) error {
		return &runner.Interruption{Cause: runner.EngineLost, Blame: blame, Err: errors.New("it died")}
	}
	preempted := &runner.Interruption{Cause: runner.Preempted}
	grown := &runner.Interruption{Cause: runner.WindowTooSmall}
	bystander, inCompany, alone := lost(runner.Bystander), lost(runner.InCompany), lost(runner.Alone)

	for name, c := range map[string]struct {
		attempts []error
		state    state
		retries  int
		says     string
	}{
		"answered":                   {[]error{nil}, finished, 0, ""},
		"refused":                    {[]error{errors.New("too long")}, failed, 0, "too long"},
		"paused any number of times": {slices.Repeat([]error{preempted, grown}, 20), paused, 0, ""},
		"lost once":                  {[]error{alone, preempted}, recovering, 1, ""},
		"lost twice, alone":          {[]error{inCompany, grown, alone}, failed, 1, "twice"},
		"lost twice, in company":     {[]error{inCompany, inCompany, preempted}, isolated, 2, ""},
		"cleared by running alone":   {[]error{inCompany, inCompany, nil}, finished, 2, ""},
		"a bystander":                {slices.Repeat([]error{bystander}, 5), recovering, 5, ""},
		"a bystander for ever":       {slices.Repeat([]error{bystander}, 6), failed, 5, "keeps failing: it died"},
		"half an answer":             {[]error{&runner.Interruption{Cause: runner.Preempted, Unresumable: true}}, failed, 0, "cannot be continued"},
	} {
		var p progress
		for _, err := range c.attempts {
			if p.over() {
				t.Fatalf("%s: over too soon: %+v", name, p)
			}
			p.advance(err)
		}
		if p.state != c.state || p.retries != c.retries || (p.err != nil) != (c.says != "") || p.err != nil && !strings.Contains(p.err.Error(), c.says) {
			t.Errorf("%s: %+v", name, p)
		}
	}
}
