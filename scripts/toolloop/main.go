// Command toolloop has a real model call a tool and use its result, with thinking
// off and on, through each chat route with that route's official SDK. It checks
// that the second step reuses the first one's prompt.
//
// Without a file it downloads and converts SmolLM3-3B, 6 GB, into the user's
// cache folder.
//
//	go run ./scripts/toolloop [-run REGEXP] [-threads N] [FILE.gguf]
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"regexp"
	"time"

	"github.com/evenpace/evenpace/internal/testkit/testhub"
	"github.com/evenpace/evenpace/internal/testkit/testprocess"
)

func main() {
	only := flag.String("run", "", "run only the loops whose names match, such as messages/thinking")
	threads := flag.Int("threads", 0, "the engine's threads; 0 leaves it to evenpace")
	flag.Parse()
	testprocess.Main("toolloop", func(ctx context.Context, dir string) error {
		return run(ctx, dir, flag.Arg(0), *only, *threads)
	})
}

func run(ctx context.Context, dir, weights, only string, threads int) error {
	loops, err := chooseLoops(only)
	if err != nil {
		return err
	}
	if weights == "" {
		fmt.Println("getting", testhub.Agent)
		model, err := testhub.Fetch(ctx, testhub.Agent)
		if err != nil {
			return err
		}
		weights = model.Weights
	}
	binary, err := testprocess.Build(dir)
	if err != nil {
		return err
	}
	s, err := testprocess.New(binary, dir, fmt.Sprint("EVENPACE_THREADS=", threads))
	if err != nil {
		return err
	}
	defer os.RemoveAll(s.Home) // it holds a copy of the weights, too large to keep with the log
	defer s.Close()
	fmt.Println("engine", s.Engine)
	if err := s.Create(modelName, weights); err != nil {
		return err
	}
	if err := s.Start(ctx); err != nil {
		return err
	}

	failed := 0
	for _, l := range loops {
		began := time.Now()
		summary, err := l.run(ctx, s.URL)
		if ctx.Err() != nil {
			return ctx.Err()
		}
		verdict := "ok  "
		if err != nil {
			verdict = "FAIL"
			summary = err.Error()
			failed++
		}
		fmt.Printf("%s %-18s %4.0fs  %s\n", verdict, l.name, time.Since(began).Seconds(), summary)
	}
	if failed > 0 {
		return fmt.Errorf("%d of %d loops failed", failed, len(loops))
	}
	return nil
}

func chooseLoops(only string) ([]loop, error) {
	pattern, err := regexp.Compile(only)
	if err != nil {
		return nil, err
	}
	var chosen []loop
	for _, l := range allLoops() {
		if pattern.MatchString(l.name) {
			chosen = append(chosen, l)
		}
	}
	if len(chosen) == 0 {
		return nil, errors.New("-run matches no loop: they are chat, responses, messages and ollama, with /plain or /thinking")
	}
	return chosen, nil
}
