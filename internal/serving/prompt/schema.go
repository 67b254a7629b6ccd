package prompt

import (
	"bytes"
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"github.com/evenpace/evenpace/internal/infer"
)

// Limits within which the engine builds a grammar quickly.
const (
	deepestSchema  = 32
	mostSchemas    = 20_000 // in one tool or format
	mostProperties = 300    // that are optional, in one object: their cost is quadratic
)

// mendTools brings each tool's schema into a form that templates and the
// engine's grammar builder take. What cannot stay moves into a description,
// where the model still reads it.
func mendTools(tools []infer.Tool, noted *rewrites) []infer.Tool {
	tools = slices.Clone(tools)
	for i, tool := range tools {
		if len(tool.Parameters) == 0 || string(tool.Parameters) == "null" {
			continue
		}
		m := mender{}
		mended := m.document(tool.Parameters)
		if m.changed {
			tools[i].Parameters = mended
			noted.add("tool-schema")
		}
	}
	return tools
}

// mendFormat does the same for the schema of an answer, which only the grammar
// sees. So what the engine would not enforce is an error.
func mendFormat(format *infer.Format) (*infer.Format, error) {
	if format == nil || len(format.Schema) == 0 {
		return format, nil
	}
	m := mender{strict: true}
	mended := m.document(format.Schema)
	if m.err != nil || !m.changed {
		return format, m.err
	}
	return &infer.Format{Schema: mended}, nil
}

// mender walks one JSON schema.
type mender struct {
	strict  bool
	changed bool
	err     error // the first thing given up, if strict

	references
	schemas, repeats int // so far
}

// node is a JSON object with its keys in order.
type node []member

func (n node) get(name string) json.RawMessage {
	if i := slices.IndexFunc(n, func(m member) bool { return m.name == name }); i >= 0 {
		return n[i].value
	}
	return nil
}

func (n node) has(names ...string) bool {
	return slices.ContainsFunc(n, func(m member) bool { return slices.Contains(names, m.name) })
}

func (n *node) set(name string, value json.RawMessage) {
	if i := slices.IndexFunc(*n, func(m member) bool { return m.name == name }); i >= 0 {
		(*n)[i].value = value
		return
	}
	*n = append(*n, member{name, value})
}

func (n *node) remove(name string) {
	*n = slices.DeleteFunc(*n, func(m member) bool { return m.name == name })
}

func (n node) json() json.RawMessage {
	parts := make([]string, len(n))
	for i, m := range n {
		parts[i] = toJSON(m.name) + ":" + string(m.value)
	}
	return json.RawMessage("{" + strings.Join(parts, ",") + "}")
}

func encoded(value any) json.RawMessage { return json.RawMessage(toJSON(value)) }

// as decodes a value that may be absent, or of another type.
func as[T any](raw json.RawMessage) (value T, ok bool) {
	ok = string(raw) != "null" && json.Unmarshal(raw, &value) == nil
	return value, ok
}

func isObject(raw json.RawMessage) bool { return bytes.HasPrefix(raw, []byte("{")) }

// place is a schema that is being mended.
type place struct {
	node
	path  string
	depth int
}

func (m *mender) document(raw json.RawMessage) json.RawMessage {
	if text, ok := as[string](raw); ok && isPlainObject(text) {
		raw = json.RawMessage(text)
		m.changed = true
	}
	raw = bytes.TrimSpace(raw)
	if whole := withoutHalfPairs(raw); !bytes.Equal(whole, raw) {
		raw = whole
		m.changed = true
	}
	if !isPlainJSON(raw) {
		p := &place{node: node{{"type", encoded("object")}, {"schema", raw}}, path: "#"}
		m.giveUp(p, "schema", "it is nested too deeply, or has too large a number")
		return p.json()
	}
	m.root = raw
	p := m.open(raw, "#", 0)
	if !m.strict {
		m.asParameters(p)
	}
	m.mend(p)
	m.addDefinitions(p)
	return p.json()
}

// asParameters makes the root of a tool's schema an object's. Some templates
// and parsers look for the properties only there.
func (m *mender) asParameters(p *place) {
	if ref, ok := as[string](p.get("$ref")); ok && isObject(m.resolve(ref)) {
		m.merge(p, "$ref", m.resolve(ref))
	}
	m.mendType(p)
	if kind, _ := as[string](p.get("type")); kind != "object" && len(p.node) > 0 {
		m.giveUp(p, "type", "")
		m.replace(p, "type", "object")
	}
}

func (m *mender) schema(raw json.RawMessage, path string, depth int) json.RawMessage {
	p := m.open(raw, path, depth)
	m.mend(p)
	return p.json()
}

// open reads a schema, which may be written as a boolean or a type's name.
func (m *mender) open(raw json.RawMessage, path string, depth int) *place {
	p := &place{path: path, depth: depth}
	m.schemas++
	_, isText := as[string](raw)
	switch {
	case depth > deepestSchema || m.schemas > mostSchemas:
		p.set("schema", raw)
		m.giveUp(p, "schema", "the whole is too large, or nested too deeply")
	case isObject(raw):
		p.node = members(raw)
	case isText:
		p.set("type", raw)
		m.changed = true
	case string(raw) == "true" || string(raw) == "null":
		m.changed = true
	default:
		p.set("schema", raw)
		m.giveUp(p, "schema", "it is not an object")
	}
	return p
}

func (m *mender) mend(p *place) {
	if only, _ := as[[]json.RawMessage](p.get("allOf")); len(only) == 1 && isObject(only[0]) {
		m.merge(p, "allOf", only[0])
	}
	m.mendValues(p)
	m.mendType(p)
	m.mendBounds(p)
	m.mendPattern(p)
	m.mendAlternatives(p)
	m.mendReference(p)
	m.mendProperties(p)
	m.mendItems(p)
	if m.strict {
		m.refuseIgnored(p)
	}
}

// giveUp takes a keyword out of a schema.
func (m *mender) giveUp(p *place, keyword, reason string) {
	value := p.get(keyword)
	if value == nil {
		return
	}
	p.remove(keyword)
	m.changed = true
	if m.strict && m.err == nil {
		m.err = infer.Invalidf("format", "the engine cannot enforce %q at %s in the schema of the answer: %s; "+
			"leave it out, ask for it in the prompt, and check the answer yourself", keyword, p.path, reason)
	}
	description, _ := as[string](p.get("description"))
	p.set("description", encoded(strings.TrimSpace(fmt.Sprintf("%s (%s: %s)", description, keyword, value))))
}

// replace says the same in a way that the engine understands.
func (m *mender) replace(p *place, keyword string, value any) {
	p.set(keyword, encoded(value))
	m.changed = true
}

// drop takes out a keyword that says nothing.
func (m *mender) drop(p *place, keyword string) {
	m.changed = m.changed || p.has(keyword)
	p.remove(keyword)
}

// merge replaces a keyword with the schema that it holds, if they do not clash.
func (m *mender) merge(p *place, keyword string, schema json.RawMessage) {
	inner := node(members(schema))
	clashes := func(k member) bool {
		own := p.get(k.name)
		return own != nil && k.name != keyword && !slices.Contains(annotations, k.name) && !bytes.Equal(own, k.value)
	}
	if slices.ContainsFunc(inner, clashes) {
		return
	}
	m.drop(p, keyword)
	for _, k := range inner {
		if !p.has(k.name) {
			p.set(k.name, k.value)
		}
	}
}

func (m *mender) mendProperties(p *place) {
	if list, ok := as[[]any](p.get("properties")); ok && len(list) == 0 { // as PHP and Lua write an empty map
		m.replace(p, "properties", struct{}{})
	}
	if !isObject(p.get("properties")) {
		m.giveUp(p, "properties", "it is not an object")
	}
	required := m.requiredNames(p)
	listed := len(required)
	var properties node
	for _, property := range members(p.get("properties")) {
		if names, ok := as[[]string](property.value); ok && property.name == "required" { // one level too deep
			required = append(required, names...)
			m.changed = true
			continue
		}
		if string(property.value) == "false" { // it must be absent, and one that is not listed is
			m.changed = true
			continue
		}
		if string(node(members(property.value)).get("required")) == "true" { // as in draft 3
			required = append(required, property.name)
		}
		properties = append(properties, member{property.name, m.schema(property.value, p.path+"/properties/"+property.name, p.depth+1)})
	}
	if len(required) > listed {
		m.replace(p, "required", slices.Compact(slices.Sorted(slices.Values(required))))
	}
	if m.strict && len(required) > 0 {
		properties = m.withRequired(p, properties, required)
	}
	if p.has("properties") || len(properties) > 0 {
		p.set("properties", properties.json())
	}
	if len(properties)-len(required) > mostProperties {
		m.giveUp(p, "properties", fmt.Sprintf("more than %d are optional", mostProperties))
	}
	m.mendAdditional(p, properties)
}

func (m *mender) requiredNames(p *place) []string {
	raw := p.get("required")
	names, isList := as[[]string](raw)
	name, isName := as[string](raw)
	_, isFlag := as[bool](raw)
	switch {
	case isList:
		return names
	case isName:
		m.replace(p, "required", []string{name})
		return []string{name}
	case isFlag: // the parent has read it
		m.drop(p, "required")
	default:
		m.giveUp(p, "required", "it is not a list of names")
	}
	return nil
}

// withRequired lists the required names that are not: the engine would pass over them.
func (m *mender) withRequired(p *place, properties node, required []string) node {
	known := map[string]bool{}
	for _, property := range properties {
		known[property.name] = true
	}
	schema := json.RawMessage("{}")
	if other := p.get("additionalProperties"); isObject(other) {
		schema = other
	}
	for _, name := range required {
		if !known[name] {
			properties = append(properties, member{name, m.schema(schema, p.path+"/additionalProperties", p.depth+1)})
			known[name] = true
			m.changed = true
		}
	}
	if !p.has("properties", "additionalProperties") {
		m.replace(p, "additionalProperties", true)
	}
	return properties
}

func (m *mender) mendAdditional(p *place, properties node) {
	const keyword = "additionalProperties"
	raw := p.get(keyword)
	// To tell other names from these, the engine puts their letters in its grammar unescaped.
	breaksGrammar := func(property member) bool { return strings.ContainsAny(property.name, "[]\\^\"\n") }
	switch {
	case raw == nil || string(raw) == "false":
	case slices.ContainsFunc(properties, breaksGrammar):
		m.giveUp(p, keyword, "a property has a bracket, a backslash or a quote in its name")
	case string(raw) != "true":
		p.set(keyword, m.schema(raw, p.path+"/"+keyword, p.depth+1))
	}
}

func (m *mender) mendItems(p *place) {
	if string(p.get("items")) == "false" && !p.has("prefixItems") {
		m.replace(p, "maxItems", 0)
	}
	// The engine would read only items, and it allows no more than the prefix anyway.
	if _, isFlag := as[bool](p.get("items")); isFlag || p.has("prefixItems") && m.strict {
		m.drop(p, "items")
	}
	if kind, _ := as[string](p.get("type")); kind == "array" && !p.has("items", "prefixItems") {
		m.replace(p, "items", struct{}{}) // or a template finds Python's items method in its place
	}
	for _, keyword := range []string{"items", "prefixItems"} {
		if raw := p.get(keyword); raw != nil && !m.mendList(p, keyword) {
			p.set(keyword, m.schema(raw, p.path+"/"+keyword, p.depth+1))
		}
	}
}

// mendList mends the schemas that a keyword lists, and reports whether it is a list.
func (m *mender) mendList(p *place, keyword string) bool {
	list, ok := as[[]json.RawMessage](p.get(keyword))
	for i, schema := range list {
		list[i] = m.schema(schema, fmt.Sprintf("%s/%s/%d", p.path, keyword, i), p.depth+1)
	}
	if ok {
		p.set(keyword, encoded(list))
	}
	return ok
}

func (m *mender) mendAlternatives(p *place) {
	for _, keyword := range []string{"oneOf", "anyOf", "allOf"} {
		list, _ := as[[]json.RawMessage](p.get(keyword))
		switch {
		case len(list) == 0:
			m.giveUp(p, keyword, "it lists no schema")
		case p.has("properties"):
			m.giveUp(p, keyword, "it stands beside properties")
		case keyword == "allOf" && slices.ContainsFunc(list, func(raw json.RawMessage) bool { return !m.listsProperties(raw) }):
			m.giveUp(p, keyword, "it joins schemas that are not objects with properties")
		default:
			m.mendList(p, keyword)
		}
	}
}

func (m *mender) listsProperties(raw json.RawMessage) bool {
	schema := node(members(raw))
	if ref, ok := as[string](schema.get("$ref")); ok {
		schema = members(m.resolve(ref))
	}
	return schema.has("properties")
}
