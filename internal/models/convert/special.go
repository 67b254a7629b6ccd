package convert

import (
	"cmp"
	"encoding/json"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"github.com/evenpace/evenpace/internal/models/gguf"
)

// tokenizerConfig is tokenizer_config.json, and the older files that overlap it.
type tokenizerConfig struct {
	BOS       tokenName `json:"bos_token"`
	EOS       tokenName `json:"eos_token"`
	Unknown   tokenName `json:"unk_token"`
	Padding   tokenName `json:"pad_token"`
	CLS       tokenName `json:"cls_token"`
	Separator tokenName `json:"sep_token"`
	Mask      tokenName `json:"mask_token"`
	AddBOS    bool      `json:"add_bos_token"`
	Templates templates `json:"chat_template"`
}

// addSpecialTokens stores which tokens start and end a text, and the chat template.
func addSpecialTokens(keys gguf.Metadata, dir string, c *config, t *tokenizer, v *vocabulary) error {
	settings, err := loadTokenizerConfig(dir)
	if err != nil {
		return err
	}
	for name, template := range settings.Templates {
		if name == "default" {
			keys["tokenizer.chat_template"] = template
		} else {
			keys["tokenizer.chat_template."+name] = template
		}
	}
	set := func(role string, ids ...int) {
		if i := slices.IndexFunc(ids, v.has); i >= 0 {
			keys["tokenizer.ggml."+role+"_token_id"] = uint32(ids[i])
		}
	}
	set("unknown", v.id(settings.Unknown), v.id(tokenName(t.Model.Unknown)))
	set("padding", v.id(settings.Padding))
	if t.kind == wordPiece {
		set("bos", v.id(cmp.Or(settings.CLS, "[CLS]")))
		set("eos", v.id(cmp.Or(settings.Separator, "[SEP]")))
		set("seperator", v.id(cmp.Or(settings.Separator, "[SEP]"))) //nolint:misspell // the format's spelling
		set("mask", v.id(cmp.Or(settings.Mask, "[MASK]")))
		return nil
	}

	before, after := t.frame()
	keys["tokenizer.ggml.add_bos_token"] = before != "" || settings.AddBOS
	keys["tokenizer.ggml.add_eos_token"] = after != ""
	set("bos", append([]int{v.id(tokenName(before)), v.id(settings.BOS)}, c.BOS...)...)

	var generation struct {
		EOS tokenIDs `json:"eos_token_id"`
	}
	if err := readOptional(dir, "generation_config.json", &generation); err != nil {
		return err
	}
	// A chat model may end an answer with any of several tokens. The engine has
	// a key for three, and knows most others by their text.
	ends := slices.Concat([]int{v.id(tokenName(after)), v.id(settings.EOS)}, generation.EOS, c.EOS)
	for _, role := range []string{"eos", "eom", "eot"} {
		if i := slices.IndexFunc(ends, v.has); i >= 0 {
			end := ends[i]
			set(role, end)
			ends = slices.DeleteFunc(ends, func(id int) bool { return id == end })
		}
	}
	return nil
}

func (v *vocabulary) has(id int) bool { return id >= 0 && id < len(v.tokens) }

// id returns -1 for a token that the vocabulary lacks.
func (v *vocabulary) id(name tokenName) int {
	if id, ok := v.ids[string(name)]; ok && name != "" {
		return id
	}
	return -1
}

func loadTokenizerConfig(dir string) (tokenizerConfig, error) {
	settings := tokenizerConfig{Templates: templates{}}
	for _, name := range []string{"special_tokens_map.json", "chat_template.json", "tokenizer_config.json"} {
		if err := readOptional(dir, name, &settings); err != nil {
			return settings, err
		}
	}
	template, err := os.ReadFile(filepath.Join(dir, "chat_template.jinja"))
	if err == nil {
		settings.Templates["default"] = string(toUTF8(template))
	} else if !errors.Is(err, fs.ErrNotExist) {
		return settings, err
	}
	return settings, nil
}

// tokenName is stored as a string, or as an object with that as its content.
type tokenName string

func (n *tokenName) UnmarshalJSON(data []byte) error {
	if data[0] == '{' {
		return json.Unmarshal(data, &struct{ Content *string }{(*string)(n)})
	}
	return json.Unmarshal(data, (*string)(n))
}

// tokenIDs is stored as a number or a list.
type tokenIDs []int

func (ids *tokenIDs) UnmarshalJSON(data []byte) error {
	if data[0] != '[' && string(data) != "null" {
		data = slices.Concat([]byte("["), data, []byte("]"))
	}
	return json.Unmarshal(data, (*[]int)(ids))
}

// templates is stored as the default template alone, or a list of named ones.
// Decoding adds to the map, which must exist.
type templates map[string]string

func (t *templates) UnmarshalJSON(data []byte) error {
	if data[0] == '"' {
		data = slices.Concat([]byte(`[{"name":"default","template":`), data, []byte("}]"))
	}
	var list []struct{ Name, Template string }
	err := json.Unmarshal(data, &list)
	for _, named := range list {
		(*t)[named.Name] = named.Template
	}
	return err
}
