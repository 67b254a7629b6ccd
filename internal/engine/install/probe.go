package install

import (
	"bytes"
	"context"
	"crypto/rand"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/evenpace/evenpace/internal/engine"
	"github.com/evenpace/evenpace/internal/engine/process"
)

const (
	probeVersion = 2
	// probeTimeout allows for a GPU driver's first start, and for a virus scanner.
	probeTimeout = 2 * time.Minute
)

// probe is what a build says of itself. It is kept on disk, since each question
// starts the program. A kept one that does not match is simply made again.
type probe struct {
	Version     int      `json:"version"`
	Stamp       string   `json:"stamp"` // of the files that answered
	ID          string   `json:"id"`
	Number      int      `json:"number"`
	Flags       []string `json:"flags"`
	CPUFeatures []string `json:"cpu_features"`
}

// inspect fills in a build of which only the place is known.
func inspect(ctx context.Context, home string, b Build, m machine) (Build, error) {
	stamp, err := stampFiles(b.Path)
	if err != nil {
		return Build{}, err
	}
	file := filepath.Join(enginesDir(home), "probes", digest(b.Path)+".json")
	var p probe
	data, _ := os.ReadFile(file)
	kept := json.Unmarshal(data, &p) == nil && p.Version == probeVersion && p.Stamp == stamp && !isScript(b.Path)
	if !kept {
		p, err = b.probe(ctx)
		if err != nil {
			return Build{}, err
		}
	}
	b.ID = p.ID
	b.Number = p.Number
	b.flags = p.Flags
	b.CPUFeatures = p.CPUFeatures
	if err := checkAge(b); err != nil {
		return Build{}, err
	}
	// The devices are never kept: a card or its driver can come at any time.
	b.Devices, err = b.ListDevices(ctx)
	if err != nil {
		return Build{}, err
	}
	if !kept {
		p.Stamp = stamp
		_ = writeJSON(file, p) // a home that cannot be written costs only time
	}
	b.Warnings = warnings(b, m)
	return b, nil
}

// oldestBuild is the oldest that is supported, and the one that conda-forge has.
const oldestBuild = 9222

// neededFlags show the age of a build that does not know its own number.
var neededFlags = []string{"--cache-ram", "--jinja", "--kv-unified", "--list-devices", "--no-ui", "--offline"}

func checkAge(b Build) error {
	// A build counts the commits of its clone, which are few in a shallow one.
	const leastTrueNumber = 5000
	if b.Number >= leastTrueNumber && b.Number < oldestBuild {
		return fmt.Errorf("%s is too old: it is build %d, and evenpace needs %d or later", b.Path, b.Number, oldestBuild)
	}
	for _, flag := range neededFlags {
		if !b.Has(flag) {
			return fmt.Errorf("%s is too old: it has no %s, and evenpace needs build %d or later", b.Path, flag, oldestBuild)
		}
	}
	return nil
}

// stampFiles changes when the program does, or the libraries that hold its kernels.
func stampFiles(path string) (string, error) {
	resolved, err := filepath.EvalSymlinks(path)
	if errors.Is(err, os.ErrNotExist) {
		return "", fmt.Errorf("there is no llama-server at %s", path)
	}
	if err != nil {
		return "", err
	}
	dir := filepath.Dir(resolved)
	var stamp strings.Builder
	for _, file := range slices.Concat([]string{resolved}, glob(dir, "*ggml*"), glob(dir, "libllama*"), glob(filepath.Dir(dir), "lib/libggml*")) {
		if info, err := os.Stat(file); err == nil {
			fmt.Fprintln(&stamp, file, info.Size(), info.ModTime().UnixNano(), info.Mode())
		}
	}
	return digest(stamp.String()), nil
}

// isScript is true for a wrapper, behind which the engine can change without our noticing.
func isScript(path string) bool {
	f, err := os.Open(path)
	if err != nil {
		return false
	}
	defer f.Close()
	start, _ := io.ReadAll(io.LimitReader(f, 2))
	return string(start) == "#!"
}

func digest(text string) string { return fmt.Sprintf("%.6x", sha256.Sum256([]byte(text))) }

func (b Build) probe(ctx context.Context) (probe, error) {
	help, err := b.ask(ctx, "--help")
	if err != nil {
		return probe{}, err
	}
	b.flags = parseFlags(help)
	if !b.Has("--ctx-size") || !b.Has("--slot-save-path") {
		return probe{}, fmt.Errorf("%s is not llama.cpp's llama-server", b.Path)
	}
	version, err := b.ask(ctx, "--version")
	if err != nil {
		return probe{}, err
	}
	p := probe{Version: probeVersion, Flags: b.flags, CPUFeatures: b.cpuFeatures(ctx)}
	p.Number = parseNumber(version)
	if p.Number == 0 {
		p.Number = condaNumber(b.Path)
	}
	p.ID = fmt.Sprintf("b%d-%s", p.Number, digest(fmt.Sprint(versionLines.FindString(version), p.Flags)))
	return p, ctx.Err()
}

// cpuFeatures starts the engine on a model that is not there: it names its
// instruction sets only on the way to a load.
func (b Build) cpuFeatures(ctx context.Context) []string {
	args := []string{"--model", filepath.Join(b.Path, "none.gguf"), "--host", "127.0.0.1", "--port", "0", "--api-key", rand.Text(), "-lv", "4", "--offline"}
	// It exits without waiting for its logger, so now and then the line is lost.
	for range 5 {
		output, _ := b.ask(ctx, args...)
		if features := parseCPUFeatures(output); features != nil || ctx.Err() != nil {
			return features
		}
	}
	return nil
}

// ListDevices asks the engine for its GPUs and their free memory at this moment.
func (b Build) ListDevices(ctx context.Context) ([]Device, error) {
	// An RPC server keeps a second client waiting for as long as the first stays.
	wait := probeTimeout
	if slices.ContainsFunc(b.Devices, func(d Device) bool { return strings.HasPrefix(d.ID, "RPC") }) {
		wait = 5 * time.Second
	} else if os.Getenv("LLAMA_ARG_RPC") != "" {
		wait = 20 * time.Second // a driver may be starting too
	}
	if wait < probeTimeout {
		limited, cancel := context.WithTimeoutCause(ctx, wait, engine.ErrDevicesBusy)
		defer cancel()
		ctx = limited
	}
	output, err := b.ask(ctx, "--list-devices")
	return parseDevices(output), err
}

func (b Build) ask(ctx context.Context, args ...string) (string, error) {
	limited, cancel := context.WithTimeoutCause(ctx, probeTimeout, fmt.Errorf("no answer in %s", probeTimeout))
	defer cancel()
	output, err := run(limited, process.Spec{Path: b.Path, Args: args, Env: b.probeEnv()})
	if err != nil {
		err = advise(fmt.Errorf("%s does not run: %w", b.Path, err), output)
	}
	return output, err
}

// run runs a program to its end. Its error ends with the last of the program's output.
func run(ctx context.Context, spec process.Spec) (string, error) {
	var output bytes.Buffer
	spec.Output = &output
	p, err := process.Start(spec)
	if err != nil {
		return "", errors.Unwrap(err)
	}
	select {
	case <-p.Done():
	case <-ctx.Done():
		p.Kill()
		return "", context.Cause(ctx)
	}
	if err := p.Err(); err != nil {
		lines := strings.Split(strings.TrimSpace(output.String()), "\n")
		if last := strings.Join(lines[max(0, len(lines)-4):], "\n"); last != "" {
			err = fmt.Errorf("%w: %s", err, last)
		}
		return output.String(), err
	}
	return output.String(), nil
}

var (
	// The flags that begin a line of help, and not those that its prose mentions.
	flagsOfLine  = regexp.MustCompile(`(?m)^ {0,8}(?:--?[a-zA-Z][\w.-]*,? *)+`)
	versionLines = regexp.MustCompile(`(?m)^version: .*(?:\n.*)?`)
	// "version: 10360 (90e6a9131)", and later "version: 0.4.1-dev (build 10991, commit 930e2fa59)".
	buildNumber = regexp.MustCompile(`(?m)^version: (?:(\d+) |.*\(build (\d+))`)
	condaRecord = regexp.MustCompile(`^llama\.cpp-(\d+)-`)
	systemInfo  = regexp.MustCompile(`system_info: .*\| CPU : (.*)`)
	feature     = regexp.MustCompile(`(\w+) = 1\b`)
	deviceLine  = regexp.MustCompile(`(?m)^ +(\S+): (.*) \((\d{1,9}) MiB, (\d{1,9}) MiB free\)`)
)

func parseFlags(help string) []string {
	var flags []string
	for _, line := range flagsOfLine.FindAllString(help, -1) {
		flags = append(flags, strings.Fields(strings.ReplaceAll(line, ",", " "))...)
	}
	slices.Sort(flags)
	return slices.Compact(flags)
}

// parseNumber gives 0 for the 1 of a build made from a shallow clone.
func parseNumber(version string) int {
	if match := buildNumber.FindStringSubmatch(version); match != nil {
		if n, _ := strconv.Atoi(match[1] + match[2]); n > 1 {
			return n
		}
	}
	return 0
}

// condaNumber reads the build number from the package's record, since conda's
// builds do not know their own.
func condaNumber(path string) int {
	path, _ = filepath.EvalSymlinks(path)
	prefix := filepath.Dir(filepath.Dir(path))
	if filepath.Base(prefix) == "Library" {
		prefix = filepath.Dir(prefix)
	}
	for _, record := range glob(prefix, "conda-meta/llama.cpp-*.json") {
		if match := condaRecord.FindStringSubmatch(filepath.Base(record)); match != nil {
			n, _ := strconv.Atoi(match[1])
			return n
		}
	}
	return 0
}

func parseCPUFeatures(log string) []string {
	info := systemInfo.FindStringSubmatch(log)
	if info == nil {
		return nil
	}
	// The next back end, if any, begins with "NAME : ".
	cpu, _, _ := strings.Cut(info[1], " : ")
	features := []string{}
	for _, match := range feature.FindAllStringSubmatch(cpu, -1) {
		features = append(features, match[1])
	}
	return features
}

// parseDevices leaves out BLAS, which is listed as a device without memory.
func parseDevices(output string) []Device {
	var devices []Device
	for _, match := range deviceLine.FindAllStringSubmatch(output, -1) {
		total, _ := strconv.ParseInt(match[3], 10, 64)
		free, _ := strconv.ParseInt(match[4], 10, 64)
		if total > 0 {
			devices = append(devices, Device{ID: match[1], Name: match[2], Total: total << 20, Free: free << 20})
		}
	}
	return devices
}
