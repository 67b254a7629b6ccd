package doctor

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/evenpace/evenpace/internal/observe/pace"
	"github.com/evenpace/evenpace/internal/observe/timing"
)

// speeds is the best measure of speed that a history has, in order of time.
type speeds struct {
	title, unit string
	points      []point
	dated       bool // every point has a time
}

type point struct {
	value float64
	model string
	at    time.Time
	line  int
	took  time.Duration
}

func speedsOf(history timing.History) speeds {
	s := speeds{title: "Speed of each answer", unit: "tokens/s"}
	for _, r := range history.Records {
		if sample, ok := pace.DecodeSample(r); ok && !r.Probe {
			s.points = append(s.points, point{1 / sample.Seconds, r.Model, endOf(r), r.Logged.Line, r.Total})
		}
	}
	if len(s.points) == 0 {
		s = speeds{title: "Speed of all answers together", unit: "tokens/s"}
		for _, i := range history.Intervals {
			if i.AnswerRate > 0 {
				s.points = append(s.points, point{value: i.AnswerRate, at: i.At, line: i.Line})
			}
		}
	}
	if len(s.points) == 0 {
		s = speeds{title: "Time for each request (lower is faster)", unit: "s"}
		for _, r := range history.Access {
			if r.Outcome != timing.Rejected {
				s.points = append(s.points, point{r.Total.Seconds(), cmp.Or(r.Model, r.Route), endOf(r), r.Logged.Line, r.Total})
			}
		}
	}
	s.dated = !slices.ContainsFunc(s.points, func(p point) bool { return p.at.IsZero() })
	return s
}

func endOf(r timing.Record) time.Time {
	if r.Start.IsZero() {
		return time.Time{}
	}
	return r.Start.Add(r.Total)
}

// ofBusiestModel leaves out the other models, whose speeds don't compare.
func (s speeds) ofBusiestModel() speeds {
	busy := map[string]time.Duration{}
	busiest := ""
	for _, p := range s.points {
		busy[p.model] += p.took
		if busy[p.model] > busy[busiest] {
			busiest = p.model
		}
	}
	s.points = slices.DeleteFunc(slices.Clone(s.points), func(p point) bool { return p.model != busiest })
	if len(busy) > 1 && busiest != "" {
		s.title += ", " + busiest
	}
	return s
}

func (s speeds) place(p point) string {
	if s.dated {
		return p.at.Format("Jan 2 15:04")
	}
	return fmt.Sprintf("line %d", p.line)
}
