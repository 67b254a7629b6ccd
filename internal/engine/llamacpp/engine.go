// Package llamacpp runs a model on llama.cpp's llama-server. No other package
// knows its flags, routes or JSON.
package llamacpp

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"maps"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"sync/atomic"
	"time"

	"github.com/evenpace/evenpace/internal/engine"
	"github.com/evenpace/evenpace/internal/engine/openaicompat"
	"github.com/evenpace/evenpace/internal/engine/process"
	"github.com/evenpace/evenpace/internal/models/chattemplate"
)

// Engine is a running llama-server: an engine.Engine and an engine.Slotted.
type Engine struct {
	child  *process.Process
	client openaicompat.Client
	log    *log
	info   engine.Info
	socket string

	checkpoints bool           // its slots have some, which erasing leaves behind
	canErase    bool           // some builds refuse every slot action once a projector is loaded
	erasures    []atomic.Int32 // by slot

	normal     normalizer
	recent     bool // as IsRecent says
	traits     atomic.Pointer[chattemplate.Traits]
	noTemplate bool // it would not start with the model's Jinja template
}

// Start starts an engine and returns once it is ready. ctx bounds only that.
func Start(ctx context.Context, launch Launch) (*Engine, error) {
	model := launch.Model
	var watch templateWatch
	defer watch.done.Store(true)
	launch.Output = io.MultiWriter(&watch, launch.Output)
	e, err := start(ctx, launch, chattemplate.WithCalls(model.ChatTemplate()))
	switch {
	case err == nil || !watch.rejected.Load():
		return e, err
	case model.Jinja != "":
		return nil, fmt.Errorf("%w; mend the Jinja TEMPLATE of %s, and create it again", err, model.Name)
	}
	// Raw prompts and Go templates need nothing of the file's template.
	if e, err = start(ctx, launch, standInTemplate); err == nil {
		e.noTemplate = true
	}
	return e, err
}

func start(ctx context.Context, launch Launch, template string) (*Engine, error) {
	e := &Engine{log: newLog(), checkpoints: launch.hasCheckpoints()}
	if err := os.MkdirAll(launch.SaveDir, 0o700); err != nil { // it may have been cleared by hand
		return nil, err
	}
	e.recent = IsRecent(launch.Build)
	e.normal = normalizerFor(launch.Model.Header)
	arguments := append(launch.arguments(), e.normal.flags...)
	if template != launch.Model.Header.ChatTemplate {
		path, err := writeTemplate(template)
		defer os.Remove(path) // the engine reads it as it starts
		if err != nil {
			return nil, fmt.Errorf("cannot hand the chat template to the engine: %w", err)
		}
		arguments = append(arguments, "--chat-template-file", path)
	}
	address, err := e.connect(launch.Slots)
	if err != nil {
		return nil, fmt.Errorf("cannot make an address for the engine: %w", err)
	}
	e.child, err = process.Start(process.Spec{
		Path:   launch.Build.Path,
		Args:   append(arguments, address...),
		Env:    slices.Concat(environment(), launch.Build.Env, launch.Build.HideConfig(), []string{"LLAMA_API_KEY=" + e.client.Key}),
		Output: io.MultiWriter(e.log, launch.Output),
	})
	if err != nil {
		e.disconnect()
		return nil, fmt.Errorf("cannot start the engine: %w", err)
	}
	if err := e.awaitReady(ctx); err != nil {
		e.Stop()
		return nil, err
	}
	e.log.awaitLoaded(ctx, e.child.Done())
	if err := e.describe(ctx, launch); err != nil {
		e.Stop()
		return nil, err
	}
	return e, nil
}

func environment() []string {
	return []string{
		// On an abort it would run a debugger on itself, while requests wait.
		"GGML_NO_BACKTRACE=1",
		// A user's setting would bring back wrong answers from sliding-window models.
		"LLAMA_ARG_SWA_FULL=0",
		// /slots then has each slot's last answer as the model wrote it.
		// The second keeps this from logging tokens of prompts.
		"LLAMA_SERVER_SLOTS_DEBUG=1", "LLAMA_SERVER_SLOTS_N_DIFF=-1",
		// Huge pages. Touching the KV pool page by page is most of a small model's start.
		"GLIBC_TUNABLES=" + cmp.Or(os.Getenv("GLIBC_TUNABLES"), "glibc.malloc.hugetlb=1"),
	}
}

// connect prepares a client, and returns the flags that make the engine listen
// for it: on a socket in a private folder, or else on loopback. Either way it
// asks for a key, which travels in the environment, where ps does not show it.
func (e *Engine) connect(slots int) ([]string, error) {
	const longestSocketPath = 100
	transport := &http.Transport{
		MaxConnsPerHost:     connections(slots),
		MaxIdleConnsPerHost: connections(slots),
		IdleConnTimeout:     4 * time.Second, // the engine hangs up after five
		DisableCompression:  true,
	}
	e.client = openaicompat.Client{HTTP: &http.Client{Transport: transport}, URL: "http://engine", Key: rand.Text()}
	if dir, err := os.MkdirTemp("", "evenpace-"); err == nil {
		e.socket = filepath.Join(dir, "engine.sock")
	}
	if e.socket != "" && len(e.socket) <= longestSocketPath && runtime.GOOS != "windows" {
		transport.DialContext = func(ctx context.Context, _, _ string) (net.Conn, error) {
			return new(net.Dialer).DialContext(ctx, "unix", e.socket)
		}
		return []string{"--host", e.socket}, nil
	}
	port, err := process.FreePort()
	if err != nil {
		return nil, err
	}
	e.client.URL = "http://127.0.0.1:" + port
	return []string{"--host", "127.0.0.1", "--port", port}, nil
}

func (e *Engine) disconnect() {
	e.client.HTTP.CloseIdleConnections()
	if e.socket != "" {
		_ = os.RemoveAll(filepath.Dir(e.socket))
	}
}

func (e *Engine) awaitReady(ctx context.Context) error {
	for wait := 2 * time.Millisecond; e.client.Get(ctx, "/health", nil) != nil; wait = min(wait+wait/8, 20*time.Millisecond) {
		select {
		case <-ctx.Done():
			return context.Cause(ctx)
		case <-e.child.Done():
			return e.log.explain(e.child.Err())
		case <-time.After(wait):
		}
	}
	return nil
}

func (e *Engine) describe(ctx context.Context, launch Launch) error {
	var props struct {
		MediaMarker string `json:"media_marker"`
	}
	props.MediaMarker = "<__media__>"
	if err := e.client.Get(ctx, "/props", &props); err != nil {
		return err
	}
	e.erasures = make([]atomic.Int32, launch.Slots)
	e.canErase = e.client.Post(ctx, "/slots/0?action=erase", openaicompat.Body{}, nil) == nil

	e.info = engine.Info{
		PID: e.child.PID(), Window: launch.Window, KVTokens: launch.KVTokens, Slots: launch.Slots,
		Threads: launch.Threads, Layers: launch.Model.Header.Layers,
		ImageMarker: props.MediaMarker, SavesCheckpoints: e.recent, ContinuesChats: e.recent,
	}
	load := e.log.load()
	e.info.Checkpoints = launch.checkpoints()
	e.info.Layers = cmp.Or(load.layers, e.info.Layers)
	e.info.Devices, e.info.GPUShare = measure(load.buffers, slices.Collect(maps.Keys(launch.Margins)), launch.Model.Header)
	if e.info.GPUShare > 0 {
		e.info.GPULayers = load.gpuLayers
	}
	for _, file := range load.configFiles {
		e.info.Warnings = append(e.info.Warnings, "the engine took options from "+file+", which evenpace cannot turn off; move them to args in config.yaml")
	}
	e.info.Setup = digest(launch.layout(), e.info.GPULayers, len(launch.Margins))
	if share := e.info.GPUShare; share > 0 && share < 1 {
		e.info.Setup = digest(e.info.Setup, int(20*share))
	}
	if e.canErase {
		e.info.Layout = launch.layout()
	}
	return nil
}

// Info describes the engine.
func (e *Engine) Info() engine.Info { return e.info }

// Done is closed when the process has ended.
func (e *Engine) Done() <-chan struct{} { return e.child.Done() }

// Err says why the process ended.
func (e *Engine) Err() error { return e.log.explain(e.child.Err()) }

// Stop kills the engine, which has nothing of its own to save.
func (e *Engine) Stop() {
	e.child.Kill()
	e.disconnect()
}

// Ping asks for the slots, which only the thread that decodes can list.
func (e *Engine) Ping(ctx context.Context) (int64, error) {
	var slots []struct {
		Task int64 `json:"id_task"`
		Next []struct {
			Decoded int64 `json:"n_decoded"`
		} `json:"next_token"`
	}
	if err := e.client.Get(ctx, "/slots", &slots); errors.Is(err, engine.ErrLost) || ctx.Err() != nil {
		return 0, err
	}
	var count int64
	for _, slot := range slots {
		count += slot.Task << 24
		for _, next := range slot.Next {
			count += next.Decoded
		}
	}
	return count, nil
}
