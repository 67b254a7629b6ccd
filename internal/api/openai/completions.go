package openai

import (
	"cmp"
	"encoding/json"
	"slices"
	"unicode/utf8"

	"github.com/evenpace/evenpace/internal/api/httpio"
	"github.com/evenpace/evenpace/internal/infer"
)

type completionRequest struct {
	samplingFields
	Prompt         json.RawMessage `json:"prompt"`
	Suffix         string          `json:"suffix"`
	MaxTokens      *int            `json:"max_tokens"`
	Logprobs       *int            `json:"logprobs"`
	Echo           bool            `json:"echo"`
	ResponseFormat responseFormat  `json:"response_format"`
}

// parseInputs reads a string, a list of token ids, or a list of either.
func parseInputs(x *httpio.Exchange, field string, raw json.RawMessage) ([]infer.Completion, error) {
	if httpio.Absent(raw) {
		return nil, x.Missing(field)
	}
	var one httpio.TextOr[int32]
	list := []httpio.TextOr[int32]{}
	if json.Unmarshal(raw, &one) == nil {
		list = append(list, one)
	} else if json.Unmarshal(raw, &list) != nil {
		return nil, infer.Invalidf(field, "%s must be a string, a list of token ids, or a list of either", field)
	}
	var inputs []infer.Completion
	for _, item := range list {
		switch {
		case item.Text != nil:
			inputs = append(inputs, infer.Completion{Text: *item.Text})
		case len(item.List) == 0:
			return nil, infer.Invalidf(field, "%s must not be empty", field)
		case slices.Min(item.List) < 0:
			return nil, infer.Invalidf(field, "%s holds a negative token id", field)
		default:
			inputs = append(inputs, infer.Completion{Tokens: item.List})
		}
	}
	return inputs, nil
}

func (body *completionRequest) parse(x *httpio.Exchange) (*infer.Request, error) {
	req, err := body.request(x, "max_tokens", body.MaxTokens)
	if err != nil {
		return nil, err
	}
	prompts, err := parseInputs(x, "prompt", body.Prompt)
	switch {
	case err != nil:
		return nil, err
	case len(prompts) > 1:
		return nil, infer.Invalidf("prompt", "prompt holds %d prompts: send one request for each", len(prompts))
	case prompts[0].Tokens != nil && (body.Echo || body.Suffix != ""):
		return nil, infer.Invalidf("prompt", "prompt must be text when echo or suffix is set")
	case prompts[0].Tokens == nil && prompts[0].Text == "" && body.Suffix == "":
		return nil, infer.Invalidf("prompt", "prompt must not be empty")
	case body.Echo && body.Logprobs != nil:
		return nil, infer.Invalidf("echo", "echo cannot be used with logprobs: the engine gives none for the prompt")
	}
	req.Completion = &prompts[0]
	req.Completion.Suffix = body.Suffix
	if body.Logprobs != nil {
		req.Logprobs = true
		req.TopLogprobs = *body.Logprobs
	}
	if req.Format, err = body.ResponseFormat.parse(); err != nil {
		return nil, err
	}
	return req, cmp.Or(httpio.Range("logprobs", body.Logprobs, 0, 20), body.Extend(x, req))
}

type textChoice struct {
	Index    int           `json:"index"`
	Text     string        `json:"text"`
	Logprobs *textLogprobs `json:"logprobs,omitempty"`
	Finish   *infer.Finish `json:"finish_reason"`
}

type textLogprobs struct {
	Tokens   []string             `json:"tokens"`
	Logprobs []float64            `json:"token_logprobs"`
	Top      []map[string]float64 `json:"top_logprobs"`
	Offsets  []int                `json:"text_offset"`
}

// logprobColumns lays tokens out in this route's way, and moves offset past them.
func logprobColumns(tokens []infer.Logprob, offset *int) *textLogprobs {
	if len(tokens) == 0 {
		return nil
	}
	var out textLogprobs
	for _, token := range httpio.Logprobs(tokens) {
		top := map[string]float64{}
		for _, other := range token.Top {
			top[other.Token] = other.Logprob
		}
		out.Tokens = append(out.Tokens, token.Token)
		out.Logprobs = append(out.Logprobs, token.Logprob)
		out.Top = append(out.Top, top)
		out.Offsets = append(out.Offsets, *offset)
		*offset += utf8.RuneCountInString(token.Token)
	}
	return &out
}

func (s *Routes) completions(x *httpio.Exchange) error {
	var body completionRequest
	if err := x.Read(&body); err != nil {
		return err
	}
	req, err := body.parse(x)
	if err != nil {
		return err
	}
	head := newEnvelope("cmpl-"+x.ID, "text_completion", body.Model)
	offset := utf8.RuneCountInString(req.Completion.Text)
	echo := ""
	if body.Echo {
		echo = req.Completion.Text
	}
	choice := func(text string, logprobs []infer.Logprob, finish *infer.Finish) textChoice {
		text = echo + text
		echo = ""
		return textChoice{Text: text, Logprobs: logprobColumns(logprobs, &offset), Finish: finish}
	}
	var answer httpio.Answer
	emit := answer.Add
	if body.Stream {
		emit = func(event infer.Event) error { return x.Event("", head.with(choice(event.Text, event.Logprobs, nil))) }
		x.Heartbeat = func() error { return emit(infer.Event{}) }
	}
	result, err := x.Generate(s.Service, req, emit)
	if err != nil {
		return err
	}
	last := choice(answer.Text.String(), answer.Logprobs, &result.Finish)
	if body.Stream {
		return head.end(x, last, result.Usage, body.StreamOptions.IncludeUsage)
	}
	return x.JSON(head.with(last).withUsage(result.Usage))
}
