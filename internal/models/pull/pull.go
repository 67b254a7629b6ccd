// Package pull brings models into the catalog: from Hugging Face, from
// Ollama's registry, and from local files, converting safetensors on the way.
package pull

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"runtime"
	"strings"
	"syscall"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/gofrs/flock"
	"github.com/shirou/gopsutil/v4/disk"

	"github.com/evenpace/evenpace/internal/engine/install"
	"github.com/evenpace/evenpace/internal/host/download"
	"github.com/evenpace/evenpace/internal/infer"
	"github.com/evenpace/evenpace/internal/models/catalog"
)

// Event is a step of the work, and a line of Ollama's /api/pull stream. Events
// with the same Digest are the progress of one file, in bytes.
type Event struct {
	Status    string `json:"status"`
	Digest    string `json:"digest,omitempty"`
	Total     int64  `json:"total,omitempty"`
	Completed int64  `json:"completed,omitempty"`
	// File names the file for people, where it has a name.
	File string `json:"-"`
}

// Success is the Status of the last Event of work that succeeded.
const Success = "success"

// ErrUnavailable matches the errors that mean that a hub or registry could not
// be reached, or would not give the model.
var ErrUnavailable = errors.New("model unavailable")

type unavailable struct{ error }

func (e unavailable) Unwrap() []error { return []error{e.error, ErrUnavailable} }

func unavailablef(kind infer.Kind, format string, args ...any) error {
	return unavailable{infer.Errorf(kind, format, args...)}
}

// Puller fills a catalog. It is safe for concurrent use.
type Puller struct {
	// CheckFit, if it is set before the first pull, is asked before each download of
	// weights. It returns what to warn of, or nothing.
	CheckFit func(context.Context, Offer) string

	catalog *catalog.Catalog
	hub     hubSettings
	client  *download.Client

	eventGap        time.Duration // between two reports on one file
	freeSpace       func(dir string) (uint64, error)
	hasOllamaEngine func() bool
}

// New returns a Puller that follows the HF_* and proxy variables as they are now.
func New(c *catalog.Catalog) *Puller {
	hub := hubFromEnvironment()
	client := download.New()
	client.StallLimit = max(client.StallLimit, hub.timeout)
	return &Puller{
		catalog: c, hub: hub, client: client,
		eventGap:        100 * time.Millisecond,
		hasOllamaEngine: install.HasOllama,
		freeSpace: func(dir string) (uint64, error) {
			usage, err := disk.Usage(dir)
			if err != nil {
				return 0, err
			}
			return usage.Free, nil
		},
	}
}

// Pull downloads a model and registers it under its name. What an interrupted
// pull had received is kept for the next. progress may be nil; it is called on
// the caller's goroutine, for each file at most ten times a second.
func (p *Puller) Pull(ctx context.Context, text string, progress func(Event)) (catalog.Model, error) {
	name, err := p.catalog.Writable(text)
	if err != nil {
		return catalog.Model{}, err
	}
	_ = p.catalog.Sweep() // If the store can't be changed, the next step says so.
	return p.run(ctx, progress, func(j *job) (catalog.Model, error) { return j.pull(ctx, name) })
}

func (j *job) pull(ctx context.Context, name catalog.Name) (catalog.Model, error) {
	j.say("pulling manifest")
	unlock, err := j.lock(ctx, fmt.Sprintf("%x", sha256.Sum256([]byte(strings.ToLower(name.String())))))
	if err != nil {
		return catalog.Model{}, err
	}
	defer unlock()
	if name.Host == catalog.HubHost {
		return j.pullFromHub(ctx, name)
	}
	return j.pullFromRegistry(ctx, name)
}

// job is one pull, create or offer.
type job struct {
	*Puller
	scratch  string
	progress func(Event)
	lastSent time.Time
	// obsolete are blobs to delete at the end, unless a model uses them.
	obsolete []string
	// fetched holds the digests of the files that are done, by their sums.
	fetched map[string]string
	// warnedOf is the model that was last said to need Ollama's engine.
	warnedOf string
}

// start returns a job, and what clears up after it.
func (p *Puller) start(progress func(Event)) (*job, func(), error) {
	if progress == nil {
		progress = func(Event) {}
	}
	scratch, done, err := p.catalog.Scratch()
	if err != nil {
		return nil, nil, explainFullDisk(err)
	}
	j := &job{Puller: p, scratch: scratch, progress: progress, fetched: map[string]string{}}
	return j, func() {
		done()
		_ = p.catalog.Sweep(j.obsolete...) // Otherwise they go once they are stale.
	}, nil
}

func (p *Puller) run(ctx context.Context, progress func(Event), work func(*job) (catalog.Model, error)) (catalog.Model, error) {
	j, done, err := p.start(progress)
	if err != nil {
		return catalog.Model{}, err
	}
	defer done()
	model, err := work(j)
	if err != nil && ctx.Err() != nil {
		return catalog.Model{}, ctx.Err()
	}
	if err != nil {
		return catalog.Model{}, explainFullDisk(err)
	}
	j.copyBorrowed(ctx, model)
	j.warnOfEngine(model.Name, model.NeedsOllamaEngine)
	j.say(Success)
	return model, nil
}

func (j *job) say(status string) { j.progress(Event{Status: status}) }

// advance reports a file's progress, unless it did so a moment ago.
func (j *job) advance(e Event) {
	if e.Completed == e.Total || time.Since(j.lastSent) >= j.eventGap {
		j.lastSent = time.Now()
		j.progress(e)
	}
}

// lock waits until no other goroutine or process works on id.
func (j *job) lock(ctx context.Context, id string) (unlock func(), err error) {
	lock := flock.New(j.catalog.PartialPath(id + ".lock"))
	locked, err := lock.TryLock()
	if err == nil && !locked {
		j.say("waiting for another pull of the same files")
		_, err = lock.TryLockContext(ctx, 50*time.Millisecond)
	}
	if err != nil {
		return nil, err
	}
	return func() { lock.Close() }, nil
}

const fullDiskAdvice = "free some space (`evenpace ls`, `evenpace rm`), or set EVENPACE_HOME to a larger disk"

// needSpace refuses work that would fill the disk, before it starts.
func (j *job) needSpace(bytes int64) error {
	if free, err := j.freeSpace(j.scratch); err == nil && bytes > 0 && free < uint64(bytes) {
		return fmt.Errorf("not enough disk space: this needs %s, and %s is free; %s",
			humanize.Bytes(uint64(bytes)), humanize.Bytes(free), fullDiskAdvice)
	}
	return nil
}

func isFullDisk(err error) bool {
	const windowsDiskFull = syscall.Errno(112)
	return errors.Is(err, syscall.ENOSPC) || errors.Is(err, syscall.EDQUOT) || runtime.GOOS == "windows" && errors.Is(err, windowsDiskFull)
}

func explainFullDisk(err error) error {
	if isFullDisk(err) {
		return fmt.Errorf("the disk is full (%w): %s; what was downloaded is kept", err, fullDiskAdvice)
	}
	return err
}
