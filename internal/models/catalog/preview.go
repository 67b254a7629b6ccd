package catalog

import "slices"

// Preview is what can be told of a model before its weights are downloaded.
type Preview struct {
	// NeedsOllamaEngine is as in Model.
	NeedsOllamaEngine string
	// DraftHead is true for a file that only guesses ahead for another model.
	DraftHead bool

	header Header
}

// NeedsRenderer reports whether only code inside Ollama could render the chats
// of this file, given a manifest's configuration and Go template.
func (p Preview) NeedsRenderer(config ManifestConfig, template string) bool {
	m := Model{Header: p.header}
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

// PreviewFile judges a model by its header. The file must have its full length,
// and may hold anything after the header.
func PreviewFile(path string) (Preview, error) {
	w, err := readWeights(path)
	return w.preview(), err
}

func (w weights) preview() Preview {
	return Preview{
		NeedsOllamaEngine: needsOllamaEngine(w, Model{}),
		DraftHead:         slices.Contains(draftArchitectures, w.header.Architecture),
		header:            w.header,
	}
}
