package pull

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"

	"github.com/evenpace/evenpace/internal/host/download"
	"github.com/evenpace/evenpace/internal/infer"
)

// file is something to bring into the store.
type file struct {
	path string // its name within the model, if it has one
	size int64
	// sum is its SHA-256 or, for a small file of a repository, git's SHA-1, in
	// hex. It is empty for a local file.
	sum    string
	url    string   // empty when the copies are all that there is
	copies []string // where this machine may have it
}

func (f file) event(verb string) Event {
	id := f.sum
	if len(id) != 2*sha256.Size {
		// Ollama's clients expect this form, and use it only to tell files apart.
		id = fmt.Sprintf("%x", sha256.Sum256([]byte(f.sum+f.path)))
	}
	return Event{Status: verb + " " + id[:12], Digest: "sha256:" + id, Total: f.size, File: f.path}
}

// report returns a function that is told how many of the file's bytes are done.
func (j *job) report(f file, verb string) func(done int64) {
	event := f.event(verb)
	return func(done int64) {
		event.Completed = done
		j.advance(event)
	}
}

// fetchAll brings files into the store, and returns their digests in order. It
// starts only if there is room for them, and for extra bytes more.
func (j *job) fetchAll(ctx context.Context, from download.Origin, files []file, extra int64) ([]string, error) {
	for _, f := range files {
		if !j.stored(f) && f.localCopy() == "" {
			extra += f.size - max(sizeOf(j.catalog.PartialPath(f.sum)), 0)
		}
	}
	if err := j.needSpace(extra); err != nil {
		return nil, err
	}
	var digests []string
	for _, f := range files {
		digest, err := j.fetch(ctx, from, f)
		if err != nil {
			return nil, err
		}
		digests = append(digests, digest)
	}
	return digests, nil
}

func (j *job) stored(f file) bool {
	_, size, err := j.catalog.Blob("sha256:" + f.sum)
	return err == nil && size == f.size
}

func (f file) localCopy() string {
	for _, path := range f.copies {
		if sizeOf(path) == f.size {
			return path
		}
	}
	return ""
}

// sizeOf is -1 for anything but a regular file.
func sizeOf(path string) int64 {
	if info, err := os.Stat(path); err == nil && info.Mode().IsRegular() {
		return info.Size()
	}
	return -1
}

// fetch brings a file into the store, once, and returns its digest.
func (j *job) fetch(ctx context.Context, from download.Origin, f file) (string, error) {
	if digest, ok := j.fetched[f.sum]; ok {
		return digest, nil
	}
	digest, err := j.fetchFromNearest(ctx, from, f)
	if err == nil && f.sum != "" {
		j.fetched[f.sum] = digest
	}
	return digest, err
}

// fetchFromNearest tries the store, then the hub's cache, then the network.
func (j *job) fetchFromNearest(ctx context.Context, from download.Origin, f file) (digest string, err error) {
	if f.url != "" && !j.stored(f) {
		unlock, err := j.lock(ctx, f.sum)
		if err != nil {
			return "", err
		}
		defer unlock()
	}
	if j.stored(f) {
		event := f.event("pulling")
		event.Completed = event.Total
		j.progress(event)
		return "sha256:" + f.sum, nil
	}
	if path := f.localCopy(); path != "" || f.url == "" {
		digest, err := j.linkIn(ctx, f, path)
		if !errors.Is(err, download.ErrChecksum) {
			return digest, err
		}
		if f.url == "" {
			return "", fmt.Errorf("%s is damaged: %w", path, err)
		}
	}
	partial := j.partial(f)
	partial.Progress = j.report(f, "pulling")
	digest, err = j.client.Fetch(ctx, from, partial)
	if errors.Is(err, download.ErrChecksum) {
		return "", fmt.Errorf("%s %w", cmp.Or(f.path, f.sum), err)
	}
	if err != nil {
		return "", asUnavailable(err)
	}
	return digest, j.catalog.AdoptBlob(digest, partial.Path)
}

// partial is a file's download. Only the holder of the file's lock may use it.
func (j *job) partial(f file) download.File {
	return download.File{URL: f.url, Size: f.size, Sum: f.sum, Path: j.catalog.PartialPath(f.sum)}
}

// document fetches something small, such as a manifest or a listing.
func (j *job) document(ctx context.Context, from download.Origin, address string) ([]byte, http.Header, error) {
	data, header, err := j.client.Document(ctx, from, address)
	return data, header, asUnavailable(err)
}

// asUnavailable makes a server that is out of reach match ErrUnavailable.
func asUnavailable(err error) error {
	if _, ok := errors.AsType[*download.UnreachableError](err); ok {
		return unavailablef(infer.Internal, "%v; a pull goes on where it stopped", err)
	}
	return err
}

// linkIn takes a file from the hub's cache, where files never change, without
// using more room if it is on the store's disk.
func (j *job) linkIn(ctx context.Context, f file, path string) (string, error) {
	path, err := filepath.EvalSymlinks(path)
	if err != nil {
		return "", err
	}
	link := filepath.Join(j.scratch, "link")
	if os.Link(path, link) != nil {
		return j.copyIn(ctx, f, path, "pulling")
	}
	defer os.Remove(link)
	digest, err := j.copyChecked(ctx, io.Discard, f, link, "pulling")
	if err != nil {
		return "", err
	}
	return digest, j.catalog.AdoptBlob(digest, link)
}

// copyIn copies a local file into the store.
func (j *job) copyIn(ctx context.Context, f file, path, verb string) (string, error) {
	if err := j.needSpace(f.size); err != nil {
		return "", err
	}
	return j.catalog.WriteBlob(func(w io.Writer) error {
		_, err := j.copyChecked(ctx, w, f, path, verb)
		return err
	})
}

// copyChecked copies the file at path to w, and returns its digest if it is f.
func (j *job) copyChecked(ctx context.Context, w io.Writer, f file, path, verb string) (string, error) {
	source, err := os.Open(path)
	if err != nil {
		return "", err
	}
	defer source.Close()
	checksum := download.NewChecksum(f.sum, f.size)
	report := j.report(f, verb)
	var done int64
	for ctx.Err() == nil {
		n, err := io.CopyN(io.MultiWriter(w, checksum), source, 4<<20)
		done += n
		report(done)
		if errors.Is(err, io.EOF) {
			return checksum.Digest()
		}
		if err != nil {
			return "", err
		}
	}
	return "", ctx.Err()
}
