package catalog

import (
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/evenpace/evenpace/internal/config"
)

// Configure takes in what config.yaml says under "models".
func (c *Catalog) Configure(settings config.Settings) error {
	external := map[string]Model{}
	byKey := map[string]config.ModelSettings{}
	written := map[string]string{}
	names := slices.AppendSeq(slices.Collect(maps.Keys(settings.Models)), maps.Keys(settings.ModelSettings))
	slices.Sort(names)
	for _, text := range slices.Compact(names) {
		name, err := ParseName(text)
		if err == nil {
			err = checkTemplate(settings.ModelSettings[text].ChatTemplate)
		}
		if err != nil {
			return fmt.Errorf("model %q in config.yaml: %w", text, err)
		}
		key := name.key()
		if other, ok := written[key]; ok {
			return fmt.Errorf("models in config.yaml: %q and %q are the same name", other, text)
		}
		written[key] = text
		byKey[key] = settings.ModelSettings[text]
		if _, ok := settings.Models[text]; ok {
			digest := hashOf([]byte("external " + key))
			external[key] = Model{
				Name: name.String(), Digest: digest, FilesDigest: digest, Modified: time.Now(),
				Capabilities: []Capability{Completion, Tools},
				External:     true, ExternalKey: text,
			}
		}
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.external = external
	c.settings = byKey
	return nil
}

// configured returns a stored model as its settings change it. One that has none
// takes those of the model that it was created from.
func (c *Catalog) configured(name Name, stored loaded) (m Model, err error) {
	m = stored.model
	settings, own := c.settingsOf(name, m.Parent)
	if settings.ChatTemplate != "" && (own || !stored.def.OwnTemplate) {
		stored.def.setTemplate(Spec{Template: settings.ChatTemplate})
		m, err = c.resolve(stored.def)
		m.Name, m.Digest, m.Modified, m.InOllama = stored.model.Name, stored.model.Digest, stored.model.Modified, stored.model.InOllama
	}
	if len(settings.Devices) == 0 && string(m.Parameters["num_gpu"]) == "0" {
		settings.Devices = []string{config.CPU}
	}
	m.Settings = settings
	if err == nil && settings.Draft != "" {
		m.Draft, err = c.draft(settings.Draft)
	}
	return m, err
}

// settingsOf returns a model's own settings, or else those of its nearest ancestor that has some.
func (c *Catalog) settingsOf(name Name, parent string) (settings config.ModelSettings, own bool) {
	c.mu.RLock()
	all := c.settings
	c.mu.RUnlock()
	settings, own = all[name.key()]
	// A model may have been created from an earlier one of its own name.
	seen := map[string]bool{name.key(): true}
	for found := own; !found && len(all) > 0; {
		ancestor, err := ParseName(parent)
		if err != nil || seen[ancestor.key()] {
			break
		}
		seen[ancestor.key()] = true
		settings, found = all[ancestor.key()]
		stored, _, _ := c.lookUpStored(ancestor, "")
		parent = stored.model.Parent
	}
	return settings, own
}

func (c *Catalog) draft(nameOrPath string) (*Model, error) {
	if filepath.IsAbs(nameOrPath) {
		info, err := os.Stat(nameOrPath)
		if err != nil {
			return nil, fmt.Errorf("its draft: %w", err)
		}
		w, err := c.weights(nameOrPath)
		if err != nil {
			return nil, fmt.Errorf("its draft %s: %w", nameOrPath, err)
		}
		return &Model{Weights: nameOrPath, Size: info.Size(), Header: w.header}, nil
	}
	name, err := ParseName(nameOrPath)
	if err != nil {
		return nil, fmt.Errorf("its draft: %w", err)
	}
	found, ok, err := c.lookUpStored(name, "")
	if err == nil && (!ok || found.model.External) {
		err = fmt.Errorf("its draft %s is not installed: pull it, or remove that line", name)
	}
	return &found.model, err
}

// EngineKey is the same for models that can share one running engine.
func (m Model) EngineKey() string {
	s := m.Settings
	return hashOf(fmt.Appendln(nil, m.FilesDigest, s.ContextLength, s.MaxContextLength, s.Parallel, s.KVCacheType, s.Devices, s.Draft, s.Args))
}
