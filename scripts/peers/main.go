// Peers measures evenpace beside llama-server and Ollama, all on loopback, and
// prints the table of docs/performance.md. docs/profile.md gives the method.
//
//	go run ./scripts/peers -model smollm2-q8.gguf
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/evenpace/evenpace/internal/host"
	"github.com/evenpace/evenpace/internal/testkit/testprocess"
)

// bench is what all experiments of a run share.
type bench struct {
	model                   string // a GGUF file
	evenpace, llama, ollama string // programs
	template                string // a file with Ollama's template for the model
	dir                     string // kept between runs
	results                 string // this run's logs and results

	size, window, models, threads int
	repeats                       int
	servers                       []kind
	seed                          uint64 // so that every server gets the same prompts
	ollamaVersion                 string
}

func main() {
	log.SetFlags(log.Ltime)
	// The results are kept between runs, in -dir, so the temporary folder is not used.
	testprocess.Main("peers", func(ctx context.Context, _ string) error { return run(ctx) })
}

func run(ctx context.Context) error {
	b := &bench{seed: rand.Uint64()}
	var names []string
	for _, e := range b.experiments() {
		names = append(names, e.name)
	}
	flag.StringVar(&b.model, "model", "", "the GGUF `file` to measure with")
	rows := flag.String("rows", strings.Join(names, ","), "the rows to measure")
	servers := flag.String("servers", "evenpace,llama-server,ollama", "the servers to measure")
	flag.IntVar(&b.repeats, "repeats", 0, "rounds on every server (default: each row's own, fewer where a server is slow)")
	flag.IntVar(&b.size, "size", 3000, "tokens in the long prompt")
	flag.IntVar(&b.window, "window", 8192, "every server's window")
	flag.IntVar(&b.threads, "threads", host.Threads(), "every engine's threads")
	flag.IntVar(&b.models, "models", 30, "registered models in the models row")
	flag.StringVar(&b.evenpace, "evenpace", "", "the evenpace `program` (default: built from this checkout)")
	flag.StringVar(&b.llama, "llama-server", "llama-server", "the llama-server `program`, which evenpace runs too")
	flag.StringVar(&b.ollama, "ollama", "ollama", "the Ollama `program`")
	flag.StringVar(&b.template, "ollama-template", "", "a `file` with the model's template for Ollama (default: ChatML)")
	flag.StringVar(&b.dir, "dir", filepath.Join(os.TempDir(), "evenpace-peers"), "the `folder` for copies of the model, logs and results")
	prepare := flag.Bool("prepare", false, "only build evenpace and copy the model, so that a later run starts at once")
	benchy := flag.String("benchy", "", "in place of the table, check profile against this llama-benchy `program`")
	tokenizer := flag.String("tokenizer", "HuggingFaceTB/SmolLM2-135M-Instruct", "the model's tokenizer for llama-benchy: a hub `name` or a folder")
	flag.Parse()
	if *benchy != "" {
		*servers = string(llama)
	}

	chosen, err := choose("row", *rows, names)
	if err != nil {
		return err
	}
	b.servers, err = choose("server", *servers, kinds)
	if err != nil {
		return err
	}
	if err := b.setUp(); err != nil {
		return err
	}
	if *prepare {
		_, err := b.copies(b.models)
		return err
	}
	if *benchy != "" {
		return b.checkAgainst(ctx, *benchy, *tokenizer)
	}

	fmt.Print(tableHeader)
	var failures []error
	for _, e := range b.experiments() {
		if !slices.Contains(chosen, e.name) || ctx.Err() != nil {
			continue
		}
		began := time.Now()
		measured, err := b.measure(ctx, e)
		for _, row := range e.rows(measured) {
			fmt.Println(row.markdown(measured))
		}
		if err != nil {
			failures = append(failures, fmt.Errorf("%s: %w", e.name, err))
		}
		log.Printf("%s took %s", e.name, time.Since(began).Round(time.Second))
	}
	fmt.Printf("\n%s\n", b.conditions(ctx))
	log.Print("logs and results are in ", b.results)
	return errors.Join(failures...)
}

func choose[T ~string](what, list string, known []T) (chosen []T, err error) {
	for name := range strings.SplitSeq(list, ",") {
		i := slices.IndexFunc(known, func(k T) bool { return strings.EqualFold(string(k), name) })
		if i < 0 {
			return nil, fmt.Errorf("unknown %s %q: choose from %v", what, name, known)
		}
		chosen = append(chosen, known[i])
	}
	return chosen, nil
}

func (b *bench) setUp() (err error) {
	if b.model == "" {
		return errors.New("name a GGUF file with -model")
	}
	if b.models <= room || b.models > 256 {
		return fmt.Errorf("-models must be from %d to 256", room+1)
	}
	b.llama, err = exec.LookPath(b.llama)
	if err != nil {
		return fmt.Errorf("%w; name it with -llama-server", err)
	}
	if slices.Contains(b.servers, ollama) {
		b.ollama, err = exec.LookPath(b.ollama)
		if err != nil {
			return fmt.Errorf("%w; name it with -ollama, or leave it out of -servers", err)
		}
	}
	b.dir, err = filepath.Abs(b.dir)
	if err != nil {
		return err
	}
	b.results = filepath.Join(b.dir, time.Now().Format("2006-01-02T15.04.05"))
	if err := os.MkdirAll(b.results, 0o755); err != nil {
		return err
	}
	if b.evenpace == "" && slices.Contains(b.servers, evenpace) {
		b.evenpace, err = testprocess.Build(b.dir)
	}
	return err
}
