package watchdog

import (
	"context"
	"math"
	"time"

	"github.com/evenpace/evenpace/internal/host"
	"github.com/evenpace/evenpace/internal/infer"
)

// minLoadWindow is the least time over which the kernel's ticks show a load.
const minLoadWindow = 250 * time.Millisecond

// machine is the host. Tests put a simulated one in its place.
type machine interface {
	cpu() host.CPU
	readFacts(ctx context.Context) host.Facts
	usage(pid int) host.Usage
	// meter starts to watch the load, and returns a function that reads it.
	meter(engines []int) func() host.Load
}

type thisMachine struct{}

func (thisMachine) cpu() host.CPU { return host.CPUs() }

func (thisMachine) readFacts(ctx context.Context) host.Facts { return host.Snapshot(ctx) }

func (thisMachine) usage(pid int) host.Usage {
	usage, _ := host.TreeUsage(pid) // zero where it has just ended
	return usage
}

func (thisMachine) meter(engines []int) func() host.Load {
	before := host.ReadCounters(engines...)
	return func() host.Load { return host.ReadCounters(engines...).Since(before) }
}

// engines lists the processes whose CPU time is ours.
func (w *Watchdog) engines() []int {
	var pids []int
	for _, status := range w.pool.Status() {
		if status.PID > 0 {
			pids = append(pids, status.PID)
		}
	}
	return pids
}

func usesGPU(status infer.ModelStatus) bool { return status.GPULayers > 0 || status.VRAMBytes > 0 }

// busyThreads is how many CPUs an engine needs to keep its speed.
func busyThreads(status infer.ModelStatus, cpu host.CPU) int {
	switch {
	case status.WhollyOnGPU():
		return 1 // to feed the GPU
	case status.Threads > 0:
		return status.Threads
	}
	return cpu.Threads()
}

func sleep(ctx context.Context, d time.Duration) {
	select {
	case <-time.After(d):
	case <-ctx.Done():
	}
}

func round(ratio float64) float64 { return math.Round(ratio*100) / 100 }
