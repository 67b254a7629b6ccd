package openaicompat

import (
	"context"

	"github.com/evenpace/evenpace/internal/infer"
)

type usage struct {
	Prompt int `json:"prompt_tokens"`
	Total  int `json:"total_tokens"`
}

// Embed adds the inputs to body and calls /v1/embeddings.
func (c *Client) Embed(ctx context.Context, body Body, inputs []infer.Completion) ([][]float32, int, error) {
	list := make([]any, len(inputs))
	for i, input := range inputs {
		list[i] = input.Text
		if input.Tokens != nil {
			list[i] = input.Tokens
		}
	}
	body["input"] = list
	var reply struct {
		Data []struct {
			Index     int       `json:"index"`
			Embedding []float32 `json:"embedding"`
		} `json:"data"`
		Usage usage `json:"usage"`
	}
	if err := c.Post(ctx, "/v1/embeddings", body, &reply); err != nil {
		return nil, 0, err
	}
	vectors := make([][]float32, len(inputs))
	if len(reply.Data) != len(vectors) {
		return nil, 0, mismatch(len(reply.Data), len(vectors))
	}
	for _, item := range reply.Data {
		if item.Index < 0 || item.Index >= len(vectors) {
			return nil, 0, mismatch(item.Index+1, len(vectors))
		}
		vectors[item.Index] = item.Embedding
	}
	return vectors, max(reply.Usage.Prompt, reply.Usage.Total), nil
}

// Rerank adds the query and documents to body and calls /v1/rerank.
func (c *Client) Rerank(ctx context.Context, body Body, query string, documents []string) ([]float64, int, error) {
	body["query"], body["documents"] = query, documents
	var reply struct {
		Results []struct {
			Index int     `json:"index"`
			Score float64 `json:"relevance_score"`
		} `json:"results"`
		Usage usage `json:"usage"`
	}
	if err := c.Post(ctx, "/v1/rerank", body, &reply); err != nil {
		return nil, 0, err
	}
	scores := make([]float64, len(documents))
	if len(reply.Results) != len(scores) {
		return nil, 0, mismatch(len(reply.Results), len(scores))
	}
	for _, item := range reply.Results {
		if item.Index < 0 || item.Index >= len(scores) {
			return nil, 0, mismatch(item.Index+1, len(scores))
		}
		scores[item.Index] = item.Score
	}
	return scores, max(reply.Usage.Prompt, reply.Usage.Total), nil
}

func mismatch(results, inputs int) error {
	return infer.Errorf(infer.Internal, "the engine gave %d results for %d inputs", results, inputs)
}
