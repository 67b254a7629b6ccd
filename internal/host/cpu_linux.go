package host

import (
	"fmt"
	"io/fs"
	"os"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

func readCPUs() CPU {
	root := os.DirFS("/")
	allowed := allowedCPUs()
	return CPU{Logical: len(allowed), Cores: countCores(root, allowed), Quota: cpuQuota(root)}
}

// allowedCPUs lists the CPUs of the affinity mask, or none if it is unknown.
func allowedCPUs() []int {
	var set unix.CPUSet
	if unix.SchedGetaffinity(os.Getpid(), &set) != nil {
		return nil
	}
	var allowed []int
	for id := 0; len(allowed) < set.Count(); id++ {
		if set.IsSet(id) {
			allowed = append(allowed, id)
		}
	}
	return allowed
}

// countCores counts the physical cores behind the allowed CPUs. Efficiency
// cores are left out where there are others, since the slowest thread sets an
// engine's speed.
func countCores(root fs.FS, allowed []int) int {
	efficient := parseCPUList(readText(root, "sys/devices/cpu_atom/cpus"))
	fast := slices.DeleteFunc(slices.Clone(allowed), func(id int) bool { return slices.Contains(efficient, id) })
	if len(fast) == 0 {
		fast = allowed
	}
	cores := map[string]bool{}
	for _, id := range fast {
		siblings := readText(root, fmt.Sprintf("sys/devices/system/cpu/cpu%d/topology/thread_siblings_list", id))
		if siblings == "" {
			siblings = strconv.Itoa(id)
		}
		cores[siblings] = true
	}
	return len(cores)
}

// parseCPUList reads the kernel's form "0-3,8".
func parseCPUList(list string) []int {
	var ids []int
	for span := range strings.SplitSeq(list, ",") {
		var first, last int
		if n, _ := fmt.Sscanf(span, "%d-%d", &first, &last); n == 0 {
			continue
		}
		for id := first; id <= max(first, last); id++ {
			ids = append(ids, id)
		}
	}
	return ids
}
