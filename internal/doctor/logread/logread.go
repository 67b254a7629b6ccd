// Package logread turns other servers' logs into timing values.
//
// People save and paste logs in every way, so nothing here relies on lines.
// The input is decoded (decode.go) and stripped of its wrappers (unwrap.go),
// and the text is then searched for known phrases (pattern.go, scan.go). Each
// server has a file that lists its phrases and what they mean. Whatever is not
// a known phrase, such as prose or another service's output, is never looked at.
//
// Memory is bounded whatever the size of the input: see sample.
package logread

import (
	"errors"
	"fmt"
	"io"

	"github.com/evenpace/evenpace/internal/host"
	"github.com/evenpace/evenpace/internal/observe/timing"
)

// The ways in which an input can be of no use.
var (
	ErrEmpty   = errors.New("it is empty")
	ErrBinary  = errors.New("it is not text")
	ErrUnknown = errors.New("no line in it is from Ollama, llama-server, llama-cpp-python, Jan, llama-swap, " +
		"vLLM, nvidia-smi or evenpace profile")
)

// Log is what one input holds.
type Log struct {
	Histories []timing.History // one for each server in it
	GPUs      []host.GPU       // from reports of nvidia-smi
	Devices   []host.GPU       // cards that a server names, of which only the name is known
	CutShort  bool             // the input is an archive whose end is missing
}

// Read reads a log to its end.
func Read(r io.Reader) (Log, error) {
	in, err := decode(r)
	if err != nil {
		return Log{}, err
	}
	defer in.close()

	var (
		servers  = newSessions()
		text     = newScanner(servers.dispatch)
		smi      smiReports
		profiles profileRun
		log      Log
	)
	err = unwrap(in, func(l line) {
		if !profiles.take(l) {
			smi.take(l)
			text.add(l)
		}
	})
	log.CutShort = errors.Is(err, io.ErrUnexpectedEOF)
	if err != nil && !log.CutShort {
		return Log{}, err
	}
	text.flush(true)

	log.Histories, log.Devices = servers.finish()
	log.GPUs = smi.gpus()
	profiled, err := profiles.histories()
	if err != nil {
		return Log{}, fmt.Errorf("reading it as a profile: %w", err)
	}
	log.Histories = append(log.Histories, profiled...)
	if len(log.Histories) == 0 && len(log.GPUs) == 0 {
		return Log{}, ErrUnknown
	}
	return log, nil
}
