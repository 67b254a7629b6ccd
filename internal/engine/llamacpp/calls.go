package llamacpp

import (
	"context"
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

// ChecksGrammars reports whether a build is known to refuse a faulty grammar.
// Build 9222 answers as if there were none.
func ChecksGrammars(build install.Build) bool {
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
	if hasGrammar && !e.checksGrammars {
		return engine.Outcome{}, infer.Invalidf("grammar", "this build of llama-server may ignore a grammar; run `evenpace engine install` for a newer one")
	}
	path, body := "/v1/chat/completions", openaicompat.Body(nil)
	if req.Completion != nil {
		path, body = e.completion(job)
	} else {
		body = chat(job)
		// Only the verbose form names the stop word.
		body["verbose"] = len(req.Options.Stop) > 0
	}
	openaicompat.Set(body, "typical_p", req.Options.TypicalP)
	openaicompat.Set(body, "repeat_penalty", req.Options.RepeatPenalty)
	if last := req.Options.RepeatLastN; last != nil {
		if body["repeat_last_n"] = *last; *last < 0 || *last > e.info.Window {
			body["repeat_last_n"] = e.info.Window
		}
	}
	body["n_predict"], body["ignore_eos"] = job.MaxTokens, job.Endless
	var sent delivered
	trim := echoesLineBreak(req)
	outcome, err := e.stream(ctx, path, job.Slot, body, func(step engine.Progress) {
		if trim {
			step.Text = strings.TrimLeft(step.Text, "\n")
			trim = step.Text == ""
		}
		sent.add(step.Event)
		emit(step)
	})
	switch refused := openaicompat.AsRefusal(err); {
	case refused == nil:
	case rejectedAnswer.MatchString(refused.Reason):
		return e.unparsed(ctx, job, &sent, outcome, emit)
	case hasGrammar && badGrammar.MatchString(refused.Reason):
		err = infer.Invalidf("grammar", "grammar is not GBNF that the engine takes: it needs a rule named root, every rule defined, and no left recursion")
	}
	return outcome, err
}

// echoesLineBreak reports whether the engine's parser may begin the answer with
// the line break that ends the prompt's empty thought, as it does for SmolLM3.
func echoesLineBreak(req *infer.Request) bool {
	n := len(req.Messages)
	continues := n > 0 && req.Messages[n-1].Role == infer.Assistant
	return req.Completion == nil && !continues && req.Think.Enabled != nil && !*req.Think.Enabled
}

func (e *Engine) stream(ctx context.Context, path string, slot int, body openaicompat.Body, emit func(engine.Progress)) (engine.Outcome, error) {
	body["id_slot"], body["response_fields"] = slot, endingFields
	for _, key := range []string{"stream", "cache_prompt", "timings_per_token", "return_progress"} {
		body[key] = true
	}
	return e.client.Stream(ctx, path, body, emit)
}

func chat(job engine.Job) openaicompat.Body {
	body := openaicompat.Chat(job)
	if format := job.Request.Format; format != nil && format.Grammar != "" {
		body["grammar"] = format.Grammar
	}
	return body
}

func (e *Engine) completion(job engine.Job) (string, openaicompat.Body) {
	req, body := job.Request, openaicompat.Sampling(job)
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
		body["prompt"], body["input_prefix"], body["input_suffix"] = "", prompt.Text, prompt.Suffix
		return "/infill", body
	case len(job.Images) > 0:
		var images [][]byte
		for _, image := range job.Images {
			images = append(images, image.Data)
		}
		text := strings.Join(openaicompat.SplitAtImages(prompt.Text, job.Images), e.mediaMarker)
		body["prompt"] = openaicompat.Body{"prompt_string": text, "multimodal_data": images}
	default:
		body["prompt"] = prompt.Tokens
	}
	return "/completion", body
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
