// Soak shows that the server lasts. It sends a real `evenpace serve`, on the
// real engine with small generated models, a long mix of requests and faults,
// and fails if an answer is lost or anything grows or slows.
//
//	go run ./scripts/soak          # 20,000 requests; needs a quiet machine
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
	"os"
	"os/signal"
	"time"

	"github.com/evenpace/evenpace/internal/testkit/testmodel"
	"github.com/evenpace/evenpace/internal/testkit/testprocess"
)

const (
	cacheLimit = 32 << 20
	queueLimit = 128 // well under the crowd, so that some of it is refused
)

// The main model is never unloaded, so its engine grows old.
const mainModel, embedder, reranker = "main", "embedder", "reranker"

var models = map[string]testmodel.Kind{
	mainModel: testmodel.Llama, "window": testmodel.Gemma3, "recurrent": testmodel.Qwen35,
	embedder: testmodel.Bert, reranker: testmodel.Reranker,
}

type options struct {
	requests, seed int
	short          bool
	dir            string
}

func main() {
	var o options
	flag.IntVar(&o.requests, "requests", 0, "how many to send (default 20000, or 600 with -short)")
	flag.IntVar(&o.seed, "seed", 1, "chooses the requests")
	flag.BoolVar(&o.short, "short", false, "a quick run that does not judge speed")
	flag.Parse()
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	err := inTemporaryFolder(ctx, o)
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "soak:", err)
		os.Exit(1)
	}
}

func inTemporaryFolder(ctx context.Context, o options) (err error) {
	o.dir, err = os.MkdirTemp("", "evenpace-soak")
	if err != nil {
		return err
	}
	if err := run(ctx, o); err != nil {
		return fmt.Errorf("%w\nThe server's log and home are in %s", err, o.dir)
	}
	return os.RemoveAll(o.dir)
}

func run(ctx context.Context, o options) error {
	if o.short {
		o.requests = cmp.Or(o.requests, 600)
	}
	o.requests = cmp.Or(o.requests, 20_000)
	binary, err := testprocess.Build(o.dir)
	if err != nil {
		return err
	}
	// Several engines and the clients share the CPUs, so each engine gets one thread.
	server, err := testprocess.New(binary, o.dir, "EVENPACE_THREADS=1",
		fmt.Sprint("EVENPACE_CACHE_SIZE=", cacheLimit), fmt.Sprint("EVENPACE_MAX_QUEUE=", queueLimit))
	if err != nil {
		return err
	}
	defer server.Close()
	s := newSoak(o, server)
	for name, kind := range models {
		s.files[name], err = server.AddModel(name, testmodel.Spec{Kind: kind})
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
