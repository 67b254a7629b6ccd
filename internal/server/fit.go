package server

import (
	"context"
	"time"

	"github.com/evenpace/evenpace/internal/config"
	"github.com/evenpace/evenpace/internal/engine/install"
	"github.com/evenpace/evenpace/internal/models/pull"
	"github.com/evenpace/evenpace/internal/serving/fit"
)

// fitPatience bounds how long a pull waits to hear of the GPUs.
const fitPatience = 10 * time.Second

// newPuller returns a Puller that warns of models that would not run well on this server.
func (s *Server) newPuller(settings config.Settings) *pull.Puller {
	puller := pull.New(s.Catalog)
	puller.CheckFit = func(ctx context.Context, offer pull.Offer) string {
		return FitWarning(ctx, fit.Machine{Settings: settings, Backend: s.llamaCpp, Loaded: s.Service.Status()}, offer)
	}
	return puller
}

// FitWarning is what a pull says of a model before it downloads it. Only an engine
// can list the GPUs, so where none is installed it says nothing, and installs none.
func FitWarning(ctx context.Context, machine fit.Machine, offer pull.Offer) string {
	ctx, cancel := context.WithTimeout(ctx, fitPatience)
	defer cancel()
	if _, err := install.Current(ctx, machine.Settings); err != nil {
		return ""
	}
	report, err := machine.Judge(ctx, offer)
	if err != nil {
		return ""
	}
	return report.Warning()
}
