package install

import "context"

// InstallFrom is Install on a Linux machine with a GPU of the given maker, from
// a release at the given address. The tests that use it need the real engine,
// and so stand outside the package.
func InstallFrom(ctx context.Context, home, release, gpu string, source Source, progress func(Progress)) (Build, error) {
	in := newInstaller(home, progress)
	in.release = release
	in.machine = machine{os: "linux", arch: "amd64", gpu: gpu}
	return in.locked(ctx, func() (Build, error) { return in.install(ctx, source, "") })
}
