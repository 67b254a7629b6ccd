package runner

import (
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/evenpace/evenpace/internal/host"
)

const (
	tick     = 250 * time.Millisecond
	quiet    = 3 * time.Second // silence after which the engine is pinged
	pingWait = 4 * time.Second
	// An engine that still answers or computes gets slack times what its work
	// should take, within these bounds. The upper one is for work never timed.
	slack       = 20
	minPatience = 30 * time.Second
	maxPatience = 10 * time.Minute
	// For this long after its start, a GPU's driver may be compiling kernels, and
	// an engine that computes gets half of it.
	warmUp = 10 * time.Minute
)

// silence measures how long the engine has had work and shown no progress.
type silence struct {
	mu           sync.Mutex
	expected     map[*time.Duration]bool // of each call under way
	length       time.Duration
	unresponsive bool // it is late, and did not answer when asked
}

// expect notes a call, until the function that it returns is called.
func (s *silence) expect(expected time.Duration) func() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.expected == nil {
		s.expected = map[*time.Duration]bool{}
	}
	s.expected[&expected] = true
	return func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		delete(s.expected, &expected)
		if len(s.expected) == 0 {
			s.length = 0
		}
	}
}

func (s *silence) reset() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.length = 0
}

// add lengthens the silence. Callers count ticks, not the clock, so that time in
// which this process did not run, as in a laptop's sleep, is left out.
func (s *silence) add(elapsed time.Duration) (length, patience time.Duration) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.expected) > 0 {
		s.length += elapsed
	}
	return s.length, s.patienceLocked()
}

func (s *silence) patienceLocked() time.Duration {
	patience := minPatience
	for expected := range s.expected {
		if *expected == 0 {
			return maxPatience
		}
		patience = max(patience, slack**expected)
	}
	return patience
}

// overdue reports whether progress is late enough to tell /health.
func (s *silence) overdue() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.length >= quiet && (s.unresponsive || s.length > s.patienceLocked()/2)
}

func (s *silence) setUnresponsive(unresponsive bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.unresponsive = unresponsive
}

// watch declares the engine lost when its process ends or its work stops moving.
func (r *Runner) watch() {
	ticker := time.NewTicker(tick)
	defer ticker.Stop()
	opened := time.Now()
	var last int64
	for {
		select {
		case <-r.alive.Done():
			return
		case <-r.Engine.Done():
			r.lose(&Loss{At: time.Now(), Cause: r.Engine.Err()})
			return
		case <-ticker.C:
		}
		if silence, _ := r.silence.add(tick); silence < quiet || silence%time.Second != 0 {
			continue
		}
		count, frozen, waited := r.ping(last)
		if count != last {
			last = count
			r.silence.reset()
		}
		silence, patience := r.silence.add(waited)
		if r.info.PID == 0 && silence < minPatience {
			frozen = false // across a network, a slow reply proves less
		}
		if _, prefilling := r.activity.since(time.Now()); prefilling && r.info.GPULayers > 0 && silence < patience/4 {
			frozen = false // some back ends sleep while the GPU works through a batch
		}
		if r.info.GPULayers > 0 && time.Since(opened) < warmUp {
			patience = max(patience, warmUp/2)
		}
		if silence >= quiet+waited && (frozen || silence > patience) {
			cause := fmt.Errorf("the engine made no progress for %v", silence.Round(time.Second))
			r.lose(&Loss{At: time.Now(), Silence: silence, Cause: cause})
		}
	}
}

// ping asks the engine whether it lives. A long batch keeps it from
// answering too, so it is frozen only if it also uses no CPU meanwhile.
func (r *Runner) ping(last int64) (count int64, frozen bool, waited time.Duration) {
	const attempts, idleCPU = 2, 20 * time.Millisecond
	defer r.silence.setUnresponsive(false)
	for attempt := range attempts {
		ctx, cancel := context.WithTimeout(r.alive, pingWait/attempts)
		before := r.cpuTime()
		count, err := r.Engine.Ping(ctx)
		timedOut := ctx.Err() != nil
		cancel()
		if err == nil {
			return count, false, waited
		}
		if timedOut {
			waited += pingWait / attempts
		}
		if !timedOut || r.cpuTime()-before > idleCPU {
			return last, false, waited
		}
		r.silence.setUnresponsive(attempt == 0)
	}
	return last, true, waited
}

func (r *Runner) cpuTime() time.Duration {
	if r.info.PID == 0 {
		return 0
	}
	usage, _ := host.TreeUsage(r.info.PID)
	return usage.CPU
}
