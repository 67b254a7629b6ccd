package cli

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"

	"github.com/spf13/cobra"

	"github.com/evenpace/evenpace/internal/models/catalog"
	"github.com/evenpace/evenpace/internal/models/pull"
	"github.com/evenpace/evenpace/internal/serving/prompt"
)

func newCreateCommand() *cobra.Command {
	var from []string
	var path, quant, template string
	cmd := &cobra.Command{
		Use:   "create NAME",
		Short: "Make a model from a GGUF file, a folder or a Modelfile",
		Long: `Make a model from a GGUF file, a folder or a Modelfile.

Files are copied into the store, and a folder of safetensors is converted to
GGUF. Without a flag, the file named Modelfile in this folder is read.`,
		Example: `  evenpace create mine --from ./model.gguf
  evenpace create seeing --from model.gguf --from mmproj.gguf
  evenpace create tuned --from ./checkpoint --quantize F16
  evenpace create fixed --from mine --template chat_template.jinja
  evenpace create pirate -f Modelfile`,
		Args:              namedArgs(1, 1),
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE: func(cmd *cobra.Command, args []string) (err error) {
			modelfile := catalog.Modelfile{From: from}
			dir := "."
			if len(from) == 0 {
				if modelfile, err = readModelfile(cmd, path); err != nil {
					return err
				}
				dir = filepath.Dir(path)
			}
			if template != "" {
				if modelfile.Spec.Template, err = readTemplate(template); err != nil {
					return err
				}
			}
			models, err := openCatalog(cmd)
			if err != nil {
				return err
			}
			return addModel(cmd, "created", func(ctx context.Context, report func(pull.Event)) (catalog.Model, error) {
				return pull.New(models).CreateLocal(ctx, args[0], modelfile, dir, quant, report)
			})
		},
	}
	cmd.Flags().StringArrayVar(&from, "from", nil, "`source`: a GGUF file, a folder or a model's name; repeat it to add a projector")
	cmd.Flags().StringVarP(&path, "file", "f", "", "the `Modelfile` to read, or - for standard input")
	cmd.Flags().StringVarP(&quant, "quantize", "q", "", "`type` to convert safetensors to: Q8_0, F16 or F32 (default Q8_0, and F16 for embeddings)")
	cmd.Flags().StringVar(&template, "template", "", "a `file` with the chat template to use, in Jinja or Go")
	cmd.MarkFlagsMutuallyExclusive("from", "file")
	return cmd
}

const maxModelfile = 16 << 20

func readTemplate(path string) (string, error) {
	file, err := os.Open(path)
	if err != nil {
		return "", err
	}
	defer file.Close()
	data, err := io.ReadAll(io.LimitReader(file, maxModelfile))
	if err != nil {
		return "", err
	}
	if len(data) == 0 || len(data) == maxModelfile || json.Valid(data) {
		return "", fmt.Errorf("%s is not a template: give a file that holds only its text, such as chat_template.jinja", path)
	}
	text, err := catalog.DecodeText(data)
	if err == nil {
		err = prompt.ValidateStored(text)
	}
	if err != nil {
		return "", fmt.Errorf("%s: %w", path, err)
	}
	return text, nil
}

func readModelfile(cmd *cobra.Command, given string) (catalog.Modelfile, error) {
	path := cmp.Or(given, "Modelfile")
	source := cmd.InOrStdin()
	if path != "-" {
		file, err := os.Open(path)
		if errors.Is(err, os.ErrNotExist) && given == "" {
			return catalog.Modelfile{}, errors.New("there is no Modelfile here: give --from FILE.gguf, --from FOLDER or -f MODELFILE")
		} else if err != nil {
			return catalog.Modelfile{}, err
		}
		defer file.Close()
		source = file
	}
	data, err := io.ReadAll(io.LimitReader(source, maxModelfile))
	if err != nil {
		return catalog.Modelfile{}, err
	}
	if len(data) == maxModelfile || len(data) > 4 && string(data[:4]) == "GGUF" {
		return catalog.Modelfile{}, fmt.Errorf("%s is not a Modelfile: give weights with --from", path)
	}
	modelfile, err := catalog.ParseModelfile(data)
	if err != nil {
		return catalog.Modelfile{}, fmt.Errorf("%s: %w", path, err)
	}
	if err := prompt.ValidateStored(modelfile.Spec.Template); err != nil {
		return catalog.Modelfile{}, fmt.Errorf("%s: %w", path, err)
	}
	for _, ignored := range modelfile.Ignored {
		fmt.Fprintf(cmd.ErrOrStderr(), "warning: %s: %s\n", path, ignored)
	}
	return modelfile, nil
}
