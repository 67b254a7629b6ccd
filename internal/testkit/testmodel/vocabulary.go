package testmodel

import (
	"maps"
	"slices"
	"strings"

	"github.com/evenpace/evenpace/internal/models/gguf"
)

const consonants, vowels = "bdjklmnprvwz", "aeiou"

var (
	syllables = extend(extend([]string{""}, consonants), vowels)
	words     = extend(syllables, consonants)
)

func extend(stems []string, letters string) []string {
	var longer []string
	for _, stem := range stems {
		for _, letter := range letters {
			longer = append(longer, stem+string(letter))
		}
	}
	return longer
}

type vocabulary struct {
	tokens []string
	types  []int32
}

func (v *vocabulary) add(kind int32, token string) uint32 {
	v.tokens = append(v.tokens, token)
	v.types = append(v.types, kind)
	return uint32(len(v.tokens) - 1)
}

// byteLetters is how byte-level BPE spells each byte: the unprintable ones
// borrow the letters from U+0100 on.
var byteLetters = func() (letters [256]string) {
	standIn := rune(256)
	for b := range rune(256) {
		letters[b] = string(b)
		if b <= ' ' || (b >= 0x7f && b <= 0xa0) || b == 0xad {
			letters[b] = string(standIn)
			standIn++
		}
	}
	return letters
}()

// piece returns the id of the one token that says text, and adds it if need be.
func (v *vocabulary) piece(text string) int {
	var token strings.Builder
	for _, b := range []byte(text) {
		token.WriteString(byteLetters[b])
	}
	if id := slices.Index(v.tokens, token.String()); id >= 0 {
		return id
	}
	return int(v.add(gguf.TokenNormal, token.String()))
}

// chatVocabulary stores a byte-level BPE vocabulary, so any text tokenizes, at
// about a token a byte. The words with a leading space start at firstWord.
// A script is the tokens that must follow one another, if there is an Answer.
func (m *model) chatVocabulary() (size, firstWord int, script []int) {
	var v vocabulary
	for _, letter := range byteLetters {
		v.add(gguf.TokenNormal, letter)
	}
	maps.Copy(m.keys, gguf.Metadata{
		"tokenizer.chat_template":         m.Template,
		"tokenizer.ggml.model":            "gpt2",
		"tokenizer.ggml.pre":              "gpt-2",
		"tokenizer.ggml.add_bos_token":    m.Kind == Gemma3,
		"tokenizer.ggml.bos_token_id":     v.add(gguf.TokenControl, "<|begin|>"),
		"tokenizer.ggml.eos_token_id":     v.add(gguf.TokenControl, "<|im_end|>"),
		"tokenizer.ggml.fim_pre_token_id": v.add(gguf.TokenControl, "<|fim_prefix|>"),
		"tokenizer.ggml.fim_suf_token_id": v.add(gguf.TokenControl, "<|fim_suffix|>"),
		"tokenizer.ggml.fim_mid_token_id": v.add(gguf.TokenControl, "<|fim_middle|>"),
	})
	v.add(gguf.TokenControl, "<|im_start|>")
	for _, tag := range []string{"think", "tool_call", "tool_response"} {
		v.add(gguf.TokenUserDefined, "<"+tag+">")
		v.add(gguf.TokenUserDefined, "</"+tag+">")
	}

	// A word is built a letter at a time. Merges that take in the space rank
	// first, or the letters would pair up without it.
	const space = "Ġ"
	var spaced, bare []string
	merge := func(merges *[]string, prefix string, pieces []string) {
		for _, piece := range pieces {
			last := len(piece) - 1
			*merges = append(*merges, prefix+piece[:last]+" "+piece[last:])
			v.add(gguf.TokenNormal, prefix+piece)
		}
	}
	merge(&bare, "", syllables)
	merge(&bare, "", words)
	merge(&spaced, space, extend([]string{""}, consonants))
	merge(&spaced, space, syllables)
	firstWord = len(v.tokens)
	merge(&spaced, space, words)
	if m.Answer != nil {
		for _, text := range slices.Concat([]string{"\n"}, m.Answer, []string{"<|im_end|>"}) {
			script = append(script, v.piece(text))
		}
	}

	m.keys["tokenizer.ggml.merges"] = append(spaced, bare...)
	m.keys["tokenizer.ggml.tokens"] = v.tokens
	m.keys["tokenizer.ggml.token_type"] = v.types
	return len(v.tokens), firstWord, script
}

// wordPieceVocabulary stores the words and every printable ASCII character.
// Anything else is [UNK].
func (m *model) wordPieceVocabulary() (size int) {
	var v vocabulary
	maps.Copy(m.keys, gguf.Metadata{
		"tokenizer.ggml.model":              "bert",
		"tokenizer.ggml.token_type_count":   uint32(2),
		"tokenizer.ggml.padding_token_id":   v.add(gguf.TokenControl, "[PAD]"),
		"tokenizer.ggml.unknown_token_id":   v.add(gguf.TokenControl, "[UNK]"),
		"tokenizer.ggml.mask_token_id":      v.add(gguf.TokenControl, "[MASK]"),
		"tokenizer.ggml.bos_token_id":       v.add(gguf.TokenControl, "[CLS]"),
		"tokenizer.ggml.seperator_token_id": v.add(gguf.TokenControl, "[SEP]"), // the format's spelling
	})
	const wordStart = "▁"
	for c := '!'; c <= '~'; c++ {
		v.add(gguf.TokenNormal, string(c))
		v.add(gguf.TokenNormal, wordStart+string(c))
	}
	for _, word := range words {
		v.add(gguf.TokenNormal, wordStart+word)
	}
	m.keys["tokenizer.ggml.tokens"] = v.tokens
	m.keys["tokenizer.ggml.token_type"] = v.types
	return len(v.tokens)
}
