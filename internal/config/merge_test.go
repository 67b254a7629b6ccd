package config

import (
	"testing"

	"github.com/google/go-cmp/cmp"
)

func TestMergesAndAliases(t *testing.T) {
	freshHome(t, `
api_key: [&key 007, *key]
models:
  3.10: &first {url: "http://first", model: *key}
  second: &second {url: "http://second", api_key: *key}
  own-before: {model: own, <<: *first}
  own-after: &derived {<<: *first, model: own}
  two-steps: {<<: *derived, url: "http://last"}
  both: {<<: [*first, *second]}
  same: *second
`)
	want := map[string]ExternalModel{
		"3.10":       {URL: "http://first", Model: "007"},
		"second":     {URL: "http://second", APIKey: "007"},
		"own-before": {URL: "http://first", Model: "own"},
		"own-after":  {URL: "http://first", Model: "own"},
		"two-steps":  {URL: "http://last", Model: "own"},
		"both":       {URL: "http://first", Model: "007", APIKey: "007"},
		"same":       {URL: "http://second", APIKey: "007"},
	}
	s := mustLoad(t, nil)
	if diff := cmp.Diff(want, s.Models) + cmp.Diff([]string{"007", "007"}, s.APIKeys); diff != "" {
		t.Error(diff)
	}
	freshHome(t, "\napi_key: *secret")
	wantRefused(t, "an alias", nil, "config.yaml:2: put quotes around")
}
