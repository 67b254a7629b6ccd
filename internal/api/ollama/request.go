package ollama

import (
	"encoding/json"
	"math"
	"slices"
	"time"

	"github.com/evenpace/evenpace/internal/api/httpio"
	"github.com/evenpace/evenpace/internal/infer"
)

// callFields name a model and say how long it stays.
type callFields struct {
	Model     string          `json:"model"`
	KeepAlive json.RawMessage `json:"keep_alive"`
}

func (f *callFields) call(x *httpio.Exchange) (infer.Call, error) {
	call, err := x.Call(f.Model)
	if err != nil {
		return call, err
	}
	call.KeepAlive, err = parseKeepAlive(f.KeepAlive)
	return call, err
}

// parseKeepAlive reads seconds or a Go duration. Ollama refuses seconds in a
// string, such as "-1", but their meaning is plain and settings forms send them.
func parseKeepAlive(raw json.RawMessage) (*time.Duration, error) {
	if httpio.Absent(raw) {
		return nil, nil
	}
	text := string(raw)
	if json.Unmarshal(raw, &text) == nil {
		if duration, err := time.ParseDuration(text); err == nil {
			return &duration, nil
		}
	}
	var seconds float64
	if text == "null" || json.Unmarshal([]byte(text), &seconds) != nil {
		return nil, infer.Invalidf("keep_alive", `keep_alive must be seconds or a duration such as "10m"; negative means for ever`)
	}
	if seconds < 0 || seconds >= math.MaxInt64/float64(time.Second) {
		return new(-time.Second), nil
	}
	return new(time.Duration(seconds * float64(time.Second))), nil
}

// generationFields are what chat and generate have in common.
type generationFields struct {
	callFields
	httpio.Extensions
	Stream      *bool                      `json:"stream"`
	Format      json.RawMessage            `json:"format"`
	Think       json.RawMessage            `json:"think"`
	Options     map[string]json.RawMessage `json:"options"`
	Truncate    *bool                      `json:"truncate"`
	Logprobs    bool                       `json:"logprobs"`
	TopLogprobs int                        `json:"top_logprobs"`
}

// unlessFalse reads a flag that is on by default.
func unlessFalse(flag *bool) bool { return flag == nil || *flag }

func (f *generationFields) request(x *httpio.Exchange) (req *infer.Request, err error) {
	req = &infer.Request{DropTurns: unlessFalse(f.Truncate), Truncate: f.Truncate != nil && *f.Truncate, Logprobs: f.Logprobs}
	if req.Call, err = f.call(x); err != nil {
		return nil, err
	}
	if req.Options, err = infer.ParseOptions(f.Options); err != nil {
		return nil, err
	}
	if req.Format, err = parseFormat(f.Format); err != nil {
		return nil, err
	}
	if req.Think, err = parseThink(f.Think); err != nil {
		return nil, err
	}
	if f.Logprobs {
		req.TopLogprobs = f.TopLogprobs
	}
	return req, httpio.Range("top_logprobs", &f.TopLogprobs, 0, 20)
}

func parseFormat(raw json.RawMessage) (*infer.Format, error) {
	switch {
	case httpio.Absent(raw), string(raw) == `""`:
		return nil, nil
	case string(raw) == `"json"`:
		return &infer.Format{}, nil
	}
	schema, err := httpio.Object("format", raw)
	if err != nil {
		return nil, infer.Invalidf("format", `format must be "json" or a JSON schema object`)
	}
	return &infer.Format{Schema: schema}, nil
}

func parseThink(raw json.RawMessage) (infer.Think, error) {
	if httpio.Absent(raw) {
		return infer.Think{}, nil
	}
	var enabled bool
	if json.Unmarshal(raw, &enabled) == nil {
		return infer.Think{Enabled: &enabled, Strict: enabled}, nil
	}
	var effort string
	if json.Unmarshal(raw, &effort) != nil || !slices.Contains([]string{"low", "medium", "high", "max"}, effort) {
		return infer.Think{}, infer.Invalidf("think", `think must be true, false, "low", "medium", "high" or "max"`)
	}
	return infer.Think{Enabled: new(true), Effort: effort, Strict: true}, nil
}
