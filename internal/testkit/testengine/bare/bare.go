// Package bare runs llama-server with nothing of ours in front of it, for tests
// of what the engine makes of a model file.
package bare

import (
	"bytes"
	"encoding/json"
	"io"
	"net/http"
	"testing"
	"time"

	"github.com/evenpace/evenpace/internal/engine/process"
	"github.com/evenpace/evenpace/internal/testkit/testengine"
)

// Object is a JSON object.
type Object = map[string]any

// Server is a llama-server that has loaded its model.
type Server struct {
	t   testing.TB
	url string
}

// Start loads a model with one slot. The server ends with the test.
func Start(t testing.TB, model string, flags ...string) *Server {
	t.Helper()
	port, err := process.FreePort()
	if err != nil {
		t.Fatal(err)
	}
	build := testengine.Build(t)
	var log bytes.Buffer
	child, err := process.Start(process.Spec{Path: build.Path, Env: build.Env, Output: &log, Args: append([]string{
		"--model", model, "--host", "127.0.0.1", "--port", port, "--offline", "--no-warmup",
		"--fit", "off", "--parallel", "1", "--threads", "1", "--ctx-size", "2048", "--cache-ram", "0",
	}, flags...)})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(child.Kill)

	s := &Server{t: t, url: "http://127.0.0.1:" + port}
	for !s.healthy() {
		select {
		case <-child.Done():
			t.Fatalf("the engine did not load %s: %v\n%s", model, child.Err(), &log)
		case <-time.After(20 * time.Millisecond):
		}
	}
	return s
}

func (s *Server) healthy() bool {
	response, err := http.Get(s.url + "/health")
	if err != nil {
		return false
	}
	response.Body.Close()
	return response.StatusCode == http.StatusOK
}

// Post decodes a route's reply into result, and fails the test on any error.
func (s *Server) Post(path string, request Object, result any) {
	s.t.Helper()
	body, err := json.Marshal(request)
	if err != nil {
		s.t.Fatal(err)
	}
	response, err := http.Post(s.url+path, "application/json", bytes.NewReader(body))
	if err != nil {
		s.t.Fatal(err)
	}
	defer response.Body.Close()
	body, err = io.ReadAll(response.Body)
	if err == nil {
		err = json.Unmarshal(body, result)
	}
	if err != nil || response.StatusCode != http.StatusOK {
		s.t.Fatalf("%s: %s: %v\n%s", path, response.Status, err, body)
	}
}

// Tokenize returns the ids of text, with or without those that frame a prompt.
func (s *Server) Tokenize(text string, addSpecial bool) []int {
	s.t.Helper()
	var result struct{ Tokens []int }
	s.Post("/tokenize", Object{"content": text, "add_special": addSpecial}, &result)
	return result.Tokens
}

// Next returns the likeliest token after a prompt (text or ids), and the
// log-probabilities of the 100 likeliest.
func (s *Server) Next(prompt any) (top int, logprobs map[int]float64) {
	s.t.Helper()
	var result struct {
		Positions []struct {
			Top []struct {
				ID      int
				Logprob float64
			} `json:"top_logprobs"`
		} `json:"completion_probabilities"`
	}
	// The engine reports nothing for a token that is half a character, so it is
	// made to pick a letter. That does not change what it reports.
	s.Post("/completion", Object{
		"prompt": prompt, "n_predict": 1, "n_probs": 100, "cache_prompt": false, "logit_bias": [][]any{{"a", 1000}},
	}, &result)
	logprobs = map[int]float64{}
	for _, candidate := range result.Positions[0].Top {
		logprobs[candidate.ID] = candidate.Logprob
	}
	return result.Positions[0].Top[0].ID, logprobs
}

// Embed returns a text's vector, of length 1.
func (s *Server) Embed(text string) []float64 {
	s.t.Helper()
	var result struct {
		Data []struct{ Embedding []float64 }
	}
	s.Post("/v1/embeddings", Object{"input": text}, &result)
	return result.Data[0].Embedding
}
