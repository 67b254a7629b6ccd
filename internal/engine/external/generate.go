package external

import (
	"context"
	"errors"
	"regexp"
	"strconv"

	"github.com/evenpace/evenpace/internal/engine"
	"github.com/evenpace/evenpace/internal/engine/openaicompat"
	"github.com/evenpace/evenpace/internal/infer"
)

// Generate streams an answer.
func (e *Engine) Generate(ctx context.Context, job engine.Job, emit func(engine.Progress)) (engine.Outcome, error) {
	if e.program != llamaCpp && e.info.Window > 0 {
		job.MaxTokens = min(job.MaxTokens, e.info.Window) // clients mean "at most", but vLLM refuses more
	}
	path, body, err := e.request(job)
	if err != nil {
		return engine.Outcome{}, err
	}
	outcome, err := e.client.Stream(ctx, path, body, emit)
	err = e.explain(err, "generate")
	// SGLang and older vLLM also refuse a limit that reaches past the window
	// from the end of the prompt. Without the limit, the answer ends at the window.
	if refused, ok := errors.AsType[*infer.Error](err); ok && refused.Kind == infer.TooLong &&
		job.MaxTokens > 0 && outcome.AnswerTokens == 0 && e.program != llamaCpp {
		job.MaxTokens = 0
		return e.Generate(ctx, job, emit)
	}
	return outcome, err
}

func (e *Engine) request(job engine.Job) (path string, body openaicompat.Body, err error) {
	if job.Request.Completion == nil {
		path = "/v1/chat/completions"
		body = openaicompat.Chat(job)
	} else {
		path = "/v1/completions"
		body, err = e.completion(job)
		if err != nil {
			return "", nil, err
		}
	}
	if err := e.constrain(body, job.Request); err != nil {
		return "", nil, err
	}
	body["model"] = e.model
	if e.program == vLLM && job.Request.Tenant != "" {
		body["cache_salt"] = job.Request.Tenant // its prefix cache is otherwise shared between keys
	}
	options := job.Request.Options
	switch e.program {
	case vLLM, sgLang:
		openaicompat.Set(body, "repetition_penalty", options.RepeatPenalty)
		if options.TopK != nil && *options.TopK <= 0 {
			body["top_k"] = -1 // their word for no limit
		}
	case llamaCpp:
		openaicompat.Set(body, "repeat_penalty", options.RepeatPenalty)
		openaicompat.Set(body, "repeat_last_n", options.RepeatLastN)
		openaicompat.Set(body, "typical_p", options.TypicalP)
		openaicompat.Set(body, "thinking_budget_tokens", options.ThinkingBudget)
		// Signs of life while a long prompt is read, and counts as they change.
		body["return_progress"] = true
		body["timings_per_token"] = true
	case ollama:
		if effort := ollamaEffort(job.Request.Think); effort != "" && job.Request.Completion == nil {
			body["reasoning_effort"] = effort
		}
	}
	return path, body, nil
}

func (e *Engine) completion(job engine.Job) (openaicompat.Body, error) {
	req := job.Request
	switch {
	case len(job.Images) > 0:
		return nil, infer.Errorf(infer.Unsupported, "this model's engine takes images only in a chat")
	case req.Logprobs && e.program != llamaCpp:
		return nil, infer.Errorf(infer.Unsupported, "this model gives log-probabilities only in a chat")
	}
	body := openaicompat.Sampling(job)
	body["prompt"] = req.Completion.Text
	if req.Completion.Tokens != nil {
		body["prompt"] = req.Completion.Tokens
	}
	if req.Completion.Suffix != "" {
		body["suffix"] = req.Completion.Suffix
	}
	if req.Logprobs {
		body["logprobs"] = max(req.TopLogprobs, 1)
	}
	if job.MaxTokens == 0 && (e.program == vLLM || e.program == sgLang) {
		body["max_tokens"] = nil // left out, it would be 16
	}
	return body, nil
}

// ollamaEffort is Ollama's one setting for reasoning. It refuses an effort for
// a model that cannot think, so merely allowing thought sends none.
func ollamaEffort(think infer.Think) string {
	if think.Enabled != nil && !*think.Enabled {
		return "none"
	}
	return think.Effort
}

// These engines say that a prompt is too long only in words.
var (
	contextLength = regexp.MustCompile(`(?i)(?:(?:context|model) length (?:is only |is |of |\()|greater than max_model_len=(?:max_total_tokens=)?)(\d+)`)
	promptLength  = regexp.MustCompile(`(\d+) input tokens[,.]`)
)

// tooLong makes a TooLong error of a refusal that speaks of the context length.
func tooLong(err error) error {
	refusal := infer.AsError(err)
	limit := numberIn(refusal.Message, contextLength)
	if limit == 0 || refusal.Kind == infer.TooLong {
		return err
	}
	return &infer.Error{
		Kind: infer.TooLong, Limit: limit, Tokens: numberIn(refusal.Message, promptLength),
		Message: "the input exceeds the context length of this model's engine: " + refusal.Message,
	}
}

// numberIn returns the number that pattern captures in text, or 0.
func numberIn(text string, pattern *regexp.Regexp) int {
	match := pattern.FindStringSubmatch(text)
	if match == nil {
		return 0
	}
	number, _ := strconv.Atoi(match[1])
	return number
}
