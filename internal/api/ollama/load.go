package ollama

import (
	"strings"

	"github.com/evenpace/evenpace/internal/api/httpio"
	"github.com/evenpace/evenpace/internal/infer"
	"github.com/evenpace/evenpace/internal/models/catalog"
)

// loadOrUnload loads a model, or with a keep_alive of 0 unloads it, and says which.
func (s *Routes) loadOrUnload(x *httpio.Exchange, call infer.Call) (string, error) {
	unload := call.KeepAlive != nil && *call.KeepAlive == 0
	if _, err := s.Catalog.Get(call.Model); err != nil {
		// One that was removed while resident still holds memory.
		if name, ok := s.resident(call.Model); ok && unload {
			return s.unload(x, name)
		}
		return "", explainCloud(call.Model, err)
	}
	if unload {
		return s.unload(x, call.Model)
	}
	return httpio.Await(x, func() (string, error) { return "load", s.Service.Load(x.Context(), call) })
}

func (s *Routes) unload(x *httpio.Exchange, model string) (string, error) {
	return httpio.Await(x, func() (string, error) { return "unload", s.Service.Unload(x.Context(), model) })
}

// resident returns the full name of the resident model that text means.
func (s *Routes) resident(text string) (string, bool) {
	name, err := catalog.ParseName(text)
	if err != nil {
		return "", false
	}
	for _, m := range s.Service.Status() {
		if m.State.Resident() && strings.EqualFold(m.Name, name.String()) {
			return m.Name, true
		}
	}
	return "", false
}

// answerWithoutPrompt serves a request without a prompt.
func (s *Routes) answerWithoutPrompt(x *httpio.Exchange, call infer.Call, l layout) error {
	reason, err := s.loadOrUnload(x, call)
	if err != nil {
		return err
	}
	last := l.chunk(call.Model, message{}, nil)
	last.Done = true
	last.DoneReason = reason
	return x.JSON(last)
}
