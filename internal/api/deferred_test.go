package api_test

import (
	"strings"
	"testing"

	"github.com/evenpace/evenpace/internal/infer"
	"github.com/evenpace/evenpace/internal/testkit/testengine"
	"github.com/evenpace/evenpace/internal/testkit/testmodel"
	"github.com/evenpace/evenpace/internal/testkit/testserver"
)

const (
	weatherSchema = `{"type":"object","properties":{"city":{"type":"string"}},"required":["city"]}`
	claudeSearch  = `{"name":"search","input_schema":{}},{"name":"placeholder","input_schema":{},"defer_loading":true}`
	codexSearch   = `"tools":[{"type":"tool_search","execution":"client","description":"Find tools"}]`
	question      = `{"role":"user","content":"Is it raining?"}`
)

// toolSearches are an agent's requests before and after it loads the tool "weather".
var toolSearches = map[string][2]string{
	"/v1/messages": {
		`{"model":"m","max_tokens":50,"tools":[` + claudeSearch + `],"messages":[` + question + `]}`,
		`{"model":"m","max_tokens":50,"tools":[{"name":"weather","description":"The sky","input_schema":` + weatherSchema + `,"defer_loading":true},` + claudeSearch + `],
		"messages":[` + question + `,{"role":"assistant","content":[{"type":"tool_use","id":"c","name":"search","input":{}}]},
		{"role":"user","content":[{"type":"tool_result","tool_use_id":"c","content":[{"type":"tool_reference","tool_name":"weather"}]}]}]}`,
	},
	"/v1/responses": {
		`{"model":"m","max_output_tokens":50,` + codexSearch + `,"input":[` + question + `]}`,
		`{"model":"m","max_output_tokens":50,` + codexSearch + `,"input":[` + question + `,{"type":"tool_search_call","call_id":"c","execution":"client","arguments":{}},
		{"type":"tool_search_output","call_id":"c","tools":[{"type":"function","name":"weather","description":"The sky","parameters":` + weatherSchema + `}]}]}`,
	},
}

func TestALoadedToolIsDescribedWhereItWasFound(t *testing.T) {
	for path, bodies := range toolSearches {
		before := translate(t, path, bodies[0])
		after := translate(t, path, bodies[1])
		equal(t, path+": listed tools", after.ListedTools(), before.ListedTools())
		equal(t, path+": callable tools", len(after.Tools), len(before.Tools)+1)
		contains(t, after.Messages[len(after.Messages)-1].Content, "weather: The sky", weatherSchema)
	}
}

func TestToolsThatTheModelCouldNotFindAreListed(t *testing.T) {
	const deferred = `{"name":"weather","input_schema":{},"defer_loading":true}`
	for _, fields := range []string{
		`"tools":[` + deferred + `]`,
		`"tools":[` + deferred + `,{"name":"clock"},{"type":"tool_search_tool_regex_20251119","name":"tool_search_tool_regex"}]`,
		`"tools":[` + deferred + `,{"name":"clock"}],"tool_choice":{"type":"tool","name":"weather"}`,
	} {
		req := translate(t, "/v1/messages", `{`+hello+`,"max_tokens":9,`+fields+`}`)
		equal(t, fields, req.ListedTools()[0].Name, "weather")
	}
}

func TestLoadingAToolKeepsThePrefixAndTheToolCallable(t *testing.T) {
	testengine.Essential(t)
	s := testserver.Start(t)
	s.Add(t, "m", testmodel.New(t, testmodel.Spec{Answer: testmodel.ToolCall("weather", `{"city":"Oslo"}`)}))
	type answer struct {
		Content, Output []struct{ Name string }
		Usage           struct {
			Input   int `json:"input_tokens"`
			Cached  int `json:"cache_read_input_tokens"`
			Details struct {
				Cached int `json:"cached_tokens"`
			} `json:"input_tokens_details"`
		}
	}
	long := strings.NewReplacer("Is it raining?", testmodel.Words(1, 500))
	for path, bodies := range toolSearches {
		before := decode[answer](t, post(t, s.URL+path, 200, "%s", long.Replace(bodies[0]))).Usage
		after := decode[answer](t, post(t, s.URL+path, 200, "%s", long.Replace(bodies[1])))
		if cached := after.Usage.Cached + after.Usage.Details.Cached; cached < before.Input+before.Cached-infer.TurnMargin {
			t.Errorf("%s: %d tokens were reused of %d", path, cached, before.Input+before.Cached)
		}
		equal(t, path, append(after.Content, after.Output...), []struct{ Name string }{{"weather"}})
	}
}
