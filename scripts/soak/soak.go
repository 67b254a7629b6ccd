package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/evenpace/evenpace/internal/observe/diagnose"
	"github.com/evenpace/evenpace/internal/observe/ledger"
	"github.com/evenpace/evenpace/internal/observe/timing"
	"github.com/evenpace/evenpace/internal/testkit/testprocess"
)

const (
	clients       = 4
	roundSize     = 100 // requests between two measurements of speed
	shownFailures = 20
	// A request that starts this soon after an engine was killed may still meet it.
	killShadow = time.Second
)

type soak struct {
	options
	server *testprocess.Server
	files  map[string]string // of the models
	users  []*user
	up     sync.RWMutex // locked while the server is down

	mu                         sync.Mutex
	engineKilled, serverKilled time.Time
	endings                    map[string]int
	failures                   []error
}

func newSoak(o options, server *testprocess.Server) *soak {
	s := &soak{options: o, server: server, files: map[string]string{}, endings: map[string]int{}}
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

// tenths sends the mix in ten parts. The faults come early, since each makes a
// process young again: the last server serves eight tenths, and the main
// model's last engine at least five.
func (s *soak) tenths(ctx context.Context) error {
	faults := map[int][]func(context.Context) error{
		2: {s.killEngine, s.killServer},
		3: {s.killEngine, s.killEngine},
		4: {s.killEngine, s.killEngine},
		5: {s.killEngine},
	}
	modelsOnDisk, _ := diskUse(s.server.Home)
	var samples []resources
	speeds := map[int]*speed{1: {}, 10: {}}
	fmt.Print("| Tenth | Requests a second | Memory, MB | Goroutines | Open files | Ledger, MB | Other files, MB |\n|---|---|---|---|---|---|---|\n")
	for tenth := 1; tenth <= 10; tenth++ {
		size := (s.requests + 9) / 10
		var busy time.Duration
		for left := size; left > 0; {
			n := left
			if speeds[tenth] != nil {
				n = min(left, roundSize)
			}
			began := time.Now()
			if err := s.mix(ctx, n, faults[tenth]); err != nil {
				return err
			}
			busy = busy + time.Since(began)
			left = left - n
			if speeds[tenth] != nil {
				if err := s.measure(ctx, speeds[tenth]); err != nil {
					return fmt.Errorf("measuring speed: %w", err)
				}
			}
		}
		r, err := s.resources(ctx)
		if err != nil {
			return err
		}
		r.disk -= modelsOnDisk
		samples = append(samples, r)
		fmt.Printf("| %d | %.0f | %.1f | %.0f | %.0f | %.1f | %.1f |\n", tenth, float64(size)/busy.Seconds(), r.memory/1e6, r.goroutines, r.files, r.ledger/1e6, r.disk/1e6)
	}
	fmt.Println()
	s.check(s.endings["broken"] == 0, "every request ended in an answer or a clear error: %v", s.endings)
	s.checkFlat(samples)
	s.checkSpeed(speeds[1], speeds[10])
	return s.checkEngines()
}

// checkEngines looks for failures that we did not cause. The server hides them from its clients.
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
	s.check(len(unprovoked) == 0, "engines that failed by themselves: %d %q; loads by reason: %v", len(unprovoked), unprovoked, loads)
	return err
}

// mix has the users send n requests, with the faults spread among them.
func (s *soak) mix(ctx context.Context, n int, faults []func(context.Context) error) error {
	due := make(chan struct{}, len(faults))
	var taken atomic.Int64
	var running sync.WaitGroup
	for _, u := range s.users {
		running.Go(func() {
			for i := int(taken.Add(1)); i <= n && ctx.Err() == nil; i = int(taken.Add(1)) {
				for f := range faults {
					if i == max(1, (f+1)*n/(len(faults)+1)) {
						due <- struct{}{}
					}
				}
				s.sendNext(ctx, u)
			}
		})
	}
	var err error
	for _, fault := range faults {
		select {
		case <-due:
			err = errors.Join(err, fault(ctx))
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
	r := c.send(ctx, url)
	u.heard(r.text)
	if r.answered() && (r.id == "" || u.chance(5)) {
		_, r.err = s.explain(ctx, r)
	}

	s.mu.Lock()
	defer s.mu.Unlock()
	var ending string
	switch {
	case c.wantStatus != 0 && r.status == c.wantStatus && r.refusal != "":
		ending = "bad request refused"
	case c.wantStatus == 0 && r.answered():
		ending = "answered"
	case c.leaveAfter > 0 && errors.Is(r.err, context.DeadlineExceeded):
		ending = "client left"
	case r.err != nil && s.serverKilled.After(began):
		ending = "cut by the server's kill"
	case r.refusal != "" && s.engineKilled.After(began.Add(-killShadow)):
		ending = "clear error at an engine's kill"
	default:
		ending = "broken"
		if len(s.failures) < shownFailures {
			s.failures = append(s.failures, fmt.Errorf("%s %s %s: %v", began.Format(time.TimeOnly), c.route.path, c.body["model"], r))
		}
	}
	s.endings[ending]++
}

func (s *soak) explain(ctx context.Context, r reply) (e diagnose.Explanation, err error) {
	err = s.server.Get(ctx, "/evenpace/v1/requests/"+r.id, &e)
	return e, err
}

// killEngine waits for an engine that is at work, and kills it.
func (s *soak) killEngine(ctx context.Context) error {
	for patience := time.Now().Add(5 * time.Second); ; {
		status, err := s.server.Status(ctx)
		if err != nil {
			return err
		}
		killed := false
		for _, m := range status.Models {
			// On a fast machine the mix may have ended; then an idle one will do.
			if m.PID != 0 && (m.Running > 0 || time.Now().After(patience)) {
				s.mu.Lock()
				s.engineKilled = time.Now()
				s.mu.Unlock()
				if engine, err := os.FindProcess(m.PID); err == nil && engine.Kill() == nil {
					killed = true
					break
				}
			}
		}
		if killed {
			return nil
		}
		if time.Since(patience) > time.Minute {
			return errors.New("there is no engine to kill")
		}
		time.Sleep(5 * time.Millisecond)
	}
}

func (s *soak) killServer(ctx context.Context) error {
	s.up.Lock()
	defer s.up.Unlock()
	return s.endServer(ctx, func() error {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.server.Kill()
		s.serverKilled = time.Now()
		return nil
	})
}

// endServer ends the server, sees that its engines end too, and starts it again.
func (s *soak) endServer(ctx context.Context, end func() error) error {
	status, err := s.server.Status(ctx)
	if err != nil {
		return err
	}
	if err := errors.Join(end(), s.server.Start(ctx)); err != nil {
		return err
	}
	return testprocess.Await(ctx, s.server.Process, func(context.Context) error {
		for _, m := range status.Models {
			if m.PID != 0 && alive(m.PID) {
				return fmt.Errorf("the engine of %s, process %d, outlived the server", m.Name, m.PID)
			}
		}
		return nil
	})
}
