package convert

import (
	"cmp"
	"errors"
	"fmt"
	"path/filepath"
	"strings"

	"github.com/evenpace/evenpace/internal/models/gguf"
)

// loadModules reads how sentence-transformers turns a text into one
// vector. That makes an embedding model of any family.
func (c *config) loadModules(dir string) error {
	var modules []struct{ Path, Type string }
	if err := readOptional(dir, "modules.json", &modules); err != nil {
		return err
	}
	for _, module := range modules {
		switch kind := module.Type[strings.LastIndex(module.Type, ".")+1:]; kind {
		case "Normalize":
		case "Transformer":
			if err := c.loadInputLimit(dir); err != nil {
				return err
			}
		case "Pooling":
			if !filepath.IsLocal(module.Path) {
				return fmt.Errorf("modules.json: the path %q is outside the model's folder", module.Path)
			}
			var err error
			c.pooling, err = readPooling(dir, module.Path+"/config.json")
			if err != nil {
				return err
			}
		default:
			return unsupported("an embedding model with a %s module", kind)
		}
	}
	return nil
}

// loadInputLimit finds where sentence-transformers cuts an input. A model is
// often tuned on far fewer tokens than it has positions for.
func (c *config) loadInputLimit(dir string) error {
	var module struct {
		Limit     int  `json:"max_seq_length"`
		Lowercase bool `json:"do_lower_case"`
	}
	if err := readOptional(dir, "sentence_bert_config.json", &module); err != nil {
		return err
	}
	if module.Lowercase && c.Family != bert { // whose tokenizer does so anyway
		return unsupported("a %s embedding model that lowercases its input", c.Family)
	}
	var tokenizer struct {
		Limit float64 `json:"model_max_length"` // 1e30 stands for none
	}
	if err := readOptional(dir, "tokenizer_config.json", &tokenizer); err != nil {
		return err
	}
	c.inputLimit = cmp.Or(module.Limit, int(min(tokenizer.Limit, 1<<30)))
	if c.inputLimit < 0 {
		return errors.New("max_seq_length in sentence_bert_config.json, or model_max_length in tokenizer_config.json, is negative")
	}
	return nil
}

func readPooling(dir, name string) (uint32, error) {
	data, err := readRequired(dir, name)
	if err != nil {
		return 0, err
	}
	var settings map[string]any
	if err := decode(name, data, &settings); err != nil {
		return 0, err
	}
	var modes []string
	for key, value := range settings {
		if mode, ok := strings.CutPrefix(key, "pooling_mode_"); ok && value == true {
			modes = append(modes, mode)
		} else if key == "pooling_mode" {
			modes = append(modes, fmt.Sprint(value))
		}
	}
	switch strings.Join(modes, " and ") {
	case "mean", "mean_tokens":
		return gguf.PoolingMean, nil
	case "cls", "cls_token":
		return gguf.PoolingCLS, nil
	case "lasttoken":
		return gguf.PoolingLast, nil
	}
	return 0, unsupported("an embedding model with pooling modes %q", modes)
}
