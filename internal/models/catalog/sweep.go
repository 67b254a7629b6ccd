package catalog

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/gofrs/flock"
)

// keepUnused is how long an interrupted download can be resumed, and how long
// an uploaded blob waits for its model.
const keepUnused = 7 * 24 * time.Hour

// Scratch returns an empty folder on the store's disk. Until done is called,
// which deletes it, no process sweeps away unfinished work or unclaimed blobs.
func (c *Catalog) Scratch() (dir string, done func(), err error) {
	busy := flock.New(filepath.Join(c.dir, "busy.lock"))
	if err := busy.RLock(); err != nil {
		return "", nil, fmt.Errorf("locking the model store: %w", err)
	}
	dir, err = os.MkdirTemp(filepath.Join(c.dir, scratchDir), "")
	if err != nil {
		busy.Close()
		return "", nil, err
	}
	return dir, func() {
		os.RemoveAll(dir)
		busy.Close()
	}, nil
}

// Sweep deletes what killed processes left behind, and those of the obsolete blobs
// that no model uses. While other work goes on in the store, which may need
// them, all of that waits for a later call.
func (c *Catalog) Sweep(obsolete ...string) error {
	return c.changeNames(func() ([]blob, error) {
		for _, digest := range obsolete {
			if err := c.markObsolete(digest); err != nil {
				return nil, err
			}
		}
		return nil, nil
	})
}

const obsoleteSuffix = ".spent"

// markObsolete has a later sweep delete a blob, unless a model uses it by then.
func (c *Catalog) markObsolete(digest string) error {
	return os.WriteFile(c.PartialPath(blobName(digest)+obsoleteSuffix), nil, 0o644)
}

// sweep deletes the released blobs that no name uses, and leftover files. Whatever
// cannot be deleted now, such as a file that a request holds, goes in a later
// sweep. The caller holds the lock on the names.
func (c *Catalog) sweep(released []blob) {
	records, unreadable, err := c.records()
	if err != nil || len(unreadable) > 0 {
		return // A record that cannot be read may use any blob.
	}
	used := map[string]bool{}
	for _, r := range records {
		used[digestOfAll(r.Weights)] = true
		for _, b := range r.blobs() {
			used[blobName(b.Digest)] = true
		}
	}
	for _, b := range released {
		name := blobName(b.Digest)
		if !used[name] && CheckDigest(b.Digest) == nil && !removeUnlessHeld(c.ownBlob(name)) {
			_ = c.markObsolete(name) // without the mark, it goes when it is old
		}
	}
	c.deleteOlder(shardsDir, 0, used)

	busy := flock.New(filepath.Join(c.dir, "busy.lock"))
	defer busy.Close()
	if idle, _ := busy.TryLock(); !idle {
		return
	}
	c.deleteOlder(scratchDir, 0, nil)
	files, _ := os.ReadDir(filepath.Join(c.dir, partialDir))
	for _, file := range files {
		name, obsolete := strings.CutSuffix(file.Name(), obsoleteSuffix)
		if obsolete && !used[name] && !removeUnlessHeld(c.ownBlob(name)) {
			continue
		}
		if obsolete || strings.HasSuffix(name, ".lock") {
			os.Remove(c.PartialPath(file.Name()))
		}
	}
	c.deleteOlder(partialDir, keepUnused, nil)
	c.deleteOlder(blobsDir, keepUnused, used)
}

func (c *Catalog) deleteOlder(dir string, age time.Duration, keep map[string]bool) {
	files, _ := os.ReadDir(filepath.Join(c.dir, dir))
	for _, file := range files {
		info, err := file.Info()
		if err != nil || keep[file.Name()] || age > 0 && time.Since(info.ModTime()) <= age {
			continue
		}
		path := filepath.Join(c.dir, dir, file.Name())
		if dir == blobsDir {
			removeUnlessHeld(path)
		} else if dir != shardsDir || removeUnlessHeld(firstShard(path)) {
			os.RemoveAll(path)
		}
	}
}

// firstShard is the file of a folder of shards that a request holds.
func firstShard(dir string) string {
	files, _ := os.ReadDir(dir)
	if len(files) == 0 {
		return dir
	}
	return filepath.Join(dir, files[0].Name())
}
