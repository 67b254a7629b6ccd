package cli

import (
	"context"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/evenpace/evenpace/internal/cli/client"
	"github.com/evenpace/evenpace/internal/models/catalog"
)

// openCatalog opens the stores that the settings name. No server need be running.
func openCatalog(cmd *cobra.Command) (*catalog.Catalog, error) {
	settings, err := loadSettings(cmd)
	if err != nil {
		return nil, err
	}
	models, err := catalog.Open(settings.Home, settings.OllamaModels)
	if err != nil {
		return nil, err
	}
	return models, models.Configure(settings)
}

// completeModels offers the models' names to the shell.
func completeModels(cmd *cobra.Command, _ []string, typed string) (names []cobra.Completion, _ cobra.ShellCompDirective) {
	if models, err := openCatalog(cmd); err == nil {
		for _, name := range models.Names() {
			if strings.HasPrefix(name, typed) {
				names = append(names, name)
			}
		}
	}
	return names, cobra.ShellCompDirectiveNoFileComp
}

// contextLengths returns a function that gives the most tokens that a request to
// a model may use. Only a running server knows how many fit in memory. Without
// one, the model and the settings decide.
func contextLengths(cmd *cobra.Command) (func(catalog.Model) int, error) {
	settings, err := loadSettings(cmd)
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(cmd.Context(), 3*time.Second)
	defer cancel()
	var served []client.Model
	server := client.New(settings.URL(), settings.APIKeys)
	if server.Local() && server.IsEvenpace(ctx) {
		served, _ = server.Models(ctx) // a list is no less useful without
	}
	return func(m catalog.Model) int {
		for _, known := range served {
			if known.Name == m.Name && known.Digest == m.Digest && known.Details.ContextLength > 0 {
				return known.Details.ContextLength
			}
		}
		length := m.Header.TrainedContext
		if settings.MaxContextLength > 0 {
			length = min(length, settings.MaxContextLength)
		}
		if numCtx := m.Options.ContextLimit; numCtx != nil && *numCtx > 1 {
			length = min(length, *numCtx)
		}
		return length
	}, nil
}
