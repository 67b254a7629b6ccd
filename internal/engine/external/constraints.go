package external

import (
	"github.com/evenpace/evenpace/internal/engine/openaicompat"
	"github.com/evenpace/evenpace/internal/infer"
)

// constrain puts a request's constraints in the engine's own words. Engines
// ignore what they do not know, so one that this engine lacks is refused here.
func (e *Engine) constrain(body openaicompat.Body, req *infer.Request) error {
	if e.program == ollama {
		switch {
		case req.ToolChoice.Mode == infer.ToolsRequired:
			return infer.Invalidf("tool_choice", "this model's engine, Ollama, cannot be made to call a tool: leave tool_choice out")
		case len(req.TemplateArguments) > 0:
			return infer.Invalidf("chat_template_kwargs", "this model's engine, Ollama, takes no chat_template_kwargs: leave them out")
		case len(req.Options.LogitBias) > 0:
			return infer.Invalidf("logit_bias", "this model's engine, Ollama, takes no logit_bias: leave it out")
		case req.ToolChoice.Mode == infer.ToolsNone:
			delete(body, "tools")
		}
	}
	switch {
	case req.Format == nil:
		return nil
	case req.Format.Grammar != "":
		return e.setGrammar(body, req.Format.Grammar)
	case req.Completion == nil: // every engine takes a chat's response_format
		return nil
	case e.program == llamaCpp:
		body["json_schema"] = openaicompat.Schema(req.Format)
	case e.program == vLLM || e.program == sgLang:
		body["response_format"] = openaicompat.Body{"type": "json_schema", "json_schema": openaicompat.Body{"name": "answer", "schema": openaicompat.Schema(req.Format)}}
	default:
		return infer.Errorf(infer.Unsupported, "this model's engine keeps to a JSON format only in a chat")
	}
	return nil
}

func (e *Engine) setGrammar(body openaicompat.Body, grammar string) error {
	delete(body, "response_format")
	delete(body, "grammar")
	switch e.program {
	case llamaCpp:
		body["grammar"] = grammar
	case vLLM:
		body["structured_outputs"] = openaicompat.Body{"grammar": grammar}
	case sgLang:
		body["ebnf"] = grammar
	default:
		return infer.Invalidf("grammar", "this model's engine cannot keep to a grammar or a list of choices: use a JSON schema")
	}
	return nil
}
