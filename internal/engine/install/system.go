package install

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/evenpace/evenpace/internal/engine/process"
	"github.com/evenpace/evenpace/internal/host"
)

// system is a machine with the software that official builds depend on. What is
// unknown rules out no build: the proof decides.
type system struct {
	machine
	glibc      version
	musl       bool
	missingDLL string // of the Visual C++ runtime
	driver     host.Driver
	driverErr  error
}

// examine starts programs, so only an installation calls it.
func examine(ctx context.Context, m machine) system {
	s := system{machine: m}
	switch m.os {
	case "linux":
		s.glibc = glibcVersion(ctx)
		s.musl = !s.glibc.known() && len(glob("/lib", "ld-musl-*")) > 0 && len(glob("/", "lib*/ld-linux-*")) == 0
	case "windows":
		s.missingDLL = missingVCRuntime(m.arch, append(filepath.SplitList(os.Getenv("PATH")), system32()))
	}
	if m.gpu == nvidia {
		s.driver, s.driverErr = host.NVIDIADriver(ctx)
	}
	return s
}

func glibcVersion(ctx context.Context) version {
	ctx, cancel := context.WithTimeout(ctx, 10*time.Second)
	defer cancel()
	answer, _ := run(ctx, process.Spec{Path: "getconf", Args: []string{"GNU_LIBC_VERSION"}})
	return parseVersion(strings.TrimPrefix(answer, "glibc "))
}

// missingVCRuntime names a library of the Visual C++ runtime that none of dirs holds.
func missingVCRuntime(arch string, dirs []string) string {
	names := []string{"vcruntime140.dll", "msvcp140.dll"}
	if arch == "amd64" {
		names = append(names, "vcruntime140_1.dll")
	}
	for _, name := range names {
		if !slices.ContainsFunc(dirs, func(dir string) bool { return exists(os.DirFS(dir), name) }) {
			return name
		}
	}
	return ""
}

// kinds lists the kinds of official build that suit the hardware, best first.
func (s system) kinds() []string {
	kinds := []string{"vulkan", "cpu"}
	switch {
	case s.os == "darwin" || s.gpu == "":
		return []string{"cpu"}
	case s.gpu == nvidia:
		return append(cudaKinds(s.machine, s.driver), kinds...)
	case s.gpu == amd && s.rocm:
		return append([]string{"rocm"}, kinds...)
	}
	return kinds
}

// check says what the system lacks to run a variant, and what to do about it.
func (s system) check(v variant) error {
	switch {
	case s.musl:
		return errors.New("it needs glibc, and this system has musl: use your distribution's llama.cpp")
	case s.glibc.known() && s.glibc.before(v.glibc):
		return fmt.Errorf("it needs glibc %s or later, and this system has %s: upgrade the system, or build llama.cpp on it", v.glibc, s.glibc)
	case s.missingDLL != "":
		return fmt.Errorf("%s is missing: %s", s.missingDLL, installVCRuntime)
	case !v.isCUDA():
		return nil
	case s.driverErr != nil:
		return fmt.Errorf("%w; repair NVIDIA's driver, or restart if it was just updated", s.driverErr)
	}
	return checkCUDA(v.cuda, s.driver)
}
