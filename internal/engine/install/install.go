package install

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"github.com/gofrs/flock"

	"github.com/evenpace/evenpace/internal/host/download"
)

type installer struct {
	home     string
	machine  machine
	client   *download.Client
	progress func(Progress)

	downloadsURL, listingURL string
	pinned, listed           []asset
	listingErr               error
}

func newInstaller(home string, progress func(Progress)) *installer {
	if progress == nil {
		progress = func(Progress) {}
	}
	return &installer{
		home: home, machine: thisMachine(), client: download.New(), progress: progress,
		downloadsURL: downloadsURL, listingURL: listingURL, pinned: pinned,
	}
}

// Install gets a build, unless the home has that very one, and makes it the one
// to use. An empty source means the first that works; an empty variant, the
// best of Variants for this machine.
func Install(ctx context.Context, home string, source Source, variant string, progress func(Progress)) (Build, error) {
	in := newInstaller(home, progress)
	return in.locked(ctx, func() (Build, error) { return in.install(ctx, source, variant) })
}

func (in *installer) say(format string, args ...any) {
	in.progress(Progress{Status: fmt.Sprintf(format, args...)})
}

// locked runs f while no other process installs into this home.
func (in *installer) locked(ctx context.Context, f func() (Build, error)) (Build, error) {
	if err := os.MkdirAll(enginesDir(in.home), 0o700); err != nil {
		return Build{}, fmt.Errorf("cannot install the engine: %w; set EVENPACE_HOME to a folder that you can write", err)
	}
	lock := flock.New(filepath.Join(enginesDir(in.home), "lock"))
	got, err := lock.TryLock()
	if err == nil && !got {
		in.say("waiting for another evenpace to install the engine")
		_, err = lock.TryLockContext(ctx, 100*time.Millisecond)
	}
	if err != nil {
		return Build{}, err
	}
	defer lock.Close()
	return f()
}

func (in *installer) install(ctx context.Context, source Source, variant string) (Build, error) {
	var errs []error
	if source != Conda {
		build, err := in.official(ctx, variant)
		if err == nil {
			return build, nil
		}
		errs = append(errs, fmt.Errorf("llama.cpp's official release: %w", err))
	}
	if source != Official && variant == "" && ctx.Err() == nil {
		if source != Conda {
			in.say("%v\ntrying conda-forge", errs[0])
		}
		build, err := in.conda(ctx, passedOverNotes(errs...))
		if err == nil {
			return build, nil
		}
		errs = append(errs, fmt.Errorf("conda-forge: %w", err))
	}
	if ctx.Err() != nil {
		return Build{}, ctx.Err()
	}
	return Build{}, fmt.Errorf("cannot install llama-server\n%w\nTry again, or get llama-server another way and put it on PATH or in EVENPACE_ENGINE", errors.Join(errs...))
}

// adopt installs into r.dir with fill, unless a build that runs is there already,
// then proves the build and chooses it. It leaves nothing of a new one that fails.
func (in *installer) adopt(ctx context.Context, r receipt, needsGPU bool, fill func() error) (Build, error) {
	if _, err := os.Stat(r.dir + ".json"); err == nil {
		build, err := inspect(ctx, in.home, r.build(), in.machine)
		if ctx.Err() != nil {
			return Build{}, ctx.Err()
		}
		if err == nil {
			return in.proveAndChoose(ctx, r, build, needsGPU)
		}
		if err := os.Remove(r.dir + ".json"); err != nil {
			return Build{}, err
		}
	}
	build, err := in.place(ctx, r, fill)
	if err == nil {
		build, err = in.proveAndChoose(ctx, r, build, needsGPU)
	}
	if err != nil {
		_ = os.RemoveAll(r.dir)
	}
	return build, err
}

func (in *installer) place(ctx context.Context, r receipt, fill func() error) (Build, error) {
	if err := os.RemoveAll(r.dir); err != nil {
		return Build{}, err
	}
	if err := fill(); err != nil {
		return Build{}, err
	}
	build, err := inspect(ctx, in.home, r.build(), in.machine)
	if err != nil {
		return Build{}, &unusableError{err}
	}
	return build, nil
}

func (in *installer) proveAndChoose(ctx context.Context, r receipt, build Build, needsGPU bool) (Build, error) {
	if needsGPU && len(build.Devices) == 0 {
		return Build{}, &unusableError{build.whyNoDevice(ctx)}
	}
	notes, err := in.prove(ctx, build)
	if err != nil {
		return Build{}, err
	}
	r.Notes = append(notes, r.Notes...)
	build.notes = r.Notes
	build.Warnings = warnings(build, in.machine)
	return build, r.choose()
}

func passedOverNotes(reasons ...error) []string {
	var notes []string
	for _, reason := range reasons {
		notes = append(notes, "passed over "+reason.Error())
	}
	return notes
}

// choose makes a placed build the one to use.
func (r receipt) choose() error {
	r.Version = receiptVersion
	r.Chosen = time.Now().UTC()
	return writeJSON(r.dir+".json", r)
}

// unusableError is a build that this machine cannot use. Another variant may do.
type unusableError struct{ error }

func (e *unusableError) Unwrap() error { return e.error }
