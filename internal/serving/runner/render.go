package runner

import (
	"context"

	"github.com/evenpace/evenpace/internal/engine"
	"github.com/evenpace/evenpace/internal/infer"
	"github.com/evenpace/evenpace/internal/models/catalog"
	"github.com/evenpace/evenpace/internal/models/chattemplate"
	"github.com/evenpace/evenpace/internal/serving/prompt"
)

const infillTokens = 16 // the markers around a fill-in-the-middle prompt

// rendered is a request as the engine will read it.
type rendered struct {
	job         engine.Job
	messages    []infer.Message // those that were kept
	text        string          // empty where the tokens are not simply its own
	tokens      []int32
	extraTokens int            // that the engine will add
	parser      *prompt.Parser // for the answer to a Go template
	hasImages   bool           // some of tokens are stand-ins
	answered    int            // how many of tokens are a paused answer

	// Under a Go template, the model may think before a format binds it. The
	// request then has none, and afterThought is what comes between the two.
	laterFormat  *infer.Format
	afterThought string

	// The ways in which an answer to it can be continued.
	continuesAsText, continuesAsChat bool

	cutTokens, droppedTurns int // to make it fit
}

func (p *rendered) size() int { return len(p.tokens) + p.extraTokens }

// raw reports whether the engine gets the prompt as it stands, not a chat.
func (p *rendered) raw() bool { return p.job.Request.Completion != nil }

// exact reports whether the engine can be sent tokens in place of the prompt.
func (p *rendered) exact() bool { return p.extraTokens == 0 && !p.hasImages }

// plainText reports whether the answer will be plain text, whatever the model makes of it.
func (p *rendered) plainText(task *Task) bool {
	think := task.Request.Think.Enabled
	mayThink := task.Model.Can(catalog.Thinking) && (think == nil || *think)
	return p.continuesAsText && (p.raw() || !mayThink)
}

// preemptible reports whether the answer can be continued, whatever the model makes of it.
func (p *rendered) preemptible(task *Task) bool { return p.continuesAsChat || p.plainText(task) }

// render makes a request's prompt, and tokenizes it.
func (r *Runner) render(ctx context.Context, model catalog.Model, asked *infer.Request) (*rendered, error) {
	req := *asked
	p := &rendered{job: engine.Job{Request: &req}, messages: asked.Messages}
	if err := r.checkTokens(&req); err != nil {
		return nil, err
	}
	if err := r.adapt(ctx, model, &req); err != nil {
		return nil, err
	}
	if err := r.renderText(ctx, model, p); err != nil {
		return nil, err
	}
	if p.tokens == nil {
		// A template may add much that was not counted, such as earlier reasoning.
		if err := r.checkTokenizable(ctx, p.text); err != nil {
			return nil, err
		}
		if err := r.tokenizeRendered(ctx, p); err != nil {
			return nil, err
		}
	}
	if len(p.tokens) == 0 {
		return nil, infer.Invalidf("prompt", "the prompt is empty")
	}
	// The engine's chat parser would take a grammar's text for markup.
	hasGrammar := req.Format != nil && req.Format.Grammar != ""
	if (p.raw() || hasGrammar) && p.exact() {
		req.Completion = &infer.Completion{Tokens: p.tokens}
	}
	// The engine can start a grammar in the middle only for a chat, and only one that it made itself.
	p.continuesAsText = req.Format == nil && (p.raw() || len(req.Tools) == 0 && p.exact())
	p.continuesAsChat = r.info.ContinuesChats && !p.raw() && !hasGrammar
	return p, nil
}

// adapt brings a chat into a form that its template takes.
func (r *Runner) adapt(ctx context.Context, model catalog.Model, req *infer.Request) error {
	if req.Completion != nil || prompt.IsPlainChat(req) && !chattemplate.Inspect(model.ChatTemplate()).DropsSystem {
		return nil
	}
	if prompt.UsesTemplate(model, req) {
		*req = *prompt.Adapt(req, prompt.TemplateTraits(model, req))
		return nil
	}
	traits, err := lookup(ctx, r, 0, r.slotted.Traits)
	if err != nil {
		return err
	}
	if len(req.Tools) > 0 && req.ToolChoice.Mode != infer.ToolsNone && !traits.CanCall() {
		return infer.Invalidf("tools", "%s does not support tools: its chat template does not show tools and calls; "+
			"give it one that does, with TEMPLATE in a Modelfile", model.Name)
	}
	*req = *prompt.Adapt(req, traits)
	return nil
}

func (r *Runner) renderText(ctx context.Context, model catalog.Model, p *rendered) (err error) {
	req := p.job.Request
	switch {
	case prompt.UsesTemplate(model, req):
		byTemplate, err := prompt.Render(model, req)
		if err != nil {
			return err
		}
		p.text = byTemplate.Text
		p.parser = byTemplate.Parser
		p.job.Images = byTemplate.Images
		p.job.Markers = byTemplate.Markers
		req.Completion = &infer.Completion{Text: p.text}
		req.Format = byTemplate.Format
		if byTemplate.AfterThought != "" {
			p.afterThought = byTemplate.AfterThought
			p.laterFormat = req.Format
			req.Format = nil
		}
	case req.Completion != nil:
		p.text = req.Completion.Text + req.Completion.Suffix
		p.tokens = req.Completion.Tokens
		if req.Completion.Suffix != "" {
			p.extraTokens = infillTokens
		}
	default:
		p.text, err = r.renderChat(ctx, req)
	}
	if err != nil || len(req.Context) == 0 || p.extraTokens > 0 {
		return err
	}
	return r.prependContext(ctx, p)
}

// renderChat has the engine render a chat. Where the template fails on the
// schemas of some tools, it simplifies those in req.
func (r *Runner) renderChat(ctx context.Context, req *infer.Request) (string, error) {
	render := func(req *infer.Request) (string, error) { return r.renderOnce(ctx, req) }
	text, err := render(req)
	if err == nil || infer.AsError(err).Kind != infer.Invalid || len(req.Tools) == 0 {
		return text, err
	}
	*req = *prompt.SimplifyTools(req, render)
	return render(req)
}

func (r *Runner) renderOnce(ctx context.Context, req *infer.Request) (string, error) {
	bytes := 0
	for _, message := range req.Messages {
		bytes += len(message.Content)
	}
	return lookup(ctx, r, bytes, func(ctx context.Context) (string, error) { return r.slotted.Render(ctx, req) })
}

// withTokens returns a copy of req whose prompt is exactly tokens.
func withTokens(req *infer.Request, tokens []int32) *infer.Request {
	raw := *req
	raw.Completion = &infer.Completion{Tokens: tokens}
	return &raw
}
