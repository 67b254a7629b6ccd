package watchdog

import (
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"github.com/evenpace/evenpace/internal/host"
	"github.com/evenpace/evenpace/internal/observe/pace"
)

const (
	storeVersion = 1
	// A setup unused for this long, such as one of an old engine build, is forgotten.
	keepUnusedFor = 180 * 24 * time.Hour
)

var errNewer = errors.New("written by a newer evenpace; upgrade, or delete the file")

// normal is one setup's learner, and how much of it is on disk.
type normal struct {
	*pace.Learner
	setup    string
	saved    int  // the Learner's revision that was last written
	readOnly bool // its file belongs to a newer release
}

func (w *Watchdog) normalLocked(setup string) *normal {
	if w.normals[setup] == nil {
		stored, err := w.store.read(setup)
		if err != nil {
			w.log.Warn("a normal speed could not be read, and is learned again", "error", err)
		}
		w.normals[setup] = &normal{Learner: pace.NewLearner(stored), setup: setup, readOnly: errors.Is(err, errNewer)}
	}
	return w.normals[setup]
}

// save writes the normals that have changed. A failure is reported once for
// each change, not at every attempt.
func (w *Watchdog) save() error {
	changed := map[string]pace.Normal{}
	w.locked(func() {
		for setup, n := range w.normals {
			if n.Revision() != n.saved && !n.readOnly {
				changed[setup] = n.Normal()
				n.saved = n.Revision()
			}
		}
	})
	var errs []error
	for setup, samples := range changed {
		errs = append(errs, w.store.write(setup, samples))
	}
	return errors.Join(errs...)
}

// store keeps a file for each setup, so that two servers on one home do not
// undo each other's work.
type store struct{ dir string }

type storedNormal struct {
	Version int         `json:"version"`
	Setup   string      `json:"setup"`
	Normal  pace.Normal `json:"normal"`
}

func newStore(home string) store { return store{dir: filepath.Join(home, "pace")} }

func (s store) path(setup string) string {
	sum := sha256.Sum256([]byte(setup))
	return filepath.Join(s.dir, fmt.Sprintf("%x.json", sum[:8]))
}

// read gives nothing, and no error, for a setup that has no file.
func (s store) read(setup string) (pace.Normal, error) {
	path := s.path(setup)
	data, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	// A newer file may not fit the rest of the type, so its version comes first.
	var stored storedNormal
	err = json.Unmarshal(data, &stored)
	switch {
	case stored.Version > storeVersion:
		return nil, fmt.Errorf("%s is version %d: %w", path, stored.Version, errNewer)
	case err != nil:
		return nil, fmt.Errorf("%s is damaged: %w", path, err)
	case stored.Version != storeVersion || stored.Setup != setup:
		return nil, fmt.Errorf("%s is not the normal speed of this setup", path)
	}
	_ = os.Chtimes(path, time.Time{}, time.Now()) // only keeps it from being pruned
	return stored.Normal, nil
}

func (s store) write(setup string, samples pace.Normal) error {
	data, err := json.Marshal(storedNormal{Version: storeVersion, Setup: setup, Normal: samples})
	if err != nil {
		return err
	}
	return host.ReplaceFile(s.path(setup), data)
}

// prune removes what has long been unused, and what a killed server left half written.
func (s store) prune() {
	entries, _ := os.ReadDir(s.dir)
	for _, entry := range entries {
		keep := keepUnusedFor
		if filepath.Ext(entry.Name()) == ".tmp" {
			keep = time.Hour
		}
		if info, err := entry.Info(); err == nil && time.Since(info.ModTime()) > keep {
			_ = os.Remove(filepath.Join(s.dir, entry.Name())) // it is tried again at the next start
		}
	}
}
