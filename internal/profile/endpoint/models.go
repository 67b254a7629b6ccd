package endpoint

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/evenpace/evenpace/internal/observe/timing"
)

type listedModel struct {
	ID      string
	OwnedBy string                 `json:"owned_by"`
	Window  int                    `json:"max_model_len"` // vLLM
	Status  struct{ Value string } // llama-server's router
}

// ollamaModel is an entry of /api/tags or /api/ps.
type ollamaModel struct {
	Name       string
	Size       int64
	Window     int    `json:"context_length"`
	RemoteHost string `json:"remote_host"`
}

func (e *Endpoint) list(ctx context.Context) ([]listedModel, error) {
	var reply struct{ Data []listedModel }
	err := e.call(ctx, http.MethodGet, "/v1/models", nil, &reply)
	return reply.Data, err
}

func (e *Endpoint) listed(ctx context.Context, model string) (listedModel, error) {
	models, err := e.list(ctx)
	if i := slices.IndexFunc(models, func(m listedModel) bool { return m.ID == model }); i >= 0 {
		return models[i], nil
	}
	return listedModel{}, err
}

// resident returns a model's entry in /api/ps, or a zero one.
func (e *Endpoint) resident(ctx context.Context, model string) (ollamaModel, error) {
	var reply struct{ Models []ollamaModel }
	err := e.call(ctx, http.MethodGet, "/api/ps", nil, &reply)
	if i := slices.IndexFunc(reply.Models, func(m ollamaModel) bool { return sameModel(m.Name, model) }); i >= 0 {
		return reply.Models[i], nil
	}
	return ollamaModel{}, err
}

type shownModel struct {
	Capabilities []string
	Info         map[string]any `json:"model_info"`
}

func (e *Endpoint) show(ctx context.Context, model string) (shown shownModel) {
	_ = e.call(ctx, http.MethodPost, "/api/show", object{"model": model}, &shown) // what is missing stays unknown
	return shown
}

func sameModel(a, b string) bool {
	return strings.EqualFold(strings.TrimSuffix(a, ":latest"), strings.TrimSuffix(b, ":latest"))
}

// Lists reports whether the model is among those that the server lists.
func (e *Endpoint) Lists(model string) bool {
	return slices.ContainsFunc(e.Models, func(name string) bool { return sameModel(name, model) })
}

// Refused reports whether err is a server's refusal of a request as it stands.
func Refused(err error) bool {
	refusal, ok := errors.AsType[*statusError](err)
	return ok && (refusal.status == http.StatusBadRequest || refusal.status == http.StatusNotFound)
}

// Window is how many tokens a conversation with a loaded model may hold now,
// and how many if the client asks for more. Zero is unknown.
func (e *Endpoint) Window(ctx context.Context, model string) (now, most int) {
	switch {
	case e.Server == timing.LlamaServer:
		var props struct {
			Settings struct {
				Window int `json:"n_ctx"`
			} `json:"default_generation_settings"`
		}
		_ = e.call(ctx, http.MethodGet, "/props?model="+url.QueryEscape(model), nil, &props)
		return props.Settings.Window, props.Settings.Window
	case e.speaksOllama():
		loaded, _ := e.resident(ctx, model)
		if e.Server == timing.Ollama && !e.Native {
			return loaded.Window, loaded.Window // its OpenAI API has no way to ask
		}
		info := e.show(ctx, model).Info
		trained, _ := info[fmt.Sprint(info["general.architecture"], ".context_length")].(float64)
		return loaded.Window, int(trained)
	}
	entry, _ := e.listed(ctx, model)
	return entry.Window, entry.Window
}

// OtherModel picks a chat model to swap with: the smallest, where sizes are
// known. It picks none on a server that might charge for it.
func (e *Endpoint) OtherModel(ctx context.Context, model string) string {
	if e.router {
		if i := slices.IndexFunc(e.Models, func(name string) bool { return name != model }); i >= 0 {
			return e.Models[i]
		}
	}
	var tags struct{ Models []ollamaModel }
	if !e.speaksOllama() || e.call(ctx, http.MethodGet, "/api/tags", nil, &tags) != nil {
		return ""
	}
	slices.SortStableFunc(tags.Models, func(a, b ollamaModel) int { return cmp.Compare(a.Size, b.Size) })
	for _, other := range tags.Models {
		local := other.RemoteHost == "" && other.Size > 0
		if local && !sameModel(other.Name, model) && slices.Contains(e.show(ctx, other.Name).Capabilities, "completion") {
			return other.Name
		}
	}
	return ""
}

// CanUnload reports whether a client can have this server unload a model.
func (e *Endpoint) CanUnload() bool { return e.router || e.speaksOllama() }

// Unload has the server unload a model, and waits until it has.
func (e *Endpoint) Unload(ctx context.Context, model string) error {
	ctx, cancel := context.WithTimeoutCause(ctx, time.Minute, fmt.Errorf("%s is still loaded a minute after it was asked to unload", model))
	defer cancel()
	path := "/api/generate"
	body := object{"model": model, "keep_alive": 0, "stream": false}
	if e.router {
		path = "/models/unload"
		body = object{"model": model}
	}
	for asked := false; ; asked = true {
		loaded, err := e.loaded(ctx, model)
		if err != nil || !loaded {
			return err
		}
		if asked {
			time.Sleep(50 * time.Millisecond)
		} else if err := e.call(ctx, http.MethodPost, path, body, nil); err != nil {
			return err
		}
	}
}

func (e *Endpoint) loaded(ctx context.Context, model string) (bool, error) {
	if e.router {
		entry, err := e.listed(ctx, model)
		return entry.Status.Value != "unloaded", err
	}
	entry, err := e.resident(ctx, model)
	return entry.Name != "", err
}
