package host

import (
	"io/fs"
	"path"
	"slices"
	"strconv"
	"strings"
)

// cgroupDirs lists the folders whose limits bind this process for one
// controller: its own group and every ancestor that it can see, in version 1
// and version 2 alike. Outside Linux there are none.
func cgroupDirs(root fs.FS, controller string) []string {
	var dirs []string
	for line := range strings.Lines(readText(root, "proc/self/cgroup")) {
		fields := strings.SplitN(strings.TrimSpace(line), ":", 3)
		if len(fields) != 3 {
			continue
		}
		controllers, group := fields[1], fields[2]
		if controllers != "" && !slices.Contains(strings.Split(controllers, ","), controller) {
			continue
		}
		// A container may see its host's path while its own group is mounted at
		// the top. Walking up finds the limits either way.
		for group = path.Join("/", group); ; group = path.Dir(group) {
			dirs = append(dirs, path.Join("sys/fs/cgroup", controllers, group))
			if group == "/" {
				break
			}
		}
	}
	return dirs
}

// cpuQuota is the tightest CPU limit, in CPUs, or zero.
func cpuQuota(root fs.FS) float64 {
	var tightest float64
	for _, dir := range cgroupDirs(root, "cpu") {
		quota, period, ok := strings.Cut(readText(root, dir+"/cpu.max"), " ")
		if !ok {
			quota = readText(root, dir+"/cpu.cfs_quota_us")
			period = readText(root, dir+"/cpu.cfs_period_us")
		}
		if q, p := number(quota), number(period); q > 0 && p > 0 {
			if limit := float64(q) / float64(p); tightest == 0 || limit < tightest {
				tightest = limit
			}
		}
	}
	return tightest
}

// limitMemory lowers the machine's figures to what its cgroups allow.
func limitMemory(root fs.FS, m Memory) Memory {
	machine := m.Total
	for _, dir := range cgroupDirs(root, "memory") {
		// Above memory.high a group is throttled, which is no better than full.
		for _, name := range []string{"memory.max", "memory.high", "memory.limit_in_bytes"} {
			limit := number(readText(root, dir+"/"+name))
			if limit <= 0 || limit >= machine {
				continue
			}
			m.Limited = true
			m.Total = min(m.Total, limit)
			m.Available = min(m.Available, max(0, limit-cgroupUsed(root, dir)))
		}
	}
	return m
}

// cgroupUsed is a group's memory without its file cache, which the kernel
// gives back on demand, as the machine's own "available" figure assumes.
func cgroupUsed(root fs.FS, dir string) int64 {
	used := number(readText(root, dir+"/memory.current"))
	prefix := ""
	if used == 0 {
		used = number(readText(root, dir+"/memory.usage_in_bytes"))
		prefix = "total_"
	}
	stat := readText(root, dir+"/memory.stat")
	return max(0, used-statValue(stat, prefix+"inactive_file")-statValue(stat, prefix+"active_file"))
}

// statValue finds the number in a line "key 123".
func statValue(text, key string) int64 {
	for line := range strings.Lines(text) {
		if fields := strings.Fields(line); len(fields) >= 2 && fields[0] == key {
			return number(fields[1])
		}
	}
	return 0
}

// readText is a small file's content, or nothing where it can't be read.
func readText(root fs.FS, name string) string {
	data, _ := fs.ReadFile(root, name)
	return strings.TrimSpace(string(data))
}

// number is zero for "max", "N/A" and anything else that is no integer.
func number(text string) int64 {
	n, err := strconv.ParseInt(text, 10, 64)
	if err != nil {
		return 0
	}
	return n
}
