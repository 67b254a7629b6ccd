package convert

import (
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/evenpace/evenpace/internal/models/gguf"
)

// vocabulary is the tokens by id, as the engine wants them.
type vocabulary struct {
	tokens []string
	types  []int32
	ids    map[string]int // by their spelling in tokenizer.json
}

func addTokenizer(keys gguf.Metadata, dir string, c *config) error {
	data, err := readRequired(dir, "tokenizer.json")
	if err != nil {
		return err
	}
	t, err := parseTokenizer(data)
	if err != nil {
		return err
	}
	if (t.kind == wordPiece) != (c.Family == bert) {
		return unsupported("a %s model with another family's tokenizer", c.Family)
	}
	v, err := t.store(keys, c.Vocabulary)
	if err != nil {
		return err
	}
	return addSpecialTokens(keys, dir, c, t, v)
}

// store adds the vocabulary to keys, padded to the size of the embeddings.
func (t *tokenizer) store(keys gguf.Metadata, size int) (*vocabulary, error) {
	v, err := t.vocabulary(size)
	if err != nil {
		return nil, err
	}
	keys["tokenizer.ggml.model"] = t.kind
	keys["tokenizer.ggml.tokens"] = v.tokens
	keys["tokenizer.ggml.token_type"] = v.types
	switch t.kind {
	case byteLevel:
		merges := make([]string, len(t.Model.Merges))
		for i, m := range t.Model.Merges {
			merges[i] = string(m)
		}
		keys["tokenizer.ggml.pre"] = t.splitter
		keys["tokenizer.ggml.merges"] = merges
	case sentencePiece:
		keys["tokenizer.ggml.scores"] = t.scores(size)
		keys["tokenizer.ggml.add_space_prefix"] = t.spacePrefix
	}
	return v, nil
}

var byteToken = regexp.MustCompile(`^<0x[0-9A-F]{2}>$`)

const wordStart = "▁"

func (t *tokenizer) vocabulary(size int) (*vocabulary, error) {
	v := &vocabulary{tokens: make([]string, size), types: make([]int32, size), ids: make(map[string]int, len(t.Model.Vocabulary))}
	put := func(id int, token, spelling string, kind int32) error {
		if id < 0 || id >= size {
			return fmt.Errorf("tokenizer.json gives %q the id %d, but the model has %d tokens; check that both are from the same model", token, id, size)
		}
		v.tokens[id] = spelling
		v.types[id] = kind
		v.ids[token] = id
		return nil
	}
	for token, id := range t.Model.Vocabulary {
		if id >= 0 && id < size && v.types[id] != 0 {
			return nil, fmt.Errorf("tokenizer.json gives the id %d to two tokens", id)
		}
		spelling, kind := t.spell(token)
		if err := put(id, token, spelling, kind); err != nil {
			return nil, err
		}
	}
	for _, added := range t.Added {
		spelling := added.Content
		kind := gguf.TokenUserDefined
		// Qwen does not mark all of its <|control|> tokens as special.
		if added.Special || (strings.HasPrefix(spelling, "<|") && strings.HasSuffix(spelling, "|>")) {
			kind = gguf.TokenControl
		} else if t.kind == sentencePiece {
			spelling = strings.ReplaceAll(spelling, wordStart, " ")
		}
		if err := put(added.ID, added.Content, spelling, kind); err != nil {
			return nil, err
		}
	}
	seen := make(map[string]bool, size)
	for id := range v.tokens {
		if v.types[id] == 0 {
			v.tokens[id] = fmt.Sprintf("[PAD%d]", id)
			v.types[id] = gguf.TokenUnused
		}
		if seen[v.tokens[id]] { // the engine would abort
			return nil, fmt.Errorf("tokenizer.json has the token %q twice", v.tokens[id])
		}
		seen[v.tokens[id]] = true
	}
	return v, nil
}

func (t *tokenizer) spell(token string) (spelling string, kind int32) {
	switch {
	case t.kind == sentencePiece && byteToken.MatchString(token):
		return token, gguf.TokenByte
	case t.kind == wordPiece:
		// WordPiece marks what continues a word; the engine marks what starts one.
		if rest, ok := strings.CutPrefix(token, "##"); ok && rest != "" {
			return rest, gguf.TokenNormal
		}
		return wordStart + token, gguf.TokenNormal
	}
	return token, gguf.TokenNormal
}

// scores turns the order of merges into what the engine's SentencePiece goes
// by: it joins the pair whose result has the highest score.
func (t *tokenizer) scores(size int) []float32 {
	scores := slices.Repeat([]float32{-1e9}, size)
	for rank, m := range slices.Backward(t.Model.Merges) {
		if id, ok := t.Model.Vocabulary[strings.Replace(string(m), " ", "", 1)]; ok {
			scores[id] = -float32(rank)
		}
	}
	return scores
}
