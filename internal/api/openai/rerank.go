package openai

import (
	"cmp"
	"encoding/json"
	"fmt"
	"slices"

	"github.com/evenpace/evenpace/internal/api/httpio"
	"github.com/evenpace/evenpace/internal/infer"
)

type document struct {
	Text *string `json:"text"`
}

type ranked struct {
	Index    int       `json:"index"`
	Score    float64   `json:"relevance_score"`
	Document *document `json:"document,omitempty"`
}

// rerank has the shape that Jina, Cohere, vLLM and llama.cpp share.
func (s *Routes) rerank(x *httpio.Exchange) error {
	var body struct {
		Model           string            `json:"model"`
		Query           string            `json:"query"`
		Documents       []json.RawMessage `json:"documents"`
		TopN            int               `json:"top_n"`
		ReturnDocuments bool              `json:"return_documents"`
		Truncate        bool              `json:"truncate"`
	}
	if err := x.Read(&body); err != nil {
		return err
	}
	call, err := x.Call(body.Model)
	switch {
	case err != nil:
		return err
	case body.Query == "":
		return httpio.Required("query")
	case len(body.Documents) == 0:
		return httpio.Required("documents")
	case body.TopN < 0:
		return infer.Invalidf("top_n", "top_n must not be negative")
	}
	if err := unsupportedInEmbeddings.Check(x); err != nil {
		return err
	}
	var texts []string
	for i, raw := range body.Documents {
		var d document
		if (json.Unmarshal(raw, &d) != nil && json.Unmarshal(raw, &d.Text) != nil) || d.Text == nil {
			field := fmt.Sprintf("documents[%d]", i)
			return infer.Invalidf(field, "%s must be a string, or an object with text", field)
		}
		texts = append(texts, *d.Text)
	}
	req := &infer.RerankRequest{Call: call, Query: body.Query, Documents: texts, Truncate: body.Truncate}
	ranking, err := httpio.Await(x, func() (infer.Ranking, error) { return s.Service.Rerank(x.Context(), req) })
	if err != nil {
		return err
	}
	results := make([]ranked, len(ranking.Scores))
	for i, score := range ranking.Scores {
		results[i] = ranked{Index: i, Score: score}
		if body.ReturnDocuments {
			results[i].Document = &document{&texts[i]}
		}
	}
	slices.SortStableFunc(results, func(a, b ranked) int { return cmp.Compare(b.Score, a.Score) })
	if body.TopN > 0 {
		results = results[:min(body.TopN, len(results))]
	}
	return x.JSON(map[string]any{
		"object": "list", "model": body.Model, "results": results, "usage": inputUsage{ranking.PromptTokens, ranking.PromptTokens},
	})
}
