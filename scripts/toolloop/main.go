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
	"io"
	"os"
	"os/signal"
	"regexp"
	"time"

	"github.com/evenpace/evenpace/internal/config"
	"github.com/evenpace/evenpace/internal/models/catalog"
	"github.com/evenpace/evenpace/internal/server"
	"github.com/evenpace/evenpace/internal/testkit/testengine"
	"github.com/evenpace/evenpace/internal/testkit/testhub"
)

func main() {
	only := flag.String("run", "", "run only the loops whose names match, such as messages/thinking")
	threads := flag.Int("threads", 0, "the engine's threads; 0 leaves it to evenpace")
	flag.Parse()
	if err := run(flag.Arg(0), *only, *threads); err != nil {
		fmt.Fprintln(os.Stderr, "toolloop:", err)
		os.Exit(1)
	}
}

func run(weights, only string, threads int) error {
	loops, err := chooseLoops(only)
	if err != nil {
		return err
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	defer stop()
	if weights == "" {
		fmt.Println("getting", testhub.Agent)
		model, err := testhub.Fetch(ctx, testhub.Agent)
		if err != nil {
			return err
		}
		weights = model.Weights
	}
	home, err := os.MkdirTemp("", "toolloop")
	if err != nil {
		return err
	}
	defer os.RemoveAll(home)
	s, err := start(ctx, home, threads)
	if err != nil {
		return err
	}
	defer s.Close()
	if err := register(s.Catalog, weights); err != nil {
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

func start(ctx context.Context, home string, threads int) (*server.Server, error) {
	engine, err := testengine.Find()
	if err != nil {
		return nil, err
	}
	fmt.Println("engine", engine.ID)
	settings := config.Default(home)
	settings.Host = "127.0.0.1:0"
	settings.Engine = engine.Path
	settings.Threads = threads
	return server.Start(ctx, settings, server.Options{})
}

func register(models *catalog.Catalog, weights string) error {
	file, err := os.Open(weights)
	if err != nil {
		return err
	}
	defer file.Close()
	digest, err := models.WriteBlob(func(blob io.Writer) error {
		_, err := io.Copy(blob, file)
		return err
	})
	if err != nil {
		return err
	}
	_, err = models.Create(modelName, catalog.Spec{Files: map[string]string{"model.gguf": digest}})
	return err
}
