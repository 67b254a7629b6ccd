package diagnose

import (
	"fmt"

	"github.com/dustin/go-humanize"

	"github.com/evenpace/evenpace/internal/host"
)

const (
	// An engine's threads wait for one another, so one that must share its CPU
	// slows them all. A program that competes for a CPU gets half of it or more;
	// less than that is what a busy client takes.
	contendedCPUs = 0.45
	// Slower swapping than this is housekeeping.
	swappingBytesPerSecond = 1 << 20
	scarceMemoryShare      = 0.03
)

// Machine gives the findings about a machine on which any model server runs.
func Machine(facts host.Facts) []Finding {
	findings := append(GPUs(facts.GPUs), LostGPU(facts.GPUError)...)
	findings = append(findings, Swapping(facts, 0)...)
	// Nothing here shows that a request suffered, and the load may be the
	// server's own, so this is a note.
	for _, f := range CPULoad(facts, facts.CPU.Threads()) {
		f.Severity = Info
		f.Confidence = Suspected
		f.Fix = "If that is not the model server itself, stop it or give the server fewer threads."
		findings = append(findings, f)
	}
	if cpu := facts.CPU; cpu.Threads() < cpu.Cores {
		findings = append(findings, Finding{
			Code: ThreadOversubscription, Severity: Info, Confidence: Suspected,
			Summary: fmt.Sprintf("This container may use %.3g CPUs but sees %d cores. "+
				"A server that starts a thread for each core is throttled.", cpu.Usable(), cpu.Cores),
			Evidence: []Evidence{{Text: fmt.Sprintf("CPU quota %.3g, cores %d", cpu.Quota, cpu.Cores)}},
			Fix: fmt.Sprintf("evenpace keeps to the quota by itself. For Ollama set num_thread to %d; "+
				"for llama-server pass --threads %[1]d.", cpu.Threads()),
		})
	}
	return findings
}

// CPULoad reports outside work that leaves fewer CPUs than an engine has threads.
func CPULoad(facts host.Facts, threads int) []Finding {
	load := facts.Load
	cpus := float64(facts.CPU.Logical)
	taken := load.Others + load.Stolen
	if taken+min(float64(threads), cpus)-cpus < contendedCPUs {
		return nil
	}
	f := Finding{
		Code: CPUContention, Severity: Warning, Confidence: Confirmed,
		Summary: fmt.Sprintf("Other programs keep %.1f of the %d CPUs busy, so the engine's threads wait for a turn.",
			taken, facts.CPU.Logical),
		Evidence: []Evidence{{Text: fmt.Sprintf("over %.1f s: other programs %.2f CPUs, other virtual machines %.2f, engine threads %d",
			load.Over.Seconds(), load.Others, load.Stolen, threads)}},
		Fix: "Find the other program with top, and stop it, run it under nice, or keep it to other CPUs. A restart does not help.",
	}
	if load.Stolen > load.Others {
		f.Summary = fmt.Sprintf("The hypervisor gives %.1f of this machine's %d CPUs to other guests.", load.Stolen, facts.CPU.Logical)
		f.Fix = "Move to dedicated CPUs, or check whether a burstable machine has run out of credit. A restart does not help."
	}
	return []Finding{f}
}

// Oversubscribed reports an engine with more threads than it may run at once.
func Oversubscribed(cpu host.CPU, threads int) []Finding {
	if float64(threads) <= max(1, cpu.Usable()) {
		return nil
	}
	return []Finding{{
		Code: ThreadOversubscription, Severity: Warning, Confidence: Confirmed,
		Summary:  fmt.Sprintf("The engine runs %d threads on %.3g CPUs, so they wait for one another.", threads, cpu.Usable()),
		Evidence: []Evidence{{Text: fmt.Sprintf("threads %d, CPUs allowed %d, quota %.3g", threads, cpu.Logical, cpu.Quota)}},
		Fix:      fmt.Sprintf("Unset EVENPACE_THREADS, or set it to %d.", cpu.Threads()),
	}}
}

// Swapping reports a machine short of memory. engineSwapped is how many bytes
// of the engine lie in swap, where that is known.
func Swapping(facts host.Facts, engineSwapped int64) []Finding {
	memory := facts.Memory
	swapIn := facts.Load.SwapIn
	scarce := float64(memory.Available) < scarceMemoryShare*float64(memory.Total)
	swapping := swapIn >= swappingBytesPerSecond
	if !scarce && !swapping {
		return nil // swap that is merely in use costs nothing
	}
	size := func(n int64) string { return humanize.IBytes(uint64(n)) }
	f := Finding{
		Code: MemoryPressure, Severity: Warning, Confidence: Suspected,
		Summary: fmt.Sprintf("Only %s of %s of memory is available, so a model's weights may be read from disk again and again.",
			size(memory.Available), size(memory.Total)),
		Evidence: []Evidence{{Text: fmt.Sprintf("available %s of %s, swap used %s of %s",
			size(memory.Available), size(memory.Total), size(memory.SwapUsed), size(memory.SwapTotal))}},
		Fix: "Close other programs, keep fewer models loaded, or use a smaller model or context.",
	}
	if swapping {
		f.Summary = fmt.Sprintf("The machine is short of memory: it reads %s a second back from swap.", size(int64(swapIn)))
		if scarce || engineSwapped > 0 {
			f.Confidence = Confirmed
		}
	}
	if engineSwapped > 0 {
		f.Evidence = append(f.Evidence, Evidence{Text: size(engineSwapped) + " of the engine is in swap"})
	}
	if memory.Limited {
		f.Fix += " Or raise the container's memory limit."
	}
	return []Finding{f}
}
