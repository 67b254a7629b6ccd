package convert

// Shape is what config.json tells of the memory that a converted model takes.
type Shape struct {
	Family                             string
	Layers, Width, Vocabulary, Context int
	Embeds                             bool // it makes embeddings, not text
	// KVValues is how many values the KV cache holds for each token.
	KVValues int64
	// Parameters counts its matrices, and Inputs those of the token embeddings.
	Parameters, Inputs int64
	TiedOutput         bool // those make the output too
}

// ShapeOf returns the error of Check for a model that cannot be converted.
func ShapeOf(configJSON []byte) (Shape, error) {
	c, err := parseConfig(configJSON)
	if err != nil {
		return Shape{}, err
	}
	// Floats cannot wrap around, whatever a file claims.
	width, layers := float64(c.Width), float64(c.Layers)
	queries := float64(c.Heads) * float64(c.HeadSize)
	keys := float64(c.KVHeads) * float64(c.HeadSize)
	inputs := float64(c.Vocabulary) * width
	feedForwards := 3.0
	if c.Family == bert {
		feedForwards = 2
	}
	parameters := inputs + layers*width*(2*queries+2*keys+feedForwards*float64(c.FeedForward))
	if !c.TiedOutput && c.pooling == 0 {
		parameters += inputs
	}
	if parameters > 1<<50 {
		return Shape{}, unsupported("a model of %.0g parameters", parameters)
	}
	return Shape{
		Family: c.Family, Layers: c.Layers, Width: c.Width, Vocabulary: c.Vocabulary,
		Context: (&plan{config: c}).contextLength(), Embeds: c.pooling != 0,
		KVValues: int64(2 * layers * keys), Parameters: int64(parameters), Inputs: int64(inputs), TiedOutput: c.TiedOutput,
	}, nil
}
