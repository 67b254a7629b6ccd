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
	release  string // the address that describes the pinned release
	client   *download.Client
	progress func(Progress)
}

func newInstaller(home string, progress func(Progress)) *installer {
	if progress == nil {
		progress = func(Progress) {}
	}
	return &installer{home: home, machine: thisMachine(), release: releaseURL, client: download.New(), progress: progress}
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
			in.say("%v; trying conda-forge", errs[0])
		}
		build, err := in.conda(ctx)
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

// place installs into r.dir with fill, unless a working build is there already.
// It leaves nothing behind of one that fails, and does not yet choose it.
func (in *installer) place(ctx context.Context, r receipt, fill func() error) (Build, error) {
	if _, err := os.Stat(r.dir + ".json"); err == nil {
		if build, err := inspect(ctx, in.home, r.build(), in.machine); err == nil || ctx.Err() != nil {
			return build, err
		}
		if err := os.Remove(r.dir + ".json"); err != nil {
			return Build{}, err
		}
	}
	err := os.RemoveAll(r.dir)
	if err == nil {
		err = fill()
	}
	var build Build
	if err == nil {
		build, err = inspect(ctx, in.home, r.build(), in.machine)
		if err != nil {
			err = &unusableError{err}
		}
	}
	if err != nil {
		_ = os.RemoveAll(r.dir)
	}
	return build, err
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
