package httpio

import (
	"cmp"
	"encoding/json"
	"fmt"
	"math"
	"strings"

	"github.com/evenpace/evenpace/internal/infer"
)

// Extensions are the fields that llama.cpp and vLLM add to the APIs that they
// serve, to constrain an answer, limit its reasoning or set its template's arguments.
type Extensions struct {
	TemplateArguments map[string]json.RawMessage `json:"chat_template_kwargs"`
	ThinkingBudget    *int                       `json:"thinking_budget_tokens"`
	ReasoningBudget   *int                       `json:"reasoning_budget_tokens"`
	VLLMBudget        *int                       `json:"thinking_token_budget"`
	Grammar           string                     `json:"grammar"`
	Schema            json.RawMessage            `json:"json_schema"`
	GuidedGrammar     string                     `json:"guided_grammar"`
	GuidedSchema      json.RawMessage            `json:"guided_json"`
	GuidedChoice      []string                   `json:"guided_choice"`
	EBNF              string                     `json:"ebnf"`
	Structured        struct {
		Grammar       string          `json:"grammar"`
		Schema        json.RawMessage `json:"json"`
		Object        bool            `json:"json_object"`
		Choice        []string        `json:"choice"`
		Regex         string          `json:"regex"`
		StructuralTag string          `json:"structural_tag"`
		Whitespace    string          `json:"whitespace_pattern"`
		NoWhitespace  bool            `json:"disable_any_whitespace"`
		NoAdditional  bool            `json:"disable_additional_properties"`
	} `json:"structured_outputs"`
}

var (
	zero, one = []string{"0"}, []string{"1"}
	off, on   = []string{"false"}, []string{"true"}

	unsupportedExtensions = Unsupported{
		// Constraints
		"guided_regex": nil, "regex": nil, "structural_tag": nil, "guided_whitespace_pattern": nil, "grammar_lazy": off,
		"allowed_token_ids": nil, "bad_words": nil, "stop_token_ids": nil, "min_tokens": zero, "ignore_eos": off,
		// Sampling
		"best_of": one, "n_cmpl": one, "use_beam_search": off, "mirostat": zero, "dry_multiplier": zero, "xtc_probability": zero,
		"dynatemp_range": zero, "top_a": zero, "top_n_sigma": {"0", "-1"}, "lora": nil,
		// The prompt, and what comes back
		"chat_template": nil, "documents": nil, "truncate_prompt_tokens": nil, "prompt_logprobs": nil, "logprob_token_ids": nil,
		"include_stop_str_in_output": off, "skip_special_tokens": on,
	}
)

// Extend applies the fields to a request that has its dialect's own format,
// thinking and prompt. What cannot be enforced is refused.
func (e *Extensions) Extend(x *Exchange, req *infer.Request) error {
	return cmp.Or(unsupportedExtensions.Check(x), e.constrain(req), e.setTemplateArguments(req),
		SetThinkingBudget(req, "thinking_budget_tokens", e.ThinkingBudget),
		SetThinkingBudget(req, "reasoning_budget_tokens", e.ReasoningBudget),
		SetThinkingBudget(req, "thinking_token_budget", e.VLLMBudget))
}

// SetThinkingBudget limits reasoning to the tokens that came in field, if any did.
func SetThinkingBudget(req *infer.Request, field string, tokens *int) error {
	switch {
	case tokens == nil:
		return nil
	case *tokens < -1 || *tokens > math.MaxInt32:
		return infer.Invalidf(field, "%s must be a number of tokens, or -1 for no limit", field)
	}
	req.Options.ThinkingBudget = tokens
	return nil
}

func (e *Extensions) setTemplateArguments(req *infer.Request) error {
	const field, thinking = "chat_template_kwargs", "enable_thinking"
	if raw := e.TemplateArguments[thinking]; !Absent(raw) {
		var enabled bool
		if err := Decode(field+"."+thinking, raw, &enabled); err != nil {
			return err
		}
		req.Think.Enabled = &enabled
	}
	delete(e.TemplateArguments, thinking)
	if len(e.TemplateArguments) == 0 {
		return nil
	}
	if req.Completion != nil {
		return infer.Invalidf(field, "%s has no effect on a raw prompt, which no template touches", field)
	}
	req.TemplateArguments = e.TemplateArguments
	return nil
}

func (e *Extensions) constrain(req *infer.Request) error {
	s := e.Structured
	if s.Regex+s.StructuralTag+s.Whitespace != "" || s.NoWhitespace || s.NoAdditional {
		return infer.Invalidf("structured_outputs", "structured_outputs can only be json, json_object, choice or grammar")
	}
	for _, given := range []struct {
		field, grammar string
		schema         json.RawMessage
		anyObject      bool
	}{
		{field: "grammar", grammar: e.Grammar},
		{field: "ebnf", grammar: e.EBNF},
		{field: "json_schema", schema: e.Schema},
		{field: "guided_grammar", grammar: e.GuidedGrammar},
		{field: "guided_choice", grammar: oneOf(e.GuidedChoice)},
		{field: "guided_json", schema: e.GuidedSchema},
		{field: "structured_outputs.grammar", grammar: s.Grammar},
		{field: "structured_outputs.choice", grammar: oneOf(s.Choice)},
		{field: "structured_outputs.json", schema: s.Schema},
		{field: "structured_outputs.json_object", anyObject: s.Object},
	} {
		schema, err := Object(given.field, json.RawMessage(Text(given.schema))) // it may stand in a string
		switch {
		case err != nil:
			return err
		case schema == nil && given.grammar == "" && !given.anyObject:
		case req.Format != nil:
			return infer.Invalidf(given.field, "%s cannot be combined with another format or grammar: send only one", given.field)
		default:
			req.Format = &infer.Format{Schema: schema, Grammar: given.grammar}
		}
	}
	return nil
}

// oneOf returns the GBNF that allows exactly these texts, if there are any.
func oneOf(choices []string) string {
	var grammar strings.Builder
	lead := `root ::= "`
	for _, choice := range choices {
		grammar.WriteString(lead)
		for _, r := range choice {
			switch {
			case r == '"' || r == '\\':
				grammar.WriteString(`\` + string(r))
			case r < ' ':
				fmt.Fprintf(&grammar, `\x%02X`, r)
			default:
				grammar.WriteRune(r)
			}
		}
		grammar.WriteByte('"')
		lead = ` | "`
	}
	return grammar.String()
}
