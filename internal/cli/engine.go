package cli

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"slices"
	"strings"
	"syscall"

	"github.com/dustin/go-humanize"
	"github.com/jedib0t/go-pretty/v6/table"
	"github.com/spf13/cobra"

	"github.com/evenpace/evenpace/internal/config"
	"github.com/evenpace/evenpace/internal/engine/install"
	"github.com/evenpace/evenpace/internal/models/pull"
)

// engineReport is `engine --json`. InUse is null until there is an engine.
type engineReport struct {
	InUse  *install.Build  `json:"in_use"`
	Others []install.Build `json:"others"`
}

func newEngineCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "engine",
		Short: "Show and install builds of llama-server",
		Long: `Show the llama-server that runs the models, and the others on this machine.

The one in use is that of EVENPACE_ENGINE, else the one installed last, else the
one on PATH. With none of those, the first model to load installs one.`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			settings, err := loadSettings(cmd)
			if err != nil {
				return err
			}
			return showEngines(cmd, settings)
		},
	}
	cmd.PersistentFlags().Bool("json", false, "print JSON")
	cmd.AddCommand(newEngineInstallCommand())
	return cmd
}

func newEngineInstallCommand() *cobra.Command {
	sources := []string{string(install.Official), string(install.Conda)}
	var source, variant string
	cmd := &cobra.Command{
		Use:   "install",
		Short: "Install llama-server, and use it from the next start",
		Long: `Install llama.cpp's official build ` + install.Release + ` for this machine's GPU or CPU, or
conda-forge's where that fails. A build must generate text on its device to be
chosen. One that is there already is tried again, without a download.`,
		Example: `  evenpace engine install
  evenpace engine install --variant vulkan
  evenpace engine install --source conda`,
		Args:              cobra.NoArgs,
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE: func(cmd *cobra.Command, _ []string) error {
			settings, err := loadSettings(cmd)
			switch {
			case err != nil:
				return err
			case source != "" && !slices.Contains(sources, source):
				return fmt.Errorf("--source: %q is not one of %s", source, strings.Join(sources, ", "))
			case variant != "" && !slices.Contains(install.Variants, variant):
				return fmt.Errorf("--variant: %q is not one of %s", variant, strings.Join(install.Variants, ", "))
			case variant != "" && source == string(install.Conda):
				return errors.New("--variant is for official builds: conda chooses its own")
			case variant != "":
				source = string(install.Official)
			}
			return installEngine(cmd, settings, install.Source(cmp.Or(source, settings.EngineSource)), variant)
		},
	}
	cmd.Flags().StringVar(&source, "source", "", "official or conda (default: the engine_source setting)")
	cmd.Flags().StringVar(&variant, "variant", "", "the official build to take: "+strings.Join(install.Variants, ", "))
	_ = cmd.RegisterFlagCompletionFunc("source", cobra.FixedCompletions(sources, cobra.ShellCompDirectiveNoFileComp))
	_ = cmd.RegisterFlagCompletionFunc("variant", cobra.FixedCompletions(install.Variants, cobra.ShellCompDirectiveNoFileComp))
	return cmd
}

func installEngine(cmd *cobra.Command, settings config.Settings, source install.Source, variant string) error {
	ctx, stop := signal.NotifyContext(cmd.Context(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	report, finish := showInstall(cmd.ErrOrStderr())
	_, err := install.Install(ctx, settings.Home, source, variant, report)
	finish()
	if err != nil && ctx.Err() != nil {
		return &exitError{code: 130, err: errors.New("interrupted: nothing was installed")}
	} else if err != nil {
		return err
	}
	if settings.Engine != "" {
		fmt.Fprintln(cmd.ErrOrStderr(), "installed, but not in use while EVENPACE_ENGINE (engine in config.yaml) is set")
	}
	return showEngines(cmd, settings)
}

// showInstall shows an installation as showProgress shows a pull.
func showInstall(w io.Writer) (report func(install.Progress), finish func()) {
	show, finish := showProgress(w)
	return func(p install.Progress) {
		event := pull.Event{Status: p.Status, Completed: p.Done, Total: p.Total}
		if p.Total > 0 {
			event.Digest = p.Status
		}
		show(event)
	}, finish
}

func showEngines(cmd *cobra.Command, settings config.Settings) error {
	report := engineReport{Others: []install.Build{}}
	inUse, missing := install.Current(cmd.Context(), settings)
	if missing == nil {
		report.InUse = &inUse
	} else if !errors.Is(missing, install.ErrNone) {
		return missing
	}
	others, err := install.Others(cmd.Context(), settings, inUse)
	if err != nil {
		return err
	}
	report.Others = append(report.Others, others...)
	out := cmd.OutOrStdout()
	if asJSON, _ := cmd.Flags().GetBool("json"); asJSON {
		return printJSON(out, report)
	}
	if missing != nil {
		fmt.Fprintf(out, "%v\n`evenpace engine install` gets one, and so does the first model to load.\n", missing)
	} else {
		printEngine(out, inUse)
	}
	if len(others) > 0 {
		var rows []table.Row
		for _, b := range others {
			rows = append(rows, table.Row{buildName(b), b.Source, b.Path})
		}
		fmt.Fprintln(out)
		printTable(out, table.Row{"OTHER BUILDS", "SOURCE", "PATH"}, rows)
	}
	return nil
}

func buildName(b install.Build) string {
	if b.Number == 0 {
		return "unknown"
	}
	return strings.TrimSpace(fmt.Sprintf("b%d %s", b.Number, b.Variant))
}

func printEngine(w io.Writer, b install.Build) {
	line := func(label string, value any) { fmt.Fprintf(w, "%-9s%v\n", label, value) }
	line("build", buildName(b))
	line("source", b.Source)
	line("path", b.Path)
	line("cpu", cmp.Or(strings.Join(b.CPUFeatures, " "), "unknown"))
	if len(b.Devices) == 0 {
		line("gpu", "none")
	}
	for _, d := range b.Devices {
		line("gpu", fmt.Sprintf("%s: %s, %s of %s free", d.ID, d.Name, humanize.IBytes(uint64(d.Free)), humanize.IBytes(uint64(d.Total))))
	}
	for _, warning := range b.Warnings {
		line("warning", warning)
	}
}
