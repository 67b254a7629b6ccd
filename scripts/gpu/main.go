// Gpu checks evenpace on this machine's GPU, measures it beside whichever of its
// peers are installed, and writes one report to send us. It makes its own models,
// uses no network, and stops after nine minutes. docs/gpus.md describes it.
//
//	go run ./scripts/gpu
package main

import (
	"cmp"
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/evenpace/evenpace/internal/config"
	"github.com/evenpace/evenpace/internal/engine"
	"github.com/evenpace/evenpace/internal/engine/install"
	"github.com/evenpace/evenpace/internal/engine/llamacpp"
	"github.com/evenpace/evenpace/internal/host"
	"github.com/evenpace/evenpace/internal/testkit/testcard"
	"github.com/evenpace/evenpace/internal/testkit/testprocess"
)

const timeLimit = 9 * time.Minute

var (
	reportPath = flag.String("report", "gpu-report.md", "the `file` to write")
	short      = flag.Bool("short", false, "measure only two of the peers' rows, once, with a tiny model")
	standIn    = flag.Int("stand-in", 0, "use a stand-in card of this many `MiB`, to try the script without a GPU")
)

// bench is what all checks share.
type bench struct {
	dir, evenpace string
	build         install.Build
	gpu           engine.Device // the one that is checked
	report        io.Writer
}

func main() {
	flag.Parse()
	testprocess.Main("gpu", run)
}

func run(ctx context.Context, dir string) error {
	began := time.Now()
	ctx, cancel := context.WithTimeoutCause(ctx, timeLimit, errors.New("the run is out of time"))
	defer cancel()
	b := &bench{dir: dir}
	if err := b.findEngine(ctx); err != nil {
		return err
	}
	if *standIn > 0 {
		card, err := testcard.Start(dir, b.build.Path, *standIn)
		if err != nil {
			return err
		}
		defer card.Close()
		b.build.Path = card.Engine
		b.build.Devices, err = b.build.ListDevices(ctx)
		if err != nil {
			return err
		}
	}
	gpus, err := b.gpus(ctx)
	if err != nil || len(gpus) == 0 {
		return cmp.Or(err, errors.New("the engine sees no GPU; `evenpace engine` says why"))
	}
	if cards := slices.DeleteFunc(slices.Clone(gpus), func(d engine.Device) bool { return d.Integrated }); len(cards) > 0 {
		b.gpu = slices.MaxFunc(cards, func(x, y engine.Device) int { return cmp.Compare(x.Free, y.Free) })
	} else {
		b.gpu = gpus[0]
	}
	if err := b.isolate(); err != nil {
		return err
	}
	b.evenpace, err = testprocess.Build(dir)
	if err != nil {
		return err
	}

	file, err := os.Create(*reportPath)
	if err != nil {
		return err
	}
	b.report = io.MultiWriter(file, os.Stdout)
	b.describe(ctx, gpus)
	err = errors.Join(b.runChecks(ctx), b.runPeers(ctx))
	b.printf("\nIt took %s.\n", time.Since(began).Round(time.Second))
	fmt.Println("The report is in", *reportPath)
	return errors.Join(err, file.Close())
}

// findEngine takes the engine that the user's own evenpace runs, and installs none.
func (b *bench) findEngine(ctx context.Context) error {
	settings, err := config.Load(nil)
	if err != nil {
		return err
	}
	b.build, err = install.Current(ctx, settings)
	if err != nil {
		return fmt.Errorf("%w; run `go run ./cmd/evenpace engine install`, or set EVENPACE_ENGINE", err)
	}
	return nil
}

// isolate keeps the user's other settings from every server that we start.
func (b *bench) isolate() (err error) {
	for _, pair := range os.Environ() {
		key, _, _ := strings.Cut(pair, "=")
		if family, _, _ := strings.Cut(key, "_"); slices.Contains([]string{"EVENPACE", "OLLAMA", "LLAMA"}, family) {
			err = errors.Join(err, os.Unsetenv(key))
		}
	}
	for _, pair := range append(b.build.Env, "EVENPACE_ENGINE="+b.build.Path) {
		key, value, _ := strings.Cut(pair, "=")
		err = errors.Join(err, os.Setenv(key, value))
	}
	return err
}

func (b *bench) gpus(ctx context.Context) ([]engine.Device, error) {
	return llamacpp.Launch{Build: b.build}.Devices(ctx)
}

// free is what the checked GPU says that it has free now.
func (b *bench) free(ctx context.Context) (int64, error) {
	gpus, err := b.gpus(ctx)
	at := slices.IndexFunc(gpus, func(d engine.Device) bool { return d.ID == b.gpu.ID })
	if at < 0 {
		return 0, cmp.Or(err, fmt.Errorf("the engine no longer lists %s", b.gpu.ID))
	}
	return gpus[at].Free, nil
}

func (b *bench) printf(format string, values ...any) { fmt.Fprintf(b.report, format, values...) }

func (b *bench) describe(ctx context.Context, gpus []engine.Device) {
	b.printf("# evenpace on a GPU\n\n")
	if *standIn > 0 {
		b.printf("**The card is a stand-in, on the CPU, and Ollama does not use it. The times say nothing about a GPU.**\n\n")
	}
	memory, _ := host.ReadMemory() // zero says that it is unknown
	b.printf("- evenpace %s on %s/%s, with %d CPUs and %s of RAM\n", revision(ctx), runtime.GOOS, runtime.GOARCH, host.CPUs().Logical, size(memory.Total))
	b.printf("- llama.cpp build %d (%s)\n", b.build.Number, strings.TrimSpace(string(b.build.Source)+" "+b.build.Variant))
	for _, gpu := range gpus {
		b.printf("- %s: %s, with %s free of %s; taken as integrated: %t\n", gpu.ID, gpu.Name, size(gpu.Free), size(gpu.Total), gpu.Integrated)
	}
	for _, warning := range b.build.Warnings {
		b.printf("- Warning: %s\n", warning)
	}
}

func revision(ctx context.Context) string {
	output, _ := exec.CommandContext(ctx, "git", "describe", "--always", "--dirty").Output() // an archive has none
	return cmp.Or(strings.TrimSpace(string(output)), "of an unknown revision")
}

func (b *bench) file(name string) string { return filepath.Join(b.dir, name) }

func size(bytes int64) string {
	if bytes < 0 {
		return "-" + size(-bytes)
	}
	return humanize.IBytes(uint64(bytes))
}
