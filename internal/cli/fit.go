package cli

import (
	"context"
	"fmt"
	"log/slog"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"github.com/evenpace/evenpace/internal/cli/client"
	"github.com/evenpace/evenpace/internal/config"
	"github.com/evenpace/evenpace/internal/engine/llamacpp"
	"github.com/evenpace/evenpace/internal/infer"
	"github.com/evenpace/evenpace/internal/models/pull"
	"github.com/evenpace/evenpace/internal/serving/fit"
)

func newFitCommand() *cobra.Command {
	var asJSON, remote bool
	cmd := &cobra.Command{
		Use:   "fit MODEL|FILE",
		Short: "Say whether a model fits this machine, without loading or downloading it",
		Long: `Say whether a model fits this machine, without loading or downloading it.

It gives the window at the start and at most, and what goes on the GPU. Of a
model that is not installed it fetches only the header. For one on Hugging Face
it also compares the repository's quantizations, and names the one to take.`,
		Example: `  evenpace fit hf.co/Qwen/Qwen3-32B-GGUF
  evenpace fit llama3.2:1b
  evenpace fit ./model.gguf --json`,
		Args: namedArgs(1, 1),
		ValidArgsFunction: func(cmd *cobra.Command, args []string, typed string) ([]cobra.Completion, cobra.ShellCompDirective) {
			names, _ := completeModels(cmd, args, typed)
			return names, cobra.ShellCompDirectiveDefault
		},
		RunE: func(cmd *cobra.Command, args []string) error {
			ctx, stop := signal.NotifyContext(cmd.Context(), os.Interrupt, syscall.SIGTERM)
			defer stop()
			report, err := judgeFit(ctx, cmd, args[0], remote)
			switch {
			case err != nil && ctx.Err() != nil:
				return &exitError{code: 130}
			case err != nil:
				return err
			case asJSON:
				return printJSON(cmd.OutOrStdout(), report)
			}
			printFit(cmd.OutOrStdout(), report)
			return nil
		},
	}
	cmd.Flags().BoolVar(&asJSON, "json", false, "print JSON")
	cmd.Flags().BoolVar(&remote, "remote", false, "ask the repository even if the model is installed, to compare its quantizations")
	return cmd
}

func judgeFit(ctx context.Context, cmd *cobra.Command, text string, remote bool) (fit.Report, error) {
	settings, err := loadSettings(cmd)
	if err != nil {
		return fit.Report{}, err
	}
	offer, err := findOffer(ctx, cmd, text, remote)
	if err != nil {
		return fit.Report{}, err
	}
	// Only an engine can list the GPUs.
	if err := getEngine(ctx, settings, cmd.ErrOrStderr()); err != nil {
		return fit.Report{}, err
	}
	machine, done := thisMachine(ctx, settings)
	defer done()
	return machine.Judge(ctx, offer)
}

// findOffer takes text for an installed model, else a path, else a name to look up.
func findOffer(ctx context.Context, cmd *cobra.Command, text string, remote bool) (pull.Offer, error) {
	models, err := openCatalog(cmd)
	if err != nil {
		return pull.Offer{}, err
	}
	if !remote {
		model, err := models.Get(text)
		switch {
		case err == nil && model.External:
			return pull.Offer{}, fmt.Errorf("config.yaml hands %s to another engine, which plans its own memory: give a GGUF model instead", model.Name)
		case err == nil || infer.AsError(err).Kind != infer.NotFound:
			return pull.Offer{Model: model}, err
		}
	}
	if pull.IsPath(text) {
		return pull.New(models).OfferLocal(text)
	}
	report, finish := showProgress(cmd.ErrOrStderr())
	defer finish()
	return pull.New(models).Offer(ctx, text, report)
}

// thisMachine includes the models of the server that runs here, if one does.
func thisMachine(ctx context.Context, settings config.Settings) (_ fit.Machine, done func()) {
	backend := llamacpp.NewBackend(settings, "", slog.New(slog.DiscardHandler))
	machine := fit.Machine{Settings: settings, Backend: backend}
	running := client.New(settings.URL(), settings.APIKeys)
	if running.Local() {
		ctx, cancel := context.WithTimeout(ctx, 3*time.Second)
		defer cancel()
		status, _ := running.Status(ctx) // Without a server, nothing is held.
		for _, m := range status.Models {
			machine.Loaded = append(machine.Loaded, m.ModelStatus)
		}
	}
	return machine, backend.Close
}
