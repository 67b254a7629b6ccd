//go:build unix

// Faults applies faults from outside to the engine of a real "evenpace serve",
// and prints what the server made of each as a Markdown table.
//
//	go run ./scripts/faults [-rows step,creep,kill,freeze,hog,none]
//
// Run it on a quiet machine: other work is itself a
// fault, and is reported as one. It exits with status 1 if a row misses its target.
package main

import (
	"context"
	"flag"
	"fmt"
	"os"
	"runtime"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/evenpace/evenpace/internal/host"
	"github.com/evenpace/evenpace/internal/testkit/testmodel"
	"github.com/evenpace/evenpace/internal/testkit/testprocess"
)

// The model is just large enough for the engine's work to outweigh HTTP.
var modelSpec = testmodel.Spec{Layers: 4, Embedding: 256}

// row is one fault. Each gets a fresh server and home.
type row struct {
	name, fault, target string
	run                 func(context.Context, *bench, *server) (result string, met bool, err error)
}

var rows = []row{
	{"step", "Engine turns 2x slower at once", slowTarget, slowed(0)},
	{"creep", "Engine turns 2x slower over 300 requests", slowTarget, slowed(300)},
	{"kill", "Killed mid-answer", "the answer completes, after a pause under 3 s", interrupted(syscall.SIGKILL, 3*time.Second)},
	{"freeze", "Frozen mid-answer", "the answer completes, after a pause under 15 s", interrupted(syscall.SIGSTOP, 15*time.Second)},
	{"hog", "A CPU hog", "named as the cause; no restart loop", hogged},
	{"none", "No fault, mixed depth and concurrency", "no restart, no drift finding", unharmed},
}

// bench is what the rows share.
type bench struct {
	dir      string
	evenpace string
	requests int // of the row without a fault
}

func main() { testprocess.Main("faults", run) }

func run(ctx context.Context, dir string) error {
	var names []string
	for _, r := range rows {
		names = append(names, r.name)
	}
	b := &bench{dir: dir}
	chosen := flag.String("rows", strings.Join(names, ","), "the rows to run")
	keep := flag.Bool("keep", false, "keep the servers' homes and logs, as is done after a miss")
	flag.StringVar(&b.evenpace, "evenpace", "", "the binary to test (default: build ./cmd/evenpace)")
	flag.IntVar(&b.requests, "requests", 2000, "requests in the row without a fault")
	flag.Parse()
	var selected []row
	for name := range strings.SplitSeq(*chosen, ",") {
		i := slices.Index(names, name)
		if i < 0 {
			return fmt.Errorf("no row %q: choose from %s", name, strings.Join(names, ", "))
		}
		selected = append(selected, rows[i])
	}
	if b.evenpace == "" {
		built, err := testprocess.Build(dir)
		if err != nil {
			return err
		}
		b.evenpace = built
	}

	began := time.Now()
	others := host.Observe(ctx, time.Second).Load.Others
	var missed []string
	fmt.Print("| Fault | Target | Result | Met |\n|---|---|---|---|\n")
	for _, r := range selected {
		result, met, err := b.run(ctx, r)
		if ctx.Err() != nil {
			return ctx.Err()
		}
		if err != nil {
			result = "error: " + strings.Join(strings.Fields(err.Error()), " ")
			met = false
		}
		if !met {
			missed = append(missed, r.name)
		}
		fmt.Printf("| %s | %s | %s | %s |\n", r.fault, r.target, result, map[bool]string{true: "yes", false: "**no**"}[met])
	}
	fmt.Printf("\n%s/%s, %d CPUs, of which other programs used %.2f at the start; a random-weight model of %d layers and width %d; %s in all.\n",
		runtime.GOOS, runtime.GOARCH, host.CPUs().Logical, others, modelSpec.Layers, modelSpec.Embedding, time.Since(began).Round(time.Second))
	if len(missed) > 0 {
		return fmt.Errorf("missed: %s", strings.Join(missed, ", "))
	}
	if *keep {
		fmt.Fprintln(os.Stderr, "The logs are in", dir+"-kept")
		return os.Rename(dir, dir+"-kept")
	}
	return nil
}

func (b *bench) run(ctx context.Context, r row) (string, bool, error) {
	s, err := b.start(ctx, r.name)
	if err != nil {
		return "", false, err
	}
	defer s.Close()
	return r.run(ctx, b, s)
}
