package catalog

import (
	"bytes"
	"fmt"
	"slices"
	"strings"

	parser "github.com/gpustack/gguf-parser-go"
)

// ollamaArchitectures are names that only Ollama's converter writes.
var ollamaArchitectures = []string{"gptoss", "qwen25vl", "deepseekocr", "glmocr", "glm4moelite", "olmo3", "nemotron_h_omni"}

func ollamaArchitectureSign(architecture string) string {
	if slices.Contains(ollamaArchitectures, architecture) {
		return fmt.Sprintf("names its architecture %q, as only Ollama does", architecture)
	}
	return ""
}

// ollamaSign returns what marks a file as one that Ollama patches llama.cpp to
// load, or "".
func ollamaSign(g ggufFile) string {
	architecture := g.text("general.architecture")
	if sign := ollamaArchitectureSign(architecture); sign != "" {
		return sign
	}
	if slices.ContainsFunc([]string{"v.", "mm.", "a.", "mtp.", "model.vision_tower."}, g.hasTensor) {
		return "has vision, audio or draft tensors among the model's own"
	}
	hasAny := func(keys ...string) bool { return slices.ContainsFunc(keys, g.has) }
	var differs bool
	switch architecture {
	case "gemma3":
		differs = hasAny("*.rope.local.freq_base", "*.rope.global.freq_base", "*.mm.tokens_per_image", "*.pooling_type") ||
			!g.has("*.attention.layer_norm_rms_epsilon") || hasSpareTokens(g)
	case "gemma3n":
		differs = hasSpareTokens(g)
	case "gemma4":
		differs = g.text("tokenizer.ggml.model") == "llama"
	case "mistral3":
		differs = hasAny("*.rope.scaling.beta_fast", "*.rope.scaling.mscale_all_dim", "*.rope.scaling_beta")
	case "qwen3next", "qwen35", "qwen35moe":
		_, oldName := g.TensorInfos.Get("blk.0.ssm_dt")
		differs = oldName || hasAny("*.vision.block_count", "*.image_token_id", "*.ssm.v_head_reordered", "*.rope.mrope_interleaved")
	case "qwen3vl", "qwen3vlmoe":
		differs = !g.has("*.rope.dimension_sections")
	case "nemotron_h_moe":
		differs = g.hasTensor("blk.0.ffn_latent_in") || g.hasTensor("blk.1.ffn_latent_in")
	case "lfm2":
		differs = g.hasTensor("output_norm.") && !g.hasTensor("token_embd_norm.")
	case "laguna":
		differs = g.hasTensor("blk.0.attn_g.") || hasAny("*.rope.swa.dimension_count", "*.rope.swa.freq_base")
	case "bert": // snowflake-arctic-embed2
		charsmap, ok := g.get("tokenizer.ggml.precompiled_charsmap")
		differs = ok && charsmap.ValueType == parser.GGUFMetadataValueTypeArray &&
			charsmap.ValueArray().Type == parser.GGUFMetadataValueTypeString
	}
	if differs {
		return fmt.Sprintf("has Ollama's own layout for %s", architecture)
	}
	return ""
}

// hasSpareTokens reports whether the vocabulary is longer than an embedding
// table, which stock llama.cpp refuses.
func hasSpareTokens(g ggufFile) bool {
	tokens, ok := g.get("tokenizer.ggml.tokens")
	return ok && slices.ContainsFunc(g.TensorInfos, func(t parser.GGUFTensorInfo) bool {
		return strings.HasSuffix(t.Name, "token_embd.weight") && len(t.Dimensions) == 2 && t.Dimensions[1] < tokens.ValueArray().Len
	})
}

// hubEquivalents are repositories of the llama.cpp project, by architecture.
var hubEquivalents = map[string]string{
	"gptoss":   "gpt-oss-20b-GGUF",
	"gemma3":   "gemma-3-4b-it-GGUF",
	"gemma3n":  "gemma-3n-E4B-it-GGUF",
	"qwen25vl": "Qwen2.5-VL-7B-Instruct-GGUF",
}

func needsOllamaEngine(w weights, m Model) string {
	sign := w.ollamaOnly
	if sign == "" && m.Projector != "" {
		if start, err := readStart(m.Projector); err == nil && !bytes.Contains(start, []byte("projector_type")) {
			sign = "comes with a projector that does not state its type"
		}
	}
	if sign == "" {
		return ""
	}
	example := "hf.co/OWNER/REPOSITORY-GGUF"
	if repository, ok := hubEquivalents[w.header.Architecture]; ok && w.purpose == Completion {
		example = "hf.co/ggml-org/" + repository
	}
	return fmt.Sprintf("only Ollama's patched llama.cpp loads this file, which %s; "+
		"have a recent Ollama installed, or get a standard GGUF build of the model, as in `evenpace pull %s`", sign, example)
}

// overrides mends the tokenizer metadata of early Llama 3 files.
func overrides(g ggufFile, h Header) (all []string) {
	const llama3Vocabulary, endOfText, endOfTurn = 128256, 128001, 128009
	if h.Architecture != "llama" || h.Vocabulary != llama3Vocabulary {
		return nil
	}
	if pre := g.text("tokenizer.ggml.pre"); pre == "" || pre == "default" {
		all = append(all, "tokenizer.ggml.pre=str:llama-bpe")
	}
	if g.number("tokenizer.ggml.eos_token_id") == endOfText && strings.Contains(h.ChatTemplate, "<|eot_id|>") {
		all = append(all, fmt.Sprintf("tokenizer.ggml.eos_token_id=int:%d", endOfTurn))
	}
	return all
}
