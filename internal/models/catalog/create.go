package catalog

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"slices"

	"github.com/evenpace/evenpace/internal/infer"
)

// Spec describes a new model, as Ollama's /api/create does. It starts From a
// model or from Files; what else it sets replaces what that has, but for
// Parameters, which are replaced key by key, and License, which is added.
type Spec struct {
	From     string            // a model's name, never a path
	Files    map[string]string // file name to digest: GGUF weights or shards, and a projector
	Adapters map[string]string // file name to digest: GGUF LoRA adapters

	Template string // Go or Jinja, to be used in place of the file's
	// Renderer and Parser name code inside Ollama, for which Jinja stands in.
	Renderer, Parser string

	System     string
	License    []string
	Parameters map[string]json.RawMessage
	Messages   []infer.Message

	// Source identifies what the files were converted from, so that the same
	// conversion need not be made again.
	Source string
}

// Check finds the mistakes that show without opening any file.
func (s Spec) Check() error {
	if err := checkTemplate(s.Template); err != nil {
		return err
	}
	for _, m := range s.Messages {
		if !slices.Contains([]infer.Role{infer.System, infer.User, infer.Assistant}, m.Role) {
			return infer.Invalidf("messages", "messages: the role must be system, user or assistant, not %q", m.Role)
		}
	}
	_, err := infer.ParseOptions(s.Parameters)
	return err
}

// Create registers a model, replacing any of that name. Its files must be in
// the store already.
func (c *Catalog) Create(name string, spec Spec) (Model, error) {
	if err := spec.Check(); err != nil {
		return Model{}, err
	}
	if spec.From == "" && len(spec.Files) == 0 {
		return Model{}, infer.Invalidf("from", "neither 'from' or 'files' was specified")
	}
	var d definition
	if spec.From != "" {
		parent, err := c.findStored(spec.From)
		if err != nil {
			return Model{}, err
		}
		d = parent.def
		d.Parent = parent.model.Name
	}
	if err := c.addFiles(&d, spec); err != nil {
		return Model{}, err
	}
	d.setTemplate(spec)
	d.System = cmp.Or(spec.System, d.System)
	d.Source = spec.Source
	d.License = slices.Concat(d.License, spec.License)
	parameters := map[string]json.RawMessage{}
	maps.Copy(parameters, d.Parameters)
	maps.Copy(parameters, spec.Parameters)
	d.Parameters = parameters
	if len(spec.Messages) > 0 {
		d.Messages = nil
		for _, m := range spec.Messages {
			d.Messages = append(d.Messages, message{m.Role, m.Content})
		}
	}
	content, err := json.Marshal(d)
	if err != nil {
		return Model{}, infer.Invalidf("parameters", "parameters: %v", err)
	}
	return c.register(name, hashOf(content), d)
}

// addFiles gives each file its place, by what its header says that it is.
func (c *Catalog) addFiles(d *definition, spec Spec) error {
	var shards, adapters []blob
	for _, group := range []struct {
		field string
		files map[string]string
	}{{"files", spec.Files}, {"adapters", spec.Adapters}} {
		for _, name := range slices.Sorted(maps.Keys(group.files)) {
			digest := group.files[name]
			path, size, err := c.Blob(digest)
			if errors.Is(err, fs.ErrNotExist) {
				return infer.Invalidf(group.field, "%s: the blob %s for %q has not been uploaded", group.field, digest, name)
			} else if err != nil {
				return err
			}
			w, err := c.weights(path)
			if err != nil {
				return infer.Invalidf(group.field, "%s: %v", name, err)
			}
			b := blob{canonical(digest), size}
			switch {
			case w.role == roleAdapter:
				adapters = append(adapters, b)
			case group.field == "adapters":
				return infer.Invalidf(group.field, "%s is %s, not a LoRA adapter", name, w.role)
			case w.role == roleProjector:
				d.Projector = &b
			case len(shards) > 0 && len(shards) >= w.shards:
				return infer.Invalidf(group.field, "%s is a second model: give one, or the shards of one", name)
			default:
				shards = append(shards, b)
			}
		}
	}
	if len(shards) > 0 {
		d.Weights = shards
	}
	if len(adapters) > 0 {
		d.Adapters = adapters
	}
	return nil
}

// Copy gives a model a second name. The files are shared, not copied.
func (c *Catalog) Copy(source, destination string) error {
	found, err := c.findStored(source)
	if err != nil {
		return err
	}
	_, err = c.register(destination, found.model.Digest, found.def)
	return err
}

// findStored finds a model that has files.
func (c *Catalog) findStored(name string) (loaded, error) {
	found, err := c.find(name)
	if err == nil && found.model.External {
		err = errExternal(found.model.Name)
	}
	return found, err
}

func errExternal(name string) error {
	return infer.Invalidf("model", "model '%s' is served by another engine: change it under models in config.yaml", name)
}

// Writable parses a name, and checks that a model could be stored under it.
func (c *Catalog) Writable(text string) (Name, error) {
	name, err := ParseName(text)
	if err != nil {
		return Name{}, err
	}
	c.mu.RLock()
	defer c.mu.RUnlock()
	if _, ok := c.external[name.key()]; ok {
		return Name{}, errExternal(text)
	}
	return name, nil
}

func (c *Catalog) register(text, digest string, d definition) (Model, error) {
	name, err := c.Writable(text)
	if err != nil {
		return Model{}, err
	}
	var created loaded
	err = c.changeNames(func() ([]blob, error) {
		if _, err := c.resolve(d); err != nil {
			return nil, infer.Invalidf("model", "model '%s' cannot be created: %v", name, err)
		}
		for _, b := range d.blobs() {
			// A second link to a file of Ollama's takes no room, and outlives
			// `ollama rm`. Where it can't be made, the file is read in place.
			if path, _, err := c.Blob(b.Digest); err == nil && path != c.ownBlob(b.Digest) {
				_ = os.Link(path, c.ownBlob(b.Digest))
			}
		}
		r := record{Name: name.String(), Digest: digest, definition: d}
		old, err := readRecord(c.recordPath(name))
		if err == nil {
			r.Name = old.Name
		}
		content, err := json.Marshal(r)
		if err == nil {
			err = c.writeFile(c.recordPath(name), append(content, '\n'))
		}
		if err != nil {
			return nil, fmt.Errorf("saving model '%s': %w", name, err)
		}
		created, err = c.loadOwn(name)
		return old.blobs(), err
	})
	return created.model, err
}

// Remove deletes a name, and those of its files that no other name uses.
func (c *Catalog) Remove(text string) error {
	name, err := c.Writable(text)
	if err != nil {
		return err
	}
	return c.changeNames(func() ([]blob, error) {
		old, _ := readRecord(c.recordPath(name)) // A damaged record can be removed too.
		err := os.Remove(c.recordPath(name))
		switch {
		case err == nil:
			return old.blobs(), nil
		case !errors.Is(err, fs.ErrNotExist):
			return nil, err
		case c.ollamaEntry(name).path != "":
			return nil, infer.Invalidf("model",
				"model '%s' is in Ollama's store (%s), which evenpace only reads: remove it with Ollama itself", name, c.ollama)
		}
		return nil, infer.Errorf(infer.NotFound, "model '%s' not found", text)
	})
}
