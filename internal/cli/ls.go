package cli

import (
	"fmt"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/jedib0t/go-pretty/v6/table"
	"github.com/spf13/cobra"

	"github.com/evenpace/evenpace/internal/models/catalog"
)

// modelSummary is a model in `ls --json`, and the start of `show --json`.
type modelSummary struct {
	Name              string               `json:"name"`
	Digest            string               `json:"digest"`
	Size              int64                `json:"size"`
	ModifiedAt        time.Time            `json:"modified_at"`
	Store             string               `json:"store"`
	Architecture      string               `json:"architecture,omitempty"`
	ParameterCount    int64                `json:"parameter_count,omitempty"`
	Quantization      string               `json:"quantization,omitempty"`
	ContextLength     int                  `json:"context_length,omitempty"`
	TrainedContext    int                  `json:"trained_context_length,omitempty"`
	Capabilities      []catalog.Capability `json:"capabilities"`
	NeedsOllamaEngine string               `json:"needs_ollama_engine,omitempty"`
}

func storeOf(m catalog.Model) string {
	switch {
	case m.InOllama:
		return "ollama"
	case m.External:
		return "external"
	}
	return "evenpace"
}

func summarizeModel(m catalog.Model, contextLength int) modelSummary {
	return modelSummary{
		Name: m.Name, Digest: m.Digest, Size: m.Size, ModifiedAt: m.Modified, Store: storeOf(m),
		Architecture: m.Header.Architecture, ParameterCount: m.Header.Parameters, Quantization: m.Header.Quantization,
		ContextLength: contextLength, TrainedContext: m.Header.TrainedContext,
		Capabilities: m.Capabilities, NeedsOllamaEngine: m.NeedsOllamaEngine,
	}
}

func newLsCommand() *cobra.Command {
	var asJSON bool
	cmd := &cobra.Command{
		Use:               "ls [TEXT]",
		Aliases:           []string{"list"},
		Short:             "List the models, Ollama's included",
		Long:              "List the models, Ollama's included, newest first. With TEXT, only those whose name has it.",
		Args:              namedArgs(0, 1),
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE: func(cmd *cobra.Command, args []string) error {
			models, err := openCatalog(cmd)
			if err != nil {
				return err
			}
			all, unusable, err := models.Survey()
			if err != nil {
				return err
			}
			var listed []catalog.Model
			var rows []table.Row
			for _, m := range all {
				if len(args) == 0 || strings.Contains(strings.ToLower(m.Name), strings.ToLower(args[0])) {
					listed = append(listed, m)
					rows = append(rows, modelRow(m))
				}
			}
			for _, reason := range unusable {
				fmt.Fprintln(cmd.ErrOrStderr(), "warning:", reason)
			}
			if asJSON {
				return printSummaries(cmd, listed)
			}
			printTable(cmd.OutOrStdout(), table.Row{"NAME", "ID", "SIZE", "PARAMS", "QUANT", "STORE", "MODIFIED"}, rows)
			if len(all) == 0 {
				fmt.Fprintln(cmd.ErrOrStderr(), "No models yet. Try: evenpace pull hf.co/HuggingFaceTB/SmolLM2-135M-Instruct")
			}
			return nil
		},
	}
	cmd.Flags().BoolVar(&asJSON, "json", false, "print JSON")
	return cmd
}

func printSummaries(cmd *cobra.Command, models []catalog.Model) error {
	lengthOf, err := contextLengths(cmd)
	if err != nil {
		return err
	}
	summaries := []modelSummary{}
	for _, m := range models {
		summaries = append(summaries, summarizeModel(m, lengthOf(m)))
	}
	return printJSON(cmd.OutOrStdout(), map[string]any{"models": summaries})
}

func modelRow(m catalog.Model) table.Row {
	if m.External {
		return table.Row{m.Name, m.Digest[:12], "-", "-", "-", storeOf(m), "-"}
	}
	return table.Row{m.Name, m.Digest[:12], humanize.Bytes(uint64(m.Size)), m.Header.ParameterSize(), m.Header.Quantization, storeOf(m), humanize.Time(m.Modified)}
}
