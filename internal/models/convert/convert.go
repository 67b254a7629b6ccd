// Package convert turns a Hugging Face folder of safetensors into one GGUF
// file. Weights are streamed, so memory does not grow with their size.
package convert

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/evenpace/evenpace/internal/models/gguf"
)

// Version goes up whenever the same files come to convert to other bytes, so
// that a pull knows an earlier conversion from a current one.
const Version = 2

// Options adjusts a conversion.
type Options struct {
	// Quant is "Q8_0", "F16" or "F32", in any case. Empty means Q8_0 for a chat
	// model, and F16 for an embedding model.
	Quant string
	// Progress, if set, is told how many bytes of the weights have been read.
	Progress func(done, total int64)
}

var quants = map[string]gguf.Type{"Q8_0": gguf.Q8, "F16": gguf.F16, "F32": gguf.F32}

// CheckQuant says whether quant is valid as Options.Quant.
func CheckQuant(quant string) error {
	if _, ok := quants[strings.ToUpper(quant)]; !ok && quant != "" {
		return fmt.Errorf("safetensors can be converted to Q8_0, F16 or F32, not %s; for another quantization, %s", quant, useGGUF)
	}
	return nil
}

// Check says from config.json alone whether a model can be converted, so that
// one that cannot is refused before its weights are downloaded.
func Check(configJSON []byte) error {
	_, err := parseConfig(configJSON)
	return err
}

// CheckTokenizer does the same from tokenizer.json.
func CheckTokenizer(tokenizerJSON []byte) error {
	_, err := parseTokenizer(tokenizerJSON)
	return err
}

var wanted = regexp.MustCompile(`^(` +
	`(config|generation_config|tokenizer|tokenizer_config|special_tokens_map|modules|sentence_bert_config|model\.safetensors\.index)\.json|` +
	`chat_template\.(jinja|json)|` +
	`\d+_Pooling/config\.json|` +
	`(model|[\w.-]+-\d+-of-\d+)\.safetensors)$`)

// Wanted reports whether Folder reads the repository's file at this
// slash-separated path.
func Wanted(path string) bool { return wanted.MatchString(path) }

// Folder converts the model in dir and writes it to w. Every check but that of
// the weights' values is made before the first byte is written. The same files
// and Quant give the same bytes.
func Folder(ctx context.Context, dir string, w io.Writer, options Options) error {
	if err := CheckQuant(options.Quant); err != nil {
		return err
	}
	c, err := loadConfig(dir)
	if err != nil {
		return err
	}
	weights, err := openWeights(dir)
	if err != nil {
		return err
	}
	defer weights.close()

	p := &plan{config: c, weights: weights, keys: gguf.Metadata{}, quant: gguf.Q8}
	if c.pooling != 0 {
		p.quant = gguf.F16
	}
	if options.Quant != "" {
		p.quant = quants[strings.ToUpper(options.Quant)]
	}
	if err := p.build(); err != nil {
		return err
	}
	if err := addTokenizer(p.keys, dir, c); err != nil {
		return err
	}
	if c.pooling == 0 {
		if err := addSampling(p.keys, dir); err != nil {
			return err
		}
	}
	var done int64
	p.onRead = func(n int) error {
		done += int64(n)
		if options.Progress != nil {
			options.Progress(done, p.totalBytes)
		}
		return ctx.Err()
	}
	return gguf.Write(w, p.keys, p.tensors)
}

const useGGUF = "use a GGUF build of the model (its repository's name usually ends in -GGUF)"

// unsupported is the error for a sound model that this package cannot convert.
func unsupported(format string, args ...any) error {
	return fmt.Errorf("cannot convert %s; %s, or make one with llama.cpp's convert_hf_to_gguf.py",
		fmt.Sprintf(format, args...), useGGUF)
}

// readRequired reads a file that every model has.
func readRequired(dir, name string) ([]byte, error) {
	data, err := os.ReadFile(filepath.Join(dir, name))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("the model has no %s; save it with transformers' save_pretrained, or %s", name, useGGUF)
	}
	return data, err
}

// readOptional decodes a JSON file into value, if there is such a file.
func readOptional(dir, name string, value any) error {
	data, err := os.ReadFile(filepath.Join(dir, name))
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	return decode(name, data, value)
}

func decode(name string, data []byte, value any) error {
	err := json.Unmarshal(toUTF8(data), value)
	if wrong, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
		return fmt.Errorf("%s: %s cannot be a JSON %s", name, cmp.Or(wrong.Field, "the file"), wrong.Value)
	} else if err != nil {
		return fmt.Errorf("%s is not valid JSON: %w", name, err)
	}
	return nil
}

// toUTF8 follows the byte order mark that Windows editors and PowerShell write.
func toUTF8(data []byte) []byte {
	text, _, _ := transform.Bytes(unicode.BOMOverride(transform.Nop), data) // it replaces what it cannot decode
	return text
}
