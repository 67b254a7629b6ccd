package main

import (
	"context"
	"fmt"
	"io/fs"
	"path/filepath"
	"slices"
	"strings"

	"github.com/prometheus/common/expfmt"
	"github.com/prometheus/common/model"
	"github.com/shirou/gopsutil/v4/process"

	"github.com/evenpace/evenpace/internal/observe/ledger"
	"github.com/evenpace/evenpace/internal/testkit/testclient"
	"github.com/evenpace/evenpace/internal/testkit/testprocess"
)

// What may differ between two moments of rest without being a leak: the
// collector's timing, and idle connections to the engines.
const (
	memorySlack  = 8e6
	countSlack   = 16
	diskSlack    = 2e6
	ledgerPerRow = 500 // bytes; it grows until its own limit, which its tests check
)

type resources struct{ memory, goroutines, files, ledger, disk float64 }

// rest waits until the server has no work and holds no tokens for any.
func (s *soak) rest(ctx context.Context) error {
	return s.server.Await(ctx, func(ctx context.Context) error {
		status, err := s.server.Status(ctx)
		for _, m := range status.Models {
			if m.Running+m.Waiting+m.KVUsed > 0 {
				return fmt.Errorf("with no client, %s has %d running, %d waiting and %d tokens in use", m.Name, m.Running, m.Waiting, m.KVUsed)
			}
		}
		return err
	})
}

func (s *soak) resources(ctx context.Context) (r resources, err error) {
	testclient.HTTP.CloseIdleConnections()
	if err := s.rest(ctx); err != nil {
		return r, err
	}
	response, err := testclient.HTTP.Get(s.server.URL + "/metrics")
	if err != nil {
		return r, err
	}
	defer response.Body.Close()
	parser := expfmt.NewTextParser(model.UTF8Validation)
	families, err := parser.TextToMetricFamilies(response.Body)
	if err != nil {
		return r, err
	}
	for name, figure := range map[string]*float64{"process_resident_memory_bytes": &r.memory, "go_goroutines": &r.goroutines, "process_open_fds": &r.files} {
		if len(families[name].GetMetric()) == 0 {
			return r, fmt.Errorf("/metrics lacks %s", name)
		}
		*figure = families[name].GetMetric()[0].GetGauge().GetValue()
	}
	r.disk, r.ledger = diskUse(s.server.Home)
	return r, nil
}

func diskUse(home string) (other, inLedger float64) {
	_ = filepath.Walk(home, func(path string, info fs.FileInfo, err error) error {
		switch {
		case err != nil || !info.Mode().IsRegular(): // files come and go
		case strings.HasPrefix(path, ledger.Path(home)):
			inLedger += float64(info.Size())
		default:
			other += float64(info.Size())
		}
		return nil
	})
	return other, inLedger
}

// checkFlat compares the last three tenths with the first three of the same process.
func (s *soak) checkFlat(samples []resources) {
	flat := func(what string, slack, unit float64, figure func(resources) float64) {
		var figures []float64
		for _, r := range samples {
			figures = append(figures, figure(r))
		}
		early, late := testprocess.Median(figures[2:5]), testprocess.Median(figures[7:])
		s.check(late <= early+slack, "%s: %.0f in tenths 3 to 5, %.0f in tenths 8 to 10", what, early/unit, late/unit)
	}
	flat("MB of memory", memorySlack, 1e6, func(r resources) float64 { return r.memory })
	flat("goroutines", countSlack, 1, func(r resources) float64 { return r.goroutines })
	flat("open files", countSlack, 1, func(r resources) float64 { return r.files })
	var most float64
	for _, r := range samples {
		most = max(most, r.disk)
	}
	s.check(most <= cacheLimit+diskSlack, "files beside the ledger: at most %.1f MB, with the cache limited to %.1f", most/1e6, cacheLimit/1e6)
	size := samples[len(samples)-1].ledger
	s.check(size <= ledgerPerRow*float64(s.requests)+diskSlack, "ledger: %.1f MB", size/1e6)
}

// alive does not count a process that has ended and that nobody has reaped.
func alive(pid int) bool {
	p, err := process.NewProcess(int32(pid))
	if err != nil {
		return false
	}
	states, err := p.Status()
	return err == nil && !slices.Contains(states, process.Zombie)
}
