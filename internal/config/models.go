package config

import (
	"maps"
	"net/url"
	"slices"
	"strings"
	"unicode"

	"github.com/goccy/go-yaml/ast"
)

const portPlaceholder = "${PORT}"

var externalKeys = []string{"command", "env", "url", "model", "api_key", "memory", "vram"}

func (f *file) readModels(models entry) {
	f.models = map[string]ExternalModel{}
	seen := map[string]string{}
	for _, e := range f.mapping(models.value, "models") {
		// Requests name models without regard to case, and "latest" is implied.
		folded := strings.TrimSuffix(strings.ToLower(e.name), ":latest")
		if other, ok := seen[folded]; ok {
			f.fail(e.key, "models %q and %q have the same name: rename one", other, e.name)
		} else if folded == "" || strings.ContainsFunc(e.name, unicode.IsSpace) {
			f.fail(e.key, "%q cannot name a model: use letters, digits and _ - .", e.name)
		}
		seen[folded] = e.name
		f.readModel(e)
	}
}

// readModel reads the settings of one of our own models, or a model on another engine.
func (f *file) readModel(model entry) {
	before := len(f.errs)
	var settings ModelSettings
	var own, external []entry
	for _, e := range f.mapping(model.value, "model "+model.name) {
		switch {
		case slices.Contains(externalKeys, e.name):
			external = append(external, e)
		case slices.Contains(ownEngineKeys, e.name):
			own = append(own, e)
			f.readModelSetting(e, &settings)
		case e.name == "keep_alive":
			f.readModelSetting(e, &settings)
		default:
			f.unknown(e, slices.Concat(externalKeys, ownEngineKeys, []string{"keep_alive"}))
		}
	}
	if len(own) > 0 || settings.KeepAlive != nil {
		if f.modelSettings == nil {
			f.modelSettings = map[string]ModelSettings{}
		}
		f.modelSettings[model.name] = settings
		if len(external) == 0 {
			return
		}
	}
	m := f.readExternal(external)
	if len(f.errs) == before {
		f.checkModel(model, m)
	}
	if len(f.errs) == before && len(own) > 0 {
		f.fail(own[0].key, "%s is for models on evenpace's own engine: set it in the engine of %s", own[0].name, model.name)
	}
	f.models[model.name] = m
}

func (f *file) readExternal(entries []entry) ExternalModel {
	var m ExternalModel
	for _, e := range entries {
		switch e.name {
		case "command":
			if list, ok := e.value.(*ast.SequenceNode); ok {
				m.Command = f.list(e.name, list)
			} else {
				f.fail(e.key, `command must be a list, such as [vllm, serve, NAME, --port, "${PORT}"]`)
			}
		case "env":
			m.Env = map[string]string{}
			for _, variable := range f.mapping(e.value, "env") {
				m.Env[variable.name] = f.text(variable)
			}
		case "url":
			m.URL = strings.TrimRight(f.text(e), "/")
			if u, err := url.Parse(m.URL); err != nil || u.Host == "" || u.Scheme != "http" && u.Scheme != "https" {
				f.fail(e.key, "url must be an address such as http://127.0.0.1:8000")
			}
		case "model":
			m.Model = f.text(e)
		case "api_key":
			m.APIKey = f.text(e)
			if e.value == nil {
				f.checkSecret(e)
			}
		case "memory":
			m.Memory = f.size(e)
		case "vram":
			m.VRAM = f.size(e)
		}
	}
	return m
}

func (f *file) size(e entry) int64 {
	n, err := parseSize(f.text(e))
	if err != nil {
		f.fail(e.key, "%s: %v", e.name, err)
	}
	return n
}

func (f *file) checkModel(e entry, m ExternalModel) {
	hasPort := func(text string) bool { return strings.Contains(text, portPlaceholder) }
	switch {
	case len(m.Command) == 0 && m.URL == "":
		f.fail(e.key, "model %s needs a command or a url, or settings such as context_length", e.name)
	case len(m.Command) > 0 && m.URL != "":
		f.fail(e.key, "model %s has both a command and a url: keep one", e.name)
	case m.URL != "" && len(m.Env) > 0:
		f.fail(e.key, "model %s has a url, so there is no command to give env to", e.name)
	case m.URL == "" && !slices.ContainsFunc(m.Command, hasPort) && !slices.ContainsFunc(slices.Collect(maps.Values(m.Env)), hasPort):
		f.fail(e.key, `model %s is never told its port: put "${PORT}" in its command or env`, e.name)
	}
}
