package catalog

import (
	"encoding/json"
	"math"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/evenpace/evenpace/internal/infer"
	"github.com/evenpace/evenpace/internal/models/gguf"
	"github.com/evenpace/evenpace/internal/testkit/testmodel"
)

func TestHeadersOfLoadableModels(t *testing.T) {
	c := must(Open(t.TempDir(), ""))
	const layerKV = 1 * (64 + 64) * 2 // one KV head, in F16
	chat := []Capability{Completion, Tools, Thinking}
	for _, test := range []struct {
		kind      testmodel.Kind
		attention Attention
		kv, state int64
		can       []Capability
	}{
		{testmodel.Llama, FullAttention, 2 * layerKV, 0, chat},
		{testmodel.Gemma3, SlidingWindow, layerKV, 5 * layerKV * 512, chat},
		{testmodel.Qwen35, Recurrent, layerKV, 3 * (3*512 + 256*128) * 4, chat},
		{kind: testmodel.Bert, can: []Capability{Embedding}},
		{kind: testmodel.Reranker, can: []Capability{Rerank}},
	} {
		m := must(createFrom(c, "m", must(os.ReadFile(testmodel.Path(t, test.kind)))))
		h := m.Header
		if h.Attention != test.attention || test.kv > 0 && h.KVBytesPerToken != test.kv || h.StateBytes != test.state ||
			h.Embedding != 128 || min(h.Layers, h.Vocabulary, h.TrainedContext, int(h.Parameters)) <= 0 || m.NeedsOllamaEngine != "" {
			h.ChatTemplate = ""
			t.Errorf("%s: %+v, %q", test.kind, h, m.NeedsOllamaEngine)
		}
		if got := slices.DeleteFunc(slices.Clone(m.Capabilities), func(c Capability) bool { return c == Insert }); !slices.Equal(got, test.can) {
			t.Errorf("%s: capabilities %v, want %v", test.kind, got, test.can)
		}
	}
}

// headerOf builds a header. Keys that start with a dot are the architecture's.
func headerOf(architecture string, keys gguf.Metadata, tensors ...string) []byte {
	all := gguf.Metadata{"general.architecture": architecture}
	for key, value := range keys {
		if key[0] == '.' {
			key = architecture + key
		}
		if number, ok := value.(int); ok {
			value = uint32(number)
		}
		all[key] = value
	}
	return tinyGGUF(all, tensors...)
}

func TestMemoryOfOtherLayouts(t *testing.T) {
	c := must(Open(t.TempDir(), ""))
	for architecture, test := range map[string]struct {
		keys      gguf.Metadata
		attention Attention
		kv, state int64
	}{
		"llama": {gguf.Metadata{".attention.head_count_kv": 2, ".attention.sliding_window": 4096}, FullAttention, 4 * 2 * 128 * 2, 0},
		"novel": {gguf.Metadata{".attention.head_count_kv": 2, ".attention.sliding_window": 4096}, SlidingWindow, 2 * 2 * 128 * 2, 2 * 2 * 128 * 2 * 4096},
		"deepseek2": {gguf.Metadata{
			".attention.head_count_kv": 1, ".attention.key_length": 576, ".attention.value_length": 512, ".attention.key_length_mla": 192,
		}, FullAttention, 4 * 576 * 2, 0},
		"gemma4": {gguf.Metadata{".attention.head_count_kv": 1, ".attention.shared_kv_layers": 1, ".attention.sliding_window": 512}, SlidingWindow, 128 * 2, 2 * 128 * 2 * 512},
		"mamba":  {gguf.Metadata{".ssm.conv_kernel": 4, ".ssm.inner_size": 100, ".ssm.state_size": 16}, Recurrent, 0, 4 * (300 + 1600) * 4},
		"lfm2":   {gguf.Metadata{".attention.head_count_kv": []int32{0, 0, 2, 0}, ".shortconv.l_cache": 3}, Recurrent, 2 * 128 * 2, 3 * 256 * 2 * 4},
	} {
		test.keys[".block_count"] = 4
		test.keys[".embedding_length"] = 256
		test.keys[".attention.head_count"] = 4
		h := must(createFrom(c, "m", headerOf(architecture, test.keys))).Header
		if h.Attention != test.attention || h.KVBytesPerToken != test.kv || h.StateBytes != test.state {
			t.Errorf("%s: got %+v, want %+v", architecture, h, test)
		}
	}
}

func TestTheFilesSamplingLiesBeneathTheModelfiles(t *testing.T) {
	c := must(Open(t.TempDir(), ""))
	m := must(c.Create("m", Spec{
		Parameters: map[string]json.RawMessage{"top_k": []byte("7")},
		Files: map[string]string{"m.gguf": put(c, headerOf("llama", gguf.Metadata{
			"general.sampling.temp": float32(0.6), "general.sampling.top_k": int32(20), "general.sampling.min_p": float32(0),
			"general.sampling.penalty_repeat": float32(1.05), "general.sampling.penalty_last_n": int32(-1),
			"general.sampling.top_p": float32(math.NaN()), "general.sampling.typ_p": "high",
		}))},
	}))
	want := infer.Options{Temperature: new(0.6), TopK: new(7), MinP: new(0.0), RepeatPenalty: new(1.05), RepeatLastN: new(-1)}
	if diff := cmp.Diff(want, m.Options); diff != "" {
		t.Error(diff)
	}
}

func TestTheTokenizerIsNamed(t *testing.T) {
	c := must(Open(t.TempDir(), ""))
	for _, lowercase := range []bool{true, false} {
		h := must(createFrom(c, "m", headerOf("bert", gguf.Metadata{
			"tokenizer.ggml.model": "bert", "tokenizer.ggml.pre": "default", "tokenizer.ggml.normalizer.lowercase": lowercase,
		}))).Header
		if h.Tokenizer != "bert" || h.PreTokenizer != "default" || h.Cased == lowercase {
			t.Errorf("with lowercase %v: %+v", lowercase, h)
		}
	}
}

func TestFilesThatNeedOllamasEngine(t *testing.T) {
	c := must(Open(t.TempDir(), ""))
	const epsilon = ".attention.layer_norm_rms_epsilon"
	for _, test := range []struct {
		file []byte
		want string
	}{
		{headerOf("gptoss", nil), "hf.co/ggml-org/gpt-oss-20b-GGUF"},
		{headerOf("gpt-oss", nil), ""},
		{headerOf("mistral3", nil, "v.blk.0.attn_q.weight"), "vision"},
		{headerOf("gemma3", gguf.Metadata{epsilon: float32(1e-6)}), ""},
		{headerOf("gemma3", gguf.Metadata{epsilon: float32(1e-6), ".rope.local.freq_base": float32(1e4)}), "layout for gemma3"},
		{headerOf("gemma3n", gguf.Metadata{"tokenizer.ggml.tokens": []string{"a", "b", "spare"}}), "layout for gemma3n"},
		{headerOf("qwen3next", nil, "blk.0.ssm_dt"), "layout for qwen3next"},
		{headerOf("qwen3next", nil, "blk.0.ssm_dt.bias"), ""},
		{headerOf("lfm2", nil, "output_norm.weight"), "layout for lfm2"},
	} {
		m := must(createFrom(c, "m", test.file))
		if got := m.NeedsOllamaEngine; (got == "") != (test.want == "") || !strings.Contains(got, test.want) {
			t.Errorf("%s: got %q, want %q", m.Header.Architecture, got, test.want)
		}
		if (m.Projector == m.Weights) != (test.want == "vision") {
			t.Errorf("%s: projector %q", m.Header.Architecture, m.Projector)
		}
	}
	old := must(c.Create("llava", Spec{Files: map[string]string{"a": put(c, llama("")), "b": put(c, headerOf("clip", nil))}}))
	if !strings.Contains(old.NeedsOllamaEngine, "projector") {
		t.Errorf("old projector: %q", old.NeedsOllamaEngine)
	}
	llama3 := must(createFrom(c, "m", headerOf("llama", gguf.Metadata{
		".vocab_size": 128256, "tokenizer.ggml.eos_token_id": 128001, "tokenizer.chat_template": "<|eot_id|>",
	})))
	if want := []string{"tokenizer.ggml.pre=str:llama-bpe", "tokenizer.ggml.eos_token_id=int:128009"}; !slices.Equal(llama3.MetadataOverrides, want) {
		t.Errorf("overrides: %q", llama3.MetadataOverrides)
	}
}

func TestMetadata(t *testing.T) {
	c := must(Open(t.TempDir(), ""))
	m := must(createFrom(c, "m", headerOf("llama", gguf.Metadata{
		".context_length": 99, ".odd": float32(math.Inf(1)), "tokenizer.ggml.tokens": []string{"a", "b"},
	})))
	for verbose, tokens := range map[bool]string{false: "null", true: `["a","b"]`} {
		want := `{"model_info":{"general.architecture":"llama","general.parameter_count":8,"llama.context_length":99,"llama.odd":null,` +
			`"tokenizer.ggml.tokens":` + tokens + `},"tensors":[{"name":"token_embd.weight","type":"F32","shape":[4,2]}]}`
		if got := string(must(json.Marshal(must(c.Metadata(m, verbose))))); got != want {
			t.Errorf("got  %s\nwant %s", got, want)
		}
	}
}

func FuzzReadWeights(f *testing.F) {
	sound := headerOf("qwen35", gguf.Metadata{
		".block_count": 4, ".attention.head_count": []int32{2, 2}, ".ssm.state_size": 8, "tokenizer.ggml.tokens": []string{"a", "b"},
	})
	f.Add(sound)
	f.Add(headerOf("llama", gguf.Metadata{".context_length": "many", ".pooling_type": true}))
	f.Add(headerOf("llama", gguf.Metadata{".attention.head_count": []int32{}}))
	// Every count and length in turn is made enormous.
	for i := 4; i+8 <= len(sound); i += 3 {
		f.Add(slices.Concat(sound[:i], []byte("\xff\xff\xff\x7f"), sound[i+4:]))
	}
	path := filepath.Join(f.TempDir(), "model")
	f.Fuzz(func(t *testing.T, data []byte) {
		check(os.WriteFile(path, data, 0o644))
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		w, err := readWeights(path)
		if err == nil {
			meta, _ := new(Catalog).Metadata(Model{Weights: path}, true)
			must(json.Marshal(meta))
		}
		runtime.ReadMemStats(&after)
		if used := after.TotalAlloc - before.TotalAlloc; used > 16<<20+1000*uint64(len(data)) {
			t.Errorf("allocated %d bytes for a file of %d", used, len(data))
		}
		if h := w.header; min(h.KVBytesPerToken, h.StateBytes, h.Parameters, int64(min(h.Layers, h.TrainedContext, h.Embedding, h.Vocabulary))) < 0 {
			t.Errorf("accepted %+v", h)
		}
	})
}
