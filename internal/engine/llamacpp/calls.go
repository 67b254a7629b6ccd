package llamacpp

import (
	"context"
	"errors"
	"maps"
	"regexp"
	"strings"

	"github.com/evenpace/evenpace/internal/engine"
	"github.com/evenpace/evenpace/internal/engine/install"
	"github.com/evenpace/evenpace/internal/engine/openaicompat"
	"github.com/evenpace/evenpace/internal/infer"
)

// endingFields keeps the last chunk of a completion from repeating the prompt.
var endingFields = []string{"timings", "stop_type", "stopping_word"}

var badGrammar = regexp.MustCompile(`(?i)grammar|initialize samplers`)

// IsRecent reports whether a build is known to refuse a faulty grammar, to
// continue reasoning, formats and tool calls, and to save a slot's checkpoints.
// Build 9222 does none of that.
func IsRecent(build install.Build) bool {
	const firstKnown = 11669
	// A build from a source archive does not know its number. This flag is recent.
	return build.Number >= firstKnown || build.Number == 0 && build.Has("--load-mode")
}

// defaults are Ollama's. Every value is sent, since llama-server's own differ.
var defaults = infer.Options{
	Temperature: new(0.8), TopK: new(40), TopP: new(0.9), MinP: new(0.0), TypicalP: new(1.0),
	RepeatPenalty: new(1.0), RepeatLastN: new(64), PresencePenalty: new(0.0), FrequencyPenalty: new(0.0),
}

// Generate streams an answer from the job's slot.
func (e *Engine) Generate(ctx context.Context, job engine.Job, emit func(engine.Progress)) (engine.Outcome, error) {
	job = e.normal.job(job)
	req := new(*job.Request)
	req.Options = req.Options.Or(req.Defaults).Or(defaults)
	job.Request = req
	hasGrammar := req.Format != nil && req.Format.Grammar != ""
	if hasGrammar && !e.recent {
		return engine.Outcome{}, infer.Invalidf("grammar", "this build of llama-server may ignore a grammar; run `evenpace engine install` for a newer one")
	}
	path, body := e.request(job)

	ctx, abort := context.WithCancelCause(ctx)
	defer abort(nil)
	echo := newEcho(job.Said)
	var sent delivered
	sent.add(infer.Event{Reasoning: echo.reasoning, Text: echo.text})
	trim := echoesLineBreak(job)
	outcome, err := e.stream(ctx, path, job.Slot, body, func(step engine.Progress) {
		if trim {
			step.Text = strings.TrimLeft(step.Text, "\n")
			trim = step.Text == ""
		}
		if !echo.remove(&step.Event) {
			abort(errOtherAnswer)
		}
		if ctx.Err() == nil {
			sent.add(step.Event)
			emit(step)
		}
	})
	if errors.Is(context.Cause(ctx), errOtherAnswer) {
		return outcome, errOtherAnswer
	}
	refused := openaicompat.AsRefusal(err)
	switch {
	case refused == nil:
	case rejectedAnswer.MatchString(refused.Reason):
		return e.unparsed(ctx, job, &sent, outcome, emit)
	case hasGrammar && badGrammar.MatchString(refused.Reason):
		err = infer.Invalidf("grammar", "grammar is not GBNF that the engine takes: it needs a rule named root, every rule defined, and no left recursion")
	}
	return outcome, err
}

func (e *Engine) request(job engine.Job) (path string, body openaicompat.Body) {
	options := job.Request.Options
	if job.Request.Completion != nil {
		path, body = e.completion(job)
	} else {
		path = "/v1/chat/completions"
		body = chat(job)
		body["verbose"] = len(options.Stop) > 0 // only that form names the stop word
		body["echo"] = job.Said != nil
		if budget := options.ThinkingBudget; budget != nil && *budget >= 0 {
			body["thinking_budget_tokens"] = *budget
		}
	}
	openaicompat.Set(body, "typical_p", options.TypicalP)
	openaicompat.Set(body, "repeat_penalty", options.RepeatPenalty)
	body["repeat_last_n"] = *options.RepeatLastN
	if *options.RepeatLastN < 0 || *options.RepeatLastN > e.info.Window {
		body["repeat_last_n"] = e.info.Window
	}
	body["n_predict"] = job.MaxTokens
	body["ignore_eos"] = job.Endless
	return path, body
}

// echoesLineBreak reports whether the engine's parser may begin the answer with
// the line break that ends the prompt's empty thought, as it does for SmolLM3.
func echoesLineBreak(job engine.Job) bool {
	req := job.Request
	n := len(req.Messages)
	continues := n > 0 && req.Messages[n-1].Role == infer.Assistant && job.Said == nil
	return req.Completion == nil && !continues && req.Think.Enabled != nil && !*req.Think.Enabled
}

func (e *Engine) stream(ctx context.Context, path string, slot int, body openaicompat.Body, emit func(engine.Progress)) (engine.Outcome, error) {
	body["id_slot"] = slot
	body["response_fields"] = endingFields
	for _, key := range []string{"stream", "cache_prompt", "timings_per_token", "return_progress"} {
		body[key] = true
	}
	outcome, err := e.client.Stream(ctx, path, body, emit)
	if refused := openaicompat.AsRefusal(err); refused != nil && strings.HasPrefix(refused.Reason, "Context size has been exceeded") {
		return outcome, engine.ErrPoolFull
	}
	return outcome, err
}

func chat(job engine.Job) openaicompat.Body {
	body := openaicompat.Chat(job)
	if format := job.Request.Format; format != nil && format.Grammar != "" {
		body["grammar"] = format.Grammar
	}
	// The grammar and the parser take all the tools. This variable replaces them
	// for the template alone, so that a tool loaded later leaves the prompt's start as it was.
	if req := job.Request; len(req.ListedTools()) < len(req.Tools) {
		variables, _ := body["chat_template_kwargs"].(openaicompat.Body)
		listed := openaicompat.Body{"tools": openaicompat.Tools(req.ListedTools(), req.ToolChoice)}
		maps.Copy(listed, variables)
		body["chat_template_kwargs"] = listed
	}
	// The engine refuses OpenAI's fields beside tools, but not its own.
	if job.Request.Logprobs {
		body["n_probs"] = body["top_logprobs"]
		delete(body, "logprobs")
		delete(body, "top_logprobs")
	}
	return body
}

func (e *Engine) completion(job engine.Job) (string, openaicompat.Body) {
	req := job.Request
	body := openaicompat.Sampling(job)
	switch {
	case req.Format == nil:
	case req.Format.Grammar != "":
		body["grammar"] = req.Format.Grammar
	default:
		body["json_schema"] = openaicompat.Schema(req.Format)
	}
	if req.Logprobs {
		body["n_probs"] = max(req.TopLogprobs, 1)
	}
	if len(job.Markers) > 0 {
		body["preserved_tokens"] = job.Markers
	}
	switch prompt := req.Completion; {
	case prompt.Suffix != "":
		body["prompt"] = ""
		body["input_prefix"] = prompt.Text
		body["input_suffix"] = prompt.Suffix
		return "/infill", body
	case len(job.Images) > 0:
		body["prompt"] = e.withImages(prompt.Text, job.Images)
	default:
		body["prompt"] = prompt.Tokens
	}
	return "/completion", body
}

func (e *Engine) withImages(text string, images []infer.Image) openaicompat.Body {
	var data [][]byte
	for _, image := range images {
		data = append(data, image.Data)
	}
	text = strings.Join(openaicompat.SplitAtImages(text, images), e.info.ImageMarker)
	return openaicompat.Body{"prompt_string": text, "multimodal_data": data}
}

// Tokenize reads special tokens in text as such.
func (e *Engine) Tokenize(ctx context.Context, text string, addSpecial bool) ([]int32, error) {
	var reply struct {
		Tokens []int32 `json:"tokens"`
	}
	err := e.client.Post(ctx, "/tokenize", openaicompat.Body{"content": e.normal.text(text), "add_special": addSpecial, "parse_special": true}, &reply)
	return reply.Tokens, err
}

// Detokenize is the reverse of Tokenize.
func (e *Engine) Detokenize(ctx context.Context, tokens []int32) (string, error) {
	if len(tokens) == 0 {
		return "", nil
	}
	var reply struct {
		Content string `json:"content"`
	}
	err := e.client.Post(ctx, "/detokenize", openaicompat.Body{"tokens": tokens}, &reply)
	return reply.Content, err
}

// Embed returns vectors that are not normalized.
func (e *Engine) Embed(ctx context.Context, inputs []infer.Completion) ([][]float32, int, error) {
	return e.client.Embed(ctx, openaicompat.Body{"embd_normalize": -1}, e.normal.inputs(inputs))
}

// Rerank returns a score for each document.
func (e *Engine) Rerank(ctx context.Context, query string, documents []string) ([]float64, int, error) {
	return e.client.Rerank(ctx, openaicompat.Body{}, e.normal.text(query), e.normal.texts(documents))
}
