package prompt

import (
	"errors"
	"fmt"
	"regexp"
	"strings"
	"text/template"
	"text/template/parse"
	"time"
)

// A template is a program, and a request can bring its own. These limits are
// far above what a real one needs.
const (
	maxTemplate   = 128 << 10
	maxRenderTime = 5 * time.Second
	maxRendered   = 128 << 20 // bytes, intermediate values included
)

// budget is what a template may still spend.
type budget struct {
	deadline time.Time
	bytes    int
}

func newBudget() *budget {
	return &budget{deadline: time.Now().Add(maxRenderTime), bytes: maxRendered}
}

func (b *budget) spend(bytes int) error {
	b.bytes -= bytes
	return b.spent()
}

func (b *budget) spent() error {
	switch {
	case b.bytes < 0:
		return errors.New("it makes too much text")
	case time.Now().After(b.deadline):
		return errors.New("it takes too long")
	}
	return nil
}

// meteredText collects a template's output.
type meteredText struct {
	text   strings.Builder
	budget *budget
}

func (m *meteredText) Write(p []byte) (int, error) {
	if err := m.budget.spend(len(p)); err != nil {
		return 0, err
	}
	return m.text.Write(p)
}

// meter makes each call of a template and each pass of a loop write an empty
// text, so that even a silent one meets the budget.
func meter(root *parse.ListNode) {
	tick := func(list *parse.ListNode) {
		list.Nodes = append([]parse.Node{&parse.TextNode{NodeType: parse.NodeText}}, list.Nodes...)
	}
	tick(root)
	walk(root, func(node parse.Node) {
		if loop, ok := node.(*parse.RangeNode); ok {
			tick(loop.List)
		}
	})
}

// wideVerb matches a printf verb that may pad to fmt's limit of a million bytes.
var wideVerb = regexp.MustCompile(`%[^a-zA-Z%]*(\*|\d{3})`)

// funcs replaces every function that makes text with one that first charges the budget.
func (b *budget) funcs() template.FuncMap {
	pay := func(times int, args []any) error {
		for _, arg := range args {
			if err := b.spend(times * len(fmt.Sprint(arg))); err != nil {
				return err
			}
		}
		return b.spent()
	}
	paying := func(f func(...any) string) func(...any) (string, error) {
		return func(args ...any) (string, error) {
			if err := pay(1, args); err != nil {
				return "", err
			}
			return f(args...), nil
		}
	}
	return template.FuncMap{
		"print":    paying(fmt.Sprint),
		"println":  paying(fmt.Sprintln),
		"html":     paying(template.HTMLEscaper),
		"js":       paying(template.JSEscaper),
		"urlquery": paying(template.URLQueryEscaper),
		"json": func(value any) (string, error) {
			text := toJSON(value)
			return text, b.spend(len(text))
		},
		"printf": func(format string, args ...any) (string, error) {
			uses := 1
			if strings.Contains(format, "[") { // an indexed verb can repeat an argument
				uses = max(1, strings.Count(format, "%"))
			}
			b.bytes -= len(format) + len(wideVerb.FindAllStringIndex(format, -1))<<20
			if err := pay(uses, args); err != nil {
				return "", err
			}
			return fmt.Sprintf(format, args...), nil
		},
	}
}
