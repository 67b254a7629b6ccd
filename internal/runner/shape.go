package runner

import (
	"context"
	"slices"
	"strings"

	"github.com/zeebo/xxh3"

	"github.com/evenpace/evenpace/internal/catalog"
	"github.com/evenpace/evenpace/internal/chattemplate"
	"github.com/evenpace/evenpace/internal/engine"
	"github.com/evenpace/evenpace/internal/infer"
	"github.com/evenpace/evenpace/internal/prompt"
)

const (
	tokensPerImage = 1024 // an allowance: only the engine knows
	infillTokens   = 16   // the markers around a fill-in-the-middle prompt
)

// shaped is a request as the engine will read it.
type shaped struct {
	job      engine.Job
	messages []infer.Message // those that were kept
	text     string          // empty where the tokens are not simply its own
	tokens   []int32
	unseen   int // tokens that the engine will add
	cut      int
	parser   *prompt.Parser
	// plain is true where the prompt and an answer's text together make a prompt
	// that continues the answer.
	plain bool
}

func (s *shaped) size() int { return len(s.tokens) + s.unseen }

// raw reports whether the engine gets the prompt as it stands, not a chat.
func (s *shaped) raw() bool { return s.job.Request.Completion != nil }

// pausable reports whether the answer will be plain text, whatever the model makes of it.
func (s *shaped) pausable(task *Task) bool {
	think := task.Request.Think.Enabled
	return s.plain && (s.raw() || !task.Model.Can(catalog.Thinking) || think != nil && !*think)
}

// shape renders and tokenizes a request with the given messages.
func (r *Runner) shape(ctx context.Context, model catalog.Model, asked *infer.Request, messages []infer.Message) (*shaped, error) {
	req := *asked
	req.Messages = messages
	s := &shaped{job: engine.Job{Request: &req}, messages: messages}
	if err := r.checkTokens(&req); err != nil {
		return nil, err
	}
	if err := r.adapt(ctx, model, &req); err != nil {
		return nil, err
	}
	if err := r.render(ctx, model, s); err != nil {
		return nil, err
	}
	for _, message := range messages {
		s.unseen += min(tokensPerImage, r.info.Window/8) * len(message.Images)
	}
	if s.tokens == nil {
		var err error
		if s.tokens, err = r.tokenize(ctx, s.text, true); err != nil {
			return nil, err
		}
	}
	if len(s.tokens) == 0 {
		return nil, infer.Invalidf("prompt", "the prompt is empty")
	}
	// The engine's chat parser would take a grammar's text for markup.
	if grammar := req.Format != nil && req.Format.Grammar != ""; (s.raw() || grammar) && s.unseen == 0 {
		req.Completion = &infer.Completion{Tokens: s.tokens}
	}
	s.plain = s.text != "" && s.unseen == 0 && req.Format == nil && (s.raw() || len(req.Tools) == 0)
	return s, nil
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

func (r *Runner) render(ctx context.Context, model catalog.Model, s *shaped) (err error) {
	req := s.job.Request
	switch {
	case prompt.UsesTemplate(model, req):
		rendered, err := prompt.Render(model, req)
		if err != nil {
			return err
		}
		s.text, s.parser, s.job.Images, s.job.Markers = rendered.Text, rendered.Parser, rendered.Images, rendered.Markers
		req.Completion, req.Format = &infer.Completion{Text: s.text}, rendered.Format
	case req.Completion != nil:
		s.text, s.tokens = req.Completion.Text+req.Completion.Suffix, req.Completion.Tokens
		if req.Completion.Suffix != "" {
			s.unseen = infillTokens
		}
	default:
		s.text, err = r.renderChat(ctx, req)
	}
	if err != nil || len(req.Context) == 0 || req.HasImages() || s.unseen > 0 {
		return err
	}
	earlier, err := r.detokenize(ctx, req.Context)
	s.text = earlier + s.text
	req.Completion = &infer.Completion{Text: s.text}
	return err
}

// renderChat has the engine render a chat. Where the template fails on the
// schemas of some tools, it simplifies those in req.
func (r *Runner) renderChat(ctx context.Context, req *infer.Request) (string, error) {
	render := func(req *infer.Request) (string, error) {
		bytes := 0
		for _, message := range req.Messages {
			bytes += len(message.Content)
		}
		return lookup(ctx, r, bytes, func(ctx context.Context) (string, error) { return r.slotted.Render(ctx, req) })
	}
	text, err := render(req)
	if err == nil || infer.AsError(err).Kind != infer.Invalid || len(req.Tools) == 0 {
		return text, err
	}
	*req = *prompt.SimplifyTools(req, render)
	return render(req)
}

// continuation is the prompt that goes on from an answer's text so far.
func (r *Runner) continuation(ctx context.Context, task *Task) (*shaped, error) {
	s := *task.first
	var err error
	s.text += task.text.String()
	s.tokens, err = r.tokenize(ctx, s.text, true)
	s.job.Request = withTokens(s.job.Request, s.tokens)
	return &s, err
}

// withTokens returns a copy of req whose prompt is exactly tokens.
func withTokens(req *infer.Request, tokens []int32) *infer.Request {
	raw := *req
	raw.Completion = &infer.Completion{Tokens: tokens}
	return &raw
}

// systemTokens is the length of what comes before the first turn, which other
// conversations may share. It is zero where that is too short to matter.
func (r *Runner) systemTokens(ctx context.Context, s *shaped) int {
	const shortest, remembered = 256, 64
	starts := messageStarts(s.text, s.messages)
	first := slices.IndexFunc(s.messages, func(m infer.Message) bool { return m.Role != infer.System })
	if r.shelf == nil || first < 0 || starts[first] < shortest {
		return 0
	}
	text := s.text[:starts[first]]
	key := xxh3.HashString(text)
	r.mu.Lock()
	length, known := r.systems[key]
	r.mu.Unlock()
	if known {
		return length
	}
	tokens, err := r.tokenize(ctx, text, true)
	if err != nil {
		return 0
	}
	length = max(len(tokens)-1, 0) // the last may merge with what follows
	r.mu.Lock()
	defer r.mu.Unlock()
	if len(r.systems) >= remembered {
		clear(r.systems)
	}
	r.systems[key] = length
	return length
}

// messageStarts finds where each message begins in a rendered prompt. One that
// the template changed or left out gets the end of the one before.
func messageStarts(text string, messages []infer.Message) []int {
	starts, from := make([]int, len(messages)), 0
	for i, message := range messages {
		content := strings.TrimSpace(message.Content)
		starts[i] = from
		if at := strings.Index(text[from:], content); at >= 0 {
			starts[i] += at
			from = starts[i] + len(content)
		}
	}
	return starts
}
