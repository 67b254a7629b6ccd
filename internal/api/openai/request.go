package openai

import (
	"cmp"
	"encoding/json"
	"math"
	"strconv"

	"github.com/evenpace/evenpace/internal/api/httpio"
	"github.com/evenpace/evenpace/internal/infer"
)

// samplingFields are what every route that generates has in common, with the
// additions that other servers accept.
type samplingFields struct {
	httpio.Extensions
	Model         string `json:"model"`
	Stream        bool   `json:"stream"`
	StreamOptions struct {
		IncludeUsage bool `json:"include_usage"`
	} `json:"stream_options"`
	N                  *int                  `json:"n"`
	Temperature        *float64              `json:"temperature"`
	TopP               *float64              `json:"top_p"`
	TopK               *int                  `json:"top_k"`
	MinP               *float64              `json:"min_p"`
	PresencePenalty    *float64              `json:"presence_penalty"`
	FrequencyPenalty   *float64              `json:"frequency_penalty"`
	RepeatPenalty      *float64              `json:"repetition_penalty"`
	LlamaRepeatPenalty *float64              `json:"repeat_penalty"`
	RepeatLastN        *int                  `json:"repeat_last_n"`
	TypicalP           *float64              `json:"typical_p"`
	Predict            *int                  `json:"n_predict"`
	Seed               *int                  `json:"seed"`
	Stop               httpio.TextOr[string] `json:"stop"`
	LogitBias          map[string]float64    `json:"logit_bias"`
}

// request starts a request whose token limit came in limitField.
func (f *samplingFields) request(x *httpio.Exchange, limitField string, limit *int) (*infer.Request, error) {
	call, err := x.Call(f.Model)
	if err != nil {
		return nil, err
	}
	if f.N != nil && *f.N != 1 {
		return nil, infer.Invalidf("n", "n must be 1: send one request for each answer")
	}
	if limit == nil {
		limitField, limit = "n_predict", f.Predict
	}
	// Clients written for llama.cpp send -1 for no limit.
	if limit != nil && *limit < 1 && *limit != -1 {
		return nil, infer.Invalidf(limitField, "%s must be at least 1", limitField)
	}
	if err := cmp.Or(
		httpio.Range("temperature", f.Temperature, 0, 2), httpio.Range("top_p", f.TopP, 0, 1), httpio.Range("min_p", f.MinP, 0, 1),
		httpio.Range("presence_penalty", f.PresencePenalty, -2, 2), httpio.Range("frequency_penalty", f.FrequencyPenalty, -2, 2),
		httpio.Range("top_k", f.TopK, -1, math.MaxInt32),
	); err != nil {
		return nil, err
	}
	options := infer.Options{
		Temperature: f.Temperature, TopP: f.TopP, TopK: f.TopK, MinP: f.MinP,
		PresencePenalty: f.PresencePenalty, FrequencyPenalty: f.FrequencyPenalty,
		RepeatPenalty: cmp.Or(f.RepeatPenalty, f.LlamaRepeatPenalty), RepeatLastN: f.RepeatLastN, TypicalP: f.TypicalP,
		Seed: f.Seed, MaxTokens: limit, Stop: httpio.Strings(f.Stop),
	}
	for key, bias := range f.LogitBias {
		token, err := strconv.ParseUint(key, 10, 31)
		if err != nil {
			return nil, infer.Invalidf("logit_bias", "the keys of logit_bias must be token ids, not %q", key)
		}
		if options.LogitBias == nil {
			options.LogitBias = map[int32]float64{}
		}
		options.LogitBias[int32(token)] = bias
	}
	defaults := infer.Options{Temperature: new(1.0), TopP: new(1.0)}
	return &infer.Request{Call: call, Options: options, Defaults: defaults}, nil
}

// parseEffort leaves Think.Strict off, since agents send an effort even to a
// model that cannot think.
func parseEffort(field, effort string) (infer.Think, error) {
	switch effort {
	case "":
		return infer.Think{}, nil
	case "none":
		return infer.Think{Enabled: new(false)}, nil
	case "minimal":
		effort = "low"
	case "xhigh", "ultra":
		effort = "max"
	case "low", "medium", "high", "max":
	default:
		return infer.Think{}, infer.Invalidf(field, "%s must be none, minimal, low, medium, high, xhigh or max", field)
	}
	return infer.Think{Enabled: new(true), Effort: effort}, nil
}

// parseFormat reads a format of the given type, whose schema stands in schemaField.
func parseFormat(field, kind, schemaField string, schema json.RawMessage) (*infer.Format, error) {
	switch kind {
	case "", "text":
		return nil, nil
	case "json_object": // llama.cpp takes a schema here too
		schema, err := httpio.Object(schemaField, schema)
		return &infer.Format{Schema: schema}, err
	case "json_schema":
		if httpio.Absent(schema) {
			return nil, httpio.Required(schemaField)
		}
		schema, err := httpio.Object(schemaField, schema)
		return &infer.Format{Schema: schema}, err
	}
	return nil, infer.Invalidf(field+".type", "%s.type must be text, json_object or json_schema", field)
}

// responseFormat is the format of chat and text completions.
type responseFormat struct {
	Type       string          `json:"type"`
	Schema     json.RawMessage `json:"schema"` // where llama.cpp has it
	JSONSchema struct {
		Schema json.RawMessage `json:"schema"`
	} `json:"json_schema"`
}

func (f responseFormat) parse() (*infer.Format, error) {
	schema := orElse(f.JSONSchema.Schema, string(f.Schema))
	return parseFormat("response_format", f.Type, "response_format.json_schema.schema", schema)
}
