// Pauses measures how long requests wait for one another on a real `evenpace serve`,
// when every answer has tools, thinking or a format and no limit. It prints a
// Markdown table, and exits with status 1 if a row misses its target.
//
//	go run ./scripts/pauses
//
// It takes under three minutes, and needs a quiet machine.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"path/filepath"
	"runtime"
	"time"

	"github.com/evenpace/evenpace/internal/host"
	"github.com/evenpace/evenpace/internal/testkit/testmodel"
	"github.com/evenpace/evenpace/internal/testkit/testprocess"
)

const (
	modelName = "agent"
	// sliceTime is what the scheduler aims at for one slice of a prompt.
	sliceTime = 400 * time.Millisecond
	// timeLimit, for all rows together, ends a run on a server that starves a request.
	timeLimit = 175 * time.Second
)

// The model is large enough for the engine's work to outweigh HTTP.
var modelSpec = testmodel.Spec{Layers: 4, Embedding: 256, Template: testmodel.ThinkingTemplate, OpensString: true}

// row is one measurement. Each gets a fresh server and home.
type row struct {
	what, target string
	window       int // that the model starts with
	run          func(context.Context, *testprocess.Server) (result string, met bool, err error)
}

const growthTarget = "one engine start, and a gap no longer than a standby and resume"

var rows = []row{
	{"A short request's first token, beside six open-ended answers on four slots", "within 3x of its time alone, plus one slice", 16384, shortBesideLong},
	{"Three streams, when a new prompt makes the window grow", growthTarget, smallWindow, growth(true)},
	{"Two streams, when one of them outgrows the window", growthTarget, smallWindow, growth(false)},
}

func main() {
	binary := flag.String("evenpace", "", "the binary to test (default: build ./cmd/evenpace)")
	flag.Parse()
	testprocess.Main("pauses", func(ctx context.Context, dir string) error { return run(ctx, dir, *binary) })
}

func run(ctx context.Context, dir, binary string) (err error) {
	if binary == "" {
		binary, err = testprocess.Build(dir)
		if err != nil {
			return err
		}
	}
	began := time.Now()
	others := host.Observe(ctx, time.Second).Load.Others
	missed := 0
	ctx, cancel := context.WithTimeoutCause(ctx, timeLimit, errors.New("it ran out of time: the machine is busy, or a request is starved"))
	defer cancel()
	fmt.Print("| Case | Target | Result | Met |\n|---|---|---|---|\n")
	for i, r := range rows {
		result, met, err := r.measure(ctx, binary, filepath.Join(dir, fmt.Sprint("row-", i+1)))
		if ctx.Err() != nil {
			return fmt.Errorf("%s: %w", r.what, context.Cause(ctx))
		}
		if err != nil {
			result = fmt.Sprintf("error: %q", err)
		}
		verdict := "yes"
		if err != nil || !met {
			verdict = "**no**"
			missed++
		}
		fmt.Printf("| %s | %s | %s | %s |\n", r.what, r.target, result, verdict)
	}
	fmt.Printf("\n%s/%s, %d CPUs, of which other programs used %.2f at the start; a random-weight model of %d layers and width %d; %s in all.\n",
		runtime.GOOS, runtime.GOARCH, host.CPUs().Logical, others, modelSpec.Layers, modelSpec.Embedding, time.Since(began).Round(time.Second))
	if missed > 0 {
		return fmt.Errorf("%d of %d targets were missed", missed, len(rows))
	}
	return nil
}

func (r row) measure(ctx context.Context, binary, dir string) (string, bool, error) {
	// The engine's threads wait for one another, so the server and the clients get a CPU of their own.
	s, err := testprocess.New(binary, dir, "EVENPACE_PARALLEL=4", "EVENPACE_WATCHDOG=false",
		fmt.Sprint("EVENPACE_THREADS=", max(1, host.Threads()-1)), fmt.Sprint("EVENPACE_CONTEXT_LENGTH=", r.window))
	if err != nil {
		return "", false, err
	}
	defer s.Close()
	if _, err := s.AddModel(modelName, modelSpec); err != nil {
		return "", false, err
	}
	if err := s.Start(ctx); err != nil {
		return "", false, err
	}
	return r.run(ctx, s)
}

func milliseconds(d time.Duration) string { return fmt.Sprint(d.Milliseconds(), " ms") }
