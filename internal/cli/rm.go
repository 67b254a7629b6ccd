package cli

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/evenpace/evenpace/internal/cli/client"
)

// unloadTimeout is how long rm waits for a server. An unload goes on without it.
const unloadTimeout = 3 * time.Second

func newRmCommand() *cobra.Command {
	return &cobra.Command{
		Use:               "rm MODEL...",
		Short:             "Remove models, and the files that no other model uses",
		Args:              namedArgs(1, -1),
		ValidArgsFunction: completeModels,
		RunE: func(cmd *cobra.Command, names []string) error {
			models, err := openCatalog(cmd)
			if err != nil {
				return err
			}
			var failures []error
			for _, name := range names {
				if err := models.Remove(name); err != nil {
					failures = append(failures, err)
					continue
				}
				fmt.Fprintln(cmd.OutOrStdout(), "removed", name)
				unloadRemoved(cmd, name)
				if m, err := models.Get(name); err == nil && m.InOllama {
					fmt.Fprintf(cmd.ErrOrStderr(), "Ollama's store has a %s too, which that name now means.\n", m.Name)
				}
			}
			return errors.Join(failures...)
		},
	}
}

// unloadRemoved frees the memory that this machine's server holds for a removed
// model. A server that still knows the name has another home, and keeps it.
func unloadRemoved(cmd *cobra.Command, name string) {
	settings, err := loadSettings(cmd)
	if err != nil {
		return
	}
	server := client.New(settings.URL(), settings.APIKeys)
	if !server.Local() {
		return
	}
	ctx, cancel := context.WithTimeout(cmd.Context(), unloadTimeout)
	defer cancel()
	if !server.IsEvenpace(ctx) {
		return
	}
	if _, err := server.Capabilities(ctx, name); client.IsNotFound(err) {
		_ = server.Unload(ctx, name) // most often it was not resident
	}
}
