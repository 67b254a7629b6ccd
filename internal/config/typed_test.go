package config

import (
	"slices"
	"strings"
	"testing"
)

func wantRefused(t *testing.T, what string, flags map[string]string, want string) {
	t.Helper()
	_, err := Load(flags)
	if err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "secret") {
		t.Errorf("%q: got %v, want %q", what, err, want)
	}
}

func TestCurlyQuotesAroundAnySetting(t *testing.T) {
	for _, text := range []string{"“secret”", "‘secret’", "„secret“", "«secret»", "“secret"} {
		for _, key := range Keys {
			freshHome(t, key.Name+": "+text)
			wantRefused(t, text, nil, "config.yaml:1: "+key.Name+": curly quotes")
			freshHome(t, "")
			wantRefused(t, text, map[string]string{key.Name: text}, "--"+key.Flag()+": curly quotes")
			t.Setenv(key.Variable(), text)
			wantRefused(t, text, nil, key.Variable()+": curly quotes")
		}
		t.Setenv("EVENPACE_HOME", text)
		wantRefused(t, text, nil, "EVENPACE_HOME: curly quotes")
	}
}

func TestValuesThatWouldSilentlyDiffer(t *testing.T) {
	const model = "models:\n  m:\n    "
	for yaml, want := range map[string]string{
		"api_key: [one, “secret”]":    "curly quotes",
		"api_key: one, “secret”, two": "curly quotes",
		"api_key: secret\u200b":       "invisible character (U+200B)",
		"api_key: \x93secret\x94":     "save the file as UTF-8",
		"```yaml\ndebug: 1\n```":      "remove the lines of ```",
		"api_key: #secret":            "put straight quotes around",
		"api_key: &secret":            "config.yaml:1",
		"api_key: !secret":            "config.yaml:1",
		"api_key: !secret\ndebug: 1":  "config.yaml:",
		"api_key: &secret\ndebug: 1":  "config.yaml:",

		model + "url: http://x\n    api_key: “secret”":            "config.yaml:4: api_key: curly quotes",
		model + "url: http://x\n    api_key: #secret":             "config.yaml:4: api_key: put straight quotes",
		model + "url: http://x\n    model: ‘m’":                   "config.yaml:4: model: curly quotes",
		model + "command: [x, “${PORT}”]":                         "not curly ones",
		model + "command:\n      - x\n      - “${PORT}”":          "config.yaml:5: each item of command: curly quotes",
		model + "command: [x, '${PORT}']\n    env: {A: “secret”}": "A: curly quotes",
		"models:\n  “m”: {url: 'http://x'}":                       "config.yaml:2: a key of models: curly quotes",
	} {
		freshHome(t, yaml)
		wantRefused(t, yaml, nil, want)
	}
	for _, text := range []string{`"secret","two"`, `["secret"]`, "[secret, two]"} {
		freshHome(t, "")
		t.Setenv("EVENPACE_API_KEY", text)
		wantRefused(t, text, nil, "without brackets or quotes")
	}
}

func TestCurlyQuotesThatAreMeant(t *testing.T) {
	freshHome(t, "api_key: # none yet\nollama_models: Tom’s models\nmodels:\n  m:\n    command: [x, '${PORT}', \"“hello”\"]")
	s := mustLoad(t, nil)
	if !strings.HasSuffix(s.OllamaModels, "Tom’s models") || !slices.Contains(s.Models["m"].Command, "“hello”") {
		t.Errorf("got %+v", s)
	}
}
