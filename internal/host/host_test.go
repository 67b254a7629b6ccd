package host

import (
	"os"
	"os/exec"
	"runtime"
	"slices"
	"testing"
	"testing/fstest"
	"time"
)

func files(contents map[string]string) fstest.MapFS {
	root := fstest.MapFS{}
	for name, text := range contents {
		root[name] = &fstest.MapFile{Data: []byte(text + "\n")}
	}
	return root
}

func TestCgroupLimits(t *testing.T) {
	machine := Memory{Total: 1000, Available: 900}
	for _, c := range []struct {
		name   string
		files  map[string]string
		quota  float64
		memory Memory
	}{
		{"no cgroups", nil, 0, machine},
		{"version 2 without limits", map[string]string{
			"proc/self/cgroup": "0::/", "sys/fs/cgroup/cpu.max": "max 100000", "sys/fs/cgroup/memory.max": "max",
		}, 0, machine},
		{"version 2, limited by a parent", map[string]string{
			"proc/self/cgroup":                 "0::/pod/app",
			"sys/fs/cgroup/pod/app/cpu.max":    "400000 100000",
			"sys/fs/cgroup/pod/cpu.max":        "250000 100000",
			"sys/fs/cgroup/pod/memory.max":     "500",
			"sys/fs/cgroup/pod/memory.current": "400",
			"sys/fs/cgroup/pod/memory.stat":    "anon 100\ninactive_file 200\nactive_file 100",
		}, 2.5, Memory{Total: 500, Available: 400, Limited: true}},
		{"version 1, seeing its host's path", map[string]string{
			"proc/self/cgroup":                            "4:cpu,cpuacct:/docker/ab12\n3:memory:/docker/ab12\n2:cpuset:/",
			"sys/fs/cgroup/cpu,cpuacct/cpu.cfs_quota_us":  "50000",
			"sys/fs/cgroup/cpu,cpuacct/cpu.cfs_period_us": "100000",
			"sys/fs/cgroup/memory/memory.limit_in_bytes":  "300",
			"sys/fs/cgroup/memory/memory.usage_in_bytes":  "250",
			"sys/fs/cgroup/memory/memory.stat":            "inactive_file 1\ntotal_inactive_file 50",
		}, 0.5, Memory{Total: 300, Available: 100, Limited: true}},
		{"version 1 without limits", map[string]string{
			"proc/self/cgroup":                           "4:cpu:/\n3:memory:/",
			"sys/fs/cgroup/cpu/cpu.cfs_quota_us":         "-1",
			"sys/fs/cgroup/cpu/cpu.cfs_period_us":        "100000",
			"sys/fs/cgroup/memory/memory.limit_in_bytes": "9223372036854771712",
		}, 0, machine},
	} {
		root := files(c.files)
		if got := cpuQuota(root); got != c.quota {
			t.Errorf("%s: quota %v, want %v", c.name, got, c.quota)
		}
		if got := limitMemory(root, machine); got != c.memory {
			t.Errorf("%s: memory %+v, want %+v", c.name, got, c.memory)
		}
	}
}

func TestThreads(t *testing.T) {
	for cpu, want := range map[CPU]int{
		{Logical: 16, Cores: 8}:             8,
		{Logical: 16, Cores: 8, Quota: 2.5}: 2,
		{Logical: 16, Cores: 8, Quota: 0.5}: 1,
		{Logical: 2, Cores: 2, Quota: 8}:    2,
	} {
		if got := cpu.Threads(); got != want {
			t.Errorf("%+v: %d threads, want %d", cpu, got, want)
		}
	}
}

func TestThisMachine(t *testing.T) {
	facts := Observe(t.Context(), time.Millisecond)
	if facts.CPU.Logical != runtime.NumCPU() || Threads() < 1 || Threads() > runtime.NumCPU() {
		t.Errorf("CPUs: %+v", facts.CPU)
	}
	if m := facts.Memory; m.Available <= 0 || m.Available > m.Total {
		t.Errorf("memory: %+v", m)
	}
}

func TestAChildIsOursOnlyWhenNamed(t *testing.T) {
	if runtime.GOOS != "linux" {
		t.Skip("needs a shell and exact CPU accounting")
	}
	hog := exec.Command("sh", "-c", "while :; do :; done")
	if err := hog.Start(); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		_ = hog.Process.Kill()
		_ = hog.Wait()
	})
	pid := hog.Process.Pid
	if !slices.Contains(Descendants(os.Getpid()), pid) {
		t.Error("the child is not among the descendants")
	}
	const burn = 300 * time.Millisecond
	named, unnamed := ReadCounters(pid), ReadCounters()
	for ReadCounters(pid).ours[pid]-named.ours[pid] < burn {
		time.Sleep(20 * time.Millisecond)
	}
	if load := ReadCounters(pid).Since(named); load.Ours*load.Over.Seconds() < 0.9*burn.Seconds() {
		t.Errorf("as an engine: %+v", load)
	}
	// Niced work is left out, so this half means nothing under nice.
	if load := ReadCounters().Since(unnamed); !niced(t) && load.Others*load.Over.Seconds() < burn.Seconds()/2 {
		t.Errorf("as a stranger: %+v", load)
	}
	own, _ := ProcessUsage(pid)
	if tree, err := TreeUsage(os.Getpid()); err != nil || own.RSS == 0 || tree.RSS <= own.RSS || tree.CPU < burn {
		t.Errorf("the tree: %+v, %v; the child: %+v", tree, err, own)
	}
}

func niced(t *testing.T) bool {
	out, err := exec.Command("nice").Output()
	if err != nil {
		t.Fatal(err)
	}
	return string(out) != "0\n"
}
