// Command clients checks that real clients work against evenpace unchanged:
// Ollama's command line, its Python and JavaScript packages, the OpenAI and
// Anthropic SDKs, and LangChain. It also sends the same requests to real Ollama
// and to evenpace, and compares statuses and shapes.
//
// Run it from the repository's root, with python3 and npm on PATH, and either
// ollama or micromamba. What it installs is kept in the user's cache folder.
//
//	go run ./scripts/clients [compare] [cli] [python] [javascript] [agents]
//
// Without an argument it runs all but "agents", which takes minutes: that has
// Codex, Claude Code and opencode each work through a task.
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"path/filepath"
	"slices"
	"time"
)

type check struct {
	name string
	run  func(context.Context, *harness) error
}

var checks = []check{{"compare", compare}, {"cli", commandLine}, {"python", python}, {"javascript", javascript}}

func main() {
	if err := run(os.Args[1:]); err != nil {
		fmt.Fprintln(os.Stderr, "clients:", err)
		os.Exit(1)
	}
}

func run(names []string) error {
	withAgents := slices.Contains(names, "agents")
	var chosen []check
	for _, c := range checks {
		if len(names) == 0 || slices.Contains(names, c.name) {
			chosen = append(chosen, c)
		}
	}
	for _, name := range names {
		if name != "agents" && !slices.ContainsFunc(checks, func(c check) bool { return c.name == name }) {
			return fmt.Errorf("there is no check %q: choose from compare, cli, python, javascript and agents", name)
		}
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	defer stop()
	ctx, cancel := context.WithTimeout(ctx, 20*time.Minute)
	defer cancel()

	h, err := newHarness()
	if err != nil {
		return err
	}
	defer os.RemoveAll(h.work)
	if err := timed("set-up", func() error { return h.prepare(ctx, len(chosen) > 0, withAgents) }); err != nil {
		return err
	}
	if len(chosen) > 0 {
		err = h.runChecks(ctx, chosen)
	}
	if withAgents {
		err = errors.Join(err, codingAgents(ctx, h))
	}
	return err
}

func (h *harness) runChecks(ctx context.Context, chosen []check) (err error) {
	if h.evenpace, err = h.startEvenpace(ctx); err != nil {
		return err
	}
	defer h.evenpace.stop()
	var failures []error
	for _, c := range chosen {
		failures = append(failures, timed(c.name, func() error { return c.run(ctx, h) }))
	}
	if err := errors.Join(failures...); err != nil {
		return fmt.Errorf("%w\n%s", err, h.evenpace.LogTail())
	}
	return nil
}

func timed(name string, work func() error) error {
	start := time.Now()
	verdict := "ok  "
	err := work()
	if err != nil {
		verdict = "FAIL"
		err = fmt.Errorf("%s: %w", name, err)
	}
	fmt.Printf("%s %-10s %.0fs\n", verdict, name, time.Since(start).Seconds())
	return err
}

func python(ctx context.Context, h *harness) error {
	env := append(h.evenpace.clientEnv(), "PYTHONDONTWRITEBYTECODE=1", "LANGSMITH_TRACING=false")
	_, err := execute(ctx, filepath.Join(sources, "python"), env, h.python, "-W", "ignore", "-m", "unittest")
	return err
}

func javascript(ctx context.Context, h *harness) error {
	_, err := execute(ctx, h.nodeProject, h.evenpace.clientEnv(), "node", "--test", "ollama.test.mjs")
	return err
}
