package llamacpp

import (
	"context"
	"errors"
	"os"
	"regexp"
	"strings"
	"sync/atomic"

	"github.com/evenpace/evenpace/internal/engine"
	"github.com/evenpace/evenpace/internal/engine/openaicompat"
	"github.com/evenpace/evenpace/internal/infer"
	"github.com/evenpace/evenpace/internal/models/chattemplate"
)

// standInTemplate lets the engine start. No prompt is made with it.
const standInTemplate = "{% for message in messages %}{{ message.content }}{% endfor %}"

var rejectedTemplate = regexp.MustCompile(`chat template parsing error|supplied chat template is not supported`)

// templateWatch reads the output of an engine that is starting.
type templateWatch struct {
	done, rejected atomic.Bool
	tail           []byte // in case the words span two writes
}

func (w *templateWatch) Write(data []byte) (int, error) {
	const longestWords = 64
	if !w.done.Load() {
		w.tail = append(w.tail[max(0, len(w.tail)-longestWords):], data...)
		w.rejected.Store(w.rejected.Load() || rejectedTemplate.Match(w.tail))
	}
	return len(data), nil
}

func writeTemplate(template string) (path string, err error) {
	file, err := os.CreateTemp("", "evenpace-*.jinja")
	if err != nil {
		return "", err
	}
	_, err = file.WriteString(template)
	return file.Name(), errors.Join(err, file.Close())
}

// Render applies the model's own chat template.
func (e *Engine) Render(ctx context.Context, req *infer.Request) (string, error) {
	if e.noTemplate {
		return "", infer.Invalidf("model", "the engine cannot use the chat template in this model's file; give it another, with TEMPLATE in a Modelfile")
	}
	var reply struct {
		Prompt string `json:"prompt"`
	}
	err := e.client.Post(ctx, "/apply-template", chat(engine.Job{Request: req}), &reply)
	// Only the request can be at fault here, though the engine answers 500.
	if refused := openaicompat.AsRefusal(err); refused != nil {
		return "", infer.Errorf(infer.Invalid, "the engine cannot make a prompt of these messages, tools and format: %s", refused.Reason)
	}
	return reply.Prompt, err
}

// ImageTokens has the engine count a chat with the image, and takes off its text.
func (e *Engine) ImageTokens(ctx context.Context, image []byte) (int, error) {
	if !e.recent {
		return 0, errors.ErrUnsupported
	}
	body := chat(engine.Job{Request: &infer.Request{
		Messages: []infer.Message{{Role: infer.User, Content: "a", Images: []infer.Image{{Data: image}}}},
	}})
	var reply struct {
		Tokens int    `json:"input_tokens"`
		Prompt string `json:"prompt"`
	}
	for _, path := range []string{"/v1/chat/completions/input_tokens", "/apply-template"} {
		if err := e.client.Post(ctx, path, body, &reply); err != nil {
			return 0, err
		}
	}
	for i, text := range strings.Split(reply.Prompt, e.info.ImageMarker) {
		tokens, err := e.Tokenize(ctx, text, i == 0)
		if err != nil {
			return 0, err
		}
		reply.Tokens -= len(tokens)
	}
	return reply.Tokens, nil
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
