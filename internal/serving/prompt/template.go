package prompt

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"text/template"
	"text/template/parse"
	"time"

	"github.com/evenpace/evenpace/internal/infer"
	"github.com/evenpace/evenpace/internal/models/catalog"
)

// goTemplate is one of Ollama's templates, parsed for one request.
type goTemplate struct {
	*template.Template
	fields map[string]bool // that it mentions, such as "Messages"
	budget *budget
}

// Validate reports, as an Invalid error, why text is not a usable template.
func Validate(text string) error {
	_, err := parseTemplate(text)
	return err
}

// ValidateStored is Validate for a model's template, which may be absent or Jinja.
func ValidateStored(text string) error {
	if text == "" || catalog.IsJinja(text) {
		return nil
	}
	return Validate(text)
}

func parseTemplate(text string) (*goTemplate, error) {
	t := &goTemplate{fields: map[string]bool{}, budget: newBudget()}
	date := func(days int) func(...string) string {
		return func(...string) string { return time.Now().AddDate(0, 0, days).Format(time.DateOnly) }
	}
	t.Template = template.New("template").Option("missingkey=zero").Funcs(t.budget.funcs()).Funcs(template.FuncMap{
		"currentDate":      date(0),
		"yesterdayDate":    date(-1),
		"toTypeScriptType": toTypeScriptType,
	})
	if len(text) > maxTemplate {
		return nil, templateError(fmt.Errorf("it is larger than %d KiB", maxTemplate>>10))
	}
	if catalog.IsJinja(text) {
		return nil, templateError(errors.New("a request takes only a Go template; create a model to use a Jinja one"))
	}
	if _, err := t.Parse(text); err != nil {
		return nil, templateError(err)
	}
	if t.Tree == nil {
		return nil, templateError(errors.New("it is empty"))
	}
	for _, part := range t.Templates() {
		walk(part.Root, func(node parse.Node) {
			for _, name := range fieldNames(node) {
				t.fields[name] = true
			}
		})
		meter(part.Root)
	}
	if !t.fields["Messages"] && !t.fields["Response"] {
		t.Root.Nodes = append(t.Root.Nodes, responseAction.Copy())
	}
	return t, nil
}

var responseAction = template.Must(template.New("").Parse("{{.Response}}")).Root.Nodes[0]

func templateError(err error) error {
	return infer.Invalidf("template", "the template does not work: %s", strings.TrimPrefix(err.Error(), "template: "))
}

func (t *goTemplate) execute(values map[string]any) (string, error) {
	out := meteredText{budget: t.budget}
	if err := t.Execute(&out, values); err != nil {
		if t.budget.spent() != nil {
			err = t.budget.spent()
		}
		return "", templateError(err)
	}
	return out.text.String(), nil
}

// endAtResponse removes what would follow the answer, such as its closing tag.
func endAtResponse(list *parse.ListNode) {
	if list == nil {
		return
	}
	for i, node := range list.Nodes {
		if mentions(node, "Response") {
			list.Nodes = list.Nodes[:i+1]
			if b := branch(node); b != nil {
				endAtResponse(b.List)
				endAtResponse(b.ElseList)
			}
			return
		}
	}
}

func branch(node parse.Node) *parse.BranchNode {
	switch n := node.(type) {
	case *parse.IfNode:
		return &n.BranchNode
	case *parse.RangeNode:
		return &n.BranchNode
	case *parse.WithNode:
		return &n.BranchNode
	}
	return nil
}

// walk visits a node and all below it.
func walk(node parse.Node, visit func(parse.Node)) {
	visit(node)
	if b := branch(node); b != nil {
		walk(b.Pipe, visit)
		walk(b.List, visit)
		if b.ElseList != nil {
			walk(b.ElseList, visit)
		}
	}
	switch n := node.(type) {
	case *parse.ListNode:
		for _, child := range n.Nodes {
			walk(child, visit)
		}
	case *parse.ActionNode:
		walk(n.Pipe, visit)
	case *parse.ChainNode:
		walk(n.Node, visit)
	case *parse.TemplateNode:
		if n.Pipe != nil {
			walk(n.Pipe, visit)
		}
	case *parse.PipeNode:
		for _, command := range n.Cmds {
			for _, arg := range command.Args {
				walk(arg, visit)
			}
		}
	}
}

func fieldNames(node parse.Node) []string {
	switch n := node.(type) {
	case *parse.FieldNode:
		return n.Ident
	case *parse.VariableNode:
		return n.Ident[1:]
	case *parse.ChainNode:
		return n.Field
	}
	return nil
}

func mentions(node parse.Node, field string) (found bool) {
	walk(node, func(node parse.Node) {
		found = found || slices.Contains(fieldNames(node), field)
	})
	return found
}
