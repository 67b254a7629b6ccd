package install

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/evenpace/evenpace/internal/engine/openaicompat"
	"github.com/evenpace/evenpace/internal/engine/process"
)

// proofTimeout allows for a driver that must first compile the kernels.
const proofTimeout = 5 * time.Minute

var (
	errDeviceFull = errors.New("its memory is full")
	outOfMemory   = regexp.MustCompile(`(?i)out of memory|OutOfDeviceMemory|ALLOC_FAILED|(?:failed|unable) to allocate`)
	modelBuffer   = regexp.MustCompile(`(\S+) model buffer size`)
)

// prove has a build generate on each of its devices, or else on the CPU, since
// a build may list a card that it cannot compute on. It fails if no device may
// work, and otherwise returns a warning for each one that did not.
func (in *installer) prove(ctx context.Context, b Build) ([]string, error) {
	// The lock makes one path safe, and it overwrites what a killed run left.
	model := filepath.Join(enginesDir(in.home), "proof.gguf")
	defer os.Remove(model)
	if err := writeProofModel(model); err != nil {
		return nil, err
	}
	if len(b.Devices) == 0 {
		in.say("trying it on the CPU")
		if err := b.generate(ctx, model, "none"); err != nil {
			return nil, &unusableError{fmt.Errorf("it cannot generate on the CPU: %w", err)}
		}
		return nil, nil
	}
	var warnings, failures []string
	for _, device := range b.Devices {
		label := fmt.Sprintf("%s (%s)", device.ID, device.Name)
		in.say("trying it on %s", label)
		err := b.generate(ctx, model, device.ID)
		switch {
		case ctx.Err() != nil:
			return nil, ctx.Err()
		case errors.Is(err, errDeviceFull):
			// Another program's use of the card must not cost us the build.
			warnings = append(warnings, fmt.Sprintf("this build was not tried on %s, whose memory was full", label))
		case err != nil:
			failures = append(failures, fmt.Sprintf("cannot generate on %s: %v", label, err))
		}
	}
	if len(failures) == len(b.Devices) {
		return nil, &unusableError{errors.New("it " + failures[0])}
	}
	for _, failure := range failures {
		warnings = append(warnings, "this build "+failure)
	}
	return warnings, nil
}

// generate runs the proof model on one device, or on "none", and checks its answer.
func (b Build) generate(ctx context.Context, model, device string) error {
	ctx, cancel := context.WithTimeoutCause(ctx, proofTimeout, fmt.Errorf("no answer in %s", proofTimeout))
	defer cancel()
	port, err := process.FreePort()
	if err != nil {
		return err
	}
	// This transport follows no proxy variable.
	client := openaicompat.Client{
		HTTP: &http.Client{Transport: &http.Transport{DisableKeepAlives: true}},
		URL:  "http://127.0.0.1:" + port, Key: rand.Text(),
	}
	var output bytes.Buffer
	engine, err := process.Start(process.Spec{
		Path: b.Path, Env: append(b.probeEnv(), "LLAMA_API_KEY="+client.Key), Output: &output,
		Args: []string{
			"--model", model, "--device", device, "--n-gpu-layers", "999", "--fit", "off",
			"--ctx-size", "256", "--parallel", "1", "--threads", "1", "--cache-ram", "0",
			"--host", "127.0.0.1", "--port", port, "--verbosity", "4", "--log-colors", "off",
			"--offline", "--no-ui", "--no-warmup",
		},
	})
	if err != nil {
		return err
	}
	answer, err := complete(ctx, client, engine)
	engine.Kill()

	log := output.String()
	switch {
	case err != nil && device != "none" && outOfMemory.MatchString(log):
		return errDeviceFull
	case err != nil:
		return withComplaints(err, log)
	case answer != proofAnswer:
		return fmt.Errorf("a test model answers %q, where %q is right; update the driver", answer, proofAnswer)
	case device != "none" && loadedOnCPU(log):
		return withComplaints(errors.New("the engine used the CPU in its place"), log)
	}
	return nil
}

func complete(ctx context.Context, client openaicompat.Client, engine *process.Process) (string, error) {
	poll := time.NewTicker(10 * time.Millisecond)
	defer poll.Stop()
	for client.Get(ctx, "/health", nil) != nil {
		select {
		case <-ctx.Done():
			return "", context.Cause(ctx)
		case <-engine.Done():
			return "", ended(engine)
		case <-poll.C:
		}
	}
	var reply struct {
		Content string `json:"content"`
	}
	request := map[string]any{"prompt": proofPrompt, "n_predict": len(proofAnswer), "temperature": 0}
	err := client.Post(ctx, "/completion", request, &reply)
	if err == nil {
		return reply.Content, nil
	}
	// An engine that crashes drops the connection just before it ends.
	select {
	case <-ctx.Done():
		return "", context.Cause(ctx)
	case <-engine.Done():
		return "", ended(engine)
	case <-time.After(time.Second):
		return "", err
	}
}

func ended(engine *process.Process) error {
	if err := engine.Err(); err != nil {
		return fmt.Errorf("the engine ended (%w)", err)
	}
	return errors.New("the engine ended")
}

// loadedOnCPU reports whether the log shows weights in host memory and nowhere else.
func loadedOnCPU(log string) bool {
	buffers := modelBuffer.FindAllStringSubmatch(log, -1)
	onDevice := func(buffer []string) bool {
		return !strings.HasPrefix(buffer[1], "CPU") && !strings.HasSuffix(buffer[1], "_Host")
	}
	return len(buffers) > 0 && !slices.ContainsFunc(buffers, onDevice)
}
