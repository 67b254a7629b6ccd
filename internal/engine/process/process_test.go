//go:build unix

package process

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"os/signal"
	"runtime"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/shirou/gopsutil/v4/process"
)

// TestMain lets the test binary play the other processes. Each prints its pid
// when it is ready.
func TestMain(m *testing.M) {
	switch role := os.Getenv("ROLE"); role {
	case "":
		os.Exit(m.Run())
	case "server", "server without a shell":
		if role != "server" {
			shell = "/no/such/shell"
		}
		child := playing(os.Args[1])
		child.Output = os.Stdout
		if _, err := Start(child); err != nil {
			panic(err)
		}
	case "family":
		for _, leavesGroup := range []bool{false, true} {
			worker := exec.Command(os.Args[0])
			worker.Env = append(os.Environ(), "ROLE=stubborn")
			worker.Stdout = os.Stdout
			worker.SysProcAttr = &syscall.SysProcAttr{Setsid: leavesGroup}
			if err := worker.Start(); err != nil {
				panic(err)
			}
		}
		fmt.Println(os.Getpid())
	case "stubborn":
		signal.Ignore(syscall.SIGTERM, syscall.SIGHUP)
		fmt.Println(os.Getpid())
	}
	time.Sleep(2 * time.Minute)
}

func readPIDs(t *testing.T, r io.Reader, n int) []int {
	t.Helper()
	pids := make([]int, n)
	lines := bufio.NewReader(r)
	for i := range pids {
		if _, err := fmt.Fscanln(lines, &pids[i]); err != nil {
			t.Fatal(err)
		}
	}
	return pids
}

func start(t *testing.T, spec Spec, processes int) (*Process, []int) {
	t.Helper()
	r, w := io.Pipe()
	defer r.Close()
	spec.Output = w
	p, err := Start(spec)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(p.Kill)
	return p, readPIDs(t, r, processes)
}

func playing(role string) Spec { return Spec{Path: os.Args[0], Env: []string{"ROLE=" + role}} }

func script(text string) Spec { return Spec{Path: "sh", Args: []string{"-c", text}} }

func awaitGone(t *testing.T, pids ...int) {
	t.Helper()
	deadline := time.Now().Add(30 * time.Second)
	for _, pid := range pids {
		for {
			status, err := (&process.Process{Pid: int32(pid)}).Status()
			if err != nil || slices.Contains(status, process.Zombie) {
				break
			}
			if time.Now().After(deadline) {
				t.Fatalf("process %d is still there: %v", pid, status)
			}
			time.Sleep(5 * time.Millisecond)
		}
	}
}

func TestOutputAndStatusAreCompleteWhenDone(t *testing.T) {
	t.Setenv("OURS", "inherited")
	var output bytes.Buffer
	spec := script(`echo $$ $OURS $ADDED "$(pwd)"; echo oops >&2; exit 3`)
	spec.Env = []string{"ADDED=added"}
	spec.Dir = "/"
	spec.Output = &output
	p, err := Start(spec)
	if err != nil {
		t.Fatal(err)
	}
	<-p.Done()
	if want := fmt.Sprintf("%d inherited added /\noops\n", p.PID()); output.String() != want {
		t.Errorf("output %q, want %q", &output, want)
	}
	if exit, ok := errors.AsType[*exec.ExitError](p.Err()); !ok || exit.ExitCode() != 3 {
		t.Errorf("Err() = %v, want status 3", p.Err())
	}
	p.Stop(time.Hour)
	awaitGone(t, p.tree.group)
}

func TestMissingProgramIsNamed(t *testing.T) {
	_, err := Start(Spec{Path: "/no/such/engine"})
	if !errors.Is(err, os.ErrNotExist) || !strings.Contains(err.Error(), "/no/such/engine") {
		t.Errorf("err = %v", err)
	}
}

func TestStopLetsAFrozenChildExitCleanly(t *testing.T) {
	p, _ := start(t, script(`trap 'exit 0' TERM; echo $$; while :; do sleep 0.05; done`), 1)
	if err := syscall.Kill(p.PID(), syscall.SIGSTOP); err != nil {
		t.Fatal(err)
	}
	p.Stop(time.Minute)
	if p.Err() != nil {
		t.Errorf("Err() = %v, want a clean exit", p.Err())
	}
}

func TestStopKillsAfterGrace(t *testing.T) {
	p, _ := start(t, playing("stubborn"), 1)
	p.Stop(10 * time.Millisecond)
	if p.Err() == nil || !strings.Contains(p.Err().Error(), "killed") {
		t.Errorf("Err() = %v, want killed", p.Err())
	}
}

func TestTheWholeTreeEnds(t *testing.T) {
	for name, end := range map[string]func(*Process){
		"Kill": (*Process).Kill,
		"Stop": func(p *Process) { p.Stop(time.Minute) },
	} {
		t.Run(name, func(t *testing.T) {
			p, pids := start(t, playing("family"), 3)
			end(p)
			awaitGone(t, pids...)
		})
	}
}

func TestWorkersEndWithACrashedChild(t *testing.T) {
	p, pids := start(t, script(`sleep 120 & echo $!; exit 1`), 1)
	<-p.Done()
	awaitGone(t, pids...)
}

func TestNothingOutlivesAKilledServer(t *testing.T) {
	for _, c := range []struct {
		name, server, child string
		processes           int
		frozen              bool
	}{
		{"a tree", "server", "family", 3, false},
		{"a frozen child", "server", "stubborn", 1, true},
		{"without a shell", "server without a shell", "stubborn", 1, true},
	} {
		t.Run(c.name, func(t *testing.T) {
			if c.server != "server" && runtime.GOOS != "linux" {
				t.Skip("only Linux runs without a shell")
			}
			server := exec.Command(os.Args[0], c.child)
			server.Env = append(os.Environ(), "ROLE="+c.server)
			output, _ := server.StdoutPipe()
			if err := server.Start(); err != nil {
				t.Fatal(err)
			}
			pids := readPIDs(t, output, c.processes)
			if c.frozen {
				_ = syscall.Kill(pids[0], syscall.SIGSTOP)
			}
			_ = server.Process.Kill()
			_ = server.Wait()
			awaitGone(t, pids...)
		})
	}
}
