package cli

import (
	"fmt"

	"github.com/spf13/cobra"

	"github.com/evenpace/evenpace/internal/models/pull"
)

func newCpCommand() *cobra.Command {
	return &cobra.Command{
		Use:               "cp SOURCE DESTINATION",
		Short:             "Give a model another name, sharing its files",
		Example:           "  evenpace cp hf.co/HuggingFaceTB/SmolLM2-135M-Instruct smol",
		Args:              namedArgs(2, 2),
		ValidArgsFunction: completeModels,
		RunE: func(cmd *cobra.Command, args []string) error {
			models, err := openCatalog(cmd)
			if err != nil {
				return err
			}
			report, finish := showProgress(cmd.ErrOrStderr())
			_, err = pull.New(models).Copy(cmd.Context(), args[0], args[1], report)
			finish()
			if err != nil {
				return err
			}
			_, err = fmt.Fprintln(cmd.OutOrStdout(), "copied", args[0], "to", args[1])
			return err
		},
	}
}
