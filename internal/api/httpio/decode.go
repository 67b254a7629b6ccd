package httpio

import (
	"bytes"
	"encoding/json"
	"errors"
	"reflect"
	"slices"
	"strings"

	"github.com/evenpace/evenpace/internal/infer"
)

// Required is the error for a field that is missing.
func Required(field string) error { return infer.Invalidf(field, "%s is required", field) }

// Decode is json.Unmarshal with errors that name the field in the client's
// terms. The field that data came from is empty for a whole body.
func Decode(field string, data []byte, target any) error {
	err := json.Unmarshal(data, target)
	if err == nil {
		return nil
	}
	if syntax, ok := errors.AsType[*json.SyntaxError](err); ok {
		return infer.Invalidf(field, "invalid JSON at byte %d: %v", syntax.Offset, syntax)
	}
	mismatch, ok := errors.AsType[*json.UnmarshalTypeError](err)
	if !ok {
		return infer.Invalidf(field, "%v", err)
	}
	// The path includes embedded Go types, whose names have capitals. No key has.
	path := slices.DeleteFunc(strings.Split(field+"."+mismatch.Field, "."), func(step string) bool {
		return step == "" || step != strings.ToLower(step)
	})
	if len(path) == 0 {
		return infer.Invalidf("", "the request body must be a JSON object")
	}
	field = strings.Join(path, ".")
	return infer.Invalidf(field, "%s: expected %s, got %s", field, describe(mismatch.Type), mismatch.Value)
}

func describe(t reflect.Type) string {
	switch t.Kind() {
	case reflect.String:
		return "a string"
	case reflect.Bool:
		return "true or false"
	case reflect.Int, reflect.Int32, reflect.Int64:
		return "a whole number"
	case reflect.Float64:
		return "a number"
	case reflect.Slice:
		return "a list"
	}
	if t == reflect.TypeFor[textOrList]() {
		return "a string or a list"
	}
	return "an object"
}

// textOrList stands for every TextOr in an error.
type textOrList struct{}

// TextOr is a field that holds either a string or a list.
type TextOr[T any] struct {
	Text *string
	List []T
}

// UnmarshalJSON accepts a string, a list or null.
func (t *TextOr[T]) UnmarshalJSON(data []byte) error {
	*t = TextOr[T]{}
	got := "number"
	switch data[0] {
	case '"', 'n':
		return json.Unmarshal(data, &t.Text)
	case '[':
		return json.Unmarshal(data, &t.List)
	case '{':
		got = "object"
	case 't', 'f':
		got = "bool"
	}
	return &json.UnmarshalTypeError{Value: got, Type: reflect.TypeFor[textOrList]()}
}

// Items returns the list, or the string as the one item that wrap makes of it.
func (t TextOr[T]) Items(wrap func(string) T) []T {
	if t.Text != nil {
		return []T{wrap(*t.Text)}
	}
	return t.List
}

// Strings returns a string, or a list of them, as a list.
func Strings(t TextOr[string]) []string {
	return t.Items(func(text string) string { return text })
}

// Absent reports whether a raw field was left out or is null.
func Absent(raw json.RawMessage) bool { return len(raw) == 0 || string(raw) == "null" }

// Object returns a JSON object without its white space and with its keys in
// the client's order, which the prompt and the grammar both follow. An absent
// one is nil.
func Object(field string, raw json.RawMessage) (json.RawMessage, error) {
	if Absent(raw) {
		return nil, nil
	}
	var compact bytes.Buffer
	if json.Compact(&compact, raw) != nil || compact.Bytes()[0] != '{' {
		return nil, infer.Invalidf(field, "%s must be a JSON object", field)
	}
	return compact.Bytes(), nil
}

// Range refuses a value outside low to high. Nil passes.
func Range[T int | float64](field string, value *T, low, high T) error {
	if value != nil && (*value < low || *value > high) {
		return infer.Invalidf(field, "%s must be between %v and %v", field, low, high)
	}
	return nil
}
