package placement

import (
	"cmp"

	"github.com/evenpace/evenpace/internal/engine"
	"github.com/evenpace/evenpace/internal/models/catalog"
)

// batch is how many tokens llama.cpp computes at once.
const batch = 512

// estimate is the memory that an engine takes, by where it can go. The engine
// measures for itself. This only chooses a window and whom to evict, and answers
// before a download.
type estimate struct {
	host    int64 // in RAM whatever happens
	weights int64 // that can go on a GPU
	context int64 // the KV pool and each slot's state, which go with their layers
	compute int64 // the buffers for one batch
	mask    int64 // attention's, which is among those
}

func (e estimate) device() int64 { return e.weights + e.context + e.compute }

// onGPUs is the room that it needs to be wholly on that many GPUs.
func (e estimate) onGPUs(gpus, layers int) int64 {
	if gpus == 1 {
		return e.device()
	}
	// They work as a pipeline: each has buffers of its own, with the inputs of four
	// batches. And only whole layers are shared out, so some room is left over.
	const batches = 4
	buffers := int64(gpus) * (e.compute + (batches-1)*e.mask)
	layer := (e.weights + e.context) / int64(cmp.Or(layers, 32))
	return e.weights + e.context + buffers + int64(gpus-1)*layer
}

func (r Request) estimate(shape engine.Shape) estimate {
	const program = 64 << 20
	e := r.estimateModel(r.Model, shape)
	e.host += program + int64(r.Needs.Checkpoints*shape.Slots)*r.Model.Header.StateBytes
	if r.Model.Draft != nil {
		draft := r.estimateModel(*r.Model.Draft, shape)
		e.host += draft.host
		e.context += draft.device()
	}
	if !r.Model.Can(catalog.Completion) { // a whole input is one batch
		e.compute = 4 * int64(shape.Window) * int64(16*r.Model.Header.Embedding+2*shape.Window)
	}
	return e
}

// kvBits is the size of a cached value in each of llama.cpp's types, with its scales.
var kvBits = map[string]float64{"f32": 32, "q8_0": 8.5, "q5_1": 6, "q5_0": 5.5, "q4_1": 5, "q4_0": 4.5, "iq4_nl": 4.5}

func (r Request) estimateModel(model catalog.Model, shape engine.Shape) estimate {
	h := model.Header
	kvScale := cmp.Or(kvBits[r.KVCacheType], 16) / 16
	kv := h.KVBytesPerToken * int64(shape.KVTokens)
	states := int64(shape.Slots) * h.StateBytes
	if h.Attention == catalog.SlidingWindow && h.SlidingBytesPerToken > 0 {
		// The slots' windows and one batch share a pool, which is no larger than the main one.
		kv += min(states+batch*h.SlidingBytesPerToken, int64(shape.KVTokens)*h.SlidingBytesPerToken)
		states = 0
	}
	mask := 2 * batch * int64(shape.KVTokens)
	e := estimate{
		host:    h.InputBytes,
		weights: h.GPUWeightBytes + max(model.Size-h.WeightBytes, 0), // with a projector and adapters
		context: int64(float64(kv)*kvScale) + states,
		compute: 4*batch*int64(r.widest(h)) + mask,
		mask:    mask,
	}
	if r.hasGPU() {
		e.host += 4*batch*int64(4*h.Embedding) + mask // a batch's inputs, before they are copied there
	} else {
		e.weights = model.Size - h.InputBytes // nothing is held twice
	}
	return e
}

// widest is the most values that one token of a batch has at a time.
func (r Request) widest(h catalog.Header) int {
	// A feed-forward block, the residual stream, and a margin for what some families add.
	values := 3*max(h.FeedForward, 4*h.Embedding) + 5*h.Embedding + min(10*h.Embedding, 24576)
	if r.Needs.BatchLogits {
		return max(values, h.Vocabulary+6*h.Embedding)
	}
	return values
}
