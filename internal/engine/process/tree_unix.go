//go:build unix

package process

import (
	"os"
	"os/exec"
	"sync"
	"syscall"

	"github.com/shirou/gopsutil/v4/process"
)

// guardScript blocks on a pipe that only we hold open, so it wakes however we
// die. It then kills its process group, and the group's descendants that have
// left it. A shell costs a megabyte where a second copy of us would cost twenty.
const guardScript = `trap '' HUP INT TERM
read -r _
kill -s KILL $(ps -A -o pid= -o ppid= -o pgid= | awk -v ours=$$ '
	{ parent[$1] = $2; group[$1] = $3 }
	END {
		for (p in parent) if (group[p] != ours)
			for (q = p; q > 1 && (q in parent); q = parent[q])
				if (group[q] == ours) { print p; break }
	}')
kill -s KILL 0`

// shell runs the guard. Tests point it at nothing.
var shell = "/bin/sh"

// tree is a child and its descendants, held in one process group. The guard
// leads the group, so the child is never unguarded, and the group's id cannot
// pass to a stranger while we may still signal it.
type tree struct {
	guard   *exec.Cmd // nil on a system without a shell
	group   int
	child   *os.Process
	mu      sync.Mutex
	closed  bool
	escaped []*os.Process // descendants that may have left the group
}

func startTree(cmd *exec.Cmd) (*tree, error) {
	t := &tree{}
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	if _, err := os.Stat(shell); err != nil {
		dieWithParent(cmd.SysProcAttr)
	} else if err := t.startGuard(); err != nil {
		return nil, err
	}
	cmd.SysProcAttr.Pgid = t.group
	if err := cmd.Start(); err != nil {
		if t.guard != nil {
			t.close()
		}
		return nil, err
	}
	t.child = cmd.Process
	if t.guard == nil {
		t.group = cmd.Process.Pid
	}
	return t, nil
}

func (t *tree) startGuard() error {
	guard := exec.Command(shell, "-c", guardScript)
	guard.Dir = "/"
	guard.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	// The Cmd keeps our end of the pipe until Wait.
	if _, err := guard.StdinPipe(); err != nil {
		return err
	}
	if err := guard.Start(); err != nil {
		return err
	}
	t.guard = guard
	t.group = guard.Process.Pid
	return nil
}

// terminate asks the group to exit, and reports whether it could ask.
func (t *tree) terminate() bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.closed {
		return false
	}
	t.noteEscapedLocked()
	// A stopped process acts on SIGTERM only once it runs again.
	return syscall.Kill(-t.group, syscall.SIGTERM) == nil && syscall.Kill(-t.group, syscall.SIGCONT) == nil
}

func (t *tree) kill() {
	t.mu.Lock()
	defer t.mu.Unlock()
	if !t.closed {
		t.noteEscapedLocked()
		t.killLocked()
	}
}

// close kills whatever the child left behind, and the guard.
func (t *tree) close() {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.closed = true
	t.killLocked()
	for _, stray := range t.escaped {
		_ = stray.Release()
	}
	if t.guard != nil {
		_ = t.guard.Wait()
	}
}

func (t *tree) killLocked() {
	_ = syscall.Kill(-t.group, syscall.SIGKILL)
	for _, stray := range t.escaped {
		_ = stray.Kill()
	}
}

// noteEscapedLocked remembers the descendants outside the group. It must come
// before any signal: once their parents die, nothing leads to them.
func (t *tree) noteEscapedLocked() {
	if t.child.Signal(syscall.Signal(0)) != nil {
		return
	}
	pids, _ := process.Pids()
	children := map[int][]int{}
	for _, pid := range pids {
		if parent, err := (&process.Process{Pid: pid}).Ppid(); err == nil {
			children[int(parent)] = append(children[int(parent)], int(pid))
		}
	}
	for queue := []int{t.child.Pid}; len(queue) > 0; queue = queue[1:] {
		pid := queue[0]
		queue = append(queue, children[pid]...)
		delete(children, pid)
		if group, err := syscall.Getpgid(pid); err == nil && group != t.group {
			if stray, err := os.FindProcess(pid); err == nil {
				t.escaped = append(t.escaped, stray)
			}
		}
	}
}
