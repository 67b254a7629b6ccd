package catalog

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
)

// Ollama's store has two trees of <host>/<namespace>/<model>/<tag>. An entry of
// the new one links to a manifest among the blobs, or is a copy of it. Recent
// releases keep the old one only for a downgrade, so it may be out of date.
const (
	ollamaNewTree = "manifests-v2"
	ollamaOldTree = "manifests"
	// ollamaNewHost is DefaultHost, as the new tree spells it.
	ollamaNewHost = "ollama.com"
)

// ollamaEntries lists each name once, with the entry that Ollama would read. The
// error is for a tree that is left out.
func (c *Catalog) ollamaEntries() (entries []entry, err error) {
	if c.ollama == "" {
		return nil, nil
	}
	for _, tree := range []string{ollamaNewTree, ollamaOldTree} {
		_, treeErr := os.ReadDir(filepath.Join(c.ollama, tree))
		if errors.Is(treeErr, fs.ErrPermission) {
			err = fmt.Errorf("models in Ollama's store are left out: %w", treeErr)
		}
	}
	seen := map[string]bool{}
	for _, hosts := range []string{ollamaNewTree + "/*", ollamaOldTree + "/" + DefaultHost, ollamaOldTree + "/*"} {
		paths, _ := fs.Glob(os.DirFS(c.ollama), hosts+"/*/*/*")
		for _, path := range paths {
			name, ok := nameOfEntry(path)
			path = filepath.Join(c.ollama, path)
			if ok && !seen[name.key()] && isEntry(path) {
				seen[name.key()] = true
				entries = append(entries, entry{name, path})
			}
		}
	}
	return entries, err
}

// isEntry is false for a folder, and for a link whose manifest is gone.
func isEntry(path string) bool {
	info, err := os.Stat(path)
	if err != nil {
		return !errors.Is(err, fs.ErrNotExist)
	}
	return !info.IsDir()
}

var unescapeHost = strings.NewReplacer("%3A", ":", "%3a", ":")

// nameOfEntry reads <tree>/<host>/<namespace>/<model>/<tag>.
func nameOfEntry(path string) (Name, bool) {
	parts := strings.Split(path, "/")
	name, err := ParseName(fmt.Sprintf("%s/%s/%s:%s", unescapeHost.Replace(parts[1]), parts[2], parts[3], parts[4]))
	// Ollama hides llamacpp:<digest>, which only keeps its older releases from
	// deleting a build that it converted.
	hidden := name.Model == runnerStock && CheckDigest("sha256:"+name.Tag) == nil
	return name, err == nil && !hidden
}

// ollamaNewPath is where the new tree has, or would have, a name.
func (c *Catalog) ollamaNewPath(name Name) string {
	host := strings.ReplaceAll(name.Host, ":", "%3A")
	if strings.EqualFold(host, DefaultHost) {
		host = ollamaNewHost
	}
	return filepath.Join(c.ollama, ollamaNewTree, host, name.Namespace, name.Model, name.Tag)
}

// ollamaEntry searches, since the folders have the case that Ollama stored.
func (c *Catalog) ollamaEntry(name Name) entry {
	entries, _ := c.ollamaEntries()
	for _, e := range entries {
		if e.name.key() == name.key() {
			return e
		}
	}
	return entry{}
}

// loadOllama loads an entry. One without a path is looked for by its name.
func (c *Catalog) loadOllama(e entry) (loaded, error) {
	if e.path == "" {
		e = c.ollamaEntry(e.name)
	}
	if e.path == "" {
		return loaded{}, errNoEntry
	}
	info, err := os.Stat(e.path)
	if err != nil {
		return loaded{}, orNoEntry(err)
	}
	// A link has the time that the name was made, and its target may be older.
	link, err := os.Lstat(e.path)
	if err != nil {
		return loaded{}, orNoEntry(err)
	}
	manifest, absentBuilds, err := c.readOllamaManifest(e.path)
	if err != nil {
		return loaded{}, orNoEntry(err)
	}
	d, err := c.define(manifest)
	if err != nil {
		return loaded{}, err
	}
	if parent, ok := manifest.layer("model").parent(); ok {
		d.Parent = parent.String()
	}
	d.OwnTemplate = c.userWroteTemplate(manifest)
	model, err := c.resolve(d)
	if err != nil {
		return loaded{}, err
	}
	model.Name = e.name.String()
	model.Digest = manifest.digest
	model.Modified = link.ModTime()
	model.InOllama = true

	found := loaded{model: model, def: d, path: e.path, info: info}
	found.replacedBy = append(found.replacedBy, c.recordPath(e.name))
	found.replacedBy = append(found.replacedBy, absentBuilds...)
	if newPath := c.ollamaNewPath(e.name); newPath != e.path {
		found.replacedBy = append(found.replacedBy, newPath)
	}
	return found, nil
}

// readOllamaManifest reads an entry. Ollama pulls only one build of a manifest
// list, so absentBuilds are the paths where better ones may yet appear.
func (c *Catalog) readOllamaManifest(path string) (m Manifest, absentBuilds []string, err error) {
	data, err := os.ReadFile(path)
	if err != nil {
		return Manifest{}, nil, err
	}
	m, err = ChooseManifest(data, func(digest string) ([]byte, error) {
		blob := filepath.Join(c.ollama, "blobs", blobName(digest))
		build, err := os.ReadFile(blob)
		if err != nil {
			absentBuilds = append(absentBuilds, blob)
		}
		return build, err
	})
	return m, absentBuilds, err
}

// userWroteTemplate reports whether a Modelfile put the Go template on another
// model. It follows an inherited template back to where it came in.
func (c *Catalog) userWroteTemplate(m Manifest) bool {
	const generations = 8 // A model may be built from its own name.
	template := m.layer("template").Digest
	for range generations {
		if template == "" || m.layer("template").Digest != template {
			return false
		}
		parent, inherited := m.layer("template").parent()
		if !inherited {
			_, derived := m.layer("model").parent()
			return derived
		}
		m, _, _ = c.readOllamaManifest(c.ollamaEntry(parent).path)
	}
	return false
}
