package anthropic

import (
	"github.com/evenpace/evenpace/internal/api/httpio"
	"github.com/evenpace/evenpace/internal/models/catalog"
)

func describe(m catalog.Model) object {
	return object{"type": "model", "id": m.Name, "display_name": m.Name, "created_at": m.Modified.UTC()}
}

func (s *Routes) models(x *httpio.Exchange) error {
	models, err := s.Catalog.List()
	if err != nil {
		return err
	}
	data := make([]object, len(models))
	for i, m := range models {
		data[i] = describe(m)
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
	return x.JSON(describe(m))
}
