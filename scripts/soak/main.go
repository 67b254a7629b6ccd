// Soak shows that the server lasts. It sends a real `evenpace serve`, on the
// real engine with small generated models, a long mix of requests, most with
// tools, thinking or a format. Throughout, windows grow, and models are unloaded,
// replaced and killed under running answers. It fails if a request is lost, a
// sampled answer differs from a cold engine's, or anything grows or slows.
//
//	go run ./scripts/soak          # 100,000 requests; needs a quiet machine
//	go run ./scripts/soak -short   # 600, with no check of speed
//
// It finds or installs its engine as the tests do. It needs Linux or macOS.
package main

import (
	"cmp"
	"context"
	"errors"
	"flag"
	"fmt"
	"time"

	"github.com/evenpace/evenpace/internal/testkit/testprocess"
)

const (
	cacheLimit     = 32 << 20
	queueLimit     = 128 // well under the crowd, so that some of it is refused
	startingWindow = 2048
)

type options struct {
	requests, seed int
	short          bool
	disruptEvery   int     // requests
	sampledPercent float64 // of the users' answers, for the cold engine
	binary, dir    string
}

func main() {
	var o options
	flag.IntVar(&o.requests, "requests", 0, "how many to send (default 100000, or 600 with -short)")
	flag.IntVar(&o.disruptEvery, "disrupt-every", 1000, "requests between two disruptions; each tenth has at least one")
	flag.IntVar(&o.seed, "seed", 1, "chooses the requests")
	flag.BoolVar(&o.short, "short", false, "a quick run that does not judge speed")
	flag.StringVar(&o.binary, "evenpace", "", "the binary to test (default: build ./cmd/evenpace)")
	flag.Parse()
	testprocess.Main("soak", func(ctx context.Context, dir string) error {
		o.dir = dir
		return run(ctx, o)
	})
}

func run(ctx context.Context, o options) (err error) {
	if o.requests < 0 || o.disruptEvery < 1 {
		return errors.New("-requests and -disrupt-every must be above zero")
	}
	if o.short {
		o.requests = cmp.Or(o.requests, 600)
	}
	o.requests = cmp.Or(o.requests, 100_000)
	o.sampledPercent = min(10, 100*1000/float64(o.requests)) // about a thousand
	if o.binary == "" {
		o.binary, err = testprocess.Build(o.dir)
		if err != nil {
			return err
		}
	}
	// Several engines and the clients share the CPUs, so each engine gets one thread.
	server, err := testprocess.New(o.binary, o.dir, "EVENPACE_THREADS=1", fmt.Sprint("EVENPACE_CONTEXT_LENGTH=", startingWindow),
		fmt.Sprint("EVENPACE_CACHE_SIZE=", cacheLimit), fmt.Sprint("EVENPACE_MAX_QUEUE=", queueLimit))
	if err != nil {
		return err
	}
	defer server.Close()
	s := newSoak(o, server)
	for name, spec := range models {
		s.files[name], err = server.AddModel(name, spec)
		if err != nil {
			return err
		}
	}
	if err := server.Start(ctx); err != nil {
		return err
	}
	began := time.Now()
	for _, step := range []func(context.Context) error{s.tenths, s.crowd, s.drain} {
		if err := step(ctx); err != nil {
			return errors.Join(append(s.failures, err)...)
		}
	}
	fmt.Printf("\nIt took %v.\n", time.Since(began).Round(time.Second))
	return errors.Join(s.failures...)
}
