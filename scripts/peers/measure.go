package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/evenpace/evenpace/internal/host"
	"github.com/evenpace/evenpace/internal/profile"
	"github.com/evenpace/evenpace/internal/profile/endpoint"
	"github.com/evenpace/evenpace/internal/profile/report"
	"github.com/evenpace/evenpace/internal/profile/results"
)

// experiment is one scenario on fresh servers, and the rows that it gives.
type experiment struct {
	name string
	setup
	scenario profile.Scenario
	forPeers profile.Scenario // less of it, where the rest tells nothing of a peer
	options  profile.Options
	// rounds is how often each server runs it. A peer that takes half a minute
	// for what the target allows a second needs no second round.
	rounds  map[kind]int
	once    bool // a second round would find every model used before
	openAI  bool // every server by the same API, where milliseconds count
	timeCPU bool
	rows    func(measured) []row
}

// measured is what an experiment found on each server that it ran on.
type measured map[kind]finding

type finding struct {
	report.Report
	starts int   // of evenpace's engines, after the first
	memory int64 // of the server's own process, at rest
}

// trial is an experiment under way on one server.
type trial struct {
	*server
	session  *profile.Session
	scenario profile.Scenario
	rounds   int
	file     results.File
	out      *os.File
	stopped  error
}

func (b *bench) file(e experiment, k kind, extension string) string {
	return filepath.Join(b.results, e.name+"."+strings.ToLower(string(k))+extension)
}

// measure takes the servers in turn, round by round and in alternating order,
// so that a busy period of the machine falls on all alike.
func (b *bench) measure(ctx context.Context, e experiment) (measured, error) {
	var trials []*trial
	var failures []error
	for _, k := range b.servers {
		t := &trial{rounds: cmp.Or(b.repeats, e.rounds[k]), scenario: e.scenario}
		if e.once {
			t.rounds = 1
		}
		if k != evenpace && e.forPeers.Name != "" {
			t.scenario = e.forPeers
		}
		if t.rounds == 0 {
			continue
		}
		defer t.close()
		if err := b.open(ctx, t, k, e); err != nil {
			failures = append(failures, fmt.Errorf("%s: %w", k, err))
			continue
		}
		trials = append(trials, t)
	}

	for round := range cmp.Or(b.repeats, slices.Max(slices.Collect(maps.Values(e.rounds)))) {
		for _, t := range trials {
			if round < t.rounds && t.stopped == nil {
				t.stopped = t.session.Run(ctx, t.scenario, 1)
				// An engine's threads spin on for a moment, at the next server's cost.
				_, err := t.awaitRest(ctx)
				t.stopped = cmp.Or(t.stopped, err)
			}
		}
		slices.Reverse(trials)
	}

	found := measured{}
	for _, t := range trials {
		var err error
		found[t.kind], err = t.finish(ctx)
		if err != nil {
			failures = append(failures, fmt.Errorf("%s: %w", t.kind, err))
		}
	}
	return found, errors.Join(failures...)
}

func (b *bench) open(ctx context.Context, t *trial, k kind, e experiment) (err error) {
	t.server, err = b.start(ctx, k, e)
	if err != nil {
		return err
	}
	t.out, err = os.Create(b.file(e, k, ".jsonl"))
	if err != nil {
		return err
	}
	config := endpoint.Config{URL: t.URL, Timeout: 5 * time.Minute}
	if e.openAI {
		config.URL += "/v1"
	}
	connected, err := endpoint.Connect(ctx, config)
	if err != nil {
		return err
	}
	options := e.options
	options.Model = modelName(0)
	options.Label = string(k)
	options.Seed = b.seed
	options.Restart = t.restart
	options.Emit = t.emit
	if e.timeCPU {
		options.AwaitRest = t.awaitRest
	}
	t.session, err = profile.Open(ctx, connected, options)
	if err != nil {
		return err
	}
	_, err = t.awaitRest(ctx)
	return err
}

func (t *trial) emit(event results.Event) error {
	t.file.Events = append(t.file.Events, event)
	if event.Kind == results.Finished && event.Elapsed > 3 {
		log.Printf("%s: %s took %.1f s", t.kind, event.Name, event.Elapsed)
	}
	return results.Write(t.out, event)
}

func (t *trial) finish(ctx context.Context) (f finding, err error) {
	if t.stopped == nil {
		var usage host.Usage
		usage, t.stopped = host.ProcessUsage(t.PID())
		f.memory = usage.RSS
	}
	if t.stopped == nil && t.kind == evenpace {
		f.starts, t.stopped = t.engineStarts(ctx)
		f.starts--
	}
	failure := t.session.Finish(t.stopped)
	f.Report, err = report.New(t.file)
	for _, note := range f.Notes {
		log.Printf("%s: %s", t.kind, note)
	}
	return f, errors.Join(failure, err)
}

func (t *trial) close() {
	t.out.Close()
	if t.server != nil {
		t.server.close()
	}
}
