package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"

	"github.com/spf13/cobra"

	"github.com/evenpace/evenpace/internal/cli/client"
	"github.com/evenpace/evenpace/internal/config"
	"github.com/evenpace/evenpace/internal/engine/install"
	"github.com/evenpace/evenpace/internal/infer"
	"github.com/evenpace/evenpace/internal/server"
)

// runningServer has the running server pull the model if it lacks it: its home
// need not be ours. The client is nil if this machine runs no evenpace there.
func runningServer(ctx context.Context, settings config.Settings, model string, stderr io.Writer) (*client.Client, error) {
	running := client.New(settings.URL(), settings.APIKeys)
	_, err := running.Status(ctx)
	switch {
	case errors.Is(err, client.ErrNoServer) && running.Local():
		return nil, nil
	case errors.Is(err, client.ErrOtherServer) && running.Local():
		fmt.Fprintf(stderr, "note: %v. Using a private server for now.\n", err)
		return nil, nil
	case err != nil:
		return nil, err
	}
	_, err = running.Capabilities(ctx, model)
	if client.IsNotFound(err) {
		report, finish := showProgress(stderr)
		defer finish()
		err = running.Pull(ctx, model, report)
	}
	return running, err
}

// privateServer gets the model and the engine, and serves them on a free port.
// It leaves the usual one alone, since other clients would be cut off at exit.
func privateServer(ctx context.Context, cmd *cobra.Command, settings config.Settings, model string) (_ *client.Client, shutDown func(), _ error) {
	models, err := openCatalog(cmd)
	if err != nil {
		return nil, nil, err
	}
	found, err := models.Get(model)
	if err != nil && infer.AsError(err).Kind == infer.NotFound {
		report, finish := showProgress(cmd.ErrOrStderr())
		found, err = newPuller(models, settings).Pull(ctx, model, report)
		finish()
	}
	if err == nil && !found.External {
		err = getEngine(ctx, settings, cmd.ErrOrStderr())
	}
	if err != nil {
		return nil, nil, err
	}
	options := server.Options{Listen: "127.0.0.1:0", Version: version()}
	if settings.Debug {
		options.Log = slog.New(slog.NewTextHandler(cmd.ErrOrStderr(), &slog.HandlerOptions{Level: slog.LevelDebug}))
	}
	private, err := server.Start(ctx, settings, options)
	if err != nil {
		return nil, nil, err
	}
	return client.New(private.URL, settings.APIKeys), func() { private.Close() }, nil
}

// getEngine installs an engine where there is none. The server would too, but
// out of the user's sight.
func getEngine(ctx context.Context, settings config.Settings, stderr io.Writer) error {
	report, finish := showInstall(stderr)
	build, err := install.Find(ctx, settings, report)
	finish()
	if err != nil {
		return err
	}
	for _, warning := range build.NewWarnings(settings.Home) {
		fmt.Fprintln(stderr, "warning:", warning)
	}
	return nil
}
