package convert

import (
	"bytes"
	"context"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"

	parser "github.com/gpustack/gguf-parser-go"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// wantedFiles copies what a download of a model in testdata would fetch.
func wantedFiles(t testing.TB, model string) string {
	t.Helper()
	dir := t.TempDir()
	source := os.DirFS(filepath.Join("testdata", model))
	err := errors.Join(os.CopyFS(dir, source), fs.WalkDir(source, ".", func(path string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() || Wanted(path) {
			return err
		}
		return os.Remove(filepath.Join(dir, path))
	}))
	if err != nil {
		t.Fatal(err)
	}
	return dir
}

// A change alters a model's folder.
type change func(dir string) error

func rewrite(name string, edit func([]byte) []byte) change {
	return func(dir string) error {
		old, _ := os.ReadFile(filepath.Join(dir, name))
		return os.WriteFile(filepath.Join(dir, name), edit(old), 0o600)
	}
}

func put(name, content string) change {
	return rewrite(name, func([]byte) []byte { return []byte(content) })
}

func replace(name, old, with string) change {
	return rewrite(name, func(b []byte) []byte { return bytes.ReplaceAll(b, []byte(old), []byte(with)) })
}

// set lays the keys of a JSON object over those of a file.
func set(name, object string) change {
	return rewrite(name, func(old []byte) []byte {
		var keys map[string]json.RawMessage
		if err := errors.Join(json.Unmarshal(old, &keys), json.Unmarshal([]byte(object), &keys)); err != nil {
			panic(err)
		}
		return must(json.Marshal(keys))
	})
}

func remove(name string) change {
	return func(dir string) error { return os.Remove(filepath.Join(dir, name)) }
}

func changed(t testing.TB, model string, changes ...change) string {
	t.Helper()
	dir := wantedFiles(t, model)
	for _, change := range changes {
		if err := change(dir); err != nil {
			t.Fatal(err)
		}
	}
	return dir
}

func wantError(t *testing.T, err error, want string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), want) {
		t.Errorf("want an error with %q, got %v", want, err)
	}
}

func TestCheckRefusesFromConfigAlone(t *testing.T) {
	for keys, want := range map[string]string{
		`{"model_type":"gemma3","hidden_size":[1]}`:                                 "a gemma3 model: only the Llama, SmolLM3, Qwen2, Qwen3 and BERT families are converted; use a GGUF build",
		`{"model_type":null}`:                                                       "no model_type",
		`{"quantization_config":{"quant_method":"awq"}}`:                            "already quantized (awq)",
		`{"architectures":["Qwen3ForTokenClassification"]}`:                         "cannot serve a Qwen3ForTokenClassification",
		`{"model_type":"bert","architectures":["BertForSequenceClassification"]}`:   "cross-encoder",
		`{"hidden_act":"relu"}`:                                                     "relu activation",
		`{"use_sliding_window":true}`:                                               "sliding window",
		`{"attention_bias":true}`:                                                   "attention biases",
		`{"num_attention_heads":0}`:                                                 "num_attention_heads is missing",
		`{"num_key_value_heads":3}`:                                                 "cannot share 3",
		`{"head_dim":7}`:                                                            "even",
		`{"hidden_size":"32"}`:                                                      "hidden_size cannot be a JSON string",
		`{"rope_scaling":{"type":"longrope"}}`:                                      "longrope",
		`{"rope_scaling":{"type":"linear"}}`:                                        "factor",
		`{"rope_scaling":{"rope_type":"yarn","factor":4.0,"attention_factor":1.0}}`: "yarn parameters",
	} {
		dir := changed(t, "qwen3", set("config.json", keys))
		wantError(t, Check(must(os.ReadFile(filepath.Join(dir, "config.json")))), want)
	}
	wantError(t, Check([]byte("<html>")), "config.json is not valid JSON")
	wantError(t, CheckQuant("Q4_K_M"), "use a GGUF build")
}

func TestCheckTokenizer(t *testing.T) {
	const bpe = `"model":{"type":"BPE","vocab":{"a":0},"merges":["a a"]}`
	for tokenizer, want := range map[string]string{
		`{"model":{"type":"Unigram","vocab":[["a",0.0]]}}`:                "a Unigram tokenizer",
		`{"pre_tokenizer":{"type":"Whitespace"},` + bpe + `}`:             "splits words",
		`{"normalizer":{"type":"Lowercase"},` + bpe + `}`:                 "Lowercase normalizer",
		`{"model":{"type":"BPE","vocab":{"a":0},"merges":[["a b","c"]]}}`: "pairs",
		`{}`: "no vocabulary",
		`{"normalizer":{"type":"BertNormalizer","lowercase":false},"pre_tokenizer":{"type":"BertPreTokenizer"},
		  "model":{"vocab":{"a":0},"continuing_subword_prefix":"##"}}`: "uncased",
	} {
		wantError(t, CheckTokenizer([]byte(tokenizer)), want)
	}
}

func TestBadFoldersAreRefusedBeforeAnyOutput(t *testing.T) {
	const weights = "model.safetensors"
	for _, test := range []struct {
		model  string
		change change
		want   string
	}{
		{"qwen3", remove("config.json"), "no config.json"},
		{"qwen3", remove("tokenizer.json"), "no tokenizer.json"},
		{"qwen3", remove(weights), "neither model.safetensors"},
		{"qwen3", put(weights, ""), "cut short"},
		{"qwen3", rewrite(weights, func(b []byte) []byte { return b[:len(b)-1] }), "cut short"},
		{"qwen3", put(weights, "version https://git-lfs.github.com/spec/v1\n"), "git lfs pull"},
		{"qwen3", put(weights, "<!DOCTYPE html>"), "not a safetensors file"},
		{"qwen3", replace(weights, `"BF16"`, `"I16" `), "I16 weights"},
		{"qwen3", replace(weights, `"BF16"`, `"F32" `), "cannot hold shape"},
		{"qwen3", set("config.json", `{"num_hidden_layers":1000000000}`), "no layers.2.input_layernorm.weight"},
		{"qwen3", set("config.json", `{"num_hidden_layers":1}`), "the tensor layers.1."},
		{"qwen3", set("config.json", `{"vocab_size":1000000000}`), "has shape [496 32]"},
		{"qwen3", set("tokenizer.json", `{"added_tokens":[{"id":496,"content":"<x>"}]}`), "the model has 496 tokens"},
		{"qwen3", set("tokenizer.json", `{"added_tokens":[{"id":495,"content":"a"}]}`), `"a" twice`},
		{"qwen3", put("tokenizer_config.json", "{"), "tokenizer_config.json is not valid JSON"},
		{"llama3", remove("model-00002-of-00003.safetensors"), "model-00002-of-00003.safetensors is missing"},
		{"llama3", replace("model.safetensors.index.json", `"model-00002`, `"../model-00002`), "outside the model's folder"},
		{"qwen3-embedding", replace("modules.json", "models.Transformer", "models.Dense"), "a Dense module"},
		{"qwen3-embedding", set("1_Pooling/config.json", `{"pooling_mode_max_tokens":true}`), "pooling modes"},
	} {
		var out bytes.Buffer
		wantError(t, Folder(t.Context(), changed(t, test.model, test.change), &out, Options{}), test.want)
		if out.Len() > 0 {
			t.Errorf("%d bytes were written before %q", out.Len(), test.want)
		}
	}
}

func TestWeightsOutOfRange(t *testing.T) {
	for value, want := range map[string]string{"\xc0\x7f": "a weight is NaN", "\x00\x48": "too large"} {
		dir := changed(t, "qwen3", rewrite("model.safetensors", func(b []byte) []byte {
			copy(b[8+binary.LittleEndian.Uint64(b):], value)
			return b
		}))
		wantError(t, Folder(t.Context(), dir, io.Discard, Options{Quant: "F16"}), want)
	}
}

// The models in testdata were saved by version 5 of transformers; most on the hub were not.
func TestOlderSpellingsGiveTheSameFile(t *testing.T) {
	template := must(json.Marshal(string(must(os.ReadFile("testdata/qwen2/chat_template.jinja")))))
	for name, test := range map[string]struct {
		model   string
		changes []change
	}{
		"rope_scaling": {"qwen2", []change{set("config.json",
			`{"rope_parameters":null,"rope_theta":50000,"rope_scaling":{"type":"yarn","factor":4,"original_max_position_embeddings":256}}`)}},
		"template in the config": {"qwen2", []change{remove("chat_template.jinja"),
			set("tokenizer_config.json", fmt.Sprintf(`{"chat_template":%s}`, template))}},
		"named templates": {"qwen2", []change{remove("chat_template.jinja"),
			set("tokenizer_config.json", fmt.Sprintf(`{"chat_template":[{"name":"default","template":%s}]}`, template))}},
		"token as an object": {"qwen2", []change{set("tokenizer_config.json", `{"eos_token":{"content":"<|im_end|>"}}`)}},
		"byte order mark":    {"qwen2", []change{rewrite("config.json", func(b []byte) []byte { return append([]byte("\ufeff"), b...) })}},
		"space as a normalizer": {"llama2", []change{set("tokenizer.json",
			`{"pre_tokenizer":null,"normalizer":{"type":"Sequence","normalizers":[{"type":"Prepend"},{"type":"Replace","pattern":{"String":" "}}]}}`)}},
	} {
		want := must(os.ReadFile(convertToFile(t, wantedFiles(t, test.model), "")))
		if got := must(os.ReadFile(convertToFile(t, changed(t, test.model, test.changes...), ""))); !bytes.Equal(got, want) {
			t.Errorf("%s: the output differs", name)
		}
	}
}

func TestEveryEndOfAnswerIsKept(t *testing.T) {
	dir := changed(t, "llama2", set("generation_config.json", `{"eos_token_id":[300,2,-1,301]}`))
	keys := must(parser.ParseGGUFFile(convertToFile(t, dir, ""))).Header.MetadataKV
	for role, want := range map[string]uint32{"eos": 2, "eom": 300, "eot": 301} {
		if key, ok := keys.Get("tokenizer.ggml." + role + "_token_id"); !ok || key.ValueUint32() != want {
			t.Errorf("%s is %v, want %d", role, key.Value, want)
		}
	}
}

func TestDefaultQuantization(t *testing.T) {
	for model, want := range map[string]parser.GGMLType{"qwen3": parser.GGMLTypeQ8_0, "qwen3-embedding": parser.GGMLTypeF16} {
		tensor, _ := must(parser.ParseGGUFFile(convertToFile(t, wantedFiles(t, model), ""))).TensorInfos.Get("blk.0.ffn_up.weight")
		if tensor.Type != want {
			t.Errorf("%s is stored as %v, want %v", model, tensor.Type, want)
		}
	}
}

func TestWantedSkipsOtherFormats(t *testing.T) {
	for _, path := range []string{"pytorch_model.bin", "consolidated.safetensors", "onnx/model.safetensors", "onnx/config.json", "model.fp16.safetensors"} {
		if Wanted(path) {
			t.Errorf("%s is wanted", path)
		}
	}
}

func TestProgressAndCancel(t *testing.T) {
	dir := wantedFiles(t, "llama3")
	var done, total int64
	err := Folder(t.Context(), dir, io.Discard, Options{Progress: func(d, t int64) {
		done = d
		total = t
	}})
	if err != nil || done != total || done == 0 {
		t.Errorf("ended at %d of %d: %v", done, total, err)
	}
	ctx, cancel := context.WithCancel(t.Context())
	err = Folder(ctx, dir, io.Discard, Options{Progress: func(d, _ int64) { done = d; cancel() }})
	if !errors.Is(err, context.Canceled) || done == total {
		t.Errorf("cancelled at once, but read %d of %d: %v", done, total, err)
	}
}

// widened returns qwen3 with feed-forward layers of any size, all zeros in a sparse file.
func widened(t testing.TB, feedForward int) string {
	dir := changed(t, "qwen3", set("config.json", fmt.Sprintf(`{"intermediate_size":%d}`, feedForward)))
	path := filepath.Join(dir, "model.safetensors")
	old := must(os.ReadFile(path))
	tensors := must(parseSafetensors(bytes.NewReader(old), int64(len(old))))
	var end int64
	for _, name := range slices.Sorted(maps.Keys(tensors)) {
		tensor := tensors[name]
		size := tensor.size()
		if i := slices.Index(tensor.Shape, 48); i >= 0 {
			tensor.Shape[i] = feedForward
			size = size / 48 * int64(feedForward)
		}
		tensor.Offsets = [2]int64{end, end + size}
		end += size
		tensors[name] = tensor
	}
	header := withLength(must(json.Marshal(tensors)))
	if err := errors.Join(os.WriteFile(path, header, 0o600), os.Truncate(path, int64(len(header))+end)); err != nil {
		t.Fatal(err)
	}
	return dir
}

func withLength(header []byte) []byte {
	return append(binary.LittleEndian.AppendUint64(nil, uint64(len(header))), header...)
}

func TestMemoryDoesNotGrowWithTheWeights(t *testing.T) {
	dir := widened(t, 1<<17) // 50 MB, in tensors of 8 MB
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	err := Folder(t.Context(), dir, io.Discard, Options{})
	runtime.ReadMemStats(&after)
	if allocated := after.TotalAlloc - before.TotalAlloc; err != nil || allocated > 4<<20 {
		t.Errorf("allocated %d bytes: %v", allocated, err)
	}
}

// BenchmarkFolder converts 50 MB of BF16 weights to Q8_0, and discards the result.
func BenchmarkFolder(b *testing.B) {
	dir := widened(b, 1<<17)
	b.SetBytes(must(os.Stat(filepath.Join(dir, "model.safetensors"))).Size())
	for b.Loop() {
		if err := Folder(b.Context(), dir, io.Discard, Options{}); err != nil {
			b.Fatal(err)
		}
	}
}
