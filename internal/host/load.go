package host

import (
	"cmp"
	"context"
	"os"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/shirou/gopsutil/v4/cpu"
	"github.com/shirou/gopsutil/v4/mem"
)

// Load is what went on during a stretch of time, on the CPUs that this process
// is allowed. The kernel counts in ticks, so one under 100 ms says little.
type Load struct {
	Over   time.Duration
	Ours   float64 // CPUs kept busy by this process and its engines
	Others float64 // by everything else
	Stolen float64 // given by a hypervisor to other guests
	SwapIn float64 // bytes a second read back from swap
}

// Counters are the machine's running totals at one moment.
type Counters struct {
	at           time.Time
	cpus         int
	busy, stolen float64 // seconds
	notBusy      float64 // idle, niced or stolen
	ours         map[int]time.Duration
	swappedIn    uint64
}

// ReadCounters reads the totals. This process counts as ours, and so do the
// given engines with their descendants.
func ReadCounters(engines ...int) Counters {
	c := Counters{ours: map[int]time.Duration{}}
	for _, pid := range slices.Concat([]int{os.Getpid()}, engines, Descendants(engines...)) {
		if usage, err := ProcessUsage(pid); err == nil {
			c.ours[pid] = usage.CPU
		}
	}
	c.at = time.Now()
	allowed := allowedCPUs()
	c.cpus = cmp.Or(len(allowed), runtime.NumCPU())
	times, _ := cpu.Times(len(allowed) > 0)
	for _, t := range times {
		id, err := strconv.Atoi(strings.TrimPrefix(t.CPU, "cpu"))
		if err == nil && !slices.Contains(allowed, id) {
			continue
		}
		// Niced work is left out: it gives way to an engine.
		c.busy += t.User + t.System
		c.stolen += t.Steal
		c.notBusy += t.Idle + t.Iowait + t.Nice + t.Steal
	}
	if swap, err := mem.SwapMemory(); err == nil {
		c.swappedIn = swap.Sin
	}
	return c
}

// Since is the load between an earlier reading and this one. An engine that
// ended in between counts among the others.
func (c Counters) Since(earlier Counters) Load {
	over := c.at.Sub(earlier.at)
	if over <= 0 {
		return Load{}
	}
	var ours time.Duration
	for pid, used := range c.ours {
		ours += max(0, used-earlier.ours[pid])
	}
	// Linux samples busy time at each tick, which work in short bursts can fool,
	// but it times idleness exactly. Sandboxes may count neither: take the lesser.
	busy := min(c.busy-earlier.busy, over.Seconds()*float64(c.cpus)-(c.notBusy-earlier.notBusy))
	perSecond := func(amount float64) float64 { return max(0, amount) / over.Seconds() }
	return Load{
		Over:   over,
		Ours:   perSecond(ours.Seconds()),
		Others: perSecond(busy - ours.Seconds()),
		Stolen: perSecond(c.stolen - earlier.stolen),
		SwapIn: perSecond(float64(c.swappedIn) - float64(earlier.swappedIn)),
	}
}

// Facts is one look at the machine.
type Facts struct {
	CPU    CPU
	Memory Memory // zero where it could not be read
	Load   Load
	GPUs   []GPU
	// GPUError says why nvidia-smi failed, where it is installed.
	GPUError error
}

// Observe gathers the facts, watching the load for a while, or until ctx ends.
func Observe(ctx context.Context, watch time.Duration, engines ...int) Facts {
	before := ReadCounters(engines...)
	select {
	case <-ctx.Done():
	case <-time.After(watch):
	}
	load := ReadCounters(engines...).Since(before)
	facts := Snapshot(ctx)
	facts.Load = load
	return facts
}

// Snapshot gathers the facts that take no watching: all but the load.
func Snapshot(ctx context.Context) Facts {
	facts := Facts{CPU: CPUs()}
	facts.Memory, _ = ReadMemory()
	facts.GPUs, facts.GPUError = GPUs(ctx)
	return facts
}
