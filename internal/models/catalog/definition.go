package catalog

import (
	"encoding/json"
	"fmt"
	"slices"

	"github.com/evenpace/evenpace/internal/infer"
)

// definition is all that makes a model, whichever store it came from. It is
// the stored form too.
type definition struct {
	Weights   []blob `json:"weights"` // several for shards, in order
	Projector *blob  `json:"projector,omitempty"`
	Adapters  []blob `json:"adapters,omitempty"`

	// Jinja is the user's template, which beats every other.
	Jinja    string `json:"jinja,omitempty"`
	Template string `json:"template,omitempty"` // in Go's language
	// OwnTemplate means that the user wrote Template, so it beats the file's.
	OwnTemplate bool `json:"own_template,omitempty"`
	// Renderer names code inside Ollama that renders this model's prompts.
	Renderer string `json:"renderer,omitempty"`
	// Parser names code inside Ollama that reads this model's answers.
	Parser     string                     `json:"parser,omitempty"`
	System     string                     `json:"system,omitempty"`
	Parameters map[string]json.RawMessage `json:"parameters,omitempty"`
	Messages   []message                  `json:"messages,omitempty"`
	License    []string                   `json:"license,omitempty"`
	Parent     string                     `json:"parent,omitempty"`
	Source     string                     `json:"source,omitempty"`
}

// blob is a file, named by its content.
type blob struct {
	Digest string `json:"digest"`
	Size   int64  `json:"size"`
}

type message struct {
	Role    infer.Role `json:"role"`
	Content string     `json:"content"`
}

func (d definition) blobs() []blob {
	all := slices.Clone(d.Weights)
	if d.Projector != nil {
		all = append(all, *d.Projector)
	}
	return append(all, d.Adapters...)
}

func digestOfAll(blobs []blob) string {
	var all []byte
	for _, b := range blobs {
		all = append(all, b.Digest...)
	}
	return hashOf(all)
}

// resolve finds a definition's files and reads their headers. The caller adds
// the name, digest and time.
func (c *Catalog) resolve(d definition) (Model, error) {
	if len(d.Weights) == 0 {
		return Model{}, infer.Errorf(infer.Invalid, "it has no GGUF weights")
	}
	m := Model{
		Parent: d.Parent, Source: d.Source, FilesDigest: digestOfAll(d.blobs()),
		Template: d.Template, System: d.System, Parameters: d.Parameters, License: d.License,
	}
	var paths []string
	for _, b := range d.blobs() {
		path, err := c.locate(b)
		if err != nil {
			return Model{}, err
		}
		paths = append(paths, path)
		m.Size += b.Size
	}
	shards, paths := paths[:len(d.Weights)], paths[len(d.Weights):]
	if d.Projector != nil {
		m.Projector = paths[0]
		paths = paths[1:]
	}
	if len(paths) > 0 {
		m.Adapters = paths
	}
	var err error
	m.Weights, err = c.joinShards(d.Weights, shards)
	if err != nil {
		return Model{}, err
	}
	w, err := c.weights(m.Weights)
	if err != nil {
		return Model{}, err
	}
	if w.role != roleWeights {
		return Model{}, infer.Errorf(infer.Invalid, "its file is %s, which needs a model to go with it", w.role)
	}
	if w.shards > len(shards) {
		return Model{}, infer.Errorf(infer.Invalid, "it is split into %d files, and only %d were given", w.shards, len(shards))
	}
	m.Header = w.header
	m.MetadataOverrides = w.overrides
	if m.Projector == "" && w.builtInVision {
		m.Projector = m.Weights
	}
	m.NeedsOllamaEngine = needsOllamaEngine(w, m)

	m.Options, err = infer.ParseOptions(d.Parameters)
	if err != nil {
		return Model{}, fmt.Errorf("its parameters are wrong: %w", err)
	}
	recommended, _ := infer.ParseOptions(w.sampling) // which holds only numbers
	m.Options = m.Options.Or(recommended)
	m.FileParameters = w.sampling
	for _, turn := range d.Messages {
		m.Messages = append(m.Messages, infer.Message{Role: turn.Role, Content: turn.Content})
	}
	chooseTemplate(d, &m)
	m.Capabilities = capabilities(w, m)
	return m, nil
}
