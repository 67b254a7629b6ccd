package ollama

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/evenpace/evenpace/internal/api/httpio"
	"github.com/evenpace/evenpace/internal/models/catalog"
)

// nameFields name a model under either of the keys that clients use.
type nameFields struct {
	Model string `json:"model"`
	Name  string `json:"name"`
}

// read decodes a request into body, which embeds f, and returns the name.
func (f *nameFields) read(x *httpio.Exchange, body any) (string, error) {
	if err := x.Read(body); err != nil {
		return "", err
	}
	if f.Model == "" && f.Name == "" {
		return "", httpio.Required("model")
	}
	return cmp.Or(f.Model, f.Name), nil
}

type details struct {
	Parent        string   `json:"parent_model"`
	Format        string   `json:"format"`
	Family        string   `json:"family"`
	Families      []string `json:"families"`
	ParameterSize string   `json:"parameter_size"`
	Quantization  string   `json:"quantization_level"`
	// ContextLength is what a request may really use, which may be less than the model was trained for.
	ContextLength int `json:"context_length,omitempty"`
}

func (s *Routes) details(ctx context.Context, m catalog.Model) details {
	length := s.Service.ContextLength(ctx, m.Name)
	if m.External {
		return details{Families: []string{}, ContextLength: length}
	}
	h := m.Header
	return details{m.Parent, "gguf", h.Architecture, []string{h.Architecture}, h.ParameterSize(), h.Quantization, length}
}

// summary is what both lists say of a model.
type summary struct {
	Name    string  `json:"name"`
	Model   string  `json:"model"`
	Size    int64   `json:"size"`
	Digest  string  `json:"digest"`
	Details details `json:"details"`
}

func (s *Routes) summarize(ctx context.Context, name string, m catalog.Model) summary {
	// Ollama's command line cuts 12 characters from a digest, unchecked.
	return summary{name, name, m.Size, cmp.Or(m.Digest, strings.Repeat("0", 64)), s.details(ctx, m)}
}

func (s *Routes) tags(x *httpio.Exchange) error {
	type entry struct {
		summary
		Modified     time.Time            `json:"modified_at"`
		Capabilities []catalog.Capability `json:"capabilities,omitempty"`
	}
	models, err := s.Catalog.List()
	if err != nil {
		return err
	}
	entries := make([]entry, len(models))
	for i, m := range models {
		entries[i] = entry{s.summarize(x.Context(), m.Name, m), m.Modified, m.Capabilities}
	}
	return x.JSON(map[string]any{"models": entries})
}

func (s *Routes) running(x *httpio.Exchange) error {
	type entry struct {
		summary
		ExpiresAt     time.Time `json:"expires_at"`
		VRAM          int64     `json:"size_vram"`
		ContextLength int       `json:"context_length"`
	}
	entries := []entry{}
	for _, status := range s.Service.Status() {
		if !status.State.Resident() {
			continue
		}
		e := entry{ExpiresAt: status.ExpiresAt, VRAM: status.VRAMBytes}
		if e.ExpiresAt.IsZero() {
			e.ExpiresAt = time.Now().AddDate(100, 0, 0) // which clients show as "Forever"
		}
		// Clients read any size beyond size_vram as layers left on the CPU.
		size := status.RAMBytes + status.VRAMBytes
		if status.VRAMBytes > 0 && status.WhollyOnGPU() {
			size = status.VRAMBytes
		}
		for _, name := range status.Names() {
			m, _ := s.Catalog.Get(name) // one that was deleted still holds memory
			e.summary = s.summarize(x.Context(), name, m)
			e.Size = size
			e.ContextLength = cmp.Or(e.Details.ContextLength, status.Window) // the window grows to it on demand
			entries = append(entries, e)
		}
	}
	slices.SortStableFunc(entries, func(a, b entry) int { return b.ExpiresAt.Compare(a.ExpiresAt) })
	return x.JSON(map[string]any{"models": entries})
}

type showResponse struct {
	License    string    `json:"license,omitempty"`
	Modelfile  string    `json:"modelfile,omitempty"`
	Parameters string    `json:"parameters,omitempty"`
	Template   string    `json:"template,omitempty"`
	System     string    `json:"system,omitempty"`
	Details    details   `json:"details"`
	Messages   []message `json:"messages,omitempty"`
	catalog.Metadata
	Capabilities []catalog.Capability `json:"capabilities,omitempty"`
	Modified     time.Time            `json:"modified_at"`
}

func (s *Routes) show(x *httpio.Exchange) error {
	var body struct {
		nameFields
		Verbose bool `json:"verbose"`
	}
	name, err := body.read(x, &body)
	if err != nil {
		return err
	}
	m, err := s.Catalog.Get(name)
	if err != nil {
		return explainCloud(name, err)
	}
	shown := showResponse{
		License: strings.Join(m.License, "\n"), Modelfile: m.Modelfile(), Parameters: m.ParameterText(), Template: shownTemplate(m),
		System: m.System, Details: s.details(x.Context(), m), Capabilities: m.Capabilities, Modified: m.Modified,
	}
	if shown.Metadata, err = s.Catalog.Metadata(m, body.Verbose); err != nil {
		return err
	}
	if length := shown.Details.ContextLength; length > 0 { // most clients read it from this key
		shown.Values[fmt.Sprint(shown.Values["general.architecture"], ".context_length")] = length
	}
	for _, turn := range m.Messages {
		calls := slices.DeleteFunc(toolCalls(turn.ToolCalls), func(c toolCall) bool { return !json.Valid(c.Function.Arguments) })
		shown.Messages = append(shown.Messages, message{Role: string(turn.Role), Content: turn.Content, ToolCalls: calls})
	}
	return x.JSON(shown)
}

// shownTemplate is the template that the user gave, or else the model's Go or
// Jinja one. Editors turn on fill-in-middle only where they find ".Suffix" in it.
func shownTemplate(m catalog.Model) string {
	template := cmp.Or(m.Jinja, m.Template, m.Header.ChatTemplate, "{{ .Prompt }}")
	isGo := m.Template != "" && m.Jinja == ""
	if !isGo && slices.Contains(m.Capabilities, catalog.Insert) {
		template += "{# .Suffix is filled in by the engine #}"
	}
	return template
}
