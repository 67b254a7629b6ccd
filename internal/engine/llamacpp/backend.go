package llamacpp

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"sync"

	"github.com/evenpace/evenpace/internal/config"
	"github.com/evenpace/evenpace/internal/engine"
	"github.com/evenpace/evenpace/internal/engine/install"
	"github.com/evenpace/evenpace/internal/infer"
	"github.com/evenpace/evenpace/internal/models/catalog"
)

// Backend runs models on llama-server. It finds a build once, or installs one.
type Backend struct {
	settings config.Settings
	saveDir  string
	log      *slog.Logger

	ctx       context.Context // ends with Close
	cancel    context.CancelFunc
	searching sync.WaitGroup

	mu sync.Mutex
	// By whether they are for Ollama's patched build, which some of its models need.
	searches map[bool]*search
}

// search is the looking for one build. The rest is set when done is closed.
type search struct {
	done  chan struct{}
	build install.Build
	err   error
}

// NewBackend returns a backend whose engines save conversations in saveDir.
func NewBackend(settings config.Settings, saveDir string, log *slog.Logger) *Backend {
	b := &Backend{settings: settings, saveDir: saveDir, log: log, searches: map[bool]*search{}}
	b.ctx, b.cancel = context.WithCancel(context.Background())
	return b
}

// Close ends an installation that is under way.
func (b *Backend) Close() {
	b.mu.Lock()
	b.cancel()
	b.mu.Unlock()
	b.searching.Wait()
}

// Prefetch gets the build ahead of the first request, installing one if need be.
func (b *Backend) Prefetch() { b.search(false) }

// Launcher waits for the build that a model needs. An installation goes on even
// if its caller leaves.
func (b *Backend) Launcher(ctx context.Context, model catalog.Model) (engine.Launcher, error) {
	patched := model.NeedsOllamaEngine != ""
	s := b.search(patched)
	select {
	case <-s.done:
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	if patched && errors.Is(s.err, install.ErrNone) {
		return nil, infer.Errorf(infer.Unsupported, "%s cannot be loaded: %s", model.Name, model.NeedsOllamaEngine)
	}
	if s.err != nil {
		return nil, s.err
	}
	return Launch{
		Build: s.build, Model: model, SaveDir: b.saveDir,
		FlashAttention: b.settings.FlashAttention, KVCacheType: cmp.Or(model.Settings.KVCacheType, b.settings.KVCacheType),
	}, nil
}

// search returns the search for a build, and starts it unless one has begun.
func (b *Backend) search(patched bool) *search {
	b.mu.Lock()
	defer b.mu.Unlock()
	if s := b.searches[patched]; s != nil {
		return s
	}
	s := &search{done: make(chan struct{}), err: b.ctx.Err()}
	if s.err != nil {
		close(s.done)
		return s
	}
	b.searches[patched] = s
	b.searching.Go(func() {
		defer close(s.done)
		s.build, s.err = b.find(patched)
		if s.err != nil {
			b.mu.Lock()
			defer b.mu.Unlock()
			delete(b.searches, patched) // the next request tries again
			return
		}
		for _, warning := range s.build.NewWarnings(b.settings.Home) {
			b.log.Warn(warning)
		}
	})
	return s
}

func (b *Backend) find(patched bool) (install.Build, error) {
	if patched {
		return install.FindOllama(b.ctx, b.settings)
	}
	status := ""
	build, err := install.Find(b.ctx, b.settings, func(progress install.Progress) {
		if progress.Status != status {
			status = progress.Status
			b.log.Info("getting the engine: " + status)
		}
	})
	if err != nil && b.ctx.Err() == nil {
		b.log.Error("there is no engine", "error", err)
	}
	return build, err
}
