package testmodel

import (
	"bytes"
	"fmt"
	"image"
	"image/png"
	"math/rand/v2"
	"path/filepath"
	"testing"
)

const imageSize, patchSize = 64, 4

// ImageTokens is how many positions one image takes, besides the text that the
// engine puts around it.
const ImageTokens = 16

// Projector writes a vision projector (llama-server's --mmproj) for the chat
// model with this Spec, and returns its path.
func Projector(t testing.TB, spec Spec) string {
	t.Helper()
	const width, patches = 64, (imageSize / patchSize) * (imageSize / patchSize)
	m := newModel(spec)
	textWidth := m.Embedding
	m.architecture = "clip"
	m.Embedding = width
	m.keys["general.type"] = "mmproj"
	m.set("has_vision_encoder", true)
	m.set("projector_type", "gemma3")
	m.set("use_gelu", true)
	m.set("vision.image_size", imageSize)
	m.set("vision.patch_size", patchSize)
	m.set("vision.image_mean", []float32{0.5, 0.5, 0.5})
	m.set("vision.image_std", []float32{0.5, 0.5, 0.5})
	m.set("vision.embedding_length", width)
	m.set("vision.feed_forward_length", 2*width)
	m.set("vision.projection_dim", textWidth)
	m.set("vision.block_count", 1)
	m.set("vision.attention.head_count", 1)
	m.set("vision.attention.layer_norm_epsilon", float32(1e-6))

	m.random("v.patch_embd.weight", 0.3, patchSize, patchSize, 3, width)
	m.constant("v.patch_embd.bias", 0, width)
	m.random("v.position_embd.weight", 0.1, width, patches)
	for _, name := range []string{"attn_q", "attn_k", "attn_v", "attn_out"} {
		m.affine("v.blk.0."+name, width, width)
	}
	m.affine("v.blk.0.ffn_up", width, 2*width)
	m.affine("v.blk.0.ffn_down", 2*width, width)
	for _, name := range []string{"v.blk.0.ln1", "v.blk.0.ln2", "v.post_ln"} {
		m.layerNorm(name)
	}
	m.constant("mm.soft_emb_norm.weight", 1, width)
	m.random("mm.input_projection.weight", 0.125, textWidth, width)
	return m.writeTemp(t, "mmproj.gguf")
}

// Adapter writes a LoRA adapter (llama-server's --lora) for the chat model
// with this Spec, and returns its path. It changes the greedy text.
func Adapter(t testing.TB, spec Spec) string {
	t.Helper()
	const rank = 8
	m := newModel(spec)
	m.keys["general.type"] = "adapter"
	m.keys["adapter.type"] = "lora"
	m.keys["adapter.lora.alpha"] = float32(rank)
	for layer := range m.Layers {
		name := fmt.Sprintf("blk.%d.ffn_up.weight", layer)
		m.random(name+".lora_a", 0.15, m.Embedding, rank)
		m.random(name+".lora_b", 0.3, rank, m.FeedForward)
	}
	return m.writeTemp(t, "adapter.gguf")
}

func (m *model) writeTemp(t testing.TB, name string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), name)
	if err := m.write(path); err != nil {
		t.Fatal(err)
	}
	return path
}

// Image returns a small PNG of noise, different for each seed.
func Image(seed int) []byte {
	random := rand.New(rand.NewPCG(uint64(seed), 0))
	picture := image.NewGray(image.Rect(0, 0, imageSize, imageSize))
	for i := range picture.Pix {
		picture.Pix[i] = byte(random.Uint32())
	}
	var encoded bytes.Buffer
	_ = png.Encode(&encoded, picture) // a buffer does not fail
	return encoded.Bytes()
}
