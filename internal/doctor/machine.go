package doctor

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/evenpace/evenpace/internal/doctor/logread"
	"github.com/evenpace/evenpace/internal/host"
	"github.com/evenpace/evenpace/internal/observe/diagnose"
	"github.com/evenpace/evenpace/internal/observe/ledger"
)

const (
	watchLoadFor   = 300 * time.Millisecond
	ledgerRequests = 10_000
	journalWait    = 30 * time.Second
)

// AddMachine examines this machine, the logs that Ollama and Jan keep on it,
// and the history in evenpace's home. What cannot be read becomes a note.
func (e *Examination) AddMachine(ctx context.Context, home string) {
	facts := host.Observe(ctx, watchLoadFor)
	e.machine = append(e.machine, diagnose.Machine(facts)...)
	e.sources = append(e.sources, Source{Name: "this machine", Kind: "machine", Detail: describeMachine(facts)})
	for _, gpu := range facts.GPUs {
		e.sawGPU(gpu)
	}

	if history, err := ledger.Read(home, ledgerRequests); err != nil {
		e.notes = append(e.notes, `evenpace's own history could not be read; "evenpace why" tells why.`)
	} else if len(history.Records)+len(history.Events) > 0 {
		e.histories = append(e.histories, history)
		e.sources = append(e.sources, Source{Name: "its own history", Kind: string(history.Server), Requests: len(history.Records)})
	}
	if userHome, err := os.UserHomeDir(); err == nil {
		for _, path := range usualLogs(runtime.GOOS, userHome, os.Getenv) {
			e.noteFailure(filepath.Base(path), e.AddFile(path))
		}
	}
	e.noteFailure("Ollama's journal", e.addJournal(ctx))

	if len(e.histories) == 0 {
		e.notes = append(e.notes, `No server's log was found. Pass one in: "docker logs ollama 2>&1 | evenpace doctor -". `+
			"If Ollama runs under systemd, reading its journal may need sudo.")
	}
}

// noteFailure leaves out the error's text, whose path may name the user.
func (e *Examination) noteFailure(name string, err error) {
	for _, nothingThere := range []error{nil, fs.ErrNotExist, exec.ErrNotFound, logread.ErrEmpty, logread.ErrUnknown} {
		if errors.Is(err, nothingThere) {
			return
		}
	}
	e.notes = append(e.notes, name+" could not be read. Name it on the command line to see why.")
}

func describeMachine(facts host.Facts) string {
	text := fmt.Sprintf("%.3g CPUs, %s of %s free", facts.CPU.Usable(),
		humanize.IBytes(uint64(facts.Memory.Available)), humanize.IBytes(uint64(facts.Memory.Total)))
	for _, gpu := range facts.GPUs {
		text += ", " + printable(gpu.Name)
	}
	return text
}

// usualLogs lists where Ollama's and Jan's applications write.
func usualLogs(goos, home string, getenv func(string) string) []string {
	logs := []string{filepath.Join(home, ".ollama", "logs", "server.log")}
	jan := []string{filepath.Join(home, "jan")}
	switch goos {
	case "darwin":
		if brew := getenv("HOMEBREW_PREFIX"); brew != "" {
			logs = append(logs, filepath.Join(brew, "var", "log", "ollama.log"))
		}
		jan = append(jan, filepath.Join(home, "Library", "Application Support", "Jan", "data"))
	case "windows":
		logs = append(logs, filepath.Join(getenv("LOCALAPPDATA"), "Ollama", "server.log"))
		jan = append(jan, filepath.Join(getenv("APPDATA"), "Jan", "data"))
	default:
		jan = append(jan, filepath.Join(home, ".local", "share", "Jan", "data"), filepath.Join(home, ".config", "Jan", "data"))
	}
	for _, folder := range jan {
		logs = append(logs, filepath.Join(folder, "logs", "app.log"), filepath.Join(folder, "logs", "cortex.log"))
	}
	return logs
}

// addJournal reads the last week of Ollama's service.
func (e *Examination) addJournal(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, journalWait)
	defer cancel()
	cmd := exec.CommandContext(ctx, "journalctl", "-u", "ollama", "--since", "-7d", "--no-pager")
	out, err := cmd.StdoutPipe()
	if err == nil {
		err = cmd.Start()
	}
	if err != nil {
		return err
	}
	err = e.Add("journalctl -u ollama --since -7d", out)
	_, _ = io.Copy(io.Discard, out)
	_ = cmd.Wait() // what it printed counts, however it ended
	return err
}
