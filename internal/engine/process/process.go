// Package process runs child processes that never outlive us. A child and all
// that it starts end when it is stopped, when it exits, and when we are killed.
package process

import (
	"fmt"
	"io"
	"os"
	"os/exec"
	"time"
)

// drainTimeout bounds the wait for the last output, in case a process that we
// could not end still holds the pipe.
const drainTimeout = 2 * time.Second

// Spec describes a child.
type Spec struct {
	Path   string    // a bare name is looked up on PATH
	Args   []string  // without the program's name
	Env    []string  // KEY=value pairs, laid over our own environment
	Dir    string    // empty means ours
	Output io.Writer // gets stdout and stderr from one goroutine; nil discards them
}

// Process is a running child. Its methods are safe for concurrent use.
type Process struct {
	pid  int
	tree *tree
	done chan struct{}
	err  error
}

// Start starts the child. It has no stdin, and Ctrl-C in our terminal does not
// reach it.
func Start(spec Spec) (*Process, error) {
	output, childOutput, err := os.Pipe()
	if err != nil {
		return nil, fmt.Errorf("start %s: %w", spec.Path, err)
	}
	defer childOutput.Close()

	cmd := exec.Command(spec.Path, spec.Args...)
	cmd.Dir = spec.Dir
	cmd.Env = append(cmd.Environ(), spec.Env...)
	cmd.Stdout = childOutput
	cmd.Stderr = childOutput
	tree, err := startTree(cmd)
	if err != nil {
		output.Close()
		return nil, fmt.Errorf("start %s: %w", spec.Path, err)
	}

	p := &Process{pid: cmd.Process.Pid, tree: tree, done: make(chan struct{})}
	drained := make(chan struct{})
	go func() {
		defer close(drained)
		if spec.Output != nil {
			_, _ = io.Copy(spec.Output, output)
		}
		// Even if the writer failed, the child must not block on a full pipe.
		_, _ = io.Copy(io.Discard, output)
	}()
	go func() {
		defer close(p.done)
		defer output.Close()
		p.err = cmd.Wait()
		tree.close()
		select {
		case <-drained:
		case <-time.After(drainTimeout):
		}
	}()
	return p, nil
}

// PID is the child's own process id.
func (p *Process) PID() int { return p.pid }

// Done is closed once the child has exited, what it left behind has been
// killed, and its output has been written.
func (p *Process) Done() <-chan struct{} { return p.done }

// Err says how the child ended: an *exec.ExitError, or nil for status 0. It is
// nil until Done is closed.
func (p *Process) Err() error {
	select {
	case <-p.done:
		return p.err
	default:
		return nil
	}
}

// Stop asks the child to exit, kills it after grace, and waits for Done.
func (p *Process) Stop(grace time.Duration) {
	if grace > 0 && p.tree.terminate() {
		select {
		case <-p.done:
			return
		case <-time.After(grace):
		}
	}
	p.Kill()
}

// Kill ends the child at once, even a frozen one, and waits for Done.
func (p *Process) Kill() {
	p.tree.kill()
	<-p.done
}
