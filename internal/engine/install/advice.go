package install

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
)

const installVCRuntime = "install the latest Microsoft Visual C++ Redistributable"

// symptoms turn the words of a loader or a driver into a next step. The first match counts.
var symptoms = []struct {
	pattern *regexp.Regexp
	advice  string // a template for Regexp.Expand
}{
	{regexp.MustCompile(`GLIBC_([\d.]+)' not found`), "it needs glibc $1 or later: upgrade the system, or build llama.cpp on it"},
	{regexp.MustCompile(`((?:GLIBCXX|CXXABI)_[\d.]+)' not found`), "it needs a libstdc++ with $1: upgrade the system, or build llama.cpp on it"},
	{regexp.MustCompile(`([^\s/]+): cannot open shared object file`), "install the package that provides $1"},
	{regexp.MustCompile(`unsupported toolchain|driver version is insufficient`), "the NVIDIA driver is older than this build's CUDA: update the driver"},
	{regexp.MustCompile(`no kernel image is available|invalid device function`), "this build has no code for the card"},
	// Windows ends a program in silence where a DLL, or a function in one, is missing.
	{regexp.MustCompile(`exit status 0xc000013[59]`), "a DLL is missing or too old: " + installVCRuntime},
	{regexp.MustCompile(`exit status 0xc0000005`), "an old Visual C++ runtime can cause this: " + installVCRuntime},
}

// advise adds a next step to an error whose cause is known. output is all that the program wrote.
func advise(err error, output string) error {
	text := output + "\n" + err.Error()
	for _, symptom := range symptoms {
		if match := symptom.pattern.FindStringSubmatchIndex(text); match != nil {
			return fmt.Errorf("%w; %s", err, symptom.pattern.ExpandString(nil, symptom.advice, text, match))
		}
	}
	return err
}

var complaint = regexp.MustCompile(`(?i)error|failed|assert`)

// withComplaints adds the first lines of a log that report a failure, since the later ones are its consequences.
func withComplaints(err error, log string) error {
	lines := slices.DeleteFunc(strings.Split(log, "\n"), func(line string) bool { return !complaint.MatchString(line) })
	for _, line := range lines[:min(3, len(lines))] {
		err = fmt.Errorf("%w: %s", err, strings.TrimSpace(line))
	}
	return advise(err, log)
}

// whyNoDevice explains a GPU build that lists none. The engine passes over a
// back end that does not load in silence, unless that back end is named.
func (b Build) whyNoDevice(ctx context.Context) error {
	for _, name := range []string{"cuda", "hip", "vulkan"} {
		for _, library := range glob(filepath.Dir(b.Path), "*ggml-"+name+".*") {
			b.Env = slices.Concat(b.Env, []string{"GGML_BACKEND_PATH=" + library})
			output, _ := b.ask(ctx, "--list-devices")
			if complaint.MatchString(output) {
				return withComplaints(errors.New("it sees no GPU"), output)
			}
		}
	}
	return errors.New("it sees no GPU: check the driver, and that this user may use the card")
}
