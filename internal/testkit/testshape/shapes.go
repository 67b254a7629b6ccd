// Package testshape writes GGUF files with the shapes of popular models, in about
// Q4_K_M, and holes in place of weights. They take no disk, and serve to test
// memory plans. Never copy or hash one: that reads up to 42 GB of zeros.
package testshape

// Shape is the sizes of a model. They are close to the real one's, not exact.
type Shape struct {
	Name, Architecture string

	Layers, Embedding, FeedForward int
	Heads, KVHeads, HeadSize       int
	Vocabulary, Context            int
	Tied                           bool // the input embeddings are the output layer too

	Experts, ExpertsUsed, ExpertFeedForward int
	SlidingWindow                           int

	// Of Gemma 4 alone.
	GlobalKVHeads, PerLayerInput, SharedKVLayers int
}

// Popular covers full attention, sliding windows, recurrence, latent attention and mixtures of experts.
var Popular = []Shape{
	{Name: "llama-8b", Architecture: "llama", Layers: 32, Embedding: 4096, FeedForward: 14336,
		Heads: 32, KVHeads: 8, HeadSize: 128, Vocabulary: 128256, Context: 131072},
	{Name: "qwen3-14b", Architecture: "qwen3", Layers: 40, Embedding: 5120, FeedForward: 17408,
		Heads: 40, KVHeads: 8, HeadSize: 128, Vocabulary: 151936, Context: 40960},
	{Name: "qwen3-32b", Architecture: "qwen3", Layers: 64, Embedding: 5120, FeedForward: 25600,
		Heads: 64, KVHeads: 8, HeadSize: 128, Vocabulary: 151936, Context: 40960},
	{Name: "llama-70b", Architecture: "llama", Layers: 80, Embedding: 8192, FeedForward: 28672,
		Heads: 64, KVHeads: 8, HeadSize: 128, Vocabulary: 128256, Context: 131072},
	{Name: "gemma3-12b", Architecture: "gemma3", Layers: 48, Embedding: 3840, FeedForward: 15360,
		Heads: 16, KVHeads: 8, HeadSize: 256, Vocabulary: 262208, Context: 131072, Tied: true, SlidingWindow: 1024},
	{Name: "gemma3-27b", Architecture: "gemma3", Layers: 62, Embedding: 5376, FeedForward: 21504,
		Heads: 32, KVHeads: 16, HeadSize: 128, Vocabulary: 262208, Context: 131072, Tied: true, SlidingWindow: 1024},
	{Name: "gemma4-e4b", Architecture: "gemma4", Layers: 42, Embedding: 2560, FeedForward: 10240,
		Heads: 8, KVHeads: 2, HeadSize: 256, Vocabulary: 262144, Context: 131072, Tied: true, SlidingWindow: 512,
		GlobalKVHeads: 2, PerLayerInput: 256, SharedKVLayers: 18},
	{Name: "gemma4-31b", Architecture: "gemma4", Layers: 60, Embedding: 5376, FeedForward: 21504,
		Heads: 32, KVHeads: 16, HeadSize: 256, Vocabulary: 262144, Context: 262144, Tied: true, SlidingWindow: 1024,
		GlobalKVHeads: 4},
	{Name: "qwen35-27b", Architecture: "qwen35", Layers: 64, Embedding: 5120, FeedForward: 17408,
		Heads: 24, KVHeads: 4, HeadSize: 256, Vocabulary: 248320, Context: 262144},
	{Name: "gptoss-20b", Architecture: "gpt-oss", Layers: 24, Embedding: 2880, FeedForward: 2880,
		Heads: 64, KVHeads: 8, HeadSize: 64, Vocabulary: 201088, Context: 131072, SlidingWindow: 128,
		Experts: 32, ExpertsUsed: 4, ExpertFeedForward: 2880},
	{Name: "qwen3-30b-a3b", Architecture: "qwen3moe", Layers: 48, Embedding: 2048, FeedForward: 6144,
		Heads: 32, KVHeads: 4, HeadSize: 128, Vocabulary: 151936, Context: 262144,
		Experts: 128, ExpertsUsed: 8, ExpertFeedForward: 768},
	{Name: "glm47-flash", Architecture: "deepseek2", Layers: 47, Embedding: 2048, FeedForward: 10240,
		Heads: 20, KVHeads: 1, HeadSize: 256, Vocabulary: 154880, Context: 202752,
		Experts: 64, ExpertsUsed: 4, ExpertFeedForward: 1536},
}
