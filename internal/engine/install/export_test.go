package install

import (
	"context"
	"crypto/sha256"
	"fmt"
)

// Setup is an installation on a Linux machine. The tests that use it need the
// real engine, and so stand outside the package.
type Setup struct {
	Home    string
	Release string // the address of its listing and its archives
	GPU     string // the maker
	Source  Source
	Variant string
	Pinned  map[string][]byte // archives by name
}

func (s Setup) Install(ctx context.Context, progress func(Progress)) (Build, error) {
	in := newInstaller(s.Home, progress)
	in.listingURL = s.Release
	in.downloadsURL = s.Release + "/"
	in.machine = machine{os: "linux", arch: "amd64", gpu: s.GPU}
	in.pinned = nil
	for name, archive := range s.Pinned {
		in.pinned = append(in.pinned, asset{name, int64(len(archive)), fmt.Sprintf("sha256:%x", sha256.Sum256(archive))})
	}
	return in.locked(ctx, func() (Build, error) { return in.install(ctx, s.Source, s.Variant) })
}

func Prove(ctx context.Context, home string, b Build) ([]string, error) {
	return newInstaller(home, nil).prove(ctx, b)
}
