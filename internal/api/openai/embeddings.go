package openai

import (
	"encoding/binary"
	"encoding/json"
	"math"
	"slices"

	"github.com/evenpace/evenpace/internal/api/httpio"
	"github.com/evenpace/evenpace/internal/infer"
)

// inputUsage is the cost of a request that generates nothing.
type inputUsage struct {
	PromptTokens int `json:"prompt_tokens"`
	TotalTokens  int `json:"total_tokens"`
}

// unsupportedInEmbeddings are other servers' additions to embedding and reranking.
var unsupportedInEmbeddings = httpio.Unsupported{
	"truncate_prompt_tokens": nil, "max_tokens_per_doc": {"0"}, "instruction": nil,
	"add_special_tokens": {"true"}, "normalize": {"true"}, "embd_normalize": {"2"},
}

type embedding struct {
	Object string `json:"object"`
	Index  int    `json:"index"`
	Vector any    `json:"embedding"`
}

func (s *Routes) embeddings(x *httpio.Exchange) (err error) {
	var body struct {
		Model      string          `json:"model"`
		Input      json.RawMessage `json:"input"`
		Encoding   string          `json:"encoding_format"`
		Dimensions int             `json:"dimensions"`
	}
	if err := x.Read(&body); err != nil {
		return err
	}
	req := &infer.EmbedRequest{Normalize: true, Dimensions: body.Dimensions}
	if req.Call, err = x.Call(body.Model); err != nil {
		return err
	}
	req.Inputs, err = parseInputs(x, "input", body.Input)
	switch {
	case err != nil:
		return err
	case slices.ContainsFunc(req.Inputs, func(input infer.Completion) bool { return input.Tokens != nil }):
		// Clients make them with OpenAI's tokenizer, and this model would read other words.
		return infer.Invalidf("input", "input must be text, not token ids, which differ from model to model. "+
			"In LangChain, use OpenAIEmbeddings(check_embedding_ctx_length=False)")
	case body.Encoding != "" && body.Encoding != "float" && body.Encoding != "base64":
		return infer.Invalidf("encoding_format", `encoding_format must be "float" or "base64"`)
	case body.Dimensions < 0:
		return infer.Invalidf("dimensions", "dimensions must not be negative")
	}
	if err := unsupportedInEmbeddings.Check(x); err != nil {
		return err
	}
	result, err := httpio.Await(x, func() (infer.Embeddings, error) { return s.Service.Embed(x.Context(), req) })
	if err != nil {
		return err
	}
	data := make([]embedding, len(result.Vectors))
	for i, vector := range result.Vectors {
		data[i] = embedding{Object: "embedding", Index: i, Vector: vector}
		if body.Encoding == "base64" {
			data[i].Vector = pack(vector)
		}
	}
	return x.JSON(map[string]any{
		"object": "list", "model": body.Model, "data": data, "usage": inputUsage{result.PromptTokens, result.PromptTokens},
	})
}

// pack returns little-endian floats, which JSON then writes in base64.
func pack(vector []float32) []byte {
	packed := make([]byte, 0, 4*len(vector))
	for _, value := range vector {
		packed = binary.LittleEndian.AppendUint32(packed, math.Float32bits(value))
	}
	return packed
}
