package diagnose

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/evenpace/evenpace/internal/observe/pace"
)

// Slowdown is a running model's drift from its normal speed. Each method gives the
// finding for one outcome of the watchdog's investigation.
type Slowdown struct {
	Level pace.Level
	Probe float64 // a fixed request's time over normal; zero where none was run
}

func (s Slowdown) evidence() []Evidence {
	evidence := []Evidence{{Text: fmt.Sprintf("the last %d requests took %.1f times as long as normal (%.1f to %.1f), at like depth and concurrency",
		s.Level.Samples, s.Level.Ratio, s.Level.Low, s.Level.High)}}
	if s.Probe > 0 {
		evidence = append(evidence, Evidence{Text: fmt.Sprintf("a fixed probe took %.1f times as long as normal", s.Probe)})
	}
	return evidence
}

func (s Slowdown) unexplained(more, fix string) Finding {
	f := Finding{
		Code: ProgressiveSlowdown, Severity: Warning, Confidence: Confirmed, Evidence: s.evidence(), Fix: fix,
		Summary: fmt.Sprintf("Requests take %.1f times as long as normal. %s", s.Level.Ratio, more),
	}
	if s.Probe == 0 {
		f.Confidence = Suspected
	}
	return f
}

// Because adds the slowdown to the evidence of its causes.
func (s Slowdown) Because(causes []Finding) []Finding {
	causes = slices.Clone(causes)
	for i := range causes {
		causes[i].Evidence = slices.Concat(causes[i].Evidence, s.evidence())
	}
	return causes
}

// Unmanaged is the slowdown of an engine that evenpace did not start.
func (s Slowdown) Unmanaged() Finding {
	return s.unexplained("The engine is reached by URL, so evenpace does not restart it.",
		"Check whether other clients are using that engine; if not, restart it. With a command in config.yaml, evenpace does that itself.")
}

// Unattended is a slowdown while the watchdog may not act.
func (s Slowdown) Unattended() Finding {
	return s.unexplained("Nothing on this machine explains it, and the watchdog is turned off.",
		"Replace the engine with evenpace stop MODEL, or unset EVENPACE_WATCHDOG to have that done for you.")
}

// NotHealed is a slowdown that a restart did not cure.
func (s Slowdown) NotHealed(nextTry time.Time) Finding {
	return s.unexplained("Replacing the engine did not help, and is not tried again before "+nextTry.Format("Jan 2 15:04")+".",
		"Look at what evenpace cannot see: CPU temperature, a power-saving mode, another program on the GPU, a busy hypervisor. "+
			"If this is the machine's new normal, stop the server and delete the pace folder in EVENPACE_HOME.")
}

// Recurring is a slowdown that returns sooner than the engine may be replaced.
func (s Slowdown) Recurring(restarts int, within time.Duration) Finding {
	return s.unexplained(fmt.Sprintf("The engine has been replaced %d times in %.0f minutes, so the next restart waits.", restarts, within.Minutes()),
		"An engine that slows down this soon has a fault of its own: try another build (evenpace engine).")
}

// Healed is the note left by a restart. after is the probe's time over normal
// on the new engine, or zero where it could not be measured.
func (s Slowdown) Healed(after float64) Finding {
	f := s.unexplained("", "Nothing to do. If it happens often, try another engine build (evenpace engine).")
	f.Severity = Info
	f.Summary = fmt.Sprintf("Requests took %.1f times as long as normal, so the engine was replaced.", s.Level.Ratio)
	if after > 0 {
		f.Summary += fmt.Sprintf(" A probe now takes %.2f times its normal time.", after)
	}
	return f
}

// SharedWith is the cause of a slowdown where other models were at work.
func SharedWith(models []string) Finding {
	names := strings.Join(models, ", ")
	return Finding{
		Code: Contention, Severity: Info, Confidence: Suspected,
		Summary:  "It is slower than normal while it shares the machine with " + names + ".",
		Evidence: []Evidence{{Text: "at work during the probe: " + names}},
		Fix:      "Models that run at once share the same processors. Use one at a time, or put them on separate machines.",
	}
}

// WithFewerThreads adds to a finding of CPU contention what was done about it.
func WithFewerThreads(findings []Finding, threads, normal int, gain float64) []Finding {
	findings = slices.Clone(findings)
	for i, f := range findings {
		if f.Code == CPUContention {
			findings[i].Summary += fmt.Sprintf(" Until that ends it runs on %d of its %d threads, which is %.1f times as fast.", threads, normal, gain)
		}
	}
	return findings
}
