package llamacpp

import (
	"bytes"
	"encoding/json"
	"maps"
	"regexp"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"golang.org/x/text/unicode/norm"

	"github.com/evenpace/evenpace/internal/engine"
	"github.com/evenpace/evenpace/internal/engine/openaicompat"
	"github.com/evenpace/evenpace/internal/infer"
	"github.com/evenpace/evenpace/internal/models/catalog"
)

// normalizer does to text what a model's original tokenizer does first, and the
// engine's leaves out or gets wrong. The zero value changes nothing.
type normalizer struct {
	form  func(string) string
	flags []string // for the engine's command line
}

// composing lists the pre-tokenizers whose originals put text in NFC. A GGUF
// file has no other sign of it.
var composing = []string{"qwen2", "qwen35", "deepseek-r1-qwen", "olmo", "mpt", "command-r"}

func normalizerFor(header catalog.Header) normalizer {
	switch {
	case header.Tokenizer == "gpt2" && slices.Contains(composing, header.PreTokenizer):
		return normalizer{form: norm.NFC.String}
	case header.Tokenizer == "bert" && header.Cased:
		return normalizer{form: cleanForBERT}
	case header.Tokenizer == "bert":
		return normalizer{
			form: func(text string) string { return cleanForBERT(stripAccents(text)) },
			// The engine's own stripping loses most of each Korean syllable, and Indic vowels.
			flags: []string{"--override-kv", "tokenizer.ggml.normalizer.strip_accents=bool:false"},
		}
	}
	return normalizer{}
}

func (n normalizer) text(text string) string {
	if n.form == nil {
		return text
	}
	return n.form(text)
}

func (n normalizer) texts(texts []string) []string { return each(texts, n.text) }

func (n normalizer) inputs(inputs []infer.Completion) []infer.Completion {
	return each(inputs, n.completion)
}

// job changes a copy of what the model reads. What its answer must match stays
// as the client wrote it: stop words, a format, and a tool's names and values.
func (n normalizer) job(job engine.Job) engine.Job {
	if n.form == nil {
		return job
	}
	req := *job.Request
	job.Request = &req
	if req.Completion != nil {
		prompt := *req.Completion
		prompt.Text, job.Images = n.aroundImages(prompt.Text, job.Images)
		prompt.Suffix = n.text(prompt.Suffix)
		req.Completion = &prompt
		return job
	}
	messages := req.Messages
	req.Messages = each(messages, n.message)
	if last := len(messages) - 1; job.Said != nil {
		req.Messages[last] = messages[last] // the model's own words
	}
	req.Tools = each(req.Tools, n.tool)
	req.TemplateArguments = maps.Clone(req.TemplateArguments)
	for name, value := range req.TemplateArguments {
		req.TemplateArguments[name] = n.inJSON(value, anyString)
	}
	return job
}

func (n normalizer) completion(prompt infer.Completion) infer.Completion {
	prompt.Text = n.text(prompt.Text)
	return prompt
}

func (n normalizer) message(m infer.Message) infer.Message {
	m.Content, m.Images = n.aroundImages(m.Content, m.Images)
	m.Reasoning = n.text(m.Reasoning)
	m.ToolCalls = each(m.ToolCalls, func(call infer.ToolCall) infer.ToolCall {
		call.Arguments = string(n.inJSON([]byte(call.Arguments), anyString))
		return call
	})
	return m
}

func (n normalizer) tool(t infer.Tool) infer.Tool {
	t.Description = n.text(t.Description)
	t.Parameters = n.inJSON(t.Parameters, schemaProse)
	return t
}

// aroundImages keeps each image between the same words, as the text's length changes.
func (n normalizer) aroundImages(text string, images []infer.Image) (string, []infer.Image) {
	pieces := n.texts(openaicompat.SplitAtImages(text, images))
	images = slices.Clone(images)
	at := 0
	for i := range images {
		at += len(pieces[i])
		images[i].At = at
	}
	return strings.Join(pieces, ""), images
}

// The first group of each is a JSON string. Decoding the whole value instead
// would lose the order of its keys, which shows in the prompt.
var (
	anyString   = regexp.MustCompile(`("(?:[^"\\]|\\.)*")`)
	schemaProse = regexp.MustCompile(`"(?:description|title)"\s*:\s*("(?:[^"\\]|\\.)*")`)
)

// inJSON changes the strings that pattern finds. They may be written as \u escapes.
func (n normalizer) inJSON(value []byte, pattern *regexp.Regexp) []byte {
	if !bytes.Contains(value, []byte(`\u`)) && n.text(string(value)) == string(value) {
		return value
	}
	return pattern.ReplaceAllFunc(value, func(match []byte) []byte {
		literal := pattern.FindSubmatch(match)[1]
		var text string
		if json.Unmarshal(literal, &text) != nil || n.text(text) == text {
			return match
		}
		changed, _ := json.Marshal(n.text(text)) // a string always encodes
		return slices.Concat(bytes.TrimSuffix(match, literal), changed)
	})
}

func each[T any](items []T, change func(T) T) []T {
	items = slices.Clone(items)
	for i := range items {
		items[i] = change(items[i])
	}
	return items
}

func stripAccents(text string) string {
	return strings.Map(func(r rune) rune {
		if unicode.Is(unicode.Mn, r) {
			return -1
		}
		return r
	}, norm.NFD.String(text))
}

const (
	longestBERTWord = 100 // in characters; a longer one is the unknown token
	// unknownLetter, from Linear A, is in no vocabulary, so its word is the unknown token too.
	unknownLetter = '\U00010600'
)

// cleanForBERT drops control characters, and makes a word unknown where BERT would.
func cleanForBERT(text string) string {
	var clean []byte
	wordStart, letters := 0, 0
	for _, r := range text {
		switch {
		case r == '\t' || r == '\n' || r == '\r':
		case r == utf8.RuneError || unicode.In(r, unicode.Cc, unicode.Cf, unicode.Co):
			continue
		case r == '▁': // the engine would take it for its own mark of a word's start
			r = unknownLetter
		}
		if endsBERTWord(r) {
			clean = utf8.AppendRune(clean, r)
			wordStart = len(clean)
			letters = 0
			continue
		}
		letters++
		if letters > longestBERTWord {
			clean = clean[:wordStart]
			r = unknownLetter
		}
		clean = utf8.AppendRune(clean, r)
	}
	return string(clean)
}

func endsBERTWord(r rune) bool {
	asciiSymbol := r < utf8.RuneSelf && unicode.IsSymbol(r)
	return asciiSymbol || unicode.In(r, unicode.White_Space, unicode.Punct, unicode.Unified_Ideograph)
}
