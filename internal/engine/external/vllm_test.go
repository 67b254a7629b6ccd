package external

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"
	"os"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/evenpace/evenpace/internal/config"
	"github.com/evenpace/evenpace/internal/engine"
	"github.com/evenpace/evenpace/internal/host"
	"github.com/evenpace/evenpace/internal/infer"
)

// TestMain lets this test program stand in for the vllm command.
func TestMain(m *testing.M) {
	if port := os.Getenv("STAND_IN_PORT"); port != "" {
		log.Fatal(http.ListenAndServe("127.0.0.1:"+port, standIn(os.Getenv("VLLM_SERVER_DEV_MODE") == "1")))
	}
	os.Exit(m.Run())
}

const standInWindow = 64

// standIn follows the routes, shapes, defaults and refusals of vLLM 0.36. It
// takes a word for a token. vLLM itself needs a GPU.
func standIn(devMode bool) http.Handler {
	var asleep atomic.Bool
	var generated atomic.Int64
	mux := http.NewServeMux()
	mux.HandleFunc("GET /health", func(http.ResponseWriter, *http.Request) {})
	mux.HandleFunc("GET /v1/models", func(w http.ResponseWriter, _ *http.Request) {
		fmt.Fprintf(w, `{"object":"list","data":[{"id":"org/model","owned_by":"vllm","max_model_len":%d}]}`, standInWindow)
	})
	mux.HandleFunc("GET /metrics", func(w http.ResponseWriter, _ *http.Request) {
		fmt.Fprintf(w, "# TYPE vllm:generation_tokens_total counter\nvllm:generation_tokens_total{engine=\"0\",model_name=\"org/model\"} %d.0\n", generated.Load())
	})
	mux.HandleFunc("POST /tokenize", func(w http.ResponseWriter, r *http.Request) {
		var body struct{ Prompt string }
		_ = json.NewDecoder(r.Body).Decode(&body)
		_ = json.NewEncoder(w).Encode(map[string]any{"tokens": make([]int, len(strings.Fields(body.Prompt)))})
	})
	answer := func(choice string, defaultLimit *int) http.HandlerFunc {
		return func(w http.ResponseWriter, r *http.Request) {
			body := struct {
				Model, Prompt string
				Messages      []struct{ Content string }
				Limit         *int `json:"max_tokens"`
			}{}
			if defaultLimit != nil {
				body.Limit = new(*defaultLimit)
			}
			if json.NewDecoder(r.Body).Decode(&body) != nil || body.Model != "org/model" || asleep.Load() {
				http.Error(w, "not served", http.StatusInternalServerError)
				return
			}
			for _, message := range body.Messages {
				body.Prompt += message.Content
			}
			prompt := len(strings.Fields(body.Prompt))
			limit := standInWindow - prompt
			if body.Limit != nil && *body.Limit > standInWindow {
				refuse(w, fmt.Sprintf("max_tokens=%d cannot be greater than max_model_len=%d. Please request fewer output tokens.", *body.Limit, standInWindow))
				return
			}
			if limit <= 0 {
				refuse(w, fmt.Sprintf("This model's maximum context length is %d tokens. However, your prompt contains %d input tokens, "+
					"which exceeds this limit even without any output tokens.", standInWindow, prompt))
				return
			}
			if body.Limit != nil {
				limit = min(limit, *body.Limit)
			}
			for range limit {
				fmt.Fprintf(w, "data: {\"choices\":[{%s,\"finish_reason\":null}]}\n\n", choice)
			}
			generated.Add(int64(limit))
			fmt.Fprint(w, "data: {\"choices\":[{\"finish_reason\":\"length\"}]}\n\n")
			fmt.Fprintf(w, "data: {\"choices\":[],\"usage\":{\"prompt_tokens\":%d,\"completion_tokens\":%d}}\n\ndata: [DONE]\n\n", prompt, limit)
		}
	}
	mux.HandleFunc("POST /v1/chat/completions", answer(`"delta":{"content":" word"}`, nil))
	mux.HandleFunc("POST /v1/completions", answer(`"text":" word"`, new(16)))
	if devMode {
		mux.HandleFunc("POST /sleep", func(_ http.ResponseWriter, r *http.Request) { asleep.Store(r.FormValue("level") == "1") })
		mux.HandleFunc("POST /wake_up", func(http.ResponseWriter, *http.Request) { asleep.Store(false) })
		mux.HandleFunc("GET /is_sleeping", func(w http.ResponseWriter, _ *http.Request) {
			fmt.Fprintf(w, `{"is_sleeping":%t}`, asleep.Load())
		})
	}
	return mux
}

func refuse(w http.ResponseWriter, message string) {
	w.WriteHeader(http.StatusBadRequest)
	fmt.Fprintf(w, `{"error":{"message":%q,"type":"BadRequestError","code":400}}`, message)
}

func vllmCommand(devMode string, flags ...string) config.ExternalModel {
	return config.ExternalModel{
		Command: append([]string{os.Args[0]}, flags...),
		Env:     map[string]string{"STAND_IN_PORT": "${PORT}", "VLLM_SERVER_DEV_MODE": devMode},
	}
}

func serve(t *testing.T, handler http.Handler) config.ExternalModel {
	server := httptest.NewServer(handler)
	t.Cleanup(server.Close)
	return config.ExternalModel{URL: server.URL}
}

func TestVLLMSleepsAndWakes(t *testing.T) {
	e := start(t, "big", vllmCommand("1", "--enable-sleep-mode"))
	s, ok := e.(engine.Sleeper)
	if !ok {
		t.Fatal("it cannot sleep")
	}
	if err := s.Sleep(t.Context()); err != nil {
		t.Fatal(err)
	}
	if _, _, err := generate(t.Context(), e, chat("one", 3)); err == nil {
		t.Error("it answered in its sleep")
	}
	if err := s.Wake(t.Context()); err != nil {
		t.Fatal(err)
	}
	if text, _, err := generate(t.Context(), e, chat("one", 3)); text != " word word word" {
		t.Errorf("awake, it gave %q, %v", text, err)
	}
}

func TestOnlyOurOwnVLLMWithBothSettingsSleeps(t *testing.T) {
	for name, m := range map[string]config.ExternalModel{
		"no flag": vllmCommand("1"), "no routes": vllmCommand("0", "--enable-sleep-mode"), "a URL": serve(t, standIn(true)),
	} {
		if _, sleeps := start(t, "big", m).(engine.Sleeper); sleeps {
			t.Errorf("%s: it would be put to sleep", name)
		}
	}
}

func TestVLLMLimits(t *testing.T) {
	e := start(t, "big", serve(t, standIn(false)))
	for name, job := range map[string]engine.Job{"a limit past the window": chat("one two", 32000), "no limit": completion("one two", 0)} {
		if _, outcome, err := generate(t.Context(), e, job); err != nil || outcome.AnswerTokens != e.Info().Window-2 {
			t.Errorf("%s: %+v, %v; want an answer up to the window", name, outcome, err)
		}
	}
	_, _, err := generate(t.Context(), e, chat(strings.Repeat("one ", 100), 5))
	wantKind(t, err, infer.TooLong)
	if infer.AsError(err).Limit != standInWindow || infer.AsError(err).Tokens != 100 {
		t.Errorf("the error lacks the limit or the prompt's size: %+v", err)
	}
	if count, err := e.Ping(t.Context()); count != 2*(standInWindow-2) {
		t.Errorf("ping %d, %v; want the tokens generated", count, err)
	}
	if tokens, err := e.Tokenize(t.Context(), "one two three", true); len(tokens) != 3 {
		t.Errorf("tokens %v, %v", tokens, err)
	}
	_, _, err = e.Embed(t.Context(), []infer.Completion{{Text: "one"}})
	wantKind(t, err, infer.Unsupported)
}

func TestAFailedStartSaysWhatToDo(t *testing.T) {
	closed := httptest.NewServer(nil)
	closed.Close()
	wrongModel := serve(t, standIn(false))
	wrongModel.Model = "other"
	locked := http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusUnauthorized) })
	for want, m := range map[string]config.ExternalModel{
		"not on the server's PATH": {Command: []string{"no-such-engine", "${PORT}"}},
		"unknown port":             {Command: []string{os.Args[0]}, Env: map[string]string{"STAND_IN_PORT": "no${PORT}"}},
		"no engine answers":        {URL: strings.Replace(closed.URL, "//", "//user:secret@", 1)},
		"not an OpenAI-compatible": serve(t, http.NotFoundHandler()),
		"set api_key":              serve(t, locked),
		"to one of org/model":      wrongModel,
	} {
		_, err := Start(t.Context(), "big", m, nil)
		if err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "secret") {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func TestStartWaitsWhileTheEngineLoads(t *testing.T) {
	var asked atomic.Int32
	ready := standIn(false)
	ctx, giveUp := context.WithCancel(t.Context())
	m := serve(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path != "/health" || asked.Add(1) > 5 {
			ready.ServeHTTP(w, r)
			return
		}
		w.WriteHeader(http.StatusServiceUnavailable)
		if asked.Load() == 2 {
			giveUp()
		}
	}))
	if _, err := Start(ctx, "big", m, nil); !errors.Is(err, context.Canceled) {
		t.Errorf("after giving up: %v", err)
	}
	start(t, "big", m)
	if asked.Load() <= 5 {
		t.Error("it was taken for ready while it loaded")
	}
}

func TestEstimate(t *testing.T) {
	weights := t.TempDir() + "/m.gguf"
	if err := os.WriteFile(weights, make([]byte, 70), 0o600); err != nil {
		t.Fatal(err)
	}
	cards := slices.Repeat([]host.GPU{{Total: 1000}}, 4)
	for _, c := range []struct {
		command   []string
		gpus      []host.GPU
		ram, vram int64
	}{
		{[]string{"vllm", "serve", "m"}, cards, 0, 920},
		{[]string{"/env/bin/vllm", "serve", "-tp", "2", "--gpu_memory_utilization=0.5"}, cards, 0, 1000},
		{[]string{"vllm", "serve", "--tensor-parallel-size", "16"}, cards, 0, 3680},
		{[]string{"llama-server", "-m", weights}, nil, 70, 0},
		{[]string{"llama-server", "-m", weights}, cards, 0, 70},
		{[]string{"ollama", "serve"}, cards, 0, 0},
	} {
		if ram, vram := estimate(c.command, c.gpus); ram != c.ram || vram != c.vram {
			t.Errorf("%v: %d and %d, want %d and %d", c.command, ram, vram, c.ram, c.vram)
		}
	}
}
