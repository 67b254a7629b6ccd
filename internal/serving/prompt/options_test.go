package prompt_test

import (
	"encoding/json"
	"net/http"
	"strings"
	"testing"

	"github.com/evenpace/evenpace/internal/engine/llamacpp"
	"github.com/evenpace/evenpace/internal/infer"
	"github.com/evenpace/evenpace/internal/testkit/testengine"
	"github.com/evenpace/evenpace/internal/testkit/testmodel"
)

func (s served) generate(t *testing.T, req infer.Request) (text string, err error) {
	req.Model = "m"
	req.Options.MaxTokens = new(20)
	_, err = s.Service.Generate(t.Context(), &req, func(event infer.Event) error {
		text += event.Text
		return nil
	})
	return text, err
}

var hello = []infer.Message{{Role: infer.User, Content: "Hello."}}

func TestAGrammarIsEnforcedOrRefused(t *testing.T) {
	s := serve(t, testmodel.Spec{Template: testmodel.ThinkingTemplate})
	for name, req := range map[string]infer.Request{
		"chat":        {Messages: hello},
		"Go template": {Messages: hello, Template: "{{ .Prompt }}"},
		"completion":  {Completion: &infer.Completion{Text: "Hello."}},
	} {
		req.Format = &infer.Format{Grammar: `root ::= "Yes" "!"{2}`}
		text, err := s.generate(t, req)
		if llamacpp.IsRecent(testengine.Build(t)) {
			if text != "Yes!!" || err != nil {
				t.Errorf("%s: %q, %v", name, text, err)
			}
		} else if err == nil || !strings.Contains(err.Error(), "engine install") {
			t.Errorf("%s, on an old build: %q, %v", name, text, err)
		}
		for _, grammar := range []string{`root ::= (`, `root ::= missing`, `other ::= "a"`, `root ::= root "a"`} {
			req.Format.Grammar = grammar
			if _, err := s.generate(t, req); err == nil || infer.AsError(err).Kind != infer.Invalid || infer.AsError(err).Field != "grammar" {
				t.Errorf("%s with %s: %v", name, grammar, err)
			}
		}
	}
}

func TestAModelsOwnJinjaTemplateGetsItsArguments(t *testing.T) {
	s := serve(t, testmodel.Spec{}).withTemplate(t, `{% for m in messages %}[{{ m.content }}]{% endfor %}{{ tone }}`)
	tokens, err := s.Service.PromptTokens(t.Context(), &infer.Request{
		Call: infer.Call{Model: "m"}, Messages: hello, TemplateArguments: map[string]json.RawMessage{"tone": []byte(`"dry"`)},
	})
	if err != nil {
		t.Fatal(err)
	}
	if text, err := s.Service.Detokenize(t.Context(), infer.Call{Model: "m"}, tokens); text != "[Hello.]dry" {
		t.Errorf("%q, %v", text, err)
	}

	s.withTemplate(t, `{% for m in messages %}{{ m.content }}{% endif %}`)
	if _, err := s.generate(t, infer.Request{Messages: hello}); err == nil || !strings.Contains(err.Error(), "mend the Jinja TEMPLATE") {
		t.Errorf("with a syntax error: %v", err)
	}
}

func TestAFileWhoseTemplateTheEngineRejectsStillRuns(t *testing.T) {
	s := serve(t, testmodel.Spec{Template: `{% for m in messages %}{% endif %}`})
	if _, err := s.generate(t, infer.Request{Messages: hello}); err == nil || !strings.Contains(err.Error(), "TEMPLATE in a Modelfile") {
		t.Errorf("with the file's template: %v", err)
	}
	if text, err := s.withTemplate(t, "{{ .Prompt }}!").generate(t, infer.Request{Messages: hello}); text == "" || err != nil {
		t.Errorf("with a Go template: %q, %v", text, err)
	}
}

func TestNoneOfThePromptComesBackWithThinkingOff(t *testing.T) {
	// As in SmolLM3's, the switch changes the start of the prompt too.
	template := `{{ 'Think.' if enable_thinking else 'Do not.' }}` + testmodel.NoCallsTemplate +
		`{% if add_generation_prompt and not enable_thinking %}{{ '<think>\n\n</think>\n' }}{% endif %}`
	s := serve(t, testmodel.Spec{Template: template, Answer: []string{"Hi", " there."}})
	req := infer.Request{Messages: hello, Tools: []infer.Tool{{Name: "ping"}}, Think: infer.Think{Enabled: new(false)}}
	if text, err := s.generate(t, req); text != "Hi there." || err != nil {
		t.Errorf("%q, %v", text, err)
	}
}

func TestASystemPromptThatTheTemplateDropsIsKept(t *testing.T) {
	s := serve(t, testmodel.Spec{Template: `{% for m in messages %}{% set text = m.content | trim %}` +
		`{% if m.role != 'system' %}[{{ text }}]{% endif %}{% endfor %}`})
	body := object{"messages": append([]any{object{"role": "system", "content": "Be brief."}}, say("Hello.")...)}
	if got := s.prompt(t, body); got != "[Be brief.\n\nHello.]" {
		t.Errorf("got %q", got)
	}
}

func TestWhyNamesEachChange(t *testing.T) {
	s := serve(t, testmodel.Spec{}).withTemplate(t, goTemplates["go-tools"])
	for name, want := range map[string]string{
		"requests/boolean-schema":       "schema was mended",
		"requests/image-in-tool-result": "cannot see images",
		"requests/text-then-call":       "moved into the call's result",
		"odd/calls-without-results":     "had no result",
		"requests/tool-loop":            "",
	} {
		body, _ := readRequest(t, name)
		response, err := http.Get(s.URL + "/evenpace/v1/requests/" + s.chat(t, body, 1).id)
		if err != nil {
			t.Fatal(err)
		}
		var why struct{ Notes []string }
		err = json.NewDecoder(response.Body).Decode(&why)
		response.Body.Close()
		// The last note is of the token limit.
		if err != nil || len(why.Notes) == 0 || (want == "") != (len(why.Notes) == 1) || !strings.Contains(why.Notes[0], want) {
			t.Errorf("%s: %q, %v", name, why.Notes, err)
		}
	}
}
