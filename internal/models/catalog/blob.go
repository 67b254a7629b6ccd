package catalog

import (
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"runtime"
	"strings"

	"github.com/evenpace/evenpace/internal/infer"
)

var digestPattern = regexp.MustCompile(`^sha256[:-][0-9a-fA-F]{64}$`)

// CheckDigest returns an infer.Invalid error unless digest is "sha256:<hex>".
func CheckDigest(digest string) error {
	if !digestPattern.MatchString(digest) {
		return infer.Invalidf("digest", "invalid digest %.100q: it must be sha256: and 64 hex digits", digest)
	}
	return nil
}

func hashOf(data []byte) string {
	sum := sha256.Sum256(data)
	return hex.EncodeToString(sum[:])
}

func blobName(digest string) string { return strings.ToLower(strings.Replace(digest, ":", "-", 1)) }

func canonical(digest string) string { return strings.ToLower(strings.Replace(digest, "-", ":", 1)) }

func (c *Catalog) ownBlob(digest string) string {
	return filepath.Join(c.dir, blobsDir, blobName(digest))
}

// HasBlob reports whether either store has the file with that digest.
func (c *Catalog) HasBlob(digest string) bool {
	_, _, err := c.Blob(digest)
	return err == nil
}

// Blob returns the path and size of a file in either store. Do not modify it.
func (c *Catalog) Blob(digest string) (path string, size int64, err error) {
	if err := CheckDigest(digest); err != nil {
		return "", 0, err
	}
	path = c.ownBlob(digest)
	info, err := os.Stat(path)
	if errors.Is(err, fs.ErrNotExist) && c.ollama != "" {
		path = filepath.Join(c.ollama, "blobs", blobName(digest))
		info, err = os.Stat(path)
	}
	if err != nil {
		return "", 0, err
	}
	return path, info.Size(), nil
}

// Borrowed returns the paths of those files of a model in evenpace's store that
// only Ollama's store has.
func (c *Catalog) Borrowed(name string) (paths []string) {
	found, err := c.find(name)
	if err != nil || found.model.InOllama {
		return nil
	}
	for _, b := range found.def.blobs() {
		path, _, err := c.Blob(b.Digest)
		if err == nil && path != c.ownBlob(b.Digest) {
			paths = append(paths, path)
		}
	}
	return paths
}

// locate finds a blob that a model needs, and checks its size.
func (c *Catalog) locate(b blob) (string, error) {
	path, size, err := c.Blob(b.Digest)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return "", infer.Errorf(infer.NotFound, "its file %s is gone: pull or create it again", blobName(b.Digest))
	case err == nil && size != b.Size:
		return "", fmt.Errorf("%s has %d bytes and should have %d: pull or create the model again", path, size, b.Size)
	}
	return path, err
}

// PutBlob stores content under its digest. Content with another digest is an
// infer.Invalid error, and nothing is kept.
func (c *Catalog) PutBlob(digest string, content io.Reader) error {
	if err := CheckDigest(digest); err != nil {
		return err
	}
	_, err := c.writeBlob(canonical(digest), func(w io.Writer) error {
		_, err := io.Copy(w, content)
		return err
	})
	return err
}

// WriteBlob stores what write produces, and returns its digest.
func (c *Catalog) WriteBlob(write func(io.Writer) error) (digest string, err error) {
	return c.writeBlob("", write)
}

func (c *Catalog) writeBlob(want string, write func(io.Writer) error) (string, error) {
	dir, done, err := c.Scratch()
	if err != nil {
		return "", err
	}
	defer done()
	file, err := os.Create(filepath.Join(dir, "blob"))
	if err != nil {
		return "", err
	}
	defer file.Close()
	hash := sha256.New()
	if err := write(io.MultiWriter(file, hash)); err != nil {
		return "", err
	}
	digest := fmt.Sprintf("sha256:%x", hash.Sum(nil))
	if want != "" && digest != want {
		return "", infer.Invalidf("digest", "digest mismatch, expected %q, got %q", want, digest)
	}
	// An engine may have the same content open, and Windows would not replace it.
	if had, err := os.Stat(c.ownBlob(digest)); err == nil && runtime.GOOS == "windows" {
		if made, err := file.Stat(); err == nil && made.Size() == had.Size() {
			return digest, nil
		}
	}
	return digest, publish(file, c.ownBlob(digest))
}

// PartialPath is where the download with that id (a checksum, in hex) grows.
// What lies there is never trusted, and is swept away once it is stale.
func (c *Catalog) PartialPath(id string) string {
	return filepath.Join(c.dir, partialDir, filepath.Base(id))
}

// AdoptBlob moves a file on the store's disk into the store. The caller has
// flushed it and checked that it has that digest.
func (c *Catalog) AdoptBlob(digest, path string) error {
	if err := CheckDigest(digest); err != nil {
		return err
	}
	return os.Rename(path, c.ownBlob(digest))
}

// joinShards returns the path to give the engine. llama.cpp finds the other
// shards by the first one's name, so they are linked side by side.
func (c *Catalog) joinShards(shards []blob, paths []string) (string, error) {
	if len(paths) == 1 {
		return paths[0], nil
	}
	dir := filepath.Join(c.dir, shardsDir, digestOfAll(shards))
	link := func(i int) string {
		return filepath.Join(dir, fmt.Sprintf("model-%05d-of-%05d.gguf", i+1, len(paths)))
	}
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return "", err
	}
	for i, path := range paths {
		source, err := os.Stat(path)
		if err != nil {
			return "", err
		}
		if linked, err := os.Stat(link(i)); err == nil && os.SameFile(source, linked) {
			continue
		}
		os.Remove(link(i))
		// Windows allows hard links to everyone, and symbolic links to few.
		if os.Link(path, link(i)) != nil {
			if err := os.Symlink(path, link(i)); err != nil && !errors.Is(err, fs.ErrExist) {
				return "", fmt.Errorf("a model in shards needs a file system with links: %w", err)
			}
		}
	}
	return link(0), nil
}
