package main

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/evenpace/evenpace/internal/observe/diagnose"
	"github.com/evenpace/evenpace/internal/observe/ledger"
	"github.com/evenpace/evenpace/internal/observe/timing"
	"github.com/evenpace/evenpace/internal/testkit/testclient"
	"github.com/evenpace/evenpace/internal/testkit/testprocess"
)

const (
	clients       = 6
	shownFailures = 20
	// unknownSeed stands for the changing model's weights while they are being replaced.
	unknownSeed = -1
)

// fault is done beside the users' requests, one at a time.
type fault func(context.Context) error

type soak struct {
	options
	server *testprocess.Server
	files  map[string]string // of the models
	users  []*user
	up     sync.RWMutex // locked while the server is down

	// These belong to whatever applies the faults and checks the samples.
	disrupter                                   *user
	disrupted, outlasted, enginesKilled         int
	disruptionCounts                            map[string]int
	checkedSamples, checkedTokens, wrongSamples int
	worstLogprob                                float64

	mu                sync.Mutex
	serverKilled      time.Time
	changingSeed      int
	samples           map[weights][]sample
	endings, features map[string]int
	failures          []error
}

func newSoak(o options, server *testprocess.Server) *soak {
	s := &soak{
		options: o, server: server, disrupter: newUser(o.seed, clients), changingSeed: models[changingModel].Seed,
		files: map[string]string{}, samples: map[weights][]sample{},
		disruptionCounts: map[string]int{}, endings: map[string]int{}, features: map[string]int{},
	}
	for i := range clients {
		s.users = append(s.users, newUser(o.seed, i))
	}
	return s
}

// check prints a verdict.
func (s *soak) check(ok bool, format string, args ...any) {
	verdict := "ok  "
	if !ok {
		verdict = "FAIL"
		s.failures = append(s.failures, fmt.Errorf(format, args...))
	}
	fmt.Println(verdict, fmt.Sprintf(format, args...))
}

// fail keeps the first few failures of single requests.
func (s *soak) fail(err error) {
	if len(s.failures) < shownFailures {
		s.failures = append(s.failures, err)
	}
}

// tenths sends the mix in ten parts, with disruptions throughout. The faults that
// may hit the server or the main model come early, since each makes a process
// young again: the last server serves eight tenths, and the main model's last
// engine at least five.
func (s *soak) tenths(ctx context.Context) error {
	early := map[int][]fault{
		2: {s.killBusyEngine, s.killServer},
		3: {s.killBusyEngine, s.killBusyEngine},
		4: {s.killBusyEngine, s.killBusyEngine},
		5: {s.killBusyEngine},
	}
	modelsOnDisk, _ := diskUse(s.server.Home)
	var measured []resources
	speeds := map[int]*speed{1: {}, 10: {}}
	size := (s.requests + 9) / 10
	fmt.Print("| Tenth | Requests a second | Memory, MB | Goroutines | Open files | Ledger, MB | Other files, MB |\n|---|---|---|---|---|---|---|\n")
	for tenth := 1; tenth <= 10; tenth++ {
		busy, err := s.tenth(ctx, size, early[tenth], speeds[tenth])
		if err != nil {
			return err
		}
		r, err := s.resources(ctx)
		if err != nil {
			return err
		}
		r.disk -= modelsOnDisk
		measured = append(measured, r)
		fmt.Printf("| %d | %.0f | %.1f | %.0f | %.0f | %.1f | %.1f |\n", tenth, float64(size)/busy.Seconds(), r.memory/1e6, r.goroutines, r.files, r.ledger/1e6, r.disk/1e6)
		if err := s.checkSamples(ctx); err != nil {
			return err
		}
	}
	fmt.Println()
	s.checkAnswers()
	s.checkFlat(measured)
	s.checkSpeed(speeds[1], speeds[10])
	return s.checkEngines()
}

// tenth sends n requests, and returns the time that they took. With a speed to
// fill in, it sends them in rounds, and measures after each.
func (s *soak) tenth(ctx context.Context, n int, faults []fault, into *speed) (busy time.Duration, err error) {
	rounds := 1
	if into != nil {
		rounds = min(max(1, n/100), speedRounds)
	}
	// share divides a total among the rounds.
	share := func(total, round int) int { return total*(round+1)/rounds - total*round/rounds }
	for round := range rounds {
		for range share(max(1, n/s.disruptEvery), round) {
			faults = append(faults, s.disrupt)
		}
		began := time.Now()
		if err := s.mix(ctx, share(n, round), faults); err != nil {
			return busy, err
		}
		busy += time.Since(began)
		faults = nil
		if into == nil {
			continue
		}
		if err := s.measure(ctx, into); err != nil {
			return busy, fmt.Errorf("measuring speed: %w", err)
		}
	}
	return busy, nil
}

func (s *soak) checkAnswers() {
	s.check(s.endings["lost"] == 0, "no request was lost: %v", s.endings)
	all := 0
	for _, n := range s.features {
		all += n
	}
	s.check(s.features["none"] < all/2, "most had tools, thinking or a format: %v", s.features)
	s.check(s.wrongSamples == 0 && s.checkedSamples > 0, "%d of %d sampled answers, of %d tokens in all, differ from a cold engine's; near ties were at most %.3f apart",
		s.wrongSamples, s.checkedSamples, s.checkedTokens, s.worstLogprob)
}

// checkEngines sees that the disruptions had their effect, and looks for failures
// that we did not cause. The server hides those from its clients.
func (s *soak) checkEngines() error {
	history, err := ledger.Read(s.server.Home, s.requests)
	var unprovoked []string
	loads := map[timing.Reason]int{}
	for _, e := range history.Events {
		switch {
		case e.Kind == timing.Loaded:
			loads[e.Reason]++
		case e.Kind != timing.Stopped && !strings.Contains(e.Detail, "signal: killed"):
			unprovoked = append(unprovoked, fmt.Sprintf("%s %s %s: %s", e.At.Format(time.TimeOnly), e.Model, e.Kind, e.Detail))
		}
	}
	// One can fall together with a user's keep_alive 0, and the server's kill loses the last events.
	growths := s.disruptionCounts["growth for a prompt"] + s.disruptionCounts["growth for the answer"]
	s.check(loads[timing.Grown] > growths/2 && loads[timing.Crash] > s.enginesKilled/2 && loads[timing.Requested] > 0,
		"disruptions: %v, of which the long answer outlasted %d of %d; engines killed: %d; loads by reason: %v",
		s.disruptionCounts, s.outlasted, s.disrupted, s.enginesKilled, loads)
	s.check(len(unprovoked) == 0, "engines that failed by themselves: %d %q", len(unprovoked), unprovoked)
	return err
}

// mix has the users send n requests, with the faults spread among them.
func (s *soak) mix(ctx context.Context, n int, faults []fault) error {
	due := make(chan struct{}, len(faults))
	var taken atomic.Int64
	var running sync.WaitGroup
	for _, u := range s.users {
		running.Go(func() {
			for i := int(taken.Add(1)); i <= n && ctx.Err() == nil; i = int(taken.Add(1)) {
				for f := range faults {
					if i == 1+f*n/len(faults) {
						due <- struct{}{}
					}
				}
				s.sendNext(ctx, u)
			}
		})
	}
	var err error
	for _, apply := range faults {
		select {
		case <-due:
			err = errors.Join(err, apply(ctx))
		case <-ctx.Done():
		}
	}
	running.Wait()
	return errors.Join(err, ctx.Err())
}

func (s *soak) sendNext(ctx context.Context, u *user) {
	began := time.Now()
	s.up.RLock()
	url := s.server.URL
	s.up.RUnlock()
	c := u.next()
	before := s.weightsOf(c.Model)
	r := c.send(ctx, url)
	u.addAnswer(r)
	if u.chance(s.sampledPercent) && before.seed != unknownSeed && before == s.weightsOf(c.Model) {
		s.keepSample(before, c, r)
	}
	if r.Answered() && (r.ID == "" || u.chance(2)) {
		_, r.Err = s.explain(ctx, r)
	}
	s.count(ctx, c, r, began)
}

// count notes how a request ended. Even a clear error counts as lost, unless it
// was asked for.
func (s *soak) count(ctx context.Context, c call, r testclient.Reply, began time.Time) {
	s.mu.Lock()
	defer s.mu.Unlock()
	var ending string
	switch {
	case c.wantStatus != 0 && r.Status == c.wantStatus && r.Refusal != "":
		ending = "bad request refused"
	case c.wantStatus == 0 && r.Answered():
		ending = "answered"
	case c.leaveAfter > 0 && errors.Is(r.Err, context.DeadlineExceeded):
		ending = "client left"
	case ctx.Err() != nil: // the soak was interrupted
		return
	case r.Err != nil && s.serverKilled.After(began):
		ending = "cut by the server's kill"
	default:
		ending = "lost"
		s.fail(fmt.Errorf("%s %v: %v", r.Sent.Format(time.TimeOnly), c, r))
	}
	s.endings[ending]++
	s.features[c.feature()]++
}

// keepSample keeps an answer of words for checkSamples. A tool call is known in advance.
func (s *soak) keepSample(w weights, c call, r testclient.Reply) {
	if !r.Answered() || c.Limit == 0 || c.Model == callerModel {
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.samples[w] = append(s.samples[w], sample{c, r})
}

// weightsOf returns what a name stands for now.
func (s *soak) weightsOf(model string) weights {
	if model != changingModel {
		return weights{model, models[model].Seed}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	return weights{model, s.changingSeed}
}

func (s *soak) setChangingSeed(seed int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.changingSeed = seed
}

func (s *soak) explain(ctx context.Context, r testclient.Reply) (e diagnose.Explanation, err error) {
	err = s.server.Get(ctx, "/evenpace/v1/requests/"+r.ID, &e)
	return e, err
}
