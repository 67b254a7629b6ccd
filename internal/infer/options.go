package infer

import (
	"cmp"
	"encoding/json"
	"maps"
	"math"
	"slices"
)

// Options are a request's sampling settings and limits. Nil means unset, so
// that a request can be laid over a model's parameters and those over defaults.
type Options struct {
	Temperature      *float64
	TopP             *float64
	MinP             *float64
	TypicalP         *float64
	RepeatPenalty    *float64
	PresencePenalty  *float64
	FrequencyPenalty *float64
	TopK             *int
	RepeatLastN      *int
	Seed             *int
	MaxTokens        *int // negative: no limit asked for
	ContextLimit     *int // num_ctx: limits this request, never the engine
	KeepTokens       *int // num_keep: what survives at the start of a cut raw prompt
	ThinkingBudget   *int // the most tokens of reasoning; negative: no limit
	Stop             []string
	LogitBias        map[int32]float64

	// LoadHints names the options given that would make Ollama reload the
	// model. Load settings are the server's, so these are only reported.
	LoadHints []string
}

var loadHints = []string{"main_gpu", "num_batch", "num_gpu", "num_thread", "use_mlock", "use_mmap"}

func (o *Options) floats() map[string]**float64 {
	return map[string]**float64{
		"temperature": &o.Temperature, "top_p": &o.TopP, "min_p": &o.MinP, "typical_p": &o.TypicalP,
		"repeat_penalty": &o.RepeatPenalty, "presence_penalty": &o.PresencePenalty,
		"frequency_penalty": &o.FrequencyPenalty,
	}
}

func (o *Options) ints() map[string]**int {
	return map[string]**int{
		"top_k": &o.TopK, "repeat_last_n": &o.RepeatLastN, "seed": &o.Seed,
		"num_predict": &o.MaxTokens, "num_ctx": &o.ContextLimit, "num_keep": &o.KeepTokens,
		"thinking_budget": &o.ThinkingBudget,
	}
}

// ParseOptions reads options under Ollama's names, as they stand in a request
// and in a model's parameters. Nulls and unknown keys are ignored, and
// fractions are dropped where a whole number is wanted. An error's Field is
// the key.
func ParseOptions(raw map[string]json.RawMessage) (Options, error) {
	var o Options
	floats, ints := o.floats(), o.ints()
	for _, key := range slices.Sorted(maps.Keys(raw)) {
		value := raw[key]
		switch {
		case string(value) == "null":
		case floats[key] != nil || ints[key] != nil:
			var number float64
			if json.Unmarshal(value, &number) != nil {
				return Options{}, Invalidf(key, "option %q must be a number", key)
			}
			if field := floats[key]; field != nil {
				*field = &number
			} else {
				*ints[key] = new(int(max(min(number, 1<<53), math.MinInt32)))
			}
		case key == "stop":
			if json.Unmarshal(value, &o.Stop) != nil {
				return Options{}, Invalidf(key, "option %q must be a list of strings", key)
			}
		case slices.Contains(loadHints, key):
			o.LoadHints = append(o.LoadHints, key)
		}
	}
	return o, nil
}

// Or returns o with its unset fields taken from fallback.
func (o Options) Or(fallback Options) Options {
	floats, ints := fallback.floats(), fallback.ints()
	for key, field := range o.floats() {
		*field = cmp.Or(*field, *floats[key])
	}
	for key, field := range o.ints() {
		*field = cmp.Or(*field, *ints[key])
	}
	if o.Stop == nil {
		o.Stop = fallback.Stop
	}
	return o
}
