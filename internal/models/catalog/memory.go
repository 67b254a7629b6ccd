package catalog

import (
	"cmp"
	"errors"
	"slices"
	"strings"

	parser "github.com/gpustack/gguf-parser-go"
)

// measureMemory sets what one conversation costs, as llama.cpp lays it out.
func measureMemory(h *Header, a parser.GGUFArchitecture) error {
	const f16, f32 = 2, 4
	// Floats cannot wrap around, whatever a file claims.
	var kv, slidingKV float64
	layerState := recurrentValues(a) * f32
	layers := int(a.BlockCount) - int(min(uint64(a.NextNPredictLayers), a.BlockCount))
	var recurrentLayers int
	for i := range layers {
		heads := a.AttentionHeadCountKV
		if i < len(a.AttentionHeadCountKVs) {
			heads = a.AttentionHeadCountKVs[i]
		}
		attends := heads > 0 && (a.AttentionHybrid || !a.AttentionRecurrent)
		if interval := int(a.FullAttentionInterval); interval > 1 {
			attends = (i+1)%interval == 0
		}
		if !attends || a.Architecture == "falcon-h1" { // which has both kinds in every layer
			recurrentLayers++
		}
		if shared := int(a.AttentionKVFromStartLayerCount); !attends || shared > 0 && i >= shared {
			continue
		}
		key, value := a.AttentionKeyLength, a.AttentionValueLength
		if slides(a, i) {
			key = cmp.Or(a.AttentionKeyLengthSWA, key)
			value = cmp.Or(a.AttentionValueLengthSWA, value)
		}
		if a.AttentionKeyLengthMLA > 0 {
			value = 0 // Latent attention reads its values from the keys.
		}
		perToken := float64(heads) * (float64(key) + float64(value)) * f16
		if slides(a, i) {
			slidingKV += perToken
		} else {
			kv += perToken
		}
	}
	state := layerState*float64(recurrentLayers) + slidingKV*float64(a.AttentionSlidingWindow)
	feedForward := slices.Max(append([]uint64{0}, a.FeedForwardLength...))
	if max(kv, state) > 1<<40 || max(feedForward, a.MaximumContextLength, a.EmbeddingLength, a.VocabularyLength, uint64(h.Parameters)>>20) > 1<<30 {
		return errors.New("the GGUF header is malformed: its sizes are impossible")
	}
	h.FeedForward = int(feedForward)
	h.KVBytesPerToken = int64(kv)
	h.StateBytes = int64(state)
	h.SlidingBytesPerToken = int64(slidingKV)
	switch {
	case a.AttentionRecurrent || layerState > 0:
		h.Attention = Recurrent
	case slides(a, 0), slices.Contains(a.AttentionSlidingWindowLayers, true):
		h.Attention = SlidingWindow
	}
	return nil
}

// measureWeights sorts the tensors by where llama.cpp can put them.
func measureWeights(h *Header, g ggufFile) {
	for _, tensor := range g.TensorInfos {
		bytes := int64(tensor.Bytes())
		h.WeightBytes += bytes
		isInput := tensor.Name == "token_embd.weight" || tensor.Name == "per_layer_token_embd.weight"
		if isInput {
			h.InputBytes += bytes
		}
		if !isInput || tensor.Name == "token_embd.weight" && !g.hasTensor("output.weight") {
			h.GPUWeightBytes += bytes
		}
		if strings.HasSuffix(tensor.Name, "_exps.weight") {
			h.ExpertBytes += bytes
		}
	}
}

// slides reports whether a layer has a sliding window. Where the parser knows no
// pattern, every other layer is taken to.
func slides(a parser.GGUFArchitecture, layer int) bool {
	if pattern := a.AttentionSlidingWindowLayers; slices.Contains(pattern, true) {
		return layer < len(pattern) && pattern[layer]
	}
	// These files state a window that llama.cpp ignores.
	ignored := slices.Contains([]string{"llama", "qwen2", "qwen3"}, a.Architecture)
	return a.AttentionSlidingWindow > 0 && !ignored && layer%2 == 0
}

// recurrentValues is the size of one recurrent layer's state.
func recurrentValues(a parser.GGUFArchitecture) float64 {
	width := float64(a.EmbeddingLength)
	history := max(float64(a.SSMConvolutionKernel)-1, 0)
	switch {
	case a.RWKVHeadSize > 0:
		return width * (float64(a.RWKVTokenShiftCount) + float64(a.RWKVHeadSize))
	case a.ShortConvLCache > 0:
		return width * float64(a.ShortConvLCache-1)
	case a.KDAHeadDim > 0:
		inner := float64(a.AttentionHeadCount) * float64(a.KDAHeadDim)
		return inner * (3*cmp.Or(history, 3) + float64(a.KDAHeadDim))
	}
	inner, size := float64(a.SSMInnerSize), float64(a.SSMStateSize)
	return history*(inner+2*float64(a.SSMGroupCount)*size) + inner*size
}
