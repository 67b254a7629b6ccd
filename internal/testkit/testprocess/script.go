package testprocess

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"slices"
	"syscall"
)

// Main runs a script in a temporary folder, with a context that Ctrl-C cancels.
// If the script fails, Main keeps the folder for its logs, and exits with status 1.
func Main(name string, script func(ctx context.Context, dir string) error) {
	if err := inTemporaryFolder(name, script); err != nil {
		fmt.Fprintf(os.Stderr, "%s: %v\n", name, err)
		os.Exit(1)
	}
}

func inTemporaryFolder(name string, script func(ctx context.Context, dir string) error) error {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	dir, err := os.MkdirTemp("", "evenpace-"+name+"-")
	if err != nil {
		return err
	}
	err = script(ctx, dir)
	if err == nil {
		return os.RemoveAll(dir)
	}
	if os.Remove(dir) == nil { // it was empty
		return err
	}
	return fmt.Errorf("%w\nThe logs are in %s", err, dir)
}

// Run runs a program, and shows its output only if it fails.
func Run(cmd *exec.Cmd) error {
	if output, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("%s: %w\n%s", cmd, err, output)
	}
	return nil
}

// Median returns the middle one of some measurements, or zero if there are none.
func Median[T ~float64 | ~int64](values []T) T {
	if len(values) == 0 {
		return 0
	}
	return slices.Sorted(slices.Values(values))[len(values)/2]
}
