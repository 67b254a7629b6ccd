package external

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"

	"github.com/evenpace/evenpace/internal/engine"
	"github.com/evenpace/evenpace/internal/engine/openaicompat"
)

// program names the software behind an engine, where it needs special handling.
// Any other is sent the common part of the API only.
type program string

// The first three are what each calls the owner of its models.
const (
	vLLM     program = "vllm"
	sgLang   program = "sglang"
	llamaCpp program = "llamacpp"
	ollama   program = "ollama"
)

// servedModel is an entry of /v1/models.
type servedModel struct {
	ID     string  `json:"id"`
	Owner  program `json:"owned_by"`
	Window int     `json:"max_model_len"`
}

// choose finds the engine's name for a model: the one that config.yaml gives,
// else the model's own name, else the only one served.
func choose(served []servedModel, name, wanted string) (servedModel, error) {
	fold := func(id string) string { return strings.TrimSuffix(strings.ToLower(id), ":latest") }
	if wanted != "" {
		name = wanted
	}
	var ids []string
	for _, model := range served {
		if fold(model.ID) == fold(name) {
			return model, nil
		}
		ids = append(ids, model.ID)
	}
	switch {
	case len(served) == 1 && (wanted == "" || served[0].Owner == llamaCpp): // llama-server ignores the name
		return served[0], nil
	case len(served) == 0:
		return servedModel{}, errors.New("the engine lists no models: add one to it first")
	case len(ids) > 10:
		ids = append(ids[:10], "and more")
	}
	return servedModel{}, fmt.Errorf("the engine has no model %q: set model in config.yaml to one of %s", name, strings.Join(ids, ", "))
}

// identify finds the program, and asks what only that program can tell.
func (e *Engine) identify(ctx context.Context, model servedModel) error {
	ask, cancel := context.WithTimeout(ctx, askTimeout)
	defer cancel()
	e.program = model.Owner
	switch e.program {
	case vLLM, sgLang:
	case llamaCpp:
		var props struct {
			Slots    int `json:"total_slots"`
			Settings struct {
				Window int `json:"n_ctx"`
			} `json:"default_generation_settings"`
		}
		if e.client.Get(ask, "/props", &props) == nil {
			e.info.Slots = props.Slots
			e.info.Window = props.Settings.Window
		}
	default:
		var about struct {
			Version string `json:"version"`
		}
		e.program = ""
		if e.client.Get(ask, "/api/version", &about) == nil && about.Version != "" {
			e.program = ollama
			return e.loadOllama(ctx)
		}
	}
	return ctx.Err()
}

// loadOllama has the model loaded now. Left to the first request, the load
// would look like a stall, and its memory would not be counted.
func (e *Engine) loadOllama(ctx context.Context) error {
	err := e.client.Post(ctx, "/api/generate", openaicompat.Body{"model": e.model, "stream": false}, nil)
	if statusOf(err) == http.StatusBadRequest { // a model that only embeds
		err = e.client.Post(ctx, "/api/embed", openaicompat.Body{"model": e.model}, nil)
	}
	if errors.Is(err, engine.ErrLost) || statusOf(err) >= http.StatusInternalServerError {
		return fmt.Errorf("the engine could not load %s: %w", e.model, err)
	}
	return ctx.Err()
}
