package api_test

import (
	"errors"
	"io"
	"net/http"
	"regexp"
	"testing"

	"github.com/anthropics/anthropic-sdk-go/v2"

	"github.com/evenpace/evenpace/internal/config"
	"github.com/evenpace/evenpace/internal/testkit/testmodel"
	"github.com/evenpace/evenpace/internal/testkit/testserver"
)

func TestAThinkingBudgetHoldsInEachDialect(t *testing.T) {
	s := testserver.Start(t)
	// This model would think for ever.
	s.Add(t, "m", testmodel.New(t, testmodel.Spec{Template: testmodel.ThinkingTemplate}))
	const chat, limited = "/v1/chat/completions", hello + `,"max_tokens":40,"temperature":0,`
	counted := regexp.MustCompile(`"(?:reasoning|thinking)_tokens":(\d+)`)
	for _, c := range []struct{ path, fields string }{
		{"/v1/messages", limited + `"thinking":{"type":"enabled","budget_tokens":10}`},
		{chat, limited + `"thinking_budget_tokens":10`},
		{chat, limited + `"reasoning_budget_tokens":10`},
		{chat, limited + `"thinking_token_budget":10`},
		{chat, limited + `"reasoning":{"max_tokens":10}`},
		{chat, limited + `"thinking":{"type":"enabled","budget_tokens":10}`},
		{"/v1/responses", `"model":"m","input":"hi","max_output_tokens":40,"temperature":0,"thinking_token_budget":10`},
	} {
		answer := post(t, s.URL+c.path, http.StatusOK, "{%s}", c.fields)
		// The tag that ends the thought may count too.
		if tokens := decode[int](t, counted.FindStringSubmatch(answer)[1]); tokens < 9 || tokens > 13 {
			t.Errorf("%s thought for %d tokens: %s", c.fields, tokens, answer)
		}
	}
}

func TestEveryListGivesTheLengthThatARequestMayUse(t *testing.T) {
	s := testserver.Start(t, func(settings *config.Settings) {
		settings.ContextLength = 1024
		settings.MaxContextLength = 4096
	})
	s.Add(t, "m", testmodel.Path(t, testmodel.Llama))
	post(t, s.URL+"/api/generate", http.StatusOK, `{"model":"m"}`)
	for path, want := range map[string]string{
		"/api/tags":    `"quantization_level":"F32","context_length":4096`,
		"/api/ps":      `"size_vram":0,"context_length":4096`,
		"/v1/models":   `"context_length":4096,"max_model_len":4096`,
		"/v1/models/m": `"context_length":4096,"max_model_len":4096`,
	} {
		response, err := http.Get(s.URL + path)
		must(t, err)
		list, err := io.ReadAll(response.Body)
		must(t, errors.Join(err, response.Body.Close()))
		contains(t, string(list), want)
	}
	contains(t, post(t, s.URL+"/api/show", http.StatusOK, `{"model":"m"}`), `"llama.context_length":4096`)
	page, err := anthropicClient(s.URL).Models.List(t.Context(), anthropic.ModelListParams{})
	must(t, err)
	equal(t, "Anthropic's list", page.Data[0].MaxInputTokens, 4096)

	const prompt = `{"model":"m","max_tokens":1,"prompt":%q}`
	post(t, s.URL+"/v1/completions", http.StatusOK, prompt, testmodel.Words(1, 4000))
	post(t, s.URL+"/v1/completions", http.StatusBadRequest, prompt, testmodel.Words(1, 4097))
}
