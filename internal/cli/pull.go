package cli

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"syscall"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"

	"github.com/evenpace/evenpace/internal/config"
	"github.com/evenpace/evenpace/internal/models/catalog"
	"github.com/evenpace/evenpace/internal/models/pull"
	"github.com/evenpace/evenpace/internal/server"
)

func newPullCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "pull MODEL...",
		Short: "Download a model from Hugging Face or Ollama's registry",
		Long: `Download a model from Hugging Face or Ollama's registry.

On Hugging Face the tag is a quantization. A repository of safetensors is
converted to GGUF. An interrupted pull goes on where it stopped. HF_TOKEN opens
gated and private repositories, and HF_ENDPOINT names a mirror.

It warns first if the model would not run well here: see "evenpace fit".`,
		Example: `  evenpace pull hf.co/HuggingFaceTB/SmolLM2-135M-Instruct
  evenpace pull hf.co/Qwen/Qwen3-4B-GGUF:Q8_0
  evenpace pull llama3.2:1b`,
		Args:              namedArgs(1, -1),
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE: func(cmd *cobra.Command, names []string) error {
			models, err := openCatalog(cmd)
			if err != nil {
				return err
			}
			settings, err := loadSettings(cmd)
			if err != nil {
				return err
			}
			puller := newPuller(models, settings)
			for _, name := range names {
				err := addModel(cmd, "pulled", func(ctx context.Context, report func(pull.Event)) (catalog.Model, error) {
					return puller.Pull(ctx, name, report)
				})
				if err != nil {
					return err
				}
			}
			return nil
		},
	}
}

// newPuller returns a puller that warns of a model which would not run well here.
func newPuller(models *catalog.Catalog, settings config.Settings) *pull.Puller {
	puller := pull.New(models)
	puller.CheckFit = func(ctx context.Context, offer pull.Offer) string {
		machine, done := thisMachine(ctx, settings)
		defer done()
		return server.FitWarning(ctx, machine, offer)
	}
	return puller
}

// addModel runs a pull or a create, with progress, until it ends or Ctrl-C.
func addModel(cmd *cobra.Command, verb string, work func(context.Context, func(pull.Event)) (catalog.Model, error)) error {
	ctx, stop := signal.NotifyContext(cmd.Context(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	report, finish := showProgress(cmd.ErrOrStderr())
	model, err := work(ctx, report)
	finish()
	if err != nil && ctx.Err() != nil {
		return &exitError{code: 130, err: errors.New("interrupted: run the command again to go on")}
	}
	if err != nil {
		return err
	}
	_, err = fmt.Fprintf(cmd.OutOrStdout(), "%s %s (%s, %s)\n", verb, model.Name, model.Header.Quantization, humanize.Bytes(uint64(model.Size)))
	return err
}
