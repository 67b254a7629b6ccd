package catalog

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"math"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"

	xunicode "golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/evenpace/evenpace/internal/infer"
)

// Modelfile is a parsed Modelfile. Its Spec has neither From nor files yet:
// only the caller can tell a path from a name, and store what is there.
type Modelfile struct {
	From     []string // a model's name, or the paths of weights and a projector
	Adapters []string // paths
	Spec     Spec
	// Ignored has a sentence for each line that will have no effect.
	Ignored []string
}

// DecodeText reads a text file as any editor saves it.
func DecodeText(data []byte) (string, error) {
	data, _, err := transform.Bytes(xunicode.BOMOverride(transform.Nop), data)
	if err != nil || !utf8.Valid(data) || bytes.IndexByte(data, 0) >= 0 {
		return "", errors.New("it is not text in UTF-8: save it in that encoding")
	}
	return strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(string(data)), nil
}

// ParseModelfile reads Ollama's Modelfile format. An error names the line.
func ParseModelfile(data []byte) (Modelfile, error) {
	text, err := DecodeText(data)
	if err != nil {
		return Modelfile{}, err
	}
	var file Modelfile
	for line := 1; text != ""; {
		rest, err := file.readInstruction(text, line)
		if err != nil {
			return Modelfile{}, fmt.Errorf("line %d: %w", line, err)
		}
		line += strings.Count(text[:len(text)-len(rest)], "\n")
		text = rest
	}
	if len(file.From) == 0 {
		return Modelfile{}, errors.New("it has no FROM line to name a model, a GGUF file or a folder")
	}
	return file, file.Spec.Check()
}

var (
	instructions        = []string{"FROM", "ADAPTER", "TEMPLATE", "SYSTEM", "LICENSE", "PARAMETER", "MESSAGE", "RENDERER", "PARSER"}
	ignoredInstructions = []string{"REQUIRES", "DRAFT"}
)

// readInstruction takes one instruction, comment or blank line from text.
func (f *Modelfile) readInstruction(text string, line int) (rest string, err error) {
	word, text := cutWord(text)
	if word == "" || word[0] == '#' {
		_, rest, _ = strings.Cut(text, "\n")
		return rest, nil
	}
	instruction := strings.ToUpper(word)
	key := ""
	if instruction == "PARAMETER" || instruction == "MESSAGE" {
		key, text = cutWord(text)
		key = strings.ToLower(key)
	}
	if !slices.Contains(instructions, instruction) && !slices.Contains(ignoredInstructions, instruction) {
		return "", fmt.Errorf(`%.40q is not one of %s; text of several lines goes between """ marks`, word, strings.Join(instructions, ", "))
	}
	if key == "stop" && unclearStop.MatchString(text) {
		return "", errors.New(`PARAMETER stop takes one text, bare or in straight double quotes (or """), with no comment after it; repeat the line for more`)
	}
	value, rest, err := cutValue(text)
	if err != nil {
		return "", fmt.Errorf("%s %w", strings.TrimSpace(instruction+" "+key), err)
	}
	switch instruction {
	case "FROM":
		f.From = append(f.From, value)
	case "ADAPTER":
		f.Adapters = append(f.Adapters, value)
	case "TEMPLATE":
		f.Spec.Template = value
		err = checkTemplate(value)
	case "RENDERER":
		f.Spec.Renderer = value
	case "PARSER":
		f.Spec.Parser = value
	case "SYSTEM":
		f.Spec.System = value
	case "LICENSE":
		f.Spec.License = append(f.Spec.License, value)
	case "MESSAGE":
		turn := infer.Message{Role: infer.Role(key), Content: value}
		f.Spec.Messages = append(f.Spec.Messages, turn)
		err = Spec{Messages: []infer.Message{turn}}.Check()
	case "PARAMETER":
		err = f.setParameter(key, value, line)
	default:
		f.Ignored = append(f.Ignored, fmt.Sprintf("line %d: %s means something only to Ollama", line, instruction))
	}
	return rest, err
}

// unclearStop matches the start of a line that would make a stop text which no
// answer has: one in single quotes, a list, or one with a comment.
var unclearStop = regexp.MustCompile(`^[ \t]*(?:'.+'[ \t]*(?:\n|$)|\[ ?["'“]|"[^"\n]+"(?:,? +"|,"[^\n]+"| +#)|[^"\s#][^\n]* # )`)

func isBlank(r rune) bool { return r != '\n' && unicode.IsSpace(r) }

// cutWord takes the next word of the current line.
func cutWord(text string) (word, rest string) {
	text = strings.TrimLeftFunc(text, isBlank)
	if end := strings.IndexFunc(text, unicode.IsSpace); end >= 0 {
		return text[:end], text[end:]
	}
	return text, ""
}

// cutValue takes the rest of the line or, after an opening quote, everything
// up to the same quote at the end of a line. There are no escapes.
func cutValue(text string) (value, rest string, err error) {
	text = strings.TrimLeftFunc(text, isBlank)
	for _, quote := range []string{`"""`, `"`} {
		body, quoted := strings.CutPrefix(text, quote)
		if !quoted {
			continue
		}
		end := 0
		for line := range strings.Lines(body) {
			if word, _ := cutWord(line); quote == `"` && end > 0 && slices.Contains([]string{"PARAMETER", "TEMPLATE", "SYSTEM", "MESSAGE"}, word) {
				break // A forgotten quote must not swallow the instructions after it.
			}
			if last, closed := strings.CutSuffix(strings.TrimRightFunc(line, unicode.IsSpace), quote); closed {
				return body[:end+len(last)], body[end+len(line):], nil
			}
			end += len(line)
		}
		if first, _, _ := strings.Cut(body, "\n"); strings.ContainsAny(first, "“”") {
			return "", "", errCurly
		}
		return "", "", fmt.Errorf("opens a %s that no line ends with", quote)
	}
	value, rest, _ = strings.Cut(text, "\n")
	value = strings.TrimSpace(value)
	switch {
	case value == "":
		return "", "", errors.New("needs a value")
	case curlyQuoted.MatchString(value):
		return "", "", errCurly
	}
	return value, rest, nil
}

// curlyQuoted matches a value in an editor's typographic quotes, or the first
// line of one. Text that only begins with a quotation is a value like any other.
var curlyQuoted = regexp.MustCompile(`^(?:[“”„‘’«].*[“”‘’»"](?:\s+#.*)?|[“”„«][^“”»]*|[“”"]{3}.*)$`)

var errCurly = errors.New(`has curly quotes, which would become part of its value: type straight ones ("), or put those around the curly ones to keep them`)

// ignoredParameters are Ollama's, past and present, that have no effect here.
var ignoredParameters = []string{
	"mirostat", "mirostat_eta", "mirostat_tau", "tfs_z", "penalize_newline", "draft_num_predict",
	"low_vram", "f16_kv", "logits_all", "vocab_only", "numa", "num_gqa", "rope_frequency_base", "rope_frequency_scale",
}

func (f *Modelfile) setParameter(key, text string, line int) error {
	if f.Spec.Parameters == nil {
		f.Spec.Parameters = map[string]json.RawMessage{}
	}
	if key != "stop" {
		text, _, _ = strings.Cut(text, "#")
		text = strings.TrimSpace(text)
	}
	var value any
	if key == "stop" {
		var stops []string
		_ = json.Unmarshal(f.Spec.Parameters[key], &stops) // absent the first time
		stops = append(stops, text)
		value = stops
	} else if number, err := strconv.ParseFloat(text, 64); err == nil && !math.IsNaN(number) && !math.IsInf(number, 0) {
		value = number
	} else if truth, err := strconv.ParseBool(text); err == nil {
		value = truth
	} else {
		return fmt.Errorf("PARAMETER %s needs a number such as 0.7, or true or false, and has %.40q", key, text)
	}
	f.Spec.Parameters[key], _ = json.Marshal(value)

	options, err := infer.ParseOptions(map[string]json.RawMessage{key: f.Spec.Parameters[key]})
	if err != nil {
		return err
	}
	// A key that ParseOptions knows is one whose wrong value it refuses.
	_, knownKey := infer.ParseOptions(map[string]json.RawMessage{key: json.RawMessage("{}")})
	switch {
	case key == "num_gpu" && value == 0.0: // it keeps the model on the CPU
	case len(options.LoadHints) > 0:
		f.Ignored = append(f.Ignored, fmt.Sprintf("line %d: %s is a load setting, and those are the server's", line, key))
	case slices.Contains(ignoredParameters, key):
		f.Ignored = append(f.Ignored, fmt.Sprintf("line %d: evenpace does not use %s", line, key))
	case knownKey == nil:
		return fmt.Errorf("there is no parameter %.40q", key)
	}
	return nil
}

// Modelfile prints a Modelfile that would create the model again.
func (m Model) Modelfile() string {
	if m.External {
		return "# This model is served by another engine, as config.yaml says.\n"
	}
	var b strings.Builder
	fmt.Fprintf(&b, "# To build on this model, replace the FROM lines with:\n# FROM %s\n\n", m.Name)
	write := func(instruction, value string) { fmt.Fprintf(&b, "%s %s\n", instruction, quoted(value)) }
	write("FROM", m.Weights)
	if m.Projector != "" && m.Projector != m.Weights {
		write("FROM", m.Projector)
	}
	for _, adapter := range m.Adapters {
		write("ADAPTER", adapter)
	}
	// An unused template would come back as the user's own, and be used.
	switch {
	case m.Jinja != "":
		write("TEMPLATE", m.Jinja)
	case m.UseTemplate:
		write("TEMPLATE", m.Template)
	case m.Renderer != "":
		write("RENDERER", m.Renderer)
	}
	if m.System != "" {
		write("SYSTEM", m.System)
	}
	for key, value := range m.parameterValues {
		write("PARAMETER "+key, fmt.Sprint(value))
	}
	for _, turn := range m.Messages {
		write("MESSAGE "+string(turn.Role), turn.Content)
	}
	for _, license := range m.License {
		write("LICENSE", license)
	}
	return b.String()
}

func quoted(value string) string {
	if bare, _, err := cutValue(value); err == nil && bare == value && !unclearStop.MatchString(value) {
		return value
	}
	return `"""` + value + `"""`
}

// ParameterText is the parameters as /api/show gives them: a line for each
// value, with the key, spaces, and strings in quotes.
func (m Model) ParameterText() string {
	var lines []string
	for key, value := range m.parameterValues {
		if text, ok := value.(string); ok {
			value = strconv.Quote(text)
		}
		lines = append(lines, fmt.Sprintf("%-30s %v", key, value))
	}
	return strings.Join(lines, "\n")
}

// parameterValues yields the parameters by key, a list as one value after another.
func (m Model) parameterValues(yield func(string, any) bool) {
	for _, key := range slices.Sorted(maps.Keys(m.Parameters)) {
		decoder := json.NewDecoder(bytes.NewReader(m.Parameters[key]))
		decoder.UseNumber()
		var value any
		if decoder.Decode(&value) != nil || value == nil {
			continue
		}
		values, isList := value.([]any)
		if !isList {
			values = []any{value}
		}
		for _, value := range values {
			if !yield(key, value) {
				return
			}
		}
	}
}
