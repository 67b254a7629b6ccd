package prompt

import (
	"slices"
	"strings"

	"github.com/evenpace/evenpace/internal/infer"
)

// SimplifyTools returns a copy of req in which the tools that render refuses
// have the simplest of schemas. Templates that print a schema in a syntax of
// their own fail on some valid ones, each on others.
func SimplifyTools(req *infer.Request, render func(*infer.Request) (string, error)) *infer.Request {
	simpler := *req
	simpler.Tools = slices.Clone(req.Tools)
	noted := rewrites(req.Rewrites)
	var search func(tools []infer.Tool)
	search = func(tools []infer.Tool) {
		_, err := render(&infer.Request{Tools: tools, Messages: []infer.Message{{Role: infer.User, Content: userFiller}}})
		switch {
		case err == nil || infer.AsError(err).Kind != infer.Invalid:
		case len(tools) == 1:
			tools[0] = simplified(tools[0])
			noted.add("tool-schema")
		default:
			search(tools[:len(tools)/2])
			search(tools[len(tools)/2:])
		}
	}
	search(simpler.Tools)
	simpler.Rewrites = noted
	return &simpler
}

// simplified keeps the names and types of a tool's parameters. The whole schema
// goes into its description.
func simplified(tool infer.Tool) infer.Tool {
	whole := node(members(tool.Parameters))
	var properties node
	for _, property := range members(whole.get("properties")) {
		simple := node{{"description", encoded("")}}
		kind, ok := as[string](node(members(property.value)).get("type"))
		if ok {
			simple.set("type", encoded(kind))
		}
		if kind == "array" {
			simple.set("items", node{}.json())
		}
		properties = append(properties, member{property.name, simple.json()})
	}
	schema := node{{"type", encoded("object")}, {"properties", properties.json()}}
	if required := whole.get("required"); required != nil {
		schema.set("required", required)
	}
	tool.Description = strings.TrimSpace(tool.Description + " The JSON schema of its arguments: " + string(tool.Parameters))
	tool.Parameters = schema.json()
	return tool
}
