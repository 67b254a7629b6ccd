//go:build unix

package main

import (
	"context"
	"os"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/evenpace/evenpace/internal/host"
)

// brakePeriod is short beside an answer, so that every answer is slowed alike.
const brakePeriod = 10 * time.Millisecond

// brake slows a process down by stopping and continuing it.
type brake struct {
	stopped atomic.Int64 // nanoseconds of each period
	release func()
}

// newBrake holds a process until release is called or the process ends.
func newBrake(ctx context.Context, p *os.Process) *brake {
	b := &brake{}
	b.release = inBackground(ctx, 1, func(ctx context.Context) {
		// Sleeps overrun, so the stop is sized by the time that the process really ran.
		owed := time.Duration(0)
		resumed := time.Now()
		for ctx.Err() == nil {
			stopped := time.Duration(b.stopped.Load())
			time.Sleep(brakePeriod - stopped)
			owed += time.Since(resumed) * stopped / (brakePeriod - stopped)
			if owed > 0 {
				paused := time.Now()
				if p.Signal(syscall.SIGSTOP) != nil {
					return
				}
				time.Sleep(owed)
				_ = p.Signal(syscall.SIGCONT) // it may have been replaced meanwhile
				owed -= time.Since(paused)
			}
			resumed = time.Now()
		}
	})
	return b
}

func (b *brake) set(slowdown float64) {
	b.stopped.Store(int64(float64(brakePeriod) * (1 - 1/slowdown)))
}

// hog takes the CPUs that an engine leaves free, and half of its own.
func hog(ctx context.Context, engineThreads int) (stop func()) {
	return inBackground(ctx, host.CPUs().Logical-engineThreads+max(1, engineThreads/2), func(ctx context.Context) {
		for ctx.Err() == nil {
			continue
		}
	})
}

func inBackground(ctx context.Context, n int, work func(context.Context)) (stop func()) {
	ctx, cancel := context.WithCancel(ctx)
	var running sync.WaitGroup
	for range n {
		running.Go(func() { work(ctx) })
	}
	return func() {
		cancel()
		running.Wait()
	}
}
