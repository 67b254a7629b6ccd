package testhub

import (
	"testing"

	"github.com/evenpace/evenpace/internal/models/catalog"
)

func TestRealModels(t *testing.T) {
	chat := Model(t, Chat)
	// 30 layers of 3 key and 3 value heads, 64 wide, in F16.
	if h := chat.Header; h.Architecture != "llama" || h.Quantization != "Q8_0" || h.ParameterSize() != "134.52M" ||
		h.KVBytesPerToken != 30*6*64*2 || h.TrainedContext != 8192 || !chat.Can(catalog.Completion) {
		t.Errorf("chat model: %+v", chat)
	}
	if m := Model(t, Embedder); !m.Can(catalog.Embedding) || m.Can(catalog.Completion) || m.Header.Embedding != 384 ||
		m.Header.TrainedContext != 256 { // its max_seq_length, of 512 positions
		t.Errorf("embedder: %+v", m)
	}
}
