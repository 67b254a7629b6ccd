package catalog

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"strconv"
	"strings"
	"time"

	"github.com/gofrs/flock"
)

// The store is a folder:
//
//	version    the format, as a number
//	names/     one JSON record for each name
//	blobs/     sha256-<hex>, complete and checked
//	shards/    links that give shards the names that llama.cpp wants
//	partial/   downloads that can be resumed, their locks, and marks on blobs to delete
//	scratch/   other unfinished work
//
// A file reaches names/ or blobs/ only by a rename, after it was flushed, and
// a record is written after its blobs. So a killed process leaves unfinished
// files only in the last two folders.
const (
	storeVersion = 1

	namesDir   = "names"
	blobsDir   = "blobs"
	shardsDir  = "shards"
	partialDir = "partial"
	scratchDir = "scratch"
)

// record is the file for one name.
type record struct {
	Name string `json:"name"`
	// Digest is carried over from a registry's manifest or a copied model, so
	// that the same model has the same id here as in Ollama.
	Digest string `json:"digest"`
	definition

	name Name
}

func (c *Catalog) initStore() error {
	versionPath := filepath.Join(c.dir, "version")
	text, err := os.ReadFile(versionPath)
	if !errors.Is(err, fs.ErrNotExist) {
		if err != nil {
			return fmt.Errorf("opening the model store: %w", err)
		}
		version, err := strconv.Atoi(strings.TrimSpace(string(text)))
		if err != nil || version < 1 {
			return fmt.Errorf("%s should hold the model store's format number, and holds %.20q", versionPath, text)
		}
		if version > storeVersion {
			return fmt.Errorf("the model store %s has format %d, and this release reads format %d: upgrade evenpace", c.dir, version, storeVersion)
		}
		// A backup may have lost the empty folders, and a read-only store needs none.
		_ = c.makeFolders()
		return nil
	}
	if c.dir == c.ollama || exists(filepath.Join(c.dir, ollamaOldTree)) || exists(filepath.Join(c.dir, ollamaNewTree)) {
		return fmt.Errorf("%s is an Ollama store, which evenpace never writes to: set EVENPACE_HOME to another folder", c.dir)
	}
	if err := c.makeFolders(); err != nil {
		return fmt.Errorf("creating the model store: %w", err)
	}
	return c.writeFile(versionPath, fmt.Appendln(nil, storeVersion))
}

func (c *Catalog) makeFolders() error {
	// The home holds saved conversations too.
	if err := os.MkdirAll(filepath.Dir(c.dir), 0o700); err != nil {
		return err
	}
	for _, dir := range []string{namesDir, blobsDir, shardsDir, partialDir, scratchDir} {
		if err := os.MkdirAll(filepath.Join(c.dir, dir), 0o755); err != nil {
			return err
		}
	}
	return nil
}

// recordPath is the same for every spelling of a name, and is a legal file
// name on every system.
func (c *Catalog) recordPath(name Name) string {
	readable := strings.ToLower(name.Model + "-" + name.Tag)
	return filepath.Join(c.dir, namesDir, hashOf([]byte(name.key()))[:16]+"-"+readable+".json")
}

func (c *Catalog) loadOwn(name Name) (loaded, error) {
	path := c.recordPath(name)
	// Stat comes before the read. If the file changes in between, the next lookup
	// then sees that this result is out of date.
	info, err := os.Stat(path)
	if err != nil {
		return loaded{}, orNoEntry(err)
	}
	r, err := readRecord(path)
	if err != nil {
		return loaded{}, orNoEntry(err)
	}
	model, err := c.resolve(r.definition)
	if err != nil {
		return loaded{}, err
	}
	model.Name = r.Name
	model.Digest = r.Digest
	model.Modified = info.ModTime()
	return loaded{model: model, def: r.definition, path: path, info: info}, nil
}

func orNoEntry(err error) error {
	if errors.Is(err, fs.ErrNotExist) {
		return errNoEntry
	}
	return err
}

func readRecord(path string) (record, error) {
	data, err := os.ReadFile(path)
	if err != nil {
		return record{}, err
	}
	var r record
	err = json.Unmarshal(data, &r)
	if err == nil {
		r.name, err = ParseName(r.Name)
	}
	if err == nil {
		err = CheckDigest("sha256:" + r.Digest)
	}
	if err != nil {
		// The cause is not wrapped, or a client would get its status of 400 for our fault.
		return record{}, fmt.Errorf("%s is damaged (%s): delete it, then pull or create the model again", path, err.Error())
	}
	return r, nil
}

func (c *Catalog) records() (records []record, unreadable []error, err error) {
	files, err := os.ReadDir(filepath.Join(c.dir, namesDir))
	if err != nil {
		return nil, nil, fmt.Errorf("reading the model store: %w", err)
	}
	for _, file := range files {
		if filepath.Ext(file.Name()) != ".json" {
			continue
		}
		r, err := readRecord(filepath.Join(c.dir, namesDir, file.Name()))
		if err == nil {
			records = append(records, r)
		} else if !errors.Is(err, fs.ErrNotExist) {
			unreadable = append(unreadable, err)
		}
	}
	return records, unreadable, nil
}

// writeFile replaces a small file whole, or not at all.
func (c *Catalog) writeFile(path string, data []byte) error {
	dir, done, err := c.Scratch()
	if err != nil {
		return err
	}
	defer done()
	file, err := os.Create(filepath.Join(dir, "file"))
	if err != nil {
		return err
	}
	defer file.Close()
	if _, err := file.Write(data); err != nil {
		return err
	}
	return publish(file, path)
}

// publish flushes and closes a finished file, and moves it to path.
func publish(file *os.File, path string) error {
	if err := errors.Join(file.Sync(), file.Close()); err != nil {
		return err
	}
	err := os.Rename(file.Name(), path)
	// Windows cannot replace a file for the moment that another process reads it.
	for tries := 0; err != nil && runtime.GOOS == "windows" && tries < 20; tries++ {
		time.Sleep(25 * time.Millisecond)
		err = os.Rename(file.Name(), path)
	}
	return err
}

// changeNames runs a change to the names while no other goroutine or process
// makes one, and then deletes the blobs that it left unused.
func (c *Catalog) changeNames(change func() (released []blob, err error)) error {
	lock := flock.New(filepath.Join(c.dir, "names.lock"))
	if err := lock.Lock(); err != nil {
		return fmt.Errorf("locking the model store: %w", err)
	}
	defer lock.Close()
	released, err := change()
	c.sweep(released)
	return err
}
