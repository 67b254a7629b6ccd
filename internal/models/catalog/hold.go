package catalog

import (
	"os"
	"path/filepath"
	"slices"

	"github.com/gofrs/flock"
)

// Hold is Get for a request that is about to use the model. Until release is
// called, no process deletes its files, even if the name is replaced or removed:
// an engine that restarts in the middle of an answer needs the same weights.
func (c *Catalog) Hold(name string) (model Model, release func(), err error) {
	for {
		model, err = c.Get(name)
		if err != nil {
			return Model{}, nil, err
		}
		var locks []*flock.Flock
		for _, path := range model.files() {
			lock := fileLock(path)
			_ = lock.RLock() // where the file system has no locks, the request runs without
			locks = append(locks, lock)
		}
		release = func() { c.release(locks) }
		if !slices.ContainsFunc(model.files(), func(path string) bool { return !exists(path) }) {
			return model, release, nil
		}
		release() // the name was replaced just now
	}
}

func (m Model) files() []string {
	files := slices.Concat([]string{m.Weights, m.Projector}, m.Adapters)
	if m.Draft != nil && m.Draft.Name != "" { // otherwise the file is the user's own
		files = append(files, m.Draft.Weights)
	}
	return slices.DeleteFunc(files, func(path string) bool { return path == "" })
}

// release also deletes the files that were kept only for this request.
func (c *Catalog) release(locks []*flock.Flock) {
	obsolete := false
	for _, lock := range locks {
		lock.Close()
		obsolete = obsolete || exists(c.PartialPath(filepath.Base(lock.Path())+obsoleteSuffix))
	}
	if obsolete {
		_ = c.Sweep() // a later sweep tries again
	}
}

// removeUnlessHeld deletes a file, and reports whether it is gone.
func removeUnlessHeld(path string) bool {
	lock := fileLock(path)
	defer lock.Close()
	if free, err := lock.TryLock(); !free && err == nil {
		return false
	}
	if os.Remove(path) != nil {
		lock.Close() // Windows deletes no open file
		os.Remove(path)
	}
	return !exists(path)
}

func fileLock(path string) *flock.Flock { return flock.New(path, flock.SetFlag(os.O_RDONLY)) }
