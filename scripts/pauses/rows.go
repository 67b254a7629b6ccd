package main

import (
	"context"
	"fmt"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/evenpace/evenpace/internal/infer"
	"github.com/evenpace/evenpace/internal/testkit/testclient"
	"github.com/evenpace/evenpace/internal/testkit/testmodel"
	"github.com/evenpace/evenpace/internal/testkit/testprocess"
)

const (
	shortRequests = 30
	shortInterval = 700 * time.Millisecond

	smallWindow  = 2048
	growthRounds = 3
	// noise allows for two timings of the same work. A second engine start would not fit in it.
	noise = 1.25
)

func shortRequest(i int) testclient.Request {
	return testclient.Request{Dialect: testclient.Chat, Model: modelName, Turns: []string{testmodel.Words(1000+i, 12)}}
}

// shortBesideLong judges the slowest of the short requests.
func shortBesideLong(ctx context.Context, s *testprocess.Server) (string, bool, error) {
	var alone, beside []time.Duration
	for i := range shortRequests {
		took, err := firstToken(ctx, s, shortRequest(i)) // the first loads the model, which the median ignores
		if err != nil {
			return "", false, err
		}
		alone = append(alone, took)
	}

	long := newStreams(ctx, s)
	defer long.close()
	for i := range 6 {
		long.start(agentRequest(i, testmodel.Words(i, 500)))
	}
	if err := long.awaitMore(1); err != nil {
		return "", false, err
	}
	for tick := time.Tick(shortInterval); len(beside) < shortRequests; <-tick {
		took, err := firstToken(ctx, s, shortRequest(shortRequests+len(beside)))
		if err != nil {
			return "", false, err
		}
		beside = append(beside, took)
	}
	if err := long.await(func() bool { return true }); err != nil {
		return "", false, err
	}
	long.close()

	var lengths []int
	for _, one := range long.all {
		lengths = append(lengths, len(one.reply.Arrivals))
	}
	limit := 3*testprocess.Median(alone) + sliceTime
	return fmt.Sprintf("alone %s; beside them %s at the median and %s at the slowest of %d, against %s; the six got %d to %d tokens",
		milliseconds(testprocess.Median(alone)), milliseconds(testprocess.Median(beside)), milliseconds(slices.Max(beside)), len(beside),
		milliseconds(limit), slices.Min(lengths), slices.Max(lengths)), slices.Max(beside) <= limit, nil
}

// growth compares the streams' longest gap with what a standby and resume of
// the same conversations takes: a save, one engine start, and a restore. It
// judges the medians of a few rounds.
func growth(byPrompt bool) func(context.Context, *testprocess.Server) (string, bool, error) {
	return func(ctx context.Context, s *testprocess.Server) (string, bool, error) {
		var gaps, later, resumes []time.Duration
		mostStarts := 0
		for round := range growthRounds {
			// New weights have no remembered window.
			spec := modelSpec
			spec.Seed = round
			if _, err := s.AddModel(modelName, spec); err != nil {
				return "", false, err
			}
			g, err := growOnce(ctx, s, byPrompt)
			if err != nil {
				return "", false, err
			}
			gaps = append(gaps, g.gap)
			later = append(later, g.later)
			resumes = append(resumes, g.resume)
			mostStarts = max(mostStarts, g.starts)
		}
		gap, resume := testprocess.Median(gaps), testprocess.Median(resumes)
		ratio := gap.Seconds() / resume.Seconds()
		return fmt.Sprintf("engine starts: %d; longest gap across it %s; a standby and resume %s; %.2f times as long, with %.2f allowed for noise; longest gap from then on %s",
			mostStarts, milliseconds(gap), milliseconds(resume), ratio, noise, milliseconds(testprocess.Median(later))), mostStarts == 1 && ratio <= noise, nil
	}
}

type growthRound struct {
	gap, resume time.Duration
	later       time.Duration // the longest gap after the restart too, when a new prompt is read in slices
	starts      int
}

func growOnce(ctx context.Context, s *testprocess.Server, byPrompt bool) (g growthRound, err error) {
	long := newStreams(ctx, s)
	defer long.close()
	sizes := []int{200, 200, 200}
	if !byPrompt {
		// The KV pool has no room for a third beside one that fills a window, and
		// their taking turns would be mistaken for the cost of growth.
		sizes = []int{smallWindow / 2, 200}
	}
	for i, size := range sizes {
		request := agentRequest(i, testmodel.Words(i, size))
		if i == 1 {
			request.Think = false
			request.Format = true
		}
		long.start(request)
	}
	if err := long.awaitMore(20); err != nil {
		return g, err
	}
	before, err := readyModel(ctx, s)
	if err != nil {
		return g, err
	}
	if before.Window != smallWindow {
		return g, fmt.Errorf("the window is %d already, so there is no growth to time", before.Window)
	}
	from := time.Now()

	if byPrompt {
		if _, err := firstToken(ctx, s, agentRequest(3, testmodel.Words(3, before.Window+20))); err != nil {
			return g, err
		}
	}
	var after infer.ModelStatus
	err = long.await(func() bool {
		after, _ = readyModel(ctx, s) // there is none while the engine starts
		return after.Window > before.Window
	})
	if err == nil {
		err = long.awaitMore(20)
	}
	if err == nil {
		after, err = readyModel(ctx, s)
	}
	if err != nil {
		return g, err
	}
	long.close()
	g.gap = long.longestGap(from, after.Since)
	g.later = long.longestGap(after.Since, time.Now())
	g.starts = after.Starts - before.Starts
	g.resume, err = standbyAndResume(ctx, s, long)
	return g, err
}

// standbyAndResume times an unload, and the slowest first token of conversations
// as long as the streams' are now.
func standbyAndResume(ctx context.Context, s *testprocess.Server, long *streams) (time.Duration, error) {
	askAll := func(ending string) (time.Duration, error) {
		times := make([]time.Duration, len(long.all))
		var asking errgroup.Group
		for i, one := range long.all {
			request := one.request
			request.Turns = []string{request.Turns[0] + " " + testmodel.Words(100+i, len(one.reply.Arrivals)) + ending}
			asking.Go(func() (err error) {
				times[i], err = firstToken(ctx, s, request)
				return err
			})
		}
		err := asking.Wait()
		return slices.Max(times), err
	}
	if _, err := askAll(""); err != nil {
		return 0, err
	}
	began := time.Now()
	if err := s.Unload(ctx, modelName); err != nil {
		return 0, err
	}
	unload := time.Since(began)
	resume, err := askAll(" bab")
	return unload + resume, err
}

// readyModel returns the status of the engine that is running.
func readyModel(ctx context.Context, s *testprocess.Server) (infer.ModelStatus, error) {
	status, err := s.Status(ctx)
	if err != nil {
		return infer.ModelStatus{}, err
	}
	for _, m := range status.Models {
		if m.State == infer.Ready {
			return m.ModelStatus, nil
		}
	}
	return infer.ModelStatus{}, fmt.Errorf("no model is ready: %+v", status.Models)
}
