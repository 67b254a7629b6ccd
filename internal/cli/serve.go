package cli

import (
	"context"
	"log/slog"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"github.com/evenpace/evenpace/internal/server"
)

// drainTime is how long running requests may go on after a signal. A service
// manager usually kills after 30 seconds, and saving conversations needs the rest.
const drainTime = 20 * time.Second

func newServeCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "serve",
		Aliases: []string{"start"},
		Short:   "Run the server",
		Long: `Run the server, which speaks the Ollama, OpenAI and Anthropic APIs.

Each flag can also be set as EVENPACE_NAME or in $EVENPACE_HOME/config.yaml.
Ctrl-C or SIGTERM lets running requests finish for 20 seconds and saves
conversations; a second one skips the wait.`,
		Args: cobra.NoArgs,
		RunE: serve,
	}
	addServeFlags(cmd)
	return cmd
}

func serve(cmd *cobra.Command, _ []string) error {
	settings, err := loadSettings(cmd)
	if err != nil {
		return err
	}
	level := slog.LevelInfo
	if settings.Debug {
		level = slog.LevelDebug
	}
	log := slog.New(slog.NewTextHandler(cmd.ErrOrStderr(), &slog.HandlerOptions{Level: level}))
	signals := make(chan os.Signal, 2)
	signal.Notify(signals, os.Interrupt, syscall.SIGTERM)
	defer signal.Stop(signals)

	running, err := server.Start(cmd.Context(), settings, server.Options{Log: log, Version: version()})
	if err != nil {
		return err
	}
	log.Info("listening", "url", running.URL, "dashboard", running.URL+"/ui/", "home", settings.Home, "version", version())
	// Someone who has set up other engines may never need ours.
	if len(settings.Models) == 0 {
		running.PrefetchEngine()
	}

	<-signals
	log.Info("stopping: finishing requests and saving conversations")
	ctx, endDrain := context.WithTimeout(cmd.Context(), drainTime)
	defer endDrain()
	go func() {
		select {
		case <-signals:
			endDrain()
		case <-ctx.Done():
		}
	}()
	return running.Shutdown(ctx)
}
