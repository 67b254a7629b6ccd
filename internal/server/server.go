// Package server wires the parts together into a running evenpace. The serve
// and run commands and the tests all start it here.
package server

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"runtime/debug"
	"sync"
	"time"

	"github.com/evenpace/evenpace/internal/api"
	"github.com/evenpace/evenpace/internal/api/admin"
	"github.com/evenpace/evenpace/internal/config"
	"github.com/evenpace/evenpace/internal/engine"
	"github.com/evenpace/evenpace/internal/engine/external"
	"github.com/evenpace/evenpace/internal/engine/llamacpp"
	"github.com/evenpace/evenpace/internal/models/catalog"
	"github.com/evenpace/evenpace/internal/observe/ledger"
	"github.com/evenpace/evenpace/internal/observe/metrics"
	"github.com/evenpace/evenpace/internal/observe/watchdog"
	"github.com/evenpace/evenpace/internal/serving"
	"github.com/evenpace/evenpace/internal/serving/pool"
	"github.com/evenpace/evenpace/internal/serving/promptcache"
)

// Options are what Start needs besides the settings. All may be left out.
type Options struct {
	Listen  string // in place of the settings' Host
	Log     *slog.Logger
	Version string
}

// Server is a running evenpace.
type Server struct {
	URL     string
	Catalog *catalog.Catalog
	Service *serving.Service
	Ledger  *ledger.Ledger

	log      *slog.Logger
	http     *http.Server
	llamaCpp *llamacpp.Backend
	watchdog *watchdog.Watchdog
	stop     context.CancelFunc
	running  sync.WaitGroup
	closing  sync.Once
}

// Start listens, and serves until Shutdown or Close. ctx bounds only the start.
func Start(ctx context.Context, settings config.Settings, options Options) (*Server, error) {
	log := cmp.Or(options.Log, slog.New(slog.DiscardHandler))
	models, err := catalog.Open(settings.Home, settings.OllamaModels)
	if err != nil {
		return nil, err
	}
	if err := models.Configure(settings); err != nil {
		return nil, err
	}
	for name := range settings.ModelSettings {
		if _, err := models.Get(name); err != nil {
			log.Warn("config.yaml has settings for a model that cannot be used now", "error", err)
		}
	}
	cache, err := promptcache.Open(promptcache.Dir(settings.Home), promptcache.Limits{
		Size: settings.CacheSize, MaxAge: settings.CacheMaxAge, DailyWrites: settings.CacheDailyWrites,
	})
	if err != nil {
		return nil, err
	}
	listener, err := listen(ctx, cmp.Or(options.Listen, settings.Host))
	if err != nil {
		return nil, err
	}
	settings.Host = listener.Addr().String()
	settings.Scheme = ""
	settings.BasePath = ""

	s := &Server{log: log, URL: settings.URL(), Catalog: models, Ledger: ledger.Open(ledger.Config{Home: settings.Home, Log: log})}
	// An idle server gives back what a burst took: the runtime would wait minutes.
	sinks := &sinks{log: log, ledger: s.Ledger, lull: time.AfterFunc(lullAfter, debug.FreeOSMemory)}
	s.llamaCpp = llamacpp.NewBackend(settings, promptcache.Dir(settings.Home), log)
	poolConfig := pool.Config{Settings: settings, Backend: backendOf(s.llamaCpp, external.NewBackend(settings.Models)), Sink: sinks, Log: log}
	if settings.SaveConversations {
		poolConfig.Cache = cache
	}
	s.Service = &serving.Service{Pool: pool.Open(poolConfig), Catalog: models, SortTools: settings.SortTools, Sink: sinks, Log: log}
	s.watchdog = watchdog.Open(watchdog.Config{Home: settings.Home, Pool: s.Service, Log: log, Act: settings.Watchdog})
	sinks.watchdog = s.watchdog
	sinks.metrics = metrics.New(metrics.Config{Status: s.Service.Status, Paces: s.watchdog.Paces, Findings: s.watchdog.Findings, Ledger: s.Ledger.Trouble})

	s.http = api.NewServer(api.New(api.Config{
		Service: s.Service, Catalog: models, Pull: s.newPuller(settings), Settings: settings,
		Admin: admin.New(admin.Config{
			Version: options.Version, Status: s.Service.Status, Ledger: s.Ledger, Metrics: sinks.metrics,
			Findings: s.watchdog.Findings, Paces: s.watchdog.Paces,
		}),
	}))
	s.http.ErrorLog = slog.NewLogLogger(log.Handler(), slog.LevelWarn)
	if warning := api.ExposureWarning(settings.Host, settings.APIKeys); warning != "" {
		log.Warn(warning)
	}
	s.serve(listener, cache)
	return s, nil
}

// backendOf is the one place that asks which kind of engine a model has.
func backendOf(own, others engine.Backend) func(catalog.Model) engine.Backend {
	return func(model catalog.Model) engine.Backend {
		if model.External {
			return others
		}
		return own
	}
}

// PrefetchEngine gets llama-server ahead of the first request, installing it if need be.
func (s *Server) PrefetchEngine() { s.llamaCpp.Prefetch() }

func (s *Server) serve(listener net.Listener, cache *promptcache.Cache) {
	s.running.Go(func() {
		if err := s.http.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
			s.log.Error("no longer listening", "error", err)
		}
	})
	ctx, stop := context.WithCancel(context.Background())
	s.stop = stop
	s.running.Go(func() {
		for ctx.Err() == nil {
			cache.Prune()
			if err := s.Catalog.Sweep(); err != nil {
				s.log.Warn("unfinished downloads could not be removed", "error", err)
			}
			select {
			case <-ctx.Done():
			case <-time.After(time.Hour):
			}
		}
	})
}

// Shutdown stops listening and lets running requests finish until ctx ends.
// Then it ends the rest with an error, saves conversations and stops the engines.
func (s *Server) Shutdown(ctx context.Context) (err error) {
	s.closing.Do(func() {
		s.stop()
		_ = s.http.Shutdown(ctx)
		watchErr := s.watchdog.Close()
		s.Service.Close()
		s.llamaCpp.Close()
		// The interrupted requests are now telling their clients so.
		farewell, cancel := context.WithTimeout(context.Background(), 2*time.Second)
		defer cancel()
		_ = s.http.Shutdown(farewell)
		err = s.http.Close()
		if unsaved := errors.Join(watchErr, s.Ledger.Close()); unsaved != nil {
			s.log.Warn("some history could not be saved", "error", unsaved)
		}
		s.running.Wait()
	})
	return err
}

// Close is Shutdown without waiting for running requests.
func (s *Server) Close() error {
	ctx, cancel := context.WithCancel(context.Background())
	cancel()
	return s.Shutdown(ctx)
}

func listen(ctx context.Context, address string) (net.Listener, error) {
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", address)
	if err == nil {
		return listener, nil
	}
	return nil, fmt.Errorf("cannot listen on %s: %s", address, whyTaken(ctx, address, err))
}
