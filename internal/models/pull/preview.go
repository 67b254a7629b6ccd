package pull

import (
	"context"
	"errors"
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

// previewStart reads a header from the first bytes of a download. The parser
// wants a file of the full length, so it gets a copy that ends in a hole.
func (j *job) previewStart(partial download.File, length int64) (catalog.Preview, error) {
	start, err := os.Open(partial.Path)
	if err != nil {
		return catalog.Preview{}, err
	}
	defer start.Close()
	padded, err := os.Create(filepath.Join(j.scratch, "header"))
	if err != nil {
		return catalog.Preview{}, err
	}
	defer os.Remove(padded.Name())
	_, err = io.Copy(padded, io.LimitReader(start, length))
	if err := errors.Join(err, padded.Truncate(partial.Size), padded.Close()); err != nil {
		return catalog.Preview{}, err
	}
	return catalog.PreviewFile(padded.Name())
}
