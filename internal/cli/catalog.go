package cli

import (
	"maps"
	"slices"
	"strings"

	"github.com/spf13/cobra"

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
	return models, models.SetExternal(slices.Sorted(maps.Keys(settings.Models)))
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
