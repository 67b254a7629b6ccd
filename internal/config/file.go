package config

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/goccy/go-yaml"
	"github.com/goccy/go-yaml/ast"
	"github.com/goccy/go-yaml/parser"
	"github.com/goccy/go-yaml/token"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// fileVersion is the newest format of config.yaml, and what a file without a
// version is taken to be.
const fileVersion = 1

// file is config.yaml, read from its syntax tree so that every value keeps its
// line, and its spelling: a key of 007 is not the number 7.
type file struct {
	path          string
	lines         []string
	decoder       *yaml.Decoder
	values        map[string]value
	models        map[string]ExternalModel
	modelSettings map[string]ModelSettings
	errs          []error
}

// entry is one key of a mapping. Its value is nil where none was written.
type entry struct {
	name       string
	key, value ast.Node
}

func readFile(home string) (*file, error) {
	path := filepath.Join(home, "config.yaml")
	data, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		misnamed := filepath.Join(home, "config.yml")
		if _, err := os.Stat(misnamed); err == nil {
			return nil, fmt.Errorf("%s would be ignored: rename it to config.yaml", misnamed)
		}
		return &file{}, nil
	}
	if err != nil {
		return nil, err
	}
	return parseFile(path, data)
}

func parseFile(path string, data []byte) (*file, error) {
	// Windows editors add a byte-order mark, and PowerShell writes UTF-16.
	data, _, err := transform.Bytes(unicode.BOMOverride(transform.Nop), data)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	text := strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(string(data))
	if before, _, found := strings.Cut(text, ":\u00a0"); found {
		return nil, fmt.Errorf("%s:%d: a no-break space, as web pages have, follows the colon: type a plain one", path, strings.Count(before, "\n")+1)
	}
	tree, err := parser.ParseBytes([]byte(text), 0)
	if err != nil {
		return nil, syntaxError(path, text, err)
	}
	f := &file{
		path: path, lines: strings.Split(text, "\n"),
		decoder: yaml.NewDecoder(strings.NewReader("")),
		values:  map[string]value{},
	}
	var entries []entry
	for _, doc := range tree.Docs {
		if doc.Body == nil || doc.Body.Type() == ast.DirectiveType || doc.Body.Type() == ast.CommentType {
			continue
		}
		if entries != nil {
			f.fail(doc.Body, "a second document begins here: remove the --- above it")
		}
		if alias := circularAlias(doc.Body); alias != nil {
			return nil, fmt.Errorf("%s: this alias is inside the anchor that it names", f.at(alias))
		}
		orderMerges(doc.Body)
		// This shows the decoder every anchor, and finds aliases that have none.
		if err := f.decoder.DecodeFromNode(doc.Body, new(any)); err != nil {
			return nil, syntaxError(path, text, err)
		}
		entries = f.mapping(unwrap(doc.Body), "the file")
	}
	for _, e := range entries {
		if e.name == "version" && f.text(e) != fmt.Sprint(fileVersion) {
			return nil, fmt.Errorf("%s: this evenpace reads version %d of the file, not %q: upgrade evenpace",
				f.at(e.key), fileVersion, f.text(e))
		}
	}
	for _, e := range entries {
		f.setting(e)
	}
	return f, nil
}

// syntaxError leaves out the library's excerpt, which might show a key.
func syntaxError(path, text string, err error) error {
	syntax, ok := errors.AsType[yaml.Error](err)
	if !ok || syntax.GetToken() == nil {
		return fmt.Errorf("%s: %s", path, yaml.FormatError(err, false, false))
	}
	line := syntax.GetToken().Position.Line
	if strings.Contains(syntax.GetMessage(), "alias") {
		// The library's words would repeat the value, which may be a key.
		return fmt.Errorf("%s:%d: put quotes around a value that begins with *, unless it names an anchor above it", path, line)
	}
	var hint string
	if lines := strings.Split(text, "\n"); line >= 1 && line <= len(lines) {
		switch {
		case strings.HasPrefix(lines[line-1], "```"):
			hint = ": remove the lines of ``` that came with the example"
		case strings.ContainsAny(lines[line-1], curlyQuotes):
			hint = `: type straight quotes ("), not curly ones`
		case strings.Contains(lines[line-1], "\t"):
			hint = ": indent with spaces, not tabs"
		case strings.Contains(lines[line-1], portPlaceholder):
			hint = `: inside [ ], write "${PORT}" with its quotes`
		case strings.Contains(lines[line-1], `\`):
			hint = ": put a Windows path in single quotes"
		}
	}
	return fmt.Errorf("%s:%d: %s%s", path, line, syntax.GetMessage(), hint)
}

func (f *file) setting(e entry) {
	i := slices.IndexFunc(Keys, func(k Key) bool { return k.Name == e.name })
	switch {
	case e.name == "version":
	case e.name == "models":
		f.readModels(e)
	case e.name == "home":
		f.fail(e.key, "the home holds this file, so only EVENPACE_HOME can set it")
	case i < 0:
		known := []string{"models", "version"}
		for _, key := range Keys {
			known = append(known, key.Name)
		}
		f.unknown(e, known)
	case e.value == nil:
		f.checkSecret(e)
	default:
		v := value{source: f.at(e.key) + ": " + e.name, dir: filepath.Dir(f.path)}
		before := len(f.errs)
		if list, ok := e.value.(*ast.SequenceNode); ok && Keys[i].Kind == "list" {
			v.text = strings.Join(f.list(e.name, list), ",")
		} else {
			v.text = f.text(e)
		}
		if len(f.errs) == before {
			f.values[e.name] = v
		}
	}
}

func (f *file) at(node ast.Node) string {
	return fmt.Sprintf("%s:%d", f.path, node.GetToken().Position.Line)
}

func (f *file) fail(node ast.Node, format string, args ...any) {
	f.errs = append(f.errs, fmt.Errorf("%s: %s", f.at(node), fmt.Sprintf(format, args...)))
}

func (f *file) unknown(e entry, known []string) {
	if guess := closest(e.name, known); guess != "" {
		f.fail(e.key, "unknown key %q: did you mean %q?", e.name, guess)
	} else {
		f.fail(e.key, "unknown key %q: the keys here are %s", e.name, strings.Join(slices.Sorted(slices.Values(known)), ", "))
	}
}

// decode has the library resolve the aliases and merges in a node.
func (f *file) decode(node ast.Node, into any) {
	if err := f.decoder.DecodeFromNode(node, into); err != nil {
		f.fail(node, "%s", yaml.FormatError(err, false, false))
	}
}

// unwrap looks through anchors and tags. Null comes back as nil.
func unwrap(node ast.Node) ast.Node {
	switch n := node.(type) {
	case *ast.AnchorNode:
		return unwrap(n.Value)
	case *ast.TagNode:
		return unwrap(n.Value)
	case *ast.NullNode:
		return nil
	}
	return node
}

// keyText is a key as it was written: a model called 3.10 is not the number 3.1.
type keyText string

func (k *keyText) UnmarshalYAML(node ast.Node) error {
	*k = keyText(node.GetToken().Value)
	return nil
}

// mapping lists a node's keys in the order of their lines, with those that <<
// merges in.
func (f *file) mapping(node ast.Node, what string) []entry {
	if node == nil {
		return nil
	}
	mapping, ok := node.(*ast.MappingNode)
	if !ok {
		f.fail(node, `%s must be lines of "key: value", with a space after the colon`, what)
		return nil
	}
	var values map[keyText]ast.Node
	f.decode(mapping, &values)
	keys := map[keyText]ast.Node{}
	for _, pair := range mapping.Values {
		keys[keyText(pair.Key.GetToken().Value)] = pair.Key
	}
	var entries []entry
	for name, value := range values {
		key := cmp.Or(keys[name], value, node) // A merged key is on its value's line.
		if !isQuoted(key) {
			f.checkTyped(key, "a key of "+what, string(name))
		}
		entries = append(entries, entry{name: string(name), key: key, value: unwrap(value)})
	}
	slices.SortFunc(entries, func(a, b entry) int {
		return cmp.Or(a.key.GetToken().Position.Line-b.key.GetToken().Position.Line, cmp.Compare(a.name, b.name))
	})
	return entries
}

// text is a scalar as it was written.
func (f *file) text(e entry) string {
	switch n := e.value.(type) {
	case *ast.LiteralNode:
		return strings.TrimSpace(n.Value.Value)
	case nil:
	case *ast.MappingNode, *ast.SequenceNode:
		f.fail(e.key, "%s takes a single value", e.name)
	default:
		text := n.GetToken().Value
		if !isQuoted(n) {
			f.checkTyped(e.key, e.name, text)
		}
		return text
	}
	return ""
}

// isQuoted is true for a scalar in straight quotes, which holds just what was meant.
func isQuoted(node ast.Node) bool {
	kind := node.GetToken().Type
	return kind == token.SingleQuoteType || kind == token.DoubleQuoteType
}

func (f *file) checkTyped(node ast.Node, what, text string) {
	if err := CheckTyped(text); err != nil {
		f.fail(node, "%s: %v", what, err)
	}
}

// checkSecret finds a key that YAML has taken for a comment, an anchor or a tag.
// The server would otherwise run without it.
func (f *file) checkSecret(e entry) {
	position := e.key.GetToken().Position
	if position.Line <= len(f.lines) && yamlSignAfterKey.MatchString(f.lines[position.Line-1]) {
		f.fail(e.key, "%s: put straight quotes around a key that begins with #, & or !", e.name)
	}
}

var yamlSignAfterKey = regexp.MustCompile(`api_key:\s+[#&!]\S`)

func (f *file) list(name string, list *ast.SequenceNode) []string {
	var nodes []ast.Node
	f.decode(list, &nodes)
	items := make([]string, len(nodes))
	for i, node := range nodes {
		items[i] = f.text(entry{name: "each item of " + name, key: list.Values[i], value: unwrap(node)})
	}
	return items
}
