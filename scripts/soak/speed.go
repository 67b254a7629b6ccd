package main

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/evenpace/evenpace/internal/testkit/testclient"
	"github.com/evenpace/evenpace/internal/testkit/testmodel"
	"github.com/evenpace/evenpace/internal/testkit/testprocess"
)

const (
	timedTokens  = 48
	slowestRatio = 1.05
	speedRounds  = 20 // at most, in the first tenth and in the last
)

var (
	depths = [...]int{64, 1024}
	// In each round. A quick request scatters by a fifth, so it takes hundreds to show 5%.
	timedPairs = [len(depths)]int{30, 10}
)

// speed holds the seconds that one fixed request took at each depth: on our
// server, and right after on the probe. The probe is a bare llama-server,
// started afresh each round, so only the machine can change its speed.
type speed struct{ ours, probe [len(depths)][]float64 }

func (s *soak) measure(ctx context.Context, into *speed) error {
	probe, err := startBare(ctx, s.server.Engine, s.files[mainModel])
	if err != nil {
		return err
	}
	defer probe.Close()
	if err := s.rest(ctx); err != nil {
		return err
	}
	for d, depth := range depths {
		fixed := generation(testclient.Completions, mainModel, []string{testmodel.Words(depth, depth)}, timedTokens, true)
		timed := func(url string) (float64, error) {
			began := time.Now()
			if r := fixed.send(ctx, url); !r.Answered() {
				return 0, fmt.Errorf("%s: %v", url, r)
			}
			return time.Since(began).Seconds(), nil
		}
		// The first time reads the prompt, and is not counted.
		_, ourErr := timed(s.server.URL)
		_, bareErr := timed(probe.URL)
		err := errors.Join(ourErr, bareErr)
		for pair := 0; pair < timedPairs[d] && err == nil; pair++ {
			ours, ourErr := timed(s.server.URL)
			bare, bareErr := timed(probe.URL)
			into.ours[d] = append(into.ours[d], ours)
			into.probe[d] = append(into.probe[d], bare)
			err = errors.Join(ourErr, bareErr)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// againstProbe is the median of our time over the probe's, pair by pair.
func (s *speed) againstProbe(d int) float64 {
	var ratios []float64
	for i, ours := range s.ours[d] {
		ratios = append(ratios, ours/s.probe[d][i])
	}
	return testprocess.Median(ratios)
}

func (s *soak) checkSpeed(first, last *speed) {
	for d, depth := range depths {
		ratio := last.againstProbe(d) / first.againstProbe(d)
		figures := fmt.Sprintf("%d tokens at depth %d: %.1f ms in the first tenth and %.1f in the last; the probe %.1f and %.1f; against it, %+.1f%% (%d pairs each)",
			timedTokens, depth, 1e3*testprocess.Median(first.ours[d]), 1e3*testprocess.Median(last.ours[d]),
			1e3*testprocess.Median(first.probe[d]), 1e3*testprocess.Median(last.probe[d]), 100*(ratio-1), len(last.ours[d]))
		if s.short {
			fmt.Println("-   ", figures, "(not judged)")
		} else {
			s.check(ratio <= slowestRatio, "%s", figures)
		}
	}
}
