// Package doctor gathers what "evenpace doctor" examines, and writes its report.
package doctor

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"unicode"

	"github.com/evenpace/evenpace/internal/doctor/logread"
	"github.com/evenpace/evenpace/internal/host"
	"github.com/evenpace/evenpace/internal/observe/diagnose"
	"github.com/evenpace/evenpace/internal/observe/timing"
)

// Examination collects evidence. The zero value has none.
type Examination struct {
	histories []timing.History
	machine   []diagnose.Finding
	sources   []Source
	notes     []string
	// The reports of nvidia-smi that were read: any, and any that shows
	// throttling and a licence, which the plain table does not.
	anyGPUReport, fullGPUReport bool
	licenceKnown                bool
}

// Source is one thing that was examined.
type Source struct {
	Name     string `json:"name"`
	Kind     string `json:"kind"` // a server, "nvidia-smi" or "machine"
	Detail   string `json:"detail,omitempty"`
	Requests int    `json:"requests"`
}

// Result is a diagnosis, and what it was made from.
type Result struct {
	diagnose.Report
	Sources   []Source `json:"sources"`
	histories []timing.History
}

// AddFile reads a log from a file.
func (e *Examination) AddFile(path string) error {
	f, err := os.Open(path)
	if err == nil {
		defer f.Close()
		if info, statErr := f.Stat(); statErr == nil && info.IsDir() {
			return fmt.Errorf("%s is a folder; name the log files in it", printable(path))
		}
		// Only the file's own name is shown, since its folder may name the user.
		err = e.Add(filepath.Base(path), f)
	}
	if pathErr, ok := errors.AsType[*fs.PathError](err); ok {
		return fmt.Errorf("cannot read %s: %w", printable(path), pathErr.Err)
	}
	return err
}

// Add reads a log, which the report calls by a name.
func (e *Examination) Add(name string, r io.Reader) error {
	name = printable(name)
	log, err := logread.Read(r)
	if err != nil {
		return fmt.Errorf("cannot use %s: %w%s", name, err, nextStep(err))
	}
	for _, history := range log.Histories {
		history.File = name
		e.histories = append(e.histories, history)
		e.sources = append(e.sources, Source{name, string(history.Server), history.Version, history.Requests})
	}
	for _, gpu := range log.GPUs {
		e.sources = append(e.sources, Source{Name: name, Kind: "nvidia-smi", Detail: gpu.Name})
		e.sawGPU(gpu)
	}
	for _, f := range diagnose.GPUs(slices.Concat(log.GPUs, log.Devices)) {
		for i := range f.Evidence {
			f.Evidence[i].File = name
		}
		e.machine = append(e.machine, f)
	}
	if log.CutShort {
		e.notes = append(e.notes, name+" is an archive whose end is missing. What came before was read.")
	}
	return nil
}

func (e *Examination) sawGPU(gpu host.GPU) {
	e.anyGPUReport = true
	e.fullGPUReport = e.fullGPUReport || gpu.UUID != "" || gpu.MaxClock > 0 || gpu.Licence.Text != ""
	e.licenceKnown = e.licenceKnown || gpu.Licence.Text != ""
}

func nextStep(err error) string {
	switch {
	case errors.Is(err, logread.ErrEmpty):
		return `. Servers log to standard error, so add 2>&1 to "docker logs", and journalctl may need sudo`
	case errors.Is(err, logread.ErrBinary):
		return ". Give the server's log as text, or compressed with gzip or zstd"
	case errors.Is(err, logread.ErrUnknown):
		return ". Give the server's own log, and not a client's"
	}
	return ""
}

// printable removes what a terminal would take for a command.
func printable(text string) string {
	return strings.Map(func(r rune) rune {
		if unicode.IsPrint(r) {
			return r
		}
		return '?'
	}, text)
}

// Result applies the rules to all that was collected.
func (e *Examination) Result() Result {
	var machine []diagnose.Finding
	asked := e.licenceKnown
	for _, f := range e.machine {
		if f.Code == diagnose.VGPULicence && !f.Problem() {
			if asked {
				continue
			}
			asked = true
		}
		machine = append(machine, f)
	}
	report := diagnose.Diagnose(e.histories, machine...)
	report.Notes = append(report.Notes, e.notes...)
	if onlyGPUs := !slices.ContainsFunc(e.sources, func(s Source) bool { return s.Kind != "nvidia-smi" }); onlyGPUs &&
		e.fullGPUReport && report.Verdict == diagnose.Inconclusive {
		report.Verdict = diagnose.Healthy
	}
	if e.anyGPUReport && !e.fullGPUReport {
		report.Notes = append(report.Notes, "The plain table of nvidia-smi shows neither throttling nor a licence. "+
			"Save the output of nvidia-smi -q while the server is slow.")
	}
	return Result{Report: report, Sources: append([]Source{}, e.sources...), histories: e.histories}
}
