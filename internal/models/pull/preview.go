package pull

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"

	"github.com/evenpace/evenpace/internal/host/download"
	"github.com/evenpace/evenpace/internal/infer"
	"github.com/evenpace/evenpace/internal/models/catalog"
)

// A GGUF header holds the vocabulary, so it takes from kilobytes to about 20 MB,
// and nothing states its length.
const (
	leastHeader = 1 << 20
	mostHeader  = 64 << 20
)

// checkLoadable refuses a model that would not load on this machine.
func (j *job) checkLoadable(name catalog.Name, preview catalog.Preview) error {
	if preview.DraftHead {
		return infer.Errorf(infer.Unsupported,
			"model '%s' is a draft head, which speeds up another model and cannot answer alone: pull that model instead", name)
	}
	if preview.NeedsOllamaEngine != "" && !j.hasOllamaEngine() {
		return infer.Errorf(infer.Unsupported, "model '%s' would not load, so it was not downloaded: %s", name, preview.NeedsOllamaEngine)
	}
	j.warnOfEngine(name.String(), preview.NeedsOllamaEngine)
	return nil
}

// warnOfEngine warns once for each model.
func (j *job) warnOfEngine(name, reason string) {
	if reason != "" && j.warnedOf != name {
		j.warnedOf = name
		j.say("warning: " + reason)
	}
}

// checkHeader downloads the start of a GGUF file, and judges the model by it. It
// returns nil for the preview where there is no long download to spare the user,
// or the header cannot be read.
func (j *job) checkHeader(ctx context.Context, name catalog.Name, from download.Origin, f file) (*catalog.Preview, error) {
	if f.size <= leastHeader || f.url == "" || f.localCopy() != "" {
		return nil, nil
	}
	unlock, err := j.lock(ctx, f.sum)
	if err != nil {
		return nil, err
	}
	defer unlock()
	if j.stored(f) {
		return nil, nil
	}
	partial := j.partial(f)
	for length := int64(leastHeader); ; length *= 4 {
		err := j.client.FetchStart(ctx, from, partial, length)
		if errors.Is(err, download.ErrChecksum) {
			return nil, nil // The whole download deals with that.
		}
		if err != nil {
			return nil, asUnavailable(err)
		}
		preview, err := j.previewStart(partial, length)
		if err == nil {
			err = j.checkLoadable(name, preview)
			if err != nil {
				os.Remove(partial.Path)
			}
			return &preview, err
		}
		if length >= min(mostHeader, f.size) {
			j.say("warning: this model may not load, judging by the start of its file: " + err.Error())
			return nil, nil
		}
	}
}

// previewStart reads a header from the first bytes of a download.
func (j *job) previewStart(partial download.File, length int64) (catalog.Preview, error) {
	padded := filepath.Join(j.scratch, "header")
	defer os.Remove(padded)
	if err := copyStart(padded, partial.Path, length, partial.Size); err != nil {
		return catalog.Preview{}, err
	}
	return catalog.PreviewFile(padded)
}

// copyStart copies the first length bytes of source. The parser wants a file of
// the full size, so the copy ends in a hole.
func copyStart(path, source string, length, size int64) error {
	start, err := os.Open(source)
	if err != nil {
		return err
	}
	defer start.Close()
	padded, err := os.Create(path)
	if err != nil {
		return err
	}
	_, err = io.Copy(padded, io.LimitReader(start, length))
	return errors.Join(err, padded.Truncate(size), padded.Close())
}

// previewShards reads a model's headers. It takes no lock, so it does not wait for a pull of the same files.
func (j *job) previewShards(ctx context.Context, name catalog.Name, from download.Origin, shards []file) (catalog.Preview, error) {
	dir, err := os.MkdirTemp(j.scratch, "")
	if err != nil {
		return catalog.Preview{}, err
	}
	defer os.RemoveAll(dir)
	// The parser finds the other shards by these names. Only the first has a vocabulary.
	path := func(i int) string {
		return filepath.Join(dir, fmt.Sprintf("model-%05d-of-%05d.gguf", i+1, len(shards)))
	}
	for i := 1; i < len(shards); i++ {
		if err := j.extendStart(ctx, from, shards[i], path(i), 0, leastHeader); err != nil {
			return catalog.Preview{}, err
		}
	}
	var have int64
	for length := int64(leastHeader); ; length *= 4 {
		if err := j.extendStart(ctx, from, shards[0], path(0), have, length); err != nil {
			return catalog.Preview{}, err
		}
		have = length
		preview, err := catalog.PreviewFile(path(0))
		if err != nil && length < min(mostHeader, shards[0].size) {
			continue
		}
		if err == nil {
			err = preview.CheckWhole(len(shards))
		}
		if err != nil {
			return catalog.Preview{}, infer.Errorf(infer.Unsupported, "model '%s' cannot be used: %v", name, err)
		}
		return preview, nil
	}
}

// extendStart makes path hold a file's first length bytes, where it has the first
// have of them, and then a hole up to the file's size.
func (j *job) extendStart(ctx context.Context, from download.Origin, f file, path string, have, length int64) error {
	stored, _, _ := j.catalog.Blob("sha256:" + f.sum)
	for _, source := range []string{stored, f.localCopy(), j.catalog.PartialPath(f.sum)} {
		if sizeOf(source) >= min(length, f.size) && copyStart(path, source, length, f.size) == nil {
			return nil
		}
	}
	if have > 0 {
		if err := os.Truncate(path, have); err != nil {
			return err
		}
	}
	if err := j.client.FetchStart(ctx, from, download.File{URL: f.url, Size: f.size, Sum: f.sum, Path: path}, length); err != nil {
		return asUnavailable(err)
	}
	return os.Truncate(path, f.size)
}
