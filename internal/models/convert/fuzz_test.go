package convert

import (
	"bytes"
	"os"
	"testing"

	"github.com/evenpace/evenpace/internal/models/gguf"
)

func FuzzSafetensors(f *testing.F) {
	f.Add([]byte(`{"__metadata__":{"format":"pt"},"a":{"dtype":"BF16","shape":[2,3],"data_offsets":[4,16]}}`), uint8(16))
	f.Add([]byte(`{"a":{"dtype":"F32","shape":[4611686018427387904,4],"data_offsets":[0,0]}}`), uint8(0))
	f.Fuzz(func(t *testing.T, header []byte, dataLen uint8) {
		for _, file := range [][]byte{header, append(withLength(header), make([]byte, dataLen)...)} {
			tensors, _ := parseSafetensors(bytes.NewReader(file), int64(len(file)))
			for name, tensor := range tensors {
				raw := file[tensor.Offsets[0]:tensor.Offsets[1]:len(file)]
				if floatSizes[tensor.Type] != 0 && int64(len(widen(nil, raw, tensor.Type))) != (gguf.Tensor{Shape: tensor.Shape}).Len() {
					t.Errorf("%s: %d bytes were accepted for shape %v", name, len(raw), tensor.Shape)
				}
			}
		}
	})
}

func FuzzTokenizer(f *testing.F) {
	f.Add([]byte(`{"pre_tokenizer":{"type":"ByteLevel"},"added_tokens":[{"id":3,"content":"<s>","special":true}],
		"post_processor":{"type":"TemplateProcessing","single":[{"SpecialToken":{"id":"<s>"}},{"Sequence":{}}]},
		"model":{"type":"BPE","vocab":{"a":0,"b":1,"ab":2},"merges":[["a","b"]]}}`))
	f.Add([]byte(`{"pre_tokenizer":{"type":"Metaspace"},"model":{"byte_fallback":true,"vocab":{"<0x00>":0,"▁a":1},"merges":["▁ a"]}}`))
	f.Add([]byte(`{"normalizer":{"type":"BertNormalizer","lowercase":true},"pre_tokenizer":{"type":"BertPreTokenizer"},
		"model":{"type":"WordPiece","continuing_subword_prefix":"##","vocab":{"a":0,"##a":1}}}`))
	f.Fuzz(func(t *testing.T, data []byte) {
		const size = 8
		parsed, err := parseTokenizer(data)
		if err != nil {
			return
		}
		parsed.frame()
		v, err := parsed.store(gguf.Metadata{}, size)
		if err != nil {
			return
		}
		distinct := map[string]bool{}
		for _, token := range v.tokens {
			distinct[token] = true
		}
		if len(distinct) != size {
			t.Errorf("the engine needs %d distinct tokens, and would get %q", size, v.tokens)
		}
	})
}

func FuzzConfig(f *testing.F) {
	f.Add(must(os.ReadFile("testdata/llama3/config.json")))
	f.Add(must(os.ReadFile("testdata/qwen2/config.json")))
	f.Fuzz(func(t *testing.T, data []byte) {
		c, err := parseConfig(data)
		if err != nil {
			return
		}
		empty := &plan{config: c, weights: &weights{}, keys: gguf.Metadata{}}
		if empty.build() == nil {
			t.Error("a model without weights was accepted")
		}
	})
}
