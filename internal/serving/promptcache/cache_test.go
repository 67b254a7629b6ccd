package promptcache

import (
	"errors"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"testing"
	"time"
)

var (
	roomy = Limits{Size: 1 << 20, MaxAge: time.Hour, DailyWrites: 1 << 20}
	full  = Key{Layout: "layout", Rewindable: true}
)

func run(from, n int) []int32 {
	tokens := make([]int32, n)
	for i := range tokens {
		tokens[i] = int32(from + i)
	}
	return tokens
}

func open(t *testing.T, dir string, limits Limits) *Cache {
	t.Helper()
	c, err := Open(dir, limits)
	if err != nil {
		t.Fatal(err)
	}
	return c
}

// save writes ten bytes of state for each token, as an engine would.
func save(t *testing.T, c *Cache, entry Entry) Entry {
	t.Helper()
	entry.Prompt = len(entry.Tokens)
	err := c.Save(entry, "", func(file string) (int, error) {
		return len(entry.Tokens), os.WriteFile(c.path(file), make([]byte, 10*len(entry.Tokens)), 0o644)
	})
	if err != nil {
		t.Fatal(err)
	}
	saved, _ := c.Longest(entry.Key, entry.Tokens)
	return saved
}

func files(t *testing.T, c *Cache) []string {
	t.Helper()
	names, _ := filepath.Glob(c.path("*"))
	return names
}

func TestLongestKeepsToItsKey(t *testing.T) {
	c := open(t, t.TempDir(), roomy)
	strict := Key{Layout: "layout"}
	save(t, c, Entry{Key: full, Tokens: run(0, 100)})
	save(t, c, Entry{Key: strict, Tokens: run(0, 100)})
	diverged := slices.Concat(run(0, 60), run(500, 60))
	for name, want := range map[string]struct {
		key    Key
		tokens []int32
		common int
	}{
		"extended":            {full, run(0, 120), 100},
		"rewound":             {full, diverged, 60},
		"extended, no rewind": {strict, run(0, 120), 100},
		"diverged, no rewind": {strict, diverged, 0},
		"another tenant":      {Key{Layout: "layout", Tenant: "b", Rewindable: true}, run(0, 120), 0},
		"another engine":      {Key{Layout: "other", Rewindable: true}, run(0, 120), 0},
	} {
		if _, common := open(t, c.dir, roomy).Longest(want.key, want.tokens); common != want.common {
			t.Errorf("%s: %d tokens, not %d", name, common, want.common)
		}
	}
}

func TestALaterTurnReplacesAllButTheSystemPrompt(t *testing.T) {
	c := open(t, t.TempDir(), roomy)
	save(t, c, Entry{Key: full, Tokens: run(0, 50), Shared: true})
	save(t, c, Entry{Key: full, Tokens: append(run(0, 100), 999)})
	save(t, c, Entry{Key: full, Tokens: run(0, 200)})
	if list := c.List(); len(list) != 2 || list[0].Length+list[1].Length != 250 {
		t.Errorf("kept %+v", list)
	}
	for _, name := range files(t, c) {
		if info, _ := os.Stat(name); info.Mode().Perm() != 0o600 && runtime.GOOS != "windows" {
			t.Errorf("%s has mode %v", name, info.Mode())
		}
	}
}

func TestDamageIsNeverTrusted(t *testing.T) {
	for _, suffix := range []string{stateSuffix, labelSuffix} {
		for name, damage := range map[string]func([]byte) []byte{
			"flipped": func(data []byte) []byte { data[len(data)/2] ^= 1; return data },
			"cut":     func(data []byte) []byte { return data[:len(data)-1] },
			"emptied": func([]byte) []byte { return nil },
		} {
			c := open(t, t.TempDir(), roomy)
			id := save(t, c, Entry{Key: full, Tokens: run(0, 100)}).ID
			data, _ := os.ReadFile(c.path(id + suffix))
			if err := os.WriteFile(c.path(id+suffix), damage(data), 0o600); err != nil {
				t.Fatal(err)
			}
			c = open(t, c.dir, roomy)
			if _, err := c.Verify(id); err == nil || len(c.List()) > 0 {
				t.Errorf("a %s %s file passed", name, suffix)
			}
		}
	}
}

func TestAFailedSaveLeavesNothing(t *testing.T) {
	c := open(t, t.TempDir(), roomy)
	for _, write := range []func(string) (int, error){
		func(string) (int, error) { return 0, errors.New("no space left on device") },
		func(string) (int, error) { return 0, nil },
	} {
		if c.Save(Entry{Key: full, Tokens: run(0, 100)}, "", write) == nil || len(files(t, c)) > 0 {
			t.Errorf("left %v", files(t, c))
		}
	}
}

func TestLimits(t *testing.T) {
	c := open(t, t.TempDir(), Limits{Size: 2500, MaxAge: time.Hour, DailyWrites: 3500})
	first := save(t, c, Entry{Key: full, Tokens: run(1000, 100)})
	second := save(t, c, Entry{Key: full, Tokens: run(2000, 100)})
	if _, err := c.Verify(first.ID); err != nil {
		t.Fatal(err)
	}
	save(t, c, Entry{Key: full, Tokens: run(3000, 100)})
	if _, err := c.Verify(second.ID); err == nil || len(c.List()) != 2 {
		t.Error("the least recently used was kept")
	}
	if c.Allows(1000) || !c.Allows(400) || !c.budget.allows(1000, time.Now().Add(4*time.Hour)) {
		t.Error("the daily budget is not 500 bytes from its end, and filling again")
	}

	if err := os.WriteFile(c.path("killed"+stateSuffix), nil, 0o600); err != nil {
		t.Fatal(err)
	}
	if c.Prune(); len(files(t, c)) != 5 {
		t.Errorf("a save that may still be running was removed: %v", files(t, c))
	}
	for _, name := range files(t, c) {
		_ = os.Chtimes(name, time.Time{}, time.Now().Add(-2*time.Hour))
	}
	if open(t, c.dir, roomy).Prune(); len(files(t, c)) != 0 {
		t.Errorf("old files are left: %v", files(t, c))
	}
}

func TestTheFirstFormatOpens(t *testing.T) {
	dir := t.TempDir()
	if err := os.CopyFS(dir, os.DirFS("testdata/v1")); err != nil {
		t.Fatal(err)
	}
	c := open(t, dir, roomy)
	entry, common := c.Longest(full, run(0, 30))
	if _, err := c.Verify(entry.ID); err != nil || common != 20 || entry.Model != "sample:latest" {
		t.Errorf("%+v: %v", entry, err)
	}
}

func TestAPromptWithImagesMayBeCountedALittleLong(t *testing.T) {
	c, err := Open(t.TempDir(), Limits{Size: 1 << 20, DailyWrites: 1 << 20})
	if err != nil {
		t.Fatal(err)
	}
	tokens := run(-500, 1000)
	for length, saved := range map[int]bool{0: false, 998: true} {
		err := c.Save(Entry{Key: full, Tokens: tokens}, "", func(string) (int, error) { return length, nil })
		if (err == nil) != saved {
			t.Errorf("a file of %d tokens: %v", length, err)
		}
	}
	if _, supplied := c.Longest(full, tokens); supplied != 998 {
		t.Errorf("it supplies %d tokens", supplied)
	}
}
