package promptcache

import (
	"cmp"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/evenpace/evenpace/internal/infer"
)

// Longest returns the conversation that supplies the most of tokens, and how many.
func (c *Cache) Longest(key Key, tokens []int32) (Entry, int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	best, most := &Entry{}, 0
	for _, entry := range c.entries {
		if entry.Key != key || len(entry.Tokens) < most {
			continue
		}
		common := entry.supplies(tokens)
		if common == 0 {
			continue
		}
		if common > most || common == most && entry.Length < best.Length {
			best, most = entry, common
		}
	}
	return *best, most
}

func (e *Entry) supplies(tokens []int32) int {
	common := infer.CommonPrefix(e.Tokens, tokens)
	switch {
	case e.Key.Rewindable || common >= e.Length:
		return common
	case common >= e.Checkpoint:
		return e.Checkpoint
	}
	return 0
}

// Allows reports whether the limits leave room to write that many bytes.
func (c *Cache) Allows(bytes int64) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return bytes <= c.limits.Size && c.budget.allows(bytes, time.Now())
}

// HasSpareBudget reports whether half the daily budget is left.
func (c *Cache) HasSpareBudget() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.budget.allows(c.limits.DailyWrites/2, time.Now())
}

// Save has write make a state file of the given name in the cache's folder,
// and labels it. write returns how many tokens the file holds. Earlier turns of
// the same conversation are removed, except the one with the ID keep.
func (c *Cache) Save(entry Entry, keep string, write func(file string) (int, error)) (err error) {
	entry.ID = strings.ToLower(rand.Text()[:16])
	entry.Used = time.Now()
	path := c.path(entry.ID + stateSuffix)
	defer func() {
		if err != nil {
			_ = remove(path)
		}
	}()
	// The engine would create the file readable by all.
	if err := errors.Join(os.MkdirAll(c.dir, 0o700), os.WriteFile(path, nil, 0o600)); err != nil {
		return err
	}
	if entry.Length, err = write(entry.ID + stateSuffix); err != nil {
		return err
	}
	// Text may merge with the marks that the engine puts around an image, so
	// a prompt with images, whose ids are negative, can be counted a little long.
	if entry.Length >= len(entry.Tokens)*99/100 && slices.ContainsFunc(entry.Tokens, func(id int32) bool { return id < 0 }) {
		entry.Tokens = entry.Tokens[:min(entry.Length, len(entry.Tokens))]
	}
	if entry.Length < len(entry.Tokens) || !entry.Key.Rewindable && entry.Checkpoint == 0 && entry.Length != len(entry.Tokens) {
		return fmt.Errorf("the engine saved %d tokens of %d", entry.Length, len(entry.Tokens))
	}
	if entry.Checksum, entry.Bytes, err = checksum(path); err != nil {
		return err
	}
	if err := writeLabel(c.dir, &entry); err != nil {
		return err
	}
	for _, id := range c.add(&entry, keep) {
		_ = c.Remove(id)
	}
	c.trim()
	return nil
}

// add indexes an entry, and returns those that it replaces.
func (c *Cache) add(entry *Entry, keep string) []string {
	c.mu.Lock()
	defer c.mu.Unlock()
	var replaced []string
	for id, old := range c.entries {
		if id == keep {
			old.Used = entry.Used // nor is it the first to go for room
		} else if id != entry.ID && old.Key == entry.Key && !old.Shared && old.replacedBy(entry) {
			replaced = append(replaced, id)
		}
	}
	entry.Tokens = slices.Clone(entry.Tokens) // a slice of a prompt would keep all of it alive
	c.entries[entry.ID] = entry
	c.budget.spend(entry.Bytes, time.Now())
	return replaced
}

// replacedBy reports whether later is a later turn of this conversation, or
// another answer to the same one.
func (e *Entry) replacedBy(later *Entry) bool {
	// The next turn may leave a paused answer out, and then needs what came before it.
	if e.reachesPrompt() && !later.reachesPrompt() {
		return false
	}
	common := infer.CommonPrefix(e.Tokens, later.Tokens)
	return common >= e.Prompt || common >= e.Prompt-infer.TurnMargin && later.Prompt > e.Prompt+infer.TurnMargin
}

// reachesPrompt reports whether the state can go back to what the client sent.
func (e *Entry) reachesPrompt() bool {
	return e.Key.Rewindable || cmp.Or(e.Checkpoint, len(e.Tokens)) <= e.Prompt
}

// Verify checks a conversation's state against its label, and returns the name
// of the file for the engine to restore. One that fails is removed.
func (c *Cache) Verify(id string) (string, error) {
	c.mu.Lock()
	entry := c.entries[id]
	now := time.Now()
	if entry != nil {
		entry.Used = now
	}
	c.mu.Unlock()
	if entry == nil {
		return "", errors.New("the saved conversation is gone")
	}
	sum, _, err := checksum(c.path(id + stateSuffix))
	if err == nil && sum != entry.Checksum {
		err = errors.New("the saved conversation is damaged")
	}
	if err != nil {
		return "", errors.Join(err, c.Remove(id))
	}
	_ = os.Chtimes(c.path(id+labelSuffix), now, now)
	return id + stateSuffix, nil
}

// budget is a bucket of bytes that drains evenly over a day.
type budget struct {
	perDay int64
	spent  float64
	at     time.Time
}

func (b *budget) spend(bytes int64, now time.Time) {
	drained := float64(b.perDay) * now.Sub(b.at).Hours() / 24
	b.spent = max(b.spent-drained, 0) + float64(bytes)
	b.at = now
}

func (b *budget) allows(bytes int64, now time.Time) bool {
	b.spend(0, now)
	return b.spent+float64(bytes) <= float64(b.perDay)
}
