package ollama

import (
	"cmp"
	"encoding/json"
	"net/http"

	"github.com/evenpace/evenpace/internal/api/httpio"
	"github.com/evenpace/evenpace/internal/infer"
	"github.com/evenpace/evenpace/internal/models/catalog"
	"github.com/evenpace/evenpace/internal/models/pull"
	"github.com/evenpace/evenpace/internal/serving/prompt"
)

type createRequest struct {
	nameFields
	Stream       *bool                      `json:"stream"`
	From         string                     `json:"from"`
	Files        map[string]string          `json:"files"`
	Adapters     map[string]string          `json:"adapters"`
	Template     string                     `json:"template"`
	Renderer     string                     `json:"renderer"`
	Parser       string                     `json:"parser"`
	System       string                     `json:"system"`
	License      httpio.TextOr[string]      `json:"license"`
	Parameters   map[string]json.RawMessage `json:"parameters"`
	Messages     []message                  `json:"messages"`
	Quantize     string                     `json:"quantize"`
	Quantization string                     `json:"quantization"`
	RemoteHost   string                     `json:"remote_host"`
}

func (s *Routes) create(x *httpio.Exchange) error {
	var body createRequest
	name, err := body.read(x, &body)
	if err != nil {
		return err
	}
	spec := catalog.Spec{
		From: body.From, Files: body.Files, Adapters: body.Adapters, Template: body.Template,
		Renderer: body.Renderer, Parser: body.Parser,
		System: body.System, License: httpio.Strings(body.License), Parameters: body.Parameters,
	}
	if spec.Messages, err = parseMessages(body.Messages); err != nil {
		return err
	}
	if err := prompt.ValidateStored(body.Template); err != nil {
		return err
	}
	if body.RemoteHost != "" {
		return infer.Errorf(infer.Unsupported, "remote_host is not supported: name another server's model under models in config.yaml")
	}
	if _, err := s.Catalog.Get(body.From); err != nil && isCloud(body.From) {
		return errCloud(body.From)
	}
	return report(x, body.Stream, func(progress func(pull.Event)) error {
		_, err := s.Pull.Create(x.Context(), name, spec, cmp.Or(body.Quantize, body.Quantization), progress)
		return err
	})
}

// pull ignores "insecure", which Open WebUI always sends: downloads keep to HTTPS.
func (s *Routes) pull(x *httpio.Exchange) error {
	var body struct {
		nameFields
		Stream *bool `json:"stream"`
	}
	name, err := body.read(x, &body)
	if err != nil {
		return err
	}
	if isCloud(name) {
		return errCloud(name)
	}
	return report(x, body.Stream, func(progress func(pull.Event)) error {
		_, err := s.Pull.Pull(x.Context(), name, progress)
		return err
	})
}

// report runs long work, and answers with each of its steps or only the last.
func report(x *httpio.Exchange, stream *bool, work func(progress func(pull.Event)) error) error {
	if unlessFalse(stream) {
		// A write that fails also cancels the request's context, and so the work.
		return work(func(event pull.Event) { _ = x.Line(event) })
	}
	last, err := httpio.Await(x, func() (pull.Event, error) {
		return pull.Event{Status: pull.Success}, work(func(pull.Event) {})
	})
	if err != nil {
		return err
	}
	return x.JSON(last)
}

func (s *Routes) copy(x *httpio.Exchange) error {
	var body struct {
		Source      string `json:"source"`
		Destination string `json:"destination"`
	}
	switch err := x.Read(&body); {
	case err != nil:
		return err
	case body.Source == "":
		return httpio.Required("source")
	case body.Destination == "":
		return httpio.Required("destination")
	}
	if _, err := s.Pull.Copy(x.Context(), body.Source, body.Destination, nil); err != nil {
		return err
	}
	return x.Empty(http.StatusOK)
}

func (s *Routes) delete(x *httpio.Exchange) error {
	var body nameFields
	name, err := body.read(x, &body)
	if err != nil {
		return err
	}
	if err := s.Catalog.Remove(name); err != nil {
		return err
	}
	return x.Empty(http.StatusOK)
}

func (s *Routes) hasBlob(x *httpio.Exchange) error {
	digest := x.PathValue("digest")
	if err := catalog.CheckDigest(digest); err != nil {
		return err
	}
	if !s.Catalog.HasBlob(digest) {
		return infer.Errorf(infer.NotFound, "blob %s not found", digest)
	}
	return x.Empty(http.StatusOK)
}

func (s *Routes) putBlob(x *httpio.Exchange) error {
	digest := x.PathValue("digest")
	if err := catalog.CheckDigest(digest); err != nil {
		return err
	}
	if s.Catalog.HasBlob(digest) {
		return x.Empty(http.StatusOK)
	}
	if err := s.Catalog.PutBlob(digest, x.Body); err != nil {
		return err
	}
	return x.Empty(http.StatusCreated)
}
