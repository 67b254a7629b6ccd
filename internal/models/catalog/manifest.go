package catalog

import (
	"encoding/json"
	"fmt"
	"os"
	"strings"

	"github.com/evenpace/evenpace/internal/infer"
)

// Manifest is a model as Ollama's store and registry describe it.
type Manifest struct {
	SchemaVersion int     `json:"schemaVersion"`
	Config        Layer   `json:"config"`
	Layers        []Layer `json:"layers"`
	Runner        string  `json:"runner,omitempty"`

	digest string
}

// ManifestConfig is what evenpace reads of a Manifest's Config file.
type ManifestConfig struct {
	Architecture string `json:"model_family"`
	Renderer     string `json:"renderer"`
	Parser       string `json:"parser"`
}

// Layer is one file of a Manifest.
type Layer struct {
	MediaType string `json:"mediaType"`
	Digest    string `json:"digest"`
	Size      int64  `json:"size"`
	// From is the model that the layer was inherited from or, for weights that
	// were imported, their file's name or path where that was done.
	From string `json:"from"`
}

// parent returns the model that a layer was inherited from.
func (l Layer) parent() (Name, bool) {
	name, err := ParseName(l.From)
	// Ollama records a model with its tag, which tells it from a file's name.
	tagged := strings.Contains(l.From, ":")
	return name, err == nil && tagged && CheckDigest(l.From) != nil
}

func (l Layer) kind() string { return strings.TrimPrefix(l.MediaType, "application/vnd.ollama.image.") }

// maxText bounds the layers that are read into memory.
const maxText = 16 << 20

// ParseManifest reads a manifest, and refuses a model without GGUF weights.
// Layers that evenpace has no use for are left out.
func ParseManifest(data []byte) (Manifest, error) {
	m := Manifest{digest: hashOf(data)}
	if err := json.Unmarshal(data, &m); err != nil {
		return Manifest{}, fmt.Errorf("its manifest is malformed: %w", err)
	}
	if m.SchemaVersion != 2 {
		return Manifest{}, fmt.Errorf("its manifest has version %d, and evenpace reads version 2", m.SchemaVersion)
	}
	kinds := map[string]bool{}
	var useful []Layer
	for _, layer := range m.Layers {
		kinds[layer.kind()] = true
		switch layer.kind() {
		case "template", "prompt", "system", "license", "params", "messages":
			if layer.Size > maxText {
				return Manifest{}, fmt.Errorf("its %s is too large: %d bytes", layer.kind(), layer.Size)
			}
		case "model", "projector", "adapter":
		default:
			continue
		}
		useful = append(useful, layer)
	}
	m.Layers = useful
	switch {
	case kinds["tensor"] || runnerName(m.Runner) == runnerMLX:
		return Manifest{}, errMLX
	case !kinds["model"]:
		return Manifest{}, infer.Errorf(infer.Unsupported, "it has no weights, as with Ollama's cloud models, and evenpace runs only local ones: %s", getGGUF)
	case m.Config.Size > maxText:
		return Manifest{}, fmt.Errorf("its configuration is too large: %d bytes", m.Config.Size)
	}
	for _, layer := range m.Files() {
		if CheckDigest(layer.Digest) != nil || layer.Size < 0 {
			return Manifest{}, fmt.Errorf("its manifest has a layer with digest %.100q and size %d", layer.Digest, layer.Size)
		}
	}
	return m, nil
}

// Files returns the layers and the configuration.
func (m Manifest) Files() []Layer {
	if m.Config.Digest == "" {
		return m.Layers
	}
	return append(m.Layers[:len(m.Layers):len(m.Layers)], m.Config)
}

// ForStockEngine reports whether Ollama labels the build as standard GGUF.
func (m Manifest) ForStockEngine() bool { return runnerName(m.Runner) == runnerStock }

// Weights returns the GGUF file, or its first shard.
func (m Manifest) Weights() Layer { return m.layer("model") }

// Template returns the Go template, whose Digest is empty if there is none.
func (m Manifest) Template() Layer { return m.layer("template") }

func (m Manifest) layer(kind string) Layer {
	for _, layer := range m.Layers {
		if layer.kind() == kind {
			return layer
		}
	}
	return Layer{}
}

// Import registers the model of a manifest whose files are all in the store.
func (c *Catalog) Import(name string, m Manifest) (Model, error) {
	d, err := c.define(m)
	if err != nil {
		return Model{}, fmt.Errorf("model '%s' cannot be used: %w", name, err)
	}
	return c.register(name, m.digest, d)
}

// define reads a manifest's small layers.
func (c *Catalog) define(m Manifest) (definition, error) {
	var d definition
	for _, layer := range m.Layers {
		b := blob{canonical(layer.Digest), layer.Size}
		var err error
		switch layer.kind() {
		case "model":
			d.Weights = append(d.Weights, b)
		case "projector":
			d.Projector = &b
		case "adapter":
			d.Adapters = append(d.Adapters, b)
		case "template", "prompt":
			d.Template, err = c.readText(layer)
		case "system":
			d.System, err = c.readText(layer)
		case "license":
			var text string
			text, err = c.readText(layer)
			d.License = append(d.License, text)
		case "params":
			err = c.readJSON(layer, &d.Parameters)
		case "messages":
			err = c.readJSON(layer, &d.Messages)
		}
		if err != nil {
			return definition{}, err
		}
	}
	if m.Config.Digest != "" {
		var config ManifestConfig
		if err := c.readJSON(m.Config, &config); err != nil {
			return definition{}, err
		}
		d.Renderer = config.Renderer
		d.Parser = config.Parser
	}
	return d, nil
}

func (c *Catalog) readText(layer Layer) (string, error) {
	path, err := c.locate(blob{layer.Digest, layer.Size})
	if err != nil {
		return "", err
	}
	data, err := os.ReadFile(path)
	return string(data), err
}

func (c *Catalog) readJSON(layer Layer, into any) error {
	text, err := c.readText(layer)
	if err != nil {
		return err
	}
	if err := json.Unmarshal([]byte(text), into); err != nil {
		return fmt.Errorf("its file %s is malformed: %w", blobName(layer.Digest), err)
	}
	return nil
}
