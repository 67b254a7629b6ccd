//go:build unix

package main

import (
	"context"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/evenpace/evenpace/internal/observe/diagnose"
	"github.com/evenpace/evenpace/internal/testkit/testmodel"
	"github.com/evenpace/evenpace/internal/testkit/testprocess"
)

const slowTarget = "replaced within 20 requests of reaching 2x; none lost; speed back within 10%"

// slowed is the row of an engine that becomes twice as slow over some requests.
// A request that fails is the row's error, so a result means that none was lost.
func slowed(over int) func(context.Context, *bench, *server) (string, bool, error) {
	return func(ctx context.Context, b *bench, s *server) (string, bool, error) {
		normal, err := s.warmUp(ctx)
		if err != nil {
			return "", false, err
		}
		engine, before, err := s.engine(ctx)
		if err != nil {
			return "", false, err
		}
		brake := newBrake(ctx, engine)
		defer brake.release()
		var times []float64
		for now := before; now.Starts == before.Starts; {
			if len(times) == over+100 {
				return fmt.Sprintf("not replaced 100 requests after reaching 2x; findings: %s", codes(now.findings)), false, nil
			}
			brake.set(min(2, 1+float64(len(times)+1)/float64(over+1)))
			perToken, err := s.ask(ctx, len(times))
			if err != nil {
				return "", false, fmt.Errorf("a request was lost: %w", err)
			}
			times = append(times, perToken)
			now, err = s.state(ctx)
			if err != nil {
				return "", false, err
			}
		}
		brake.release()
		if now, err := s.state(ctx); err != nil || now.found(diagnose.CPUContention) {
			return "the machine is not quiet: the slowdown was put down to other programs", false, err
		}
		speed, err := b.againstControl(ctx, s, fmt.Sprint("control-", over))
		if err != nil {
			return "", false, err
		}
		after, err := s.state(ctx)
		late := len(times) - over
		restarts := after.Starts - before.Starts
		// Far below 2x, it was replaced for something else than our fault.
		measured := testprocess.Median(times[max(0, len(times)-9):]) / normal
		when := fmt.Sprintf("after %d requests", late)
		if late < 0 {
			when = fmt.Sprintf("%d requests before 2x", -late)
		}
		return fmt.Sprintf("replaced %s, at a measured %.1fx; none lost; then %.2f of an untouched server's speed; restarts: %d",
			when, measured, speed, restarts), late <= 20 && measured >= 1.25 && speed >= 0.9 && restarts == 1, err
	}
}

// againstControl is a server's speed over that of a fresh one. They take turns,
// so that the machine's own ups and downs touch both alike.
func (b *bench) againstControl(ctx context.Context, s *server, name string) (float64, error) {
	control, err := b.start(ctx, name)
	if err != nil {
		return 0, err
	}
	defer control.Close()
	ratios := make([]float64, 100)
	for i := range ratios {
		ours, err := s.ask(ctx, i)
		if err != nil {
			return 0, fmt.Errorf("a request was lost: %w", err)
		}
		theirs, err := control.ask(ctx, i)
		if err != nil {
			return 0, err
		}
		ratios[i] = theirs / ours
	}
	return testprocess.Median(ratios), nil
}

// interrupted is the row of an engine that gets a signal in the middle of an answer.
func interrupted(signal syscall.Signal, longestPause time.Duration) func(context.Context, *bench, *server) (string, bool, error) {
	return func(ctx context.Context, _ *bench, s *server) (string, bool, error) {
		const tokens, signalAt = 400, 40
		prompt := testmodel.Words(1, 200)
		undisturbed, err := s.chat(ctx, prompt, tokens, nil)
		if err != nil {
			return "", false, err
		}
		engine, before, err := s.engine(ctx)
		if err != nil {
			return "", false, err
		}
		answer, err := s.chat(ctx, prompt, tokens, func(chunks int) bool {
			return chunks != signalAt || engine.Signal(signal) == nil
		})
		if err != nil {
			return "", false, err
		}
		var pause time.Duration
		var pausedAt int
		for i := 1; i < len(answer.Arrivals); i++ {
			if gap := answer.Arrivals[i] - answer.Arrivals[i-1]; gap > pause {
				pause = gap
				pausedAt = i
			}
		}
		text := "the same text as without the fault"
		if answer.Content != undisturbed.Content {
			text = fmt.Sprintf("the first %d words as without the fault, the pause after %d", sameWords(answer.Content, undisturbed.Content), pausedAt)
		}
		after, err := s.state(ctx)
		restarts := after.Starts - before.Starts
		return fmt.Sprintf("all %d tokens, after a pause of %.1f s; %s; restarts: %d", tokens, pause.Seconds(), text, restarts),
			pause < longestPause && restarts == 1, err
	}
}

// sameWords counts the words that two texts begin with. Reading an answer again
// rounds otherwise than writing it did, so a continued one may part later.
func sameWords(a, b string) (n int) {
	for x, y := strings.Fields(a), strings.Fields(b); n < min(len(x), len(y)) && x[n] == y[n]; {
		n++
	}
	return n
}

// hogged allows two restarts: one to fewer threads, and one back.
func hogged(ctx context.Context, _ *bench, s *server) (string, bool, error) {
	const hogFor, calmFor = 45 * time.Second, 20 * time.Second
	normal, err := s.warmUp(ctx)
	if err != nil {
		return "", false, err
	}
	before, err := s.state(ctx)
	if err != nil {
		return "", false, err
	}
	now := before
	blamedEngine := false
	var namedAfter time.Duration
	byThreads := map[int][]float64{}
	serve := func(d time.Duration, hogging bool) error {
		began := time.Now()
		for i := 0; time.Since(began) < d; i++ {
			perToken, err := s.ask(ctx, i)
			if err != nil {
				return fmt.Errorf("a request was lost: %w", err)
			}
			now, err = s.state(ctx)
			if err != nil {
				return err
			}
			blamedEngine = blamedEngine || now.found(diagnose.ProgressiveSlowdown)
			if hogging && now.Threads > 0 {
				byThreads[now.Threads] = append(byThreads[now.Threads], perToken)
			}
			if hogging && namedAfter == 0 && now.found(diagnose.CPUContention) {
				namedAfter = time.Since(began)
			}
		}
		return nil
	}
	stop := hog(ctx, before.Threads)
	err = serve(hogFor, true)
	stop()
	if err == nil {
		err = serve(calmFor, false)
	}
	named := "never named"
	if namedAfter > 0 {
		named = fmt.Sprintf("named after %.1f s", namedAfter.Seconds())
	}
	var speeds []string
	for _, threads := range slices.Backward(slices.Sorted(maps.Keys(byThreads))) {
		speeds = append(speeds, fmt.Sprintf("%.2f on %d", normal/testprocess.Median(byThreads[threads]), threads))
	}
	restarts := now.Starts - before.Starts
	return fmt.Sprintf("%s; speed under it, by threads: %s; back on %d threads %.0f s after it; restarts: %d; findings left: %s",
			named, strings.Join(speeds, ", "), now.Threads, calmFor.Seconds(), restarts, codes(now.findings)),
		namedAfter > 0 && !blamedEngine && restarts <= 2 && now.Threads == before.Threads, err
}

// unharmed sends bursts of one to four requests. Most extend a long-lived
// conversation, as real ones do, and the rest are new.
func unharmed(ctx context.Context, b *bench, s *server) (string, bool, error) {
	before, err := s.state(ctx)
	if err != nil {
		return "", false, err
	}
	random := rand.New(rand.NewPCG(1, 1))
	depths := []int{10, 60, 200, 500, 1200}
	now := before
	var seen []diagnose.Finding
	var paces []float64
	for sent := 0; sent < b.requests; {
		var burst errgroup.Group
		for _, conversation := range random.Perm(len(depths))[:min([]int{1, 1, 1, 2, 3, 4}[random.IntN(6)], b.requests-sent)] {
			sent++
			prompt := testmodel.Words(conversation, depths[conversation]) + " " + testmodel.Words(sent, 8)
			if random.IntN(8) == 0 {
				prompt = testmodel.Words(sent, 20+random.IntN(200))
			}
			tokens := 12 + random.IntN(24)
			burst.Go(func() error {
				_, err := s.chat(ctx, prompt, tokens, nil)
				return err
			})
		}
		if err := burst.Wait(); err != nil {
			return "", false, fmt.Errorf("a request was lost: %w", err)
		}
		now, err = s.state(ctx)
		if err != nil {
			return "", false, err
		}
		seen = append(seen, now.findings...)
		if now.Pace > 0 {
			paces = append(paces, now.Pace)
		}
	}
	restarts := now.Starts - before.Starts
	drifted := state{findings: seen}.found(diagnose.ProgressiveSlowdown)
	// A server that never learned a normal would be quiet too.
	return fmt.Sprintf("%d requests; restarts: %d; findings at any time: %s; median pace %.2f of normal", b.requests, restarts, codes(seen), testprocess.Median(paces)),
		restarts == 0 && !drifted && len(paces) > 0, nil
}

func codes(findings []diagnose.Finding) string {
	var names []string
	for _, f := range findings {
		names = append(names, "`"+string(f.Code)+"`")
	}
	if len(names) == 0 {
		return "none"
	}
	slices.Sort(names)
	return strings.Join(slices.Compact(names), ", ")
}
