// Package promptcache keeps saved conversations on disk and finds the one that
// a prompt continues. The engine writes and reads the state files; this package
// never parses them. It vouches for them instead, since the engine accepts a
// damaged or foreign file and then answers wrongly.
package promptcache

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
	"time"
)

const (
	stateSuffix = ".kv"
	labelSuffix = ".label"
	maxEntries  = 1024 // their tokens are held in memory
	// abandoned is when a file without a label is taken for the remains of a
	// save that was killed, and not for one that another process is making.
	abandoned = 10 * time.Minute
)

// Limits bound the cache.
type Limits struct {
	Size        int64
	MaxAge      time.Duration // zero is no limit
	DailyWrites int64         // spares the disk
}

// Cache is a folder of saved conversations. It is safe for concurrent use, and
// other processes may add to the folder or clear it.
type Cache struct {
	dir    string
	limits Limits

	mu      sync.Mutex
	entries map[string]*Entry
	listed  time.Time // the folder's modification time when it was last listed
	budget  budget
}

// Dir is where the conversations of a home are kept.
func Dir(home string) string { return filepath.Join(home, "conversations") }

// Open reads the labels in dir, which it creates if need be. It removes nothing.
func Open(dir string, limits Limits) (*Cache, error) {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, fmt.Errorf("cannot make the folder for saved conversations: %w", err)
	}
	c := &Cache{dir: dir, limits: limits, entries: map[string]*Entry{}, budget: budget{perDay: limits.DailyWrites}}
	c.Refresh()
	return c, nil
}

// Refresh takes in what other processes have changed. It costs one stat when
// they have changed nothing.
func (c *Cache) Refresh() {
	info, err := os.Stat(c.dir)
	c.mu.Lock()
	defer c.mu.Unlock()
	if err != nil {
		clear(c.entries)
		return
	}
	if info.ModTime().Equal(c.listed) {
		return
	}
	c.listed = info.ModTime()
	files, _ := os.ReadDir(c.dir)
	found := map[string]*Entry{}
	for _, file := range files {
		id, ok := strings.CutSuffix(file.Name(), labelSuffix)
		if !ok {
			continue
		}
		if entry := c.entries[id]; entry != nil {
			found[id] = entry
		} else if entry, err := readLabel(c.dir, id); err == nil {
			found[id] = entry
		}
	}
	c.entries = found
}

// List returns the conversations, the most recently used first.
func (c *Cache) List() []Entry {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.listLocked()
}

func (c *Cache) listLocked() []Entry {
	list := make([]Entry, 0, len(c.entries))
	for _, entry := range c.entries {
		list = append(list, *entry)
	}
	slices.SortFunc(list, func(a, b Entry) int { return cmp.Or(b.Used.Compare(a.Used), cmp.Compare(a.ID, b.ID)) })
	return list
}

// Remove deletes a conversation.
func (c *Cache) Remove(id string) error {
	c.mu.Lock()
	delete(c.entries, id)
	c.mu.Unlock()
	// The label goes first: without it, the state is never trusted.
	return errors.Join(remove(c.path(id+labelSuffix)), remove(c.path(id+stateSuffix)))
}

// Clear deletes every file of the cache, damaged and unfinished ones included.
func (c *Cache) Clear() error {
	var err error
	for _, entry := range c.List() {
		err = errors.Join(err, c.Remove(entry.ID))
	}
	return errors.Join(err, c.removeStrays(0))
}

// Prune removes conversations that are too old, the least recently used until
// the rest fit, and what interrupted saves left behind.
func (c *Cache) Prune() {
	c.Refresh()
	c.trim()
	_ = c.removeStrays(abandoned)
}

func (c *Cache) trim() {
	var size int64
	for i, entry := range c.List() {
		stale := c.limits.MaxAge > 0 && time.Since(entry.Used) > c.limits.MaxAge
		size += entry.Bytes
		if size > c.limits.Size || i >= maxEntries || stale {
			_ = c.Remove(entry.ID)
			size -= entry.Bytes
		}
	}
}

func (c *Cache) removeStrays(age time.Duration) error {
	files, err := os.ReadDir(c.dir)
	for _, file := range files {
		id, _, _ := strings.Cut(file.Name(), ".")
		c.mu.Lock()
		known := c.entries[id] != nil
		c.mu.Unlock()
		if known {
			continue
		}
		// A later release's conversations are its own to age out.
		if _, err := readLabel(c.dir, id); age > 0 && errors.Is(err, errNewer) {
			continue
		}
		if info, statErr := file.Info(); statErr == nil && time.Since(info.ModTime()) >= age {
			err = errors.Join(err, remove(c.path(file.Name())))
		}
	}
	return err
}

func (c *Cache) path(name string) string { return filepath.Join(c.dir, name) }

func remove(path string) error {
	if err := os.Remove(path); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}
