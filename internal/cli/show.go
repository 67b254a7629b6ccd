package cli

import (
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"

	"github.com/evenpace/evenpace/internal/models/catalog"
)

// modelParts are the flags that each print one part of a model, as it is.
var modelParts = map[string]struct {
	help string
	text func(catalog.Model) string
}{
	"modelfile":  {"a Modelfile that creates the model", catalog.Model.Modelfile},
	"parameters": {"the parameters", catalog.Model.ParameterText},
	"system":     {"the system prompt", func(m catalog.Model) string { return m.System }},
	"license":    {"the licence", func(m catalog.Model) string { return strings.Join(m.License, "\n") }},
	"template":   {"the chat template in use", func(m catalog.Model) string { _, text := templateInUse(m); return text }},
}

func newShowCommand() *cobra.Command {
	var asJSON bool
	cmd := &cobra.Command{
		Use:               "show MODEL",
		Short:             "Describe a model",
		Args:              namedArgs(1, 1),
		ValidArgsFunction: completeModels,
		RunE: func(cmd *cobra.Command, args []string) error {
			models, err := openCatalog(cmd)
			if err != nil {
				return err
			}
			m, err := models.Get(args[0])
			if err != nil {
				return err
			}
			for flag, part := range modelParts {
				if wanted, _ := cmd.Flags().GetBool(flag); wanted {
					_, err := fmt.Fprintln(cmd.OutOrStdout(), strings.TrimSuffix(part.text(m), "\n"))
					return err
				}
			}
			lengthOf, err := contextLengths(cmd)
			if err != nil {
				return err
			}
			if !asJSON {
				printModel(cmd.OutOrStdout(), m, lengthOf(m))
				return nil
			}
			metadata, err := models.Metadata(m, false)
			if err != nil {
				return err
			}
			return printJSON(cmd.OutOrStdout(), detailModel(m, lengthOf(m), metadata))
		},
	}
	cmd.Flags().BoolVar(&asJSON, "json", false, "print everything as JSON, with the GGUF metadata")
	for flag, part := range modelParts {
		cmd.Flags().Bool(flag, false, "print only "+part.help)
	}
	cmd.MarkFlagsMutuallyExclusive(append(slices.Sorted(maps.Keys(modelParts)), "json")...)
	return cmd
}

func templateInUse(m catalog.Model) (kind, text string) {
	switch {
	case m.UseTemplate:
		return "go", m.Template
	case m.ChatTemplate() != "":
		return "jinja", m.ChatTemplate()
	}
	return "none", ""
}

func describeTemplate(m catalog.Model) string {
	switch {
	case m.UseTemplate:
		return "Go"
	case m.Jinja != "":
		return "Jinja, given to `create`"
	case m.NoTemplate:
		return "none, so it cannot chat; give it one with `create --template`"
	}
	return "Jinja, from the GGUF file"
}

var attentionNames = map[catalog.Attention]string{
	catalog.FullAttention: "full", catalog.SlidingWindow: "sliding-window", catalog.Recurrent: "recurrent",
}

type modelDetail struct {
	modelSummary
	Parent          string                     `json:"parent,omitempty"`
	Weights         string                     `json:"weights,omitempty"`
	Projector       string                     `json:"projector,omitempty"`
	Adapters        []string                   `json:"adapters,omitempty"`
	Attention       string                     `json:"attention,omitempty"`
	KVBytesPerToken int64                      `json:"kv_bytes_per_token,omitempty"`
	StateBytes      int64                      `json:"state_bytes,omitempty"`
	TemplateKind    string                     `json:"template_kind,omitempty"`
	Template        string                     `json:"template,omitempty"`
	System          string                     `json:"system,omitempty"`
	Parameters      map[string]json.RawMessage `json:"parameters,omitempty"`
	FileParameters  map[string]json.RawMessage `json:"file_parameters,omitempty"`
	Messages        []map[string]string        `json:"messages,omitempty"`
	License         []string                   `json:"license,omitempty"`
	ModelInfo       map[string]any             `json:"model_info,omitempty"`
}

func detailModel(m catalog.Model, contextLength int, metadata catalog.Metadata) modelDetail {
	if m.External {
		return modelDetail{modelSummary: summarizeModel(m, contextLength)}
	}
	d := modelDetail{
		modelSummary: summarizeModel(m, contextLength), Parent: m.Parent, Weights: m.Weights, Projector: m.Projector, Adapters: m.Adapters,
		Attention: attentionNames[m.Header.Attention], KVBytesPerToken: m.Header.KVBytesPerToken, StateBytes: m.Header.StateBytes,
		System: m.System, Parameters: m.Parameters, FileParameters: m.FileParameters, License: m.License, ModelInfo: metadata.Values,
	}
	d.TemplateKind, d.Template = templateInUse(m)
	for _, turn := range m.Messages {
		d.Messages = append(d.Messages, map[string]string{"role": string(turn.Role), "content": turn.Content})
	}
	return d
}

func printModel(w io.Writer, m catalog.Model, contextLength int) {
	line := func(label, value string) {
		if value != "" {
			fmt.Fprintf(w, "%-14s %s\n", label, value)
		}
	}
	line("name", m.Name)
	if m.External {
		line("engine", "external, as config.yaml says under models."+m.ExternalKey)
		return
	}
	h := m.Header
	line("id", m.Digest[:12])
	line("built on", m.Parent)
	line("architecture", fmt.Sprintf("%s, %d layers, %s attention", h.Architecture, h.Layers, attentionNames[h.Attention]))
	line("size", fmt.Sprintf("%s parameters, %s, %s", h.ParameterSize(), h.Quantization, humanize.Bytes(uint64(m.Size))))
	length := fmt.Sprintf("%d tokens", contextLength)
	if contextLength != h.TrainedContext {
		length += fmt.Sprintf(" here; it was trained for %d", h.TrainedContext)
	}
	line("context", length)
	line("capabilities", strings.Trim(fmt.Sprint(m.Capabilities), "[]"))
	if m.Can(catalog.Completion) {
		memory := humanize.Bytes(uint64(h.KVBytesPerToken)*1000) + " for 1000 tokens, in F16"
		if h.StateBytes > 0 {
			memory += ", and " + humanize.Bytes(uint64(h.StateBytes)) + " for each conversation"
		}
		line("KV cache", memory)
		line("template", describeTemplate(m))
	} else if m.Can(catalog.Embedding) {
		line("dimensions", fmt.Sprint(h.Embedding))
	}
	line("system", firstLineOf(m.System))
	for parameter := range strings.Lines(m.ParameterText()) {
		key, value, _ := strings.Cut(parameter, " ")
		line("parameter", key+" "+strings.TrimSpace(value))
	}
	for _, key := range slices.Sorted(maps.Keys(m.FileParameters)) {
		if m.Parameters[key] == nil {
			line("parameter", fmt.Sprintf("%s %s, from the GGUF file", key, m.FileParameters[key]))
		}
	}
	for _, turn := range m.Messages {
		line("message", string(turn.Role)+": "+firstLineOf(turn.Content))
	}
	for _, license := range m.License {
		line("licence", firstLineOf(license))
	}
	line("weights", m.Weights)
	line("projector", m.Projector)
	for _, adapter := range m.Adapters {
		line("adapter", adapter)
	}
	line("warning", m.NeedsOllamaEngine)
}

func firstLineOf(text string) string {
	text = strings.TrimSpace(text)
	first, _, _ := strings.Cut(text, "\n")
	first = fmt.Sprintf("%.100s", strings.TrimSpace(first))
	if first != text {
		return first + " ..."
	}
	return text
}
