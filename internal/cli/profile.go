package cli

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"os/signal"
	"slices"
	"strings"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/evenpace/evenpace/internal/profile"
	"github.com/evenpace/evenpace/internal/profile/endpoint"
	"github.com/evenpace/evenpace/internal/profile/report"
	"github.com/evenpace/evenpace/internal/profile/results"
)

type profileFlags struct {
	profile.Options
	server   endpoint.Config
	scenario string
	repeats  int
	out      string
	force    bool
	json     bool
}

func newProfileCommand() *cobra.Command {
	var f profileFlags
	var help strings.Builder
	for _, scenario := range profile.Scenarios {
		fmt.Fprintf(&help, "  %-15s %s\n", scenario.Name, scenario.Summary)
	}
	cmd := &cobra.Command{
		Use:   "profile",
		Short: "Measure any server, and whether it keeps its pace",
		Long: "Measure a server that speaks the OpenAI or the Ollama API. The default suite times a short\n" +
			"question, and long prompts cold and reused. The scenarios are:\n\n" + help.String() +
			"  all             each of these, with one scorecard\n\n" +
			"The exit status is 1 after a wrong answer or a failed request, and 2 if the run could not begin.",
		Example: "  evenpace profile --url http://127.0.0.1:8080 --model qwen3 --out before.jsonl\n" +
			"  evenpace profile --model qwen3 --scenario soak --duration 30m --out soak.jsonl",
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error { return runProfile(cmd, f) },
	}
	flags := cmd.Flags()
	flags.SortFlags = false
	flags.StringVar(&f.server.URL, "url", "", "the server (default: evenpace's own); end it in /v1 to use the OpenAI API on a server that has both")
	flags.StringVar(&f.server.APIKey, "api-key", "", "the server's key (default on this machine: EVENPACE_API_KEY)")
	flags.StringVar(&f.Model, "model", "", "the model (default: the server's only one)")
	flags.StringVar(&f.scenario, "scenario", "suite", "what to measure")
	flags.IntSliceVar(&f.Sizes, "sizes", nil, "prompt sizes in tokens (default: what fits the window); scenarios take the largest")
	flags.IntVar(&f.repeats, "repeats", 3, "how many times to run each case")
	flags.IntVar(&f.MaxTokens, "max-tokens", 0, "the longest answer (default: each case has its own)")
	flags.StringVar(&f.Label, "label", "", "a name for this run")
	flags.StringVar(&f.out, "out", "", "write each event to this `file` as it happens")
	flags.BoolVar(&f.force, "force", false, "replace that file if it exists")
	flags.BoolVar(&f.json, "json", false, "print the report as JSON")
	flags.BoolVar(&f.Trace, "trace", false, "suite: add cases under the server's own profiler")
	flags.IntSliceVar(&f.Concurrency, "concurrency", nil, "load: the levels (default 1,2,4,8); soak: requests at once (default 1)")
	flags.DurationVar(&f.Duration, "duration", 0, "soak: how long (default "+profile.DefaultDuration.String()+")")
	flags.IntVar(&f.Count, "count", 0, "soak: how many requests")
	flags.StringVar(&f.OtherModel, "other-model", "", "return: the model to swap with (default: the server's smallest other one)")
	flags.DurationVar(&f.server.Timeout, "timeout", endpoint.DefaultTimeout, "give up on a server that is silent for this long")
	cmd.SetFlagErrorFunc(func(cmd *cobra.Command, err error) error { return unusableProfile(explainFlag(cmd, err)) })
	cmd.AddCommand(newProfileReportCommand(), newProfileCompareCommand())
	return cmd
}

func unusableProfile(err error) error { return &exitError{code: 2, err: err} }

func runProfile(cmd *cobra.Command, f profileFlags) error {
	scenarios, err := f.check()
	if err == nil {
		err = f.findServer(cmd)
	}
	if err != nil {
		return unusableProfile(err)
	}
	ctx, stop := signal.NotifyContext(cmd.Context(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	context.AfterFunc(ctx, stop) // a second Ctrl-C ends the program at once

	progress := newProfileProgress(cmd.ErrOrStderr(), f.repeats)
	defer progress.close()
	session, err := f.open(ctx)
	if ctx.Err() != nil {
		return errors.New("interrupted")
	} else if err != nil {
		return unusableProfile(err)
	}
	// The file is made only now, so that a run that cannot begin leaves none.
	out, err := f.create()
	if err != nil {
		return unusableProfile(err)
	}
	defer out.Close()
	var run results.File
	session.Emit = func(event results.Event) error {
		run.Events = append(run.Events, event)
		progress.event(event)
		return results.Write(out, event)
	}
	for _, note := range session.Notes {
		progress.print("Note: " + note)
	}

	var stopped error
	for i := 0; i < len(scenarios) && stopped == nil; i++ {
		stopped = session.Run(ctx, scenarios[i], f.repeats)
	}
	if ctx.Err() != nil {
		stopped = context.Canceled
	}
	failure := session.Finish(stopped)
	progress.close()
	figures, err := report.New(run)
	if err == nil {
		err = printProfile(cmd.OutOrStdout(), figures, f.json)
	}
	return errors.Join(failure, err)
}

func (f *profileFlags) check() ([]profile.Scenario, error) {
	scenarios, err := profile.Named(f.scenario)
	if err != nil {
		return nil, err
	}
	runs := func(s profile.Scenario) bool {
		return slices.ContainsFunc(scenarios, func(other profile.Scenario) bool { return other.Name == s.Name })
	}
	slices.Sort(f.Concurrency)
	slices.Sort(f.Sizes)
	f.Concurrency = slices.Compact(f.Concurrency)
	f.Sizes = slices.Compact(f.Sizes)
	const maxSize, maxConcurrency = 1 << 24, 4096
	switch {
	case f.repeats < 1:
		err = errors.New("--repeats must be 1 or more")
	case f.MaxTokens < 0 || f.Count < 0 || f.Duration < 0 || f.server.Timeout < 0:
		err = errors.New("--max-tokens, --count, --duration and --timeout cannot be negative")
	case len(f.Sizes) > 0 && (f.Sizes[0] < profile.MinSize || slices.Max(f.Sizes) > maxSize):
		err = fmt.Errorf("--sizes are counts of tokens from %d to %d, such as 8192,32768", profile.MinSize, maxSize)
	case len(f.Concurrency) > 0 && (f.Concurrency[0] < 1 || slices.Max(f.Concurrency) > maxConcurrency):
		err = fmt.Errorf("--concurrency must be from 1 to %d", maxConcurrency)
	case f.Trace && !runs(profile.Suite):
		err = errors.New("--trace belongs to the default suite: leave out --scenario")
	case (f.Duration > 0 || f.Count > 0) && !runs(profile.Soak):
		err = errors.New("--duration and --count need --scenario soak")
	case len(f.Concurrency) > 0 && !runs(profile.Soak) && !runs(profile.Load):
		err = errors.New("--concurrency needs --scenario load or soak")
	case f.OtherModel != "" && !runs(profile.Return):
		err = errors.New("--other-model needs --scenario return")
	case f.out != "" && !f.force:
		if _, missing := os.Lstat(f.out); missing == nil {
			err = resultsExist(f.out)
		}
	}
	return scenarios, err
}

// findServer fills in our own address and key. The key goes to no other machine unasked.
func (f *profileFlags) findServer(cmd *cobra.Command) error {
	if f.server.URL != "" && f.server.APIKey != "" {
		return nil
	}
	settings, err := loadSettings(cmd)
	if err != nil {
		return err
	}
	if f.server.URL == "" {
		f.server.URL = settings.URL()
	}
	address, err := endpoint.ParseURL(f.server.URL)
	if err != nil {
		return err
	}
	ours := address.Hostname() == "localhost" || net.ParseIP(address.Hostname()).IsLoopback() || address.Scheme+"://"+address.Host == settings.URL()
	if f.server.APIKey == "" && ours && len(settings.APIKeys) > 0 {
		f.server.APIKey = settings.APIKeys[0]
	}
	return nil
}

func (f *profileFlags) open(ctx context.Context) (*profile.Session, error) {
	server, err := endpoint.Connect(ctx, f.server)
	if err != nil {
		return nil, err
	}
	return profile.Open(ctx, server, f.Options)
}

func (f *profileFlags) create() (*os.File, error) {
	if f.out == "" {
		return os.OpenFile(os.DevNull, os.O_WRONLY, 0)
	}
	mode := os.O_EXCL
	if f.force {
		mode = os.O_TRUNC
	}
	out, err := os.OpenFile(f.out, os.O_WRONLY|os.O_CREATE|mode, 0o644)
	if errors.Is(err, fs.ErrExist) {
		return nil, resultsExist(f.out)
	}
	return out, err
}

func resultsExist(path string) error {
	return fmt.Errorf("%s exists: choose another --out, or replace it with --force", path)
}
