package openai

import (
	"context"

	"github.com/evenpace/evenpace/internal/api/httpio"
	"github.com/evenpace/evenpace/internal/models/catalog"
)

type model struct {
	ID      string `json:"id"`
	Object  string `json:"object"`
	Created int64  `json:"created"`
	OwnedBy string `json:"owned_by"`
	// OpenAI gives no length, so clients look for OpenRouter's field or vLLM's.
	ContextLength int `json:"context_length,omitempty"`
	MaxModelLen   int `json:"max_model_len,omitempty"`
}

func (s *Routes) describe(ctx context.Context, id string, m catalog.Model) model {
	name, _ := catalog.ParseName(m.Name) // a registered name has been parsed before
	length := s.Service.ContextLength(ctx, m.Name)
	return model{ID: id, Object: "model", Created: max(m.Modified.Unix(), 0), OwnedBy: name.Namespace, ContextLength: length, MaxModelLen: length}
}

func (s *Routes) models(x *httpio.Exchange) error {
	models, err := s.Catalog.List()
	if err != nil {
		return err
	}
	data := make([]model, len(models))
	for i, m := range models {
		data[i] = s.describe(x.Context(), m.Name, m)
	}
	return x.JSON(object{"object": "list", "data": data})
}

func (s *Routes) model(x *httpio.Exchange) error {
	m, err := s.Catalog.Get(x.PathValue("name"))
	if err != nil {
		return err
	}
	return x.JSON(s.describe(x.Context(), x.PathValue("name"), m))
}
