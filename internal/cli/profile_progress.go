package cli

import (
	"fmt"
	"io"
	"sync"
	"time"

	"github.com/evenpace/evenpace/internal/profile/report"
	"github.com/evenpace/evenpace/internal/profile/results"
)

// profileProgress prints a line for each request, and one now and then where
// requests are very slow or very many. Plain lines suit a log as well as a terminal.
type profileProgress struct {
	out     io.Writer
	repeats int
	began   time.Time

	mu       sync.Mutex
	reminder *time.Timer // nil once closed
	printed  time.Time
	waiting  string // the latest request to have begun
	lastCase string
}

const progressInterval = 10 * time.Second

func newProfileProgress(out io.Writer, repeats int) *profileProgress {
	p := &profileProgress{out: out, repeats: repeats, began: time.Now(), waiting: "the model"}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.reminder = time.AfterFunc(2*progressInterval, func() {
		p.mu.Lock()
		defer p.mu.Unlock()
		p.printLocked("waiting for " + p.waiting)
	})
	return p
}

func (p *profileProgress) event(event results.Event) {
	p.mu.Lock()
	defer p.mu.Unlock()
	switch event.Kind {
	case results.Started:
		p.waiting = event.Name
	case results.Finished:
		if event.Case() != p.lastCase || !event.Correct || time.Since(p.printed) >= progressInterval {
			p.printLocked(p.describe(event))
		}
		p.lastCase = event.Case()
	}
}

func (p *profileProgress) describe(event results.Event) string {
	line := fmt.Sprintf("round %d/%d  %s:", event.Round+1, p.repeats, event.Name)
	if event.Scenario == "soak" {
		line = event.Name + ":"
	}
	switch {
	case event.Error != "":
		return line + " failed: " + event.Error
	case event.FinishReason == results.Left:
		return line + " left after " + report.Seconds.Format(event.Elapsed)
	case event.FirstToken == nil:
		return line + " an empty answer"
	}
	line += " first token " + report.Seconds.Format(*event.FirstToken)
	if event.DecodeRate != nil {
		line += ", " + report.Rate.Format(*event.DecodeRate)
	}
	if !event.Correct {
		line += ", wrong answer"
	}
	return line
}

func (p *profileProgress) print(line string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.printLocked(line)
}

func (p *profileProgress) printLocked(line string) {
	if p.reminder == nil {
		return
	}
	p.printed = time.Now()
	p.reminder.Reset(2 * progressInterval)
	fmt.Fprintf(p.out, "%7s  %s\n", time.Since(p.began).Round(time.Second), line)
}

func (p *profileProgress) close() {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.reminder != nil {
		p.reminder.Stop()
		p.reminder = nil
	}
}
