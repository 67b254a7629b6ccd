package llamacpp

import (
	"context"
	"errors"
	"os"

	"github.com/evenpace/evenpace/internal/catalog"
	"github.com/evenpace/evenpace/internal/chattemplate"
	"github.com/evenpace/evenpace/internal/engine"
	"github.com/evenpace/evenpace/internal/engine/wire"
	"github.com/evenpace/evenpace/internal/infer"
)

// writeTemplate writes the template that is to replace the file's own, and
// returns its path, which is empty if there is none.
func writeTemplate(model catalog.Model) (string, error) {
	template := chattemplate.WithCalls(model.ChatTemplate())
	if template == model.Header.ChatTemplate {
		return "", nil
	}
	file, err := os.CreateTemp("", "evenpace-*.jinja")
	if err != nil {
		return "", err
	}
	_, err = file.WriteString(template)
	return file.Name(), errors.Join(err, file.Close())
}

// Render applies the model's own chat template.
func (e *Engine) Render(ctx context.Context, req *infer.Request) (string, error) {
	var reply struct {
		Prompt string `json:"prompt"`
	}
	err := e.client.Post(ctx, "/apply-template", chat(engine.Job{Request: req}), &reply)
	// Only the request can be at fault here, though the engine answers 500.
	if refused := wire.AsRefusal(err); refused != nil {
		return "", infer.Errorf(infer.Invalid, "the engine cannot make a prompt of these messages, tools and format: %s", refused.Reason)
	}
	return reply.Prompt, err
}

// Traits probes the template when it is first asked.
func (e *Engine) Traits(ctx context.Context) (chattemplate.Traits, error) {
	if known := e.traits.Load(); known != nil {
		return *known, nil
	}
	var failure error
	traits := chattemplate.Probe(func(req *infer.Request) string {
		prompt, err := e.Render(ctx, req)
		if err != nil && infer.AsError(err).Kind != infer.Invalid {
			failure = err
		}
		return prompt
	})
	if failure == nil {
		e.traits.Store(&traits)
	}
	return traits, failure
}
