package external_test

import (
	"encoding/json"
	"io"
	"net/http"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/evenpace/evenpace/internal/config"
	"github.com/evenpace/evenpace/internal/engine/external"
	"github.com/evenpace/evenpace/internal/infer"
	"github.com/evenpace/evenpace/internal/testkit/testserver"
)

// behind starts a whole server whose model "big" is on another engine.
func behind(t *testing.T, m config.ExternalModel) *testserver.Server {
	return testserver.Start(t, func(s *config.Settings) { s.Models = map[string]config.ExternalModel{"big": m} })
}

const hello = `"model":"big","messages":[{"role":"user","content":"one two"}]`

// dialects holds a request for five tokens by each route, and a sign of them in its answer.
var dialects = map[string]struct{ body, want string }{
	"/api/chat":            {`{` + hello + `,"options":{"num_predict":5,"temperature":0}}`, `"eval_count":5`},
	"/api/generate":        {`{"model":"big","prompt":"one","options":{"num_predict":5,"temperature":0}}`, `"eval_count":5`},
	"/v1/chat/completions": {`{` + hello + `,"max_tokens":5,"temperature":0}`, `"completion_tokens":5`},
	"/v1/messages":         {`{` + hello + `,"max_tokens":5,"temperature":0,"stream":true}`, `"output_tokens":5`},
}

func ask(t *testing.T, s *testserver.Server, route string) (id, reply string) {
	t.Helper()
	response, err := http.Post(s.URL+route, "application/json", strings.NewReader(dialects[route].body))
	if err != nil {
		t.Fatal(err)
	}
	defer response.Body.Close()
	data, err := io.ReadAll(response.Body)
	if err != nil {
		t.Fatal(err)
	}
	return response.Header.Get("X-Request-Id"), string(data)
}

func wantAnswer(t *testing.T, s *testserver.Server, route string) (id string) {
	t.Helper()
	id, reply := ask(t, s, route)
	if !strings.Contains(reply, dialects[route].want) {
		t.Fatalf("%s: %s", route, reply)
	}
	return id
}

func await(t *testing.T, what string, reached func() bool) {
	t.Helper()
	for deadline := time.Now().Add(time.Minute); !reached(); time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatal("gave up waiting for ", what)
		}
	}
}

func standby(t *testing.T, s *testserver.Server) {
	t.Helper()
	if err := s.Service.Unload(t.Context(), "big"); err != nil {
		t.Fatal(err)
	}
	await(t, "standby", func() bool { return s.Service.Status()[0].State == infer.Standby })
}

func TestACommandBehindTheServer(t *testing.T) {
	for name, command := range map[string]func(*testing.T) config.ExternalModel{"llama-server": external.LlamaServer, "Ollama": external.Ollama} {
		t.Run(name, func(t *testing.T) {
			s := behind(t, command(t))
			for route := range dialects {
				id := wantAnswer(t, s, route)
				await(t, "the record of "+route, func() bool {
					response, err := http.Get(s.URL + "/evenpace/v1/requests/" + id)
					if err != nil {
						t.Fatal(err)
					}
					defer response.Body.Close()
					var explained struct{ Findings []any }
					return json.NewDecoder(response.Body).Decode(&explained) == nil && explained.Findings != nil
				})
			}
			first := s.Service.Status()[0]
			if first.Starts != 1 || first.RAMBytes == 0 {
				t.Errorf("want one start, and its memory counted: %+v", first)
			}
			if probe, err := s.Service.Probe(t.Context(), first.Name); err != nil || probe.AnswerTokens < 8 || probe.Setup == "" {
				t.Errorf("probe: %+v, %v", probe, err)
			}

			victim, err := os.FindProcess(first.PID)
			if err != nil {
				t.Fatal(err)
			}
			_ = victim.Kill()
			wantAnswer(t, s, "/api/chat")
			standby(t, s)
			wantAnswer(t, s, "/api/chat")
			if now := s.Service.Status()[0]; now.Starts != 3 {
				t.Errorf("%d starts, want one more after the kill and one after standby", now.Starts)
			}
		})
	}
}

func TestStandbyPutsVLLMToSleep(t *testing.T) {
	s := behind(t, external.SleepingVLLM())
	wantAnswer(t, s, "/api/chat")
	before := s.Service.Status()[0].PID
	standby(t, s)
	wantAnswer(t, s, "/v1/messages")
	if after := s.Service.Status()[0].PID; after != before {
		t.Errorf("process %d was replaced by %d", before, after)
	}
}

func TestAURLIsReportedAndNeverRestarted(t *testing.T) {
	e, err := external.Start(t.Context(), "big", external.LlamaServer(t), nil)
	if err != nil {
		t.Fatal(err)
	}
	defer e.Stop()
	s := behind(t, config.ExternalModel{URL: external.URLOf(e)})
	for route := range dialects {
		wantAnswer(t, s, route)
	}
	if status := s.Service.Status()[0]; !status.Unmanaged || status.PID != 0 || status.RAMBytes != 0 {
		t.Errorf("status: %+v", status)
	}
	e.Stop()
	if _, reply := ask(t, s, "/api/chat"); !strings.Contains(reply, "no engine answers") {
		t.Errorf("with the engine gone: %s", reply)
	}
}
