package prompt

import (
	"encoding/json"
	"fmt"
	"net/url"
	"regexp"
	"strconv"
	"strings"
)

const (
	mostReferences = 500
	// widestReference bounds the alternatives that one value has through references.
	widestReference = 1000
)

// references follows the $refs of one schema.
type references struct {
	root    json.RawMessage
	targets map[string]json.RawMessage
	opened  map[string]map[string]json.RawMessage // the children of what a pointer passes through
	widths  map[string]int
	names   map[string]string // each reference in use, to what the engine is given for it
	waiting []string
}

var (
	pointerEscapes = strings.NewReplacer("~1", "/", "~0", "~")
	// definition is a reference that every build resolves, and mending does not move.
	definition = regexp.MustCompile(`^#/(\$defs|definitions)/([\w.-]+)$`)
)

// resolve returns what a reference into the same document points at, or nil.
func (r *references) resolve(ref string) json.RawMessage {
	if target, known := r.targets[ref]; known || ref != "#" && !strings.HasPrefix(ref, "#/") {
		return target
	}
	if r.targets == nil {
		r.targets = map[string]json.RawMessage{}
		r.opened = map[string]map[string]json.RawMessage{}
	}
	target := r.root
	path := "#"
	for _, step := range strings.Split(ref, "/")[1:] {
		if r.opened[path] == nil {
			r.opened[path] = children(target)
		}
		if plain, err := url.PathUnescape(step); err == nil {
			step = plain
		}
		target = r.opened[path][pointerEscapes.Replace(step)]
		if target == nil {
			break
		}
		path += "/" + step
	}
	r.targets[ref] = target
	return target
}

func children(raw json.RawMessage) map[string]json.RawMessage {
	named := map[string]json.RawMessage{}
	if isObject(raw) {
		_ = json.Unmarshal(raw, &named)
	}
	list, _ := as[[]json.RawMessage](raw)
	for i, item := range list {
		named[strconv.Itoa(i)] = item
	}
	return named
}

// width counts the schemas that the engine visits for one value. A reference
// that leads back to itself without a character between overflows its stack.
func (r *references) width(ref string) int {
	if width, known := r.widths[ref]; known {
		return width
	}
	if r.widths == nil {
		r.widths = map[string]int{}
	}
	r.widths[ref] = widestReference + 1
	if len(r.widths) <= mostReferences {
		r.widths[ref] = min(r.widthOf(r.resolve(ref)), widestReference+1)
	}
	return r.widths[ref]
}

func (r *references) widthOf(raw json.RawMessage) int {
	schema := node(members(raw))
	width := 1
	if ref, ok := as[string](schema.get("$ref")); ok {
		width += r.width(ref)
	}
	for _, keyword := range []string{"anyOf", "oneOf", "allOf"} {
		list, _ := as[[]json.RawMessage](schema.get(keyword))
		for _, alternative := range list {
			width += r.widthOf(alternative)
		}
	}
	return width
}

func (m *mender) mendReference(p *place) {
	ref, _ := as[string](p.get("$ref"))
	switch {
	case m.resolve(ref) == nil:
		m.giveUp(p, "$ref", "it points at nothing in this schema")
		return
	case m.width(ref) > widestReference:
		m.giveUp(p, "$ref", "it is defined by itself, or by too many others")
		return
	}
	if m.names == nil {
		m.names = map[string]string{}
	}
	if m.names[ref] == "" {
		m.names[ref] = ref
		m.waiting = append(m.waiting, ref)
		if !definition.MatchString(ref) {
			m.names[ref] = fmt.Sprintf("#/$defs/referenced-%d", len(m.names))
		}
	}
	if m.names[ref] != ref {
		m.replace(p, "$ref", m.names[ref])
	}
}

// addDefinitions mends what the references point at, and defines it at the root.
func (m *mender) addDefinitions(root *place) {
	groups := map[string]node{"$defs": members(root.get("$defs")), "definitions": members(root.get("definitions"))}
	for i := 0; i < len(m.waiting); i++ { // it grows meanwhile
		ref := m.waiting[i]
		target := m.open(m.resolve(ref), ref, 1)
		target.remove("$defs")
		target.remove("definitions")
		m.mend(target)
		parts := definition.FindStringSubmatch(m.names[ref])
		group := groups[parts[1]]
		group.set(parts[2], target.json())
		groups[parts[1]] = group
	}
	for _, name := range []string{"$defs", "definitions"} {
		if len(groups[name]) > 0 {
			root.set(name, groups[name].json())
		}
	}
}
