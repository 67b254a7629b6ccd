package prompt_test

import (
	"bytes"
	"encoding/json"
	"io"
	"maps"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/evenpace/evenpace/internal/models/catalog"
	"github.com/evenpace/evenpace/internal/testkit/testmodel"
	"github.com/evenpace/evenpace/internal/testkit/testserver"
)

type object = map[string]any

// served is a server with one model, "m".
type served struct{ *testserver.Server }

func serve(t *testing.T, spec testmodel.Spec) served {
	t.Helper()
	s := served{testserver.Start(t)}
	s.Add(t, "m", testmodel.New(t, spec))
	return s
}

// withTemplate gives "m" a Go or Jinja template, as a Modelfile would.
func (s served) withTemplate(t *testing.T, template string) served {
	t.Helper()
	if _, err := s.Catalog.Create("m", catalog.Spec{From: "m", Template: template}); err != nil {
		t.Fatal(err)
	}
	return s
}

// head is what a response has before its body.
type head struct {
	Status     string
	StatusCode int
	Header     http.Header
}

func (s served) try(t *testing.T, path string, body object) (head, []byte) {
	t.Helper()
	body = maps.Clone(body)
	body["model"] = "m"
	data, err := json.Marshal(body)
	if err != nil {
		t.Fatal(err)
	}
	response, err := http.Post(s.URL+path, "application/json", bytes.NewReader(data))
	if err != nil {
		t.Fatal(err)
	}
	defer response.Body.Close()
	data, err = io.ReadAll(response.Body)
	if err != nil {
		t.Fatal(err)
	}
	return head{response.Status, response.StatusCode, response.Header}, data
}

func (s served) post(t *testing.T, path string, body object, reply any) head {
	t.Helper()
	response, data := s.try(t, path, body)
	if response.StatusCode != http.StatusOK || json.Unmarshal(data, reply) != nil {
		t.Fatalf("%s: %s: %s", path, response.Status, data)
	}
	return response
}

func (s served) prompt(t *testing.T, body object) string {
	t.Helper()
	var reply struct {
		Tokens  []int
		Content string
	}
	s.post(t, "/tokenize", body, &reply)
	s.post(t, "/detokenize", object{"tokens": reply.Tokens}, &reply)
	return reply.Content
}

type answer struct {
	Message struct {
		Content   string
		Reasoning string
		ToolCalls []struct {
			Function struct{ Name, Arguments string }
		} `json:"tool_calls"`
	}
	Finish string `json:"finish_reason"`

	id             string
	tokens, cached int
}

func (s served) chat(t *testing.T, body object, maxTokens int) answer {
	t.Helper()
	body = maps.Clone(body)
	body["max_tokens"] = maxTokens
	body["temperature"] = 0
	var reply struct {
		Choices []answer
		Usage   struct {
			Answer  int `json:"completion_tokens"`
			Details struct {
				Cached int `json:"cached_tokens"`
			} `json:"prompt_tokens_details"`
		}
	}
	response := s.post(t, "/v1/chat/completions", body, &reply)
	a := reply.Choices[0]
	a.id = response.Header.Get("X-Request-Id")
	a.tokens = reply.Usage.Answer
	a.cached = reply.Usage.Details.Cached
	return a
}

// readRequest keeps the messages and tools as they were written.
func readRequest(t *testing.T, name string) (body object, data []byte) {
	t.Helper()
	data, err := os.ReadFile(filepath.Join("testdata", name+".json"))
	var fields map[string]json.RawMessage
	if err != nil || json.Unmarshal(data, &fields) != nil {
		t.Fatalf("cannot read %s: %v", name, err)
	}
	body = object{}
	for key, value := range fields {
		body[key] = value
	}
	return body, data
}

var argumentWord = regexp.MustCompile(`\b(?:[a-z]{2,}|\d{4})\b`)

// mustReach lists what a prompt must have of a request.
func mustReach(t *testing.T, data []byte, withTools bool) (texts []string) {
	type function struct {
		Function struct{ Name, Arguments string }
	}
	var body struct {
		Messages []struct {
			Content   json.RawMessage
			ToolCalls []function `json:"tool_calls"`
		}
		Tools []function
	}
	if err := json.Unmarshal(data, &body); err != nil {
		t.Fatal(err)
	}
	for _, m := range body.Messages {
		parts := []struct{ Text string }{{}}
		if json.Unmarshal(m.Content, &parts[0].Text) != nil {
			_ = json.Unmarshal(m.Content, &parts)
		}
		texts = append(texts, parts[0].Text)
		for _, call := range m.ToolCalls {
			texts = append(texts, call.Function.Name)
			if call.Function.Arguments != "null" {
				texts = append(texts, argumentWord.FindAllString(call.Function.Arguments, -1)...)
			}
		}
	}
	for _, tool := range body.Tools {
		if withTools {
			texts = append(texts, tool.Function.Name)
		}
	}
	return texts
}

// Like many in Ollama's library, the first drops calls beside text, and the
// second knows nothing of tools.
var goTemplates = map[string]string{
	"go-tools": `{{ range .Tools }}{{ . }}{{ end }}{{ range .Messages }}<{{ .Role }}>{{ if .Content }}{{ .Content }}{{ else }}` +
		`{{ range .ToolCalls }}<tool_call>{"name": "{{ .Function.Name }}", "arguments": {{ .Function.Arguments }}}{{ end }}{{ end }}{{ end }}<assistant>`,
	"go-plain": `{{ .System }}{{ range .Messages }}{{ if eq .Role "user" "assistant" }}<{{ .Role }}>{{ .Content }}{{ end }}{{ end }}<assistant>`,
}

func TestWhatAgentsSendIsAnsweredWhole(t *testing.T) {
	templates := testmodel.PublishedTemplates(t)
	templates["generated"] = testmodel.Template
	templates["no-calls"] = testmodel.NoCallsTemplate
	for name, template := range templates {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			answerAll(t, serve(t, testmodel.Spec{Template: template, Layers: 1}))
		})
	}
	for name, template := range goTemplates {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			answerAll(t, serve(t, testmodel.Spec{Layers: 1}).withTemplate(t, template))
		})
	}
}

func answerAll(t *testing.T, s served) {
	var shown struct{ Capabilities json.RawMessage }
	s.post(t, "/api/show", object{}, &shown)
	withTools := bytes.Contains(shown.Capabilities, []byte(`"tools"`))
	for _, folder := range []string{"requests", "odd"} {
		files, err := os.ReadDir(filepath.Join("testdata", folder))
		if err != nil {
			t.Fatal(err)
		}
		for _, file := range files {
			name := strings.TrimSuffix(file.Name(), ".json")
			t.Run(name, func(t *testing.T) {
				body, data := readRequest(t, filepath.Join(folder, name))
				if !withTools {
					delete(body, "tools")
				}
				prompt := s.prompt(t, body)
				for _, text := range mustReach(t, data, withTools) {
					if !strings.Contains(prompt, text) {
						t.Errorf("%q is missing from the prompt, which ends:\n%s", text, prompt[max(0, len(prompt)-600):])
					}
				}
				if a := s.chat(t, body, 2); a.tokens == 0 {
					t.Errorf("no answer: %+v", a)
				}
			})
		}
	}
}
