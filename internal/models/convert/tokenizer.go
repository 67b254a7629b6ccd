package convert

import (
	"cmp"
	"encoding/json"
	"errors"
	"slices"
	"strings"
)

// The engine's names for the kinds of tokenizer.
const (
	byteLevel     = "gpt2"
	sentencePiece = "llama"
	wordPiece     = "bert"
)

// tokenizer is a tokenizer.json that the engine can reproduce.
type tokenizer struct {
	Added []struct {
		ID      int    `json:"id"`
		Content string `json:"content"`
		Special bool   `json:"special"`
	} `json:"added_tokens"`
	Normalizer    step `json:"normalizer"`
	PreTokenizer  step `json:"pre_tokenizer"`
	PostProcessor step `json:"post_processor"`
	Model         struct {
		Type         string         `json:"type"`
		Vocabulary   map[string]int `json:"vocab"`
		Merges       []merge        `json:"merges"`
		Unknown      string         `json:"unk_token"`
		ByteFallback bool           `json:"byte_fallback"`
		IgnoreMerges bool           `json:"ignore_merges"`
		Continuation string         `json:"continuing_subword_prefix"`
	} `json:"model"`

	kind        string
	splitter    string // byteLevel: the engine's name for how text is cut into words
	spacePrefix bool   // sentencePiece: a space is put before the text
}

// step is a normalizer, pre-tokenizer or post-processor, or a sequence of them.
type step struct {
	Type          string `json:"type"`
	Normalizers   []step `json:"normalizers"`
	PreTokenizers []step `json:"pretokenizers"`
	Processors    []step `json:"processors"`

	Pattern          struct{ Regex string } `json:"pattern"`
	UseRegex         *bool                  `json:"use_regex"`
	AddPrefixSpace   *bool                  `json:"add_prefix_space"`
	PrependScheme    string                 `json:"prepend_scheme"`
	IndividualDigits bool                   `json:"individual_digits"`
	Lowercase        bool                   `json:"lowercase"`
	StripAccents     *bool                  `json:"strip_accents"`
	Single           []struct {
		SpecialToken struct{ ID string }
	} `json:"single"`
}

// flatten lists the steps in order, without their sequences.
func (s step) flatten() []step {
	if s.Type != "Sequence" && s.Type != "" {
		return []step{s}
	}
	var steps []step
	for _, child := range slices.Concat(s.Normalizers, s.PreTokenizers, s.Processors) {
		steps = append(steps, child.flatten()...)
	}
	return steps
}

func isTrue(flag *bool) bool  { return flag != nil && *flag }
func isFalse(flag *bool) bool { return flag != nil && !*flag }

// merge is two pieces joined by a space. Newer files store it as a pair.
type merge string

func (m *merge) UnmarshalJSON(data []byte) error {
	if data[0] != '[' {
		return json.Unmarshal(data, (*string)(m))
	}
	var pair []string
	err := json.Unmarshal(data, &pair)
	*m = merge(strings.Join(pair, " "))
	return err
}

func parseTokenizer(data []byte) (*tokenizer, error) {
	t := &tokenizer{}
	// A Unigram vocabulary is a list, which fails to decode. Report its type, not that error.
	if err := decode("tokenizer.json", data, t); err != nil && t.Model.Type != "Unigram" {
		return nil, err
	}
	switch model := t.Model; {
	case model.Type != "" && model.Type != "BPE" && model.Type != "WordPiece":
		return nil, unsupported("a %s tokenizer", model.Type)
	case len(model.Vocabulary) == 0:
		return nil, errors.New("tokenizer.json has no vocabulary")
	case model.Type == "WordPiece", model.Type == "" && model.Merges == nil:
		return t, t.checkWordPiece()
	case len(model.Merges) == 0 || slices.ContainsFunc(model.Merges, func(m merge) bool { return strings.Count(string(m), " ") != 1 }):
		return nil, errors.New("tokenizer.json: merges must be a list of pairs of pieces")
	case model.ByteFallback:
		return t, t.checkSentencePiece()
	}
	return t, t.checkByteLevel()
}

func (t *tokenizer) checkWordPiece() error {
	t.kind = wordPiece
	if t.Normalizer.Type != "BertNormalizer" || t.PreTokenizer.Type != "BertPreTokenizer" || t.Model.Continuation != "##" {
		return unsupported("a WordPiece tokenizer that is not BERT's")
	}
	if !t.Normalizer.Lowercase || isFalse(t.Normalizer.StripAccents) {
		return errors.New("cannot convert a BERT model that keeps case or accents, which the engine's tokenizer drops; choose an uncased model")
	}
	return nil
}

func (t *tokenizer) checkSentencePiece() error {
	t.kind = sentencePiece
	for _, s := range slices.Concat(t.Normalizer.flatten(), t.PreTokenizer.flatten()) {
		switch s.Type {
		case "Replace": // of spaces by ▁
		case "Prepend":
			t.spacePrefix = true
		case "Metaspace":
			t.spacePrefix = t.spacePrefix || (s.PrependScheme != "never" && !isFalse(s.AddPrefixSpace))
		default:
			return unsupported("a SentencePiece tokenizer with a %s step", s.Type)
		}
	}
	return nil
}

const (
	llama3Words = `(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+`
	qwen2Words  = `(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+`
)

// splitters maps the steps of a pre-tokenizer to the engine's name for them.
// The engine has each built in, so any other would tokenize wrongly, in silence.
var splitters = map[string]string{
	"ByteLevel":                "gpt-2",
	"each digit, ByteLevel":    "smollm",
	qwen2Words:                 "qwen2",
	llama3Words:                "smaug-bpe",
	llama3Words + ", no merge": "llama-bpe",
}

func (t *tokenizer) checkByteLevel() error {
	t.kind = byteLevel
	var steps []string
	for _, s := range t.PreTokenizer.flatten() {
		switch {
		case s.Type == "ByteLevel" && isTrue(s.AddPrefixSpace):
			steps = append(steps, "leading space")
		case s.Type == "ByteLevel" && isFalse(s.UseRegex): // cuts nothing
		case s.Type == "Digits" && s.IndividualDigits:
			steps = append(steps, "each digit")
		default:
			steps = append(steps, cmp.Or(s.Pattern.Regex, s.Type))
		}
	}
	if t.Model.IgnoreMerges { // a word that is in the vocabulary is taken whole
		steps = append(steps, "no merge")
	}
	t.splitter = splitters[strings.Join(steps, ", ")]
	for _, s := range t.Normalizer.flatten() {
		// The file cannot hold a normalizer: the server knows Qwen's by its splitter.
		if s.Type != "NFC" || t.splitter != "qwen2" {
			return unsupported("a tokenizer with a %s normalizer", s.Type)
		}
	}
	if t.splitter == "" {
		return unsupported("a tokenizer that splits words in a way other than GPT-2's, SmolLM's, Llama 3's or Qwen's")
	}
	return nil
}

// frame returns the special tokens that are put before and after a text.
func (t *tokenizer) frame() (before, after string) {
	for _, s := range t.PostProcessor.flatten() {
		if n := len(s.Single); n > 0 {
			return s.Single[0].SpecialToken.ID, s.Single[n-1].SpecialToken.ID
		}
	}
	return "", ""
}
