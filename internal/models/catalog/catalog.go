package catalog

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"github.com/agnivade/levenshtein"
	"golang.org/x/sync/singleflight"

	"github.com/evenpace/evenpace/internal/config"
	"github.com/evenpace/evenpace/internal/infer"
)

// Catalog is every model that can be asked for. A name from config.yaml hides
// one in evenpace's store, which hides one in Ollama's. It is safe for
// concurrent use, and other processes may change the stores under it.
type Catalog struct {
	dir    string // evenpace's store
	ollama string // Ollama's store; may be empty or missing

	// reading lets many first requests for a model share one reading of its header.
	reading singleflight.Group

	mu       sync.RWMutex
	external map[string]Model                // by Name.key
	settings map[string]config.ModelSettings // by Name.key
	loaded   map[string]loaded               // by Name.key
	headers  map[string]weights              // by the path of a blob, whose content never changes
}

// loaded is a model, and the file that defined it as that file then stood.
type loaded struct {
	model Model
	def   definition
	path  string
	info  fs.FileInfo
	// replacedBy are files that would define the model instead, if they existed.
	replacedBy []string
}

func (l loaded) current() bool {
	// A model may use a file of the other store, which can be deleted without it.
	gone := func(path string) bool { return path != "" && !exists(path) }
	if gone(l.model.Weights) || gone(l.model.Projector) || slices.ContainsFunc(l.model.Adapters, gone) {
		return false
	}
	if slices.ContainsFunc(l.replacedBy, exists) {
		return false
	}
	info, err := os.Stat(l.path)
	return err == nil && os.SameFile(info, l.info) && info.ModTime().Equal(l.info.ModTime()) && info.Size() == l.info.Size()
}

// Open opens the store under home, creating it if need be, together with the
// Ollama store at ollamaDir, which is only ever read.
func Open(home, ollamaDir string) (*Catalog, error) {
	dir, err := filepath.Abs(filepath.Join(home, "models"))
	if err == nil && ollamaDir != "" {
		ollamaDir, err = filepath.Abs(ollamaDir)
	}
	if err != nil {
		return nil, err
	}
	c := &Catalog{dir: dir, ollama: ollamaDir, loaded: map[string]loaded{}, headers: map[string]weights{}}
	if err := c.initStore(); err != nil {
		return nil, err
	}
	return c, nil
}

// Get returns the model with that name, or an infer.NotFound error. While the
// model is unchanged it costs a few stat calls, and reads nothing.
func (c *Catalog) Get(name string) (Model, error) {
	found, err := c.find(name)
	return found.model, err
}

func (c *Catalog) find(text string) (loaded, error) {
	name, err := ParseName(text)
	if err != nil && text == "" {
		return loaded{}, err
	}
	if err == nil {
		if found, ok, err := c.lookUp(name, ""); ok || err != nil {
			return found, err
		}
	}
	return loaded{}, c.notFound(text)
}

// lookUp finds a model in any of its three places. ollamaPath is its manifest
// in Ollama's store, where the caller knows it already.
func (c *Catalog) lookUp(name Name, ollamaPath string) (found loaded, ok bool, err error) {
	found, ok, err = c.lookUpStored(name, ollamaPath)
	if !ok {
		return found, ok, err
	}
	found.model, err = c.configured(name, found)
	if err != nil {
		return loaded{}, false, infer.Errorf(infer.Invalid, "model '%s' cannot be used with its settings in config.yaml: %v", name, err)
	}
	return found, true, nil
}

func (c *Catalog) lookUpStored(name Name, ollamaPath string) (found loaded, ok bool, err error) {
	key := name.key()
	c.mu.RLock()
	external, isExternal := c.external[key]
	found, ok = c.loaded[key]
	c.mu.RUnlock()
	if isExternal {
		return loaded{model: external}, true, nil
	}
	if ok && found.current() {
		return found, true, nil
	}

	found, err = c.loadOwn(name)
	if errors.Is(err, errNoEntry) {
		found, err = c.loadOllama(entry{name, ollamaPath})
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if err == nil {
		c.loaded[key] = found
		return found, true, nil
	}
	delete(c.loaded, key)
	if errors.Is(err, errNoEntry) {
		return loaded{}, false, nil
	}
	known := *infer.AsError(err)
	known.Message = fmt.Sprintf("model '%s' cannot be used: %v", name, err)
	return loaded{}, false, &known
}

// errNoEntry means that a store does not have the name.
var errNoEntry = errors.New("no such entry")

// List returns the usable models, newest first. The slice is never nil.
func (c *Catalog) List() ([]Model, error) {
	models, _, err := c.Survey()
	return models, err
}

// Survey is List, and also says why each model that List leaves out is unusable.
func (c *Catalog) Survey() (models []Model, unusable []error, err error) {
	entries, unusable, err := c.entries()
	if err != nil {
		return nil, nil, err
	}
	models = []Model{}
	for _, e := range entries {
		found, ok, err := c.lookUp(e.name, e.path)
		if err != nil {
			unusable = append(unusable, err)
		} else if ok {
			models = append(models, found.model)
		}
	}
	slices.SortFunc(models, func(a, b Model) int {
		return cmp.Or(b.Modified.Compare(a.Modified), cmp.Compare(a.Name, b.Name))
	})
	return models, unusable, nil
}

// Names lists every name, in order, without opening any model.
func (c *Catalog) Names() (names []string) {
	entries, _, _ := c.entries()
	for _, e := range entries {
		names = append(names, e.name.String())
	}
	return names
}

// entry is a name, with the path of its manifest if it is in Ollama's store.
type entry struct {
	name Name
	path string
}

// entries lists each name once, without opening any model.
func (c *Catalog) entries() (entries []entry, unreadable []error, err error) {
	c.mu.RLock()
	for _, model := range c.external {
		name, _ := ParseName(model.Name)
		entries = append(entries, entry{name: name})
	}
	c.mu.RUnlock()
	records, unreadable, err := c.records()
	if err != nil {
		return nil, nil, err
	}
	for _, r := range records {
		entries = append(entries, entry{name: r.name})
	}
	inOllama, err := c.ollamaEntries()
	if err != nil {
		unreadable = append(unreadable, err)
	}
	entries = append(entries, inOllama...)
	slices.SortStableFunc(entries, func(a, b entry) int { return cmp.Compare(a.name.key(), b.name.key()) })
	return slices.CompactFunc(entries, func(a, b entry) bool { return a.name.key() == b.name.key() }), unreadable, nil
}

// notFound starts with Ollama's words, which clients look for, and goes on to
// the likeliest next step.
func (c *Catalog) notFound(text string) error {
	name, err := ParseName(text)
	advice := fmt.Sprintf("get it with `evenpace pull %s`", text)
	switch {
	case strings.HasSuffix(strings.ToLower(text), ".gguf") && name.Host != HubHost,
		strings.HasPrefix(text, "/"), strings.HasPrefix(text, "."), strings.Contains(text, `\`):
		advice = "a name is never a path; register a file with `evenpace create NAME --from FILE.gguf`"
	case err != nil:
		advice = "that is not a valid name; `evenpace ls` lists the models"
	default:
		if similar := c.similar(name); len(similar) > 0 {
			advice = fmt.Sprintf("did you mean %s? If not, %s", strings.Join(similar, " or "), advice)
		}
	}
	return infer.Errorf(infer.NotFound, "model '%.200s' not found: %s", text, advice)
}

// similar returns a few names whose model part starts like name's, or is a slip away from it.
func (c *Catalog) similar(name Name) (similar []string) {
	entries, _, _ := c.entries()
	typed := strings.ToLower(name.Model)
	for _, e := range entries {
		known := strings.ToLower(e.name.Model)
		allowedSlips := min(len(known)/4, 2)
		if strings.HasPrefix(known, typed) || levenshtein.ComputeDistance(known, typed) <= allowedSlips {
			similar = append(similar, e.name.String())
		}
	}
	return similar[:min(len(similar), 3)]
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}
