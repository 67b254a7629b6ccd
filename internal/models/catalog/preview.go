package catalog

import (
	"errors"
	"fmt"
	"slices"
)

// Preview is what can be told of a model before its weights are downloaded.
type Preview struct {
	// NeedsOllamaEngine is as in Model.
	NeedsOllamaEngine string
	// DraftHead is true for a file that only guesses ahead for another model.
	DraftHead bool

	weights weights
}

// NeedsRenderer reports whether only code inside Ollama could render the chats
// of this file, given a manifest's configuration and Go template.
func (p Preview) NeedsRenderer(config ManifestConfig, template string) bool {
	m := Model{Header: p.weights.header}
	chooseTemplate(definition{Template: template, Renderer: config.Renderer, Parser: config.Parser}, &m)
	return m.NoTemplate && m.Renderer != ""
}

// draftArchitectures are llama.cpp's architectures that cannot answer alone.
var draftArchitectures = []string{"eagle3", "dflash", "gemma4-assistant"}

// PreviewArchitecture judges a model by the name of its architecture alone.
func PreviewArchitecture(name string) Preview {
	w := weights{header: Header{Architecture: name}, purpose: Completion, ollamaOnly: ollamaArchitectureSign(name)}
	return w.preview()
}

// PreviewHeader stands for a model that is not a GGUF file yet.
func PreviewHeader(header Header, purpose Capability) Preview {
	return weights{role: roleWeights, header: header, purpose: purpose}.preview()
}

// PreviewFile judges a model by its header. The file must have its full length,
// and may hold anything after the header. So must its other shards, if it has
// the name of a first one.
func PreviewFile(path string) (Preview, error) {
	w, err := readWeights(path)
	return w.preview(), err
}

func (w weights) preview() Preview {
	return Preview{
		NeedsOllamaEngine: needsOllamaEngine(w, Model{}),
		DraftHead:         slices.Contains(draftArchitectures, w.header.Architecture),
		weights:           w,
	}
}

// CheckWhole returns an error unless that many files make a model that answers alone.
func (p Preview) CheckWhole(shards int) error {
	switch w := p.weights; {
	case w.role != roleWeights:
		return fmt.Errorf("it is %s, which needs a model to go with it", w.role)
	case p.DraftHead:
		return errors.New("it is a draft head, which speeds up another model and cannot answer alone")
	case w.shards > shards || w.header.Architecture == "":
		return fmt.Errorf("it is one of %d shards: keep them in one folder, with names that end as in -00001-of-%05d.gguf", w.shards, w.shards)
	}
	return nil
}

// Requantized estimates the same model in another quantization, whose files are
// scale times as large.
func (p Preview) Requantized(quantization string, scale float64) Preview {
	h := &p.weights.header
	h.Quantization = quantization
	for _, bytes := range []*int64{&h.WeightBytes, &h.InputBytes, &h.GPUWeightBytes, &h.ExpertBytes} {
		*bytes = int64(float64(*bytes) * scale)
	}
	return p
}

// Planned returns as much of a model as it takes to plan its memory, with the
// settings that config.yaml has for its name. It cannot be loaded. size is that
// of all its files, and projector names the one of them that is a projector, if any.
func (c *Catalog) Planned(name string, p Preview, size int64, projector string) (m Model, err error) {
	m = Model{
		Name: name, Size: size, Header: p.weights.header, Projector: projector,
		Capabilities: []Capability{p.weights.purpose}, NeedsOllamaEngine: p.NeedsOllamaEngine,
	}
	if parsed, err := ParseName(name); err == nil {
		c.mu.RLock()
		m.Settings = c.settings[parsed.key()]
		c.mu.RUnlock()
	}
	if m.Settings.Draft != "" {
		m.Draft, err = c.draft(m.Settings.Draft)
	}
	return m, err
}
