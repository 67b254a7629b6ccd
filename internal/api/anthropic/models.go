package anthropic

import (
	"context"

	"github.com/evenpace/evenpace/internal/api/httpio"
	"github.com/evenpace/evenpace/internal/models/catalog"
)

func (s *Routes) describe(ctx context.Context, m catalog.Model) object {
	model := object{"type": "model", "id": m.Name, "display_name": m.Name, "created_at": m.Modified.UTC()}
	if length := s.Service.ContextLength(ctx, m.Name); length > 0 {
		// The prompt and the answer share it, and neither has a lower limit of its own.
		model["max_input_tokens"] = length
		model["max_tokens"] = length
	}
	return model
}

func (s *Routes) models(x *httpio.Exchange) error {
	models, err := s.Catalog.List()
	if err != nil {
		return err
	}
	data := make([]object, len(models))
	for i, m := range models {
		data[i] = s.describe(x.Context(), m)
	}
	page := object{"data": data, "has_more": false, "first_id": nil, "last_id": nil}
	if len(models) > 0 {
		page["first_id"] = models[0].Name
		page["last_id"] = models[len(models)-1].Name
	}
	return x.JSON(page)
}

func (s *Routes) model(x *httpio.Exchange) error {
	m, err := s.Catalog.Get(x.PathValue("name"))
	if err != nil {
		return err
	}
	return x.JSON(s.describe(x.Context(), m))
}
