package openaicompat

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"io"
	"net/http"
	"time"

	"github.com/evenpace/evenpace/internal/engine"
	"github.com/evenpace/evenpace/internal/infer"
)

const maxEventBytes = 64 << 20

// Stream posts the job's body and follows the answer to its end. It reads
// chunks of chat completions, of text completions, and of llama-server's own
// /completion. A stream that ends without saying why has lost its engine.
func (c *Client) Stream(ctx context.Context, path string, body Body, emit func(engine.Progress)) (engine.Outcome, error) {
	response, err := c.open(ctx, http.MethodPost, path, body, true)
	if err != nil {
		return engine.Outcome{}, err
	}
	defer response.Close()

	// llama-server sends the parts of one token apart, and counts it with the last.
	countsTokens := body["timings_per_token"] == true
	var event infer.Event
	var outcome engine.Outcome
	lines := bufio.NewScanner(response)
	lines.Buffer(nil, maxEventBytes)
	for lines.Scan() {
		field, data, _ := bytes.Cut(lines.Bytes(), []byte(":"))
		data = bytes.TrimSpace(data)
		if string(field) == "error" {
			return outcome, refusal(0, data)
		}
		if string(field) != "data" || string(data) == "[DONE]" {
			continue
		}
		var next chunk
		if err := decode(data, &next); err != nil {
			if !lines.Scan() { // the line was cut short with the stream
				break
			}
			return outcome, err
		}
		if len(next.Error) > 0 && string(next.Error) != "null" {
			return outcome, refusal(0, data)
		}
		event = event.Join(next.event())
		err := next.finish(&outcome)
		if countsTokens && next.Timings == nil && outcome.Finish == "" && err == nil {
			continue
		}
		next.account(&outcome, event)
		emit(engine.Progress{Event: event, Tokens: outcome.AnswerTokens, CachedTokens: outcome.CachedTokens, AtLimit: outcome.Finish == infer.FinishLength})
		event = infer.Event{}
		if err != nil {
			return outcome, err
		}
	}
	if outcome.Finish == "" {
		return outcome, lost(ctx, cmp.Or(lines.Err(), io.ErrUnexpectedEOF))
	}
	return outcome, nil
}

type chunk struct {
	Error   json.RawMessage `json:"error"`
	Choices []choice        `json:"choices"`
	Usage   *struct {
		Prompt  int `json:"prompt_tokens"`
		Answer  int `json:"completion_tokens"`
		Details struct {
			Cached int `json:"cached_tokens"`
		} `json:"prompt_tokens_details"`
	} `json:"usage"`

	// The rest is llama-server's.
	ending
	Verbose       ending    `json:"__verbose"`
	Content       string    `json:"content"`
	Probabilities []logprob `json:"completion_probabilities"`
	Reading       *struct {
		Cached int `json:"cache"`
	} `json:"prompt_progress"`
	Timings *struct {
		Cached   int     `json:"cache_n"`
		Read     int     `json:"prompt_n"`
		PromptMS float64 `json:"prompt_ms"`
		Answer   int     `json:"predicted_n"`
		Drafted  int     `json:"draft_n"`
	} `json:"timings"`
}

type ending struct {
	StopType string `json:"stop_type"`
	StopWord string `json:"stopping_word"`
}

type choice struct {
	Text  string `json:"text"`
	Delta struct {
		Content          string `json:"content"`
		Reasoning        string `json:"reasoning"`
		ReasoningContent string `json:"reasoning_content"`
		ToolCalls        []struct {
			Index    int    `json:"index"`
			ID       string `json:"id"`
			Function struct {
				Name      string `json:"name"`
				Arguments string `json:"arguments"`
			} `json:"function"`
		} `json:"tool_calls"`
	} `json:"delta"`
	Logprobs struct {
		Content []logprob `json:"content"`
	} `json:"logprobs"`
	FinishReason string `json:"finish_reason"`
	StopReason   any    `json:"stop_reason"` // vLLM's: the stop sequence, or a token id
}

type logprob struct {
	Token   string    `json:"token"`
	Bytes   []byte    `json:"bytes"`
	Logprob float64   `json:"logprob"`
	Top     []logprob `json:"top_logprobs"`
}

func (c *chunk) event() infer.Event {
	if len(c.Choices) == 0 {
		return infer.Event{Text: c.Content, Logprobs: logprobs(c.Probabilities)}
	}
	choice := c.Choices[0]
	event := infer.Event{
		Text:      choice.Text + choice.Delta.Content,
		Reasoning: cmp.Or(choice.Delta.ReasoningContent, choice.Delta.Reasoning),
		Logprobs:  logprobs(choice.Logprobs.Content),
	}
	for _, call := range choice.Delta.ToolCalls {
		event.ToolCalls = append(event.ToolCalls, infer.ToolCallDelta{
			Index:    call.Index,
			ToolCall: infer.ToolCall{ID: call.ID, Name: call.Function.Name, Arguments: call.Function.Arguments},
		})
	}
	return event
}

func logprobs(in []logprob) []infer.Logprob {
	var out []infer.Logprob
	for _, p := range in {
		out = append(out, infer.Logprob{Token: p.Token, Bytes: p.Bytes, Logprob: p.Logprob, Top: logprobs(p.Top)})
	}
	return out
}

// account takes the engine's own counts where it gives them, and until then
// counts a token for each chunk that says something.
func (c *chunk) account(o *engine.Outcome, event infer.Event) {
	switch {
	case c.Reading != nil: // its timings are still those of the slot's last call
		o.CachedTokens = c.Reading.Cached
	case c.Timings != nil:
		o.CachedTokens = c.Timings.Cached
		o.PromptTokens = c.Timings.Cached + c.Timings.Read
		o.AnswerTokens = c.Timings.Answer
		o.Speculative = c.Timings.Drafted > 0
		o.Prompt = time.Duration(c.Timings.PromptMS * float64(time.Millisecond))
	case c.Usage != nil:
		o.PromptTokens = c.Usage.Prompt
		o.CachedTokens = c.Usage.Details.Cached
		o.AnswerTokens = c.Usage.Answer
	case !event.Empty():
		o.AnswerTokens++
	}
}

// finishes are the words in which engines end an answer in good order.
var finishes = map[string]infer.Finish{
	"stop": infer.FinishStop, "eos": infer.FinishStop, "word": infer.FinishStop,
	"eos_token": infer.FinishStop, "stop_sequence": infer.FinishStop,
	"length": infer.FinishLength, "limit": infer.FinishLength,
	"tool_calls": infer.FinishToolCalls, "function_call": infer.FinishToolCalls,
	"content_filter": infer.FinishFiltered,
}

// finish notes why the answer ended, if this chunk says. Any other reason, such
// as "abort" or "error", leaves an answer that must not pass for a whole one.
func (c *chunk) finish(o *engine.Outcome) error {
	reason := c.StopType
	word := ""
	if len(c.Choices) > 0 {
		reason = c.Choices[0].FinishReason
		word, _ = c.Choices[0].StopReason.(string)
	}
	o.StopWord = cmp.Or(c.StopWord, c.Verbose.StopWord, word, o.StopWord)
	if reason == "" {
		return nil
	}
	o.Finish = finishes[reason]
	if o.Finish == "" {
		return infer.Errorf(infer.Interrupted, "the engine broke off the answer with the reason %q; send the request again", reason)
	}
	return nil
}
