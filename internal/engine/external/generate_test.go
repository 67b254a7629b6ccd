package external

import (
	"encoding/json"
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/evenpace/evenpace/internal/engine"
	"github.com/evenpace/evenpace/internal/infer"
)

// scripted starts an engine of a maker, with a window of 64, whose chats are
// answered by reply.
func scripted(t *testing.T, owner program, reply func(w http.ResponseWriter, body map[string]json.RawMessage)) engine.Engine {
	mux := http.NewServeMux()
	mux.HandleFunc("GET /v1/models", func(w http.ResponseWriter, _ *http.Request) {
		fmt.Fprintf(w, `{"data":[{"id":"m","owned_by":%q,"max_model_len":64}]}`, owner)
	})
	if owner == ollama {
		mux.HandleFunc("/api/", func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, `{"version":"0.24.0"}`) })
	}
	mux.HandleFunc("POST /v1/", func(w http.ResponseWriter, r *http.Request) {
		var body map[string]json.RawMessage
		if err := json.NewDecoder(r.Body).Decode(&body); err != nil {
			t.Error(err)
		}
		reply(w, body)
	})
	return start(t, "m", serve(t, mux))
}

func end(w http.ResponseWriter, reason string) {
	fmt.Fprintf(w, "data: {\"choices\":[{\"finish_reason\":%q}]}\n\ndata: [DONE]\n\n", reason)
}

func TestOnlyAKnownFinishEndsAnAnswer(t *testing.T) {
	for reason, want := range map[string]infer.Finish{
		"stop": infer.FinishStop, "length": infer.FinishLength, "tool_calls": infer.FinishToolCalls, "content_filter": infer.FinishFiltered,
		"abort": "", "error": "", "preempted": "",
	} {
		e := scripted(t, vLLM, func(w http.ResponseWriter, _ map[string]json.RawMessage) {
			fmt.Fprint(w, `data: {"choices":[{"delta":{"tool_calls":[{"function":{"name":"f","arguments":"{\"a\":"}}]}}]}`+"\n\n")
			end(w, reason)
		})
		_, outcome, err := generate(t.Context(), e, chat("one", 5))
		if outcome.Finish != want || (err != nil) != (want == "") {
			t.Errorf("%s: finish %q, %v", reason, outcome.Finish, err)
		}
		if want == "" {
			wantKind(t, err, infer.Interrupted)
		}
	}
}

func TestALimitIsClampedAndThenDropped(t *testing.T) {
	for _, refusal := range []string{
		"max_tokens=64 cannot be greater than max_model_len=32. Please request fewer output tokens.",
		"This model's maximum context length is 64 tokens. However, you requested 65 tokens.",
	} {
		var limits []string
		e := scripted(t, vLLM, func(w http.ResponseWriter, body map[string]json.RawMessage) {
			limits = append(limits, string(body["max_tokens"]))
			if body["max_tokens"] != nil {
				refuse(w, refusal)
				return
			}
			end(w, "stop")
		})
		if _, _, err := generate(t.Context(), e, chat("one", 32000)); err != nil || strings.Join(limits, ",") != "64," {
			t.Errorf("%s: sent the limits %q, and got %v", refusal, limits, err)
		}
	}
}

func TestAGrammarIsSentInTheEnginesWordsOrRefused(t *testing.T) {
	for owner, want := range map[program]string{
		llamaCpp: `"grammar":"G"`, vLLM: `"structured_outputs":{"grammar":"G"}`, sgLang: `"ebnf":"G"`, ollama: "", "other": "",
	} {
		var sent []byte
		e := scripted(t, owner, func(w http.ResponseWriter, body map[string]json.RawMessage) {
			sent, _ = json.Marshal(body)
			end(w, "stop")
		})
		for _, job := range []engine.Job{chat("one", 5), completion("one", 5)} {
			job.Request.Format = &infer.Format{Grammar: "G"}
			_, _, err := generate(t.Context(), e, job)
			if want == "" {
				wantKind(t, err, infer.Invalid)
			} else if text := string(sent); !strings.Contains(text, want) || strings.Count(text, `"G"`) != 1 || strings.Contains(text, "json_schema") {
				t.Errorf("%s was sent %s, %v", owner, text, err)
			}
		}
	}
}

func TestWhatOllamaWouldIgnoreIsRefused(t *testing.T) {
	e := scripted(t, ollama, func(w http.ResponseWriter, body map[string]json.RawMessage) {
		if body["tools"] != nil {
			t.Error("it was offered tools that it must not call")
		}
		end(w, "stop")
	})
	for field, change := range map[string]func(*infer.Request){
		"tool_choice":          func(r *infer.Request) { r.ToolChoice.Mode = infer.ToolsRequired },
		"chat_template_kwargs": func(r *infer.Request) { r.TemplateArguments = map[string]json.RawMessage{"a": []byte("1")} },
		"logit_bias":           func(r *infer.Request) { r.Options.LogitBias = map[int32]float64{1: -100} },
		"":                     func(r *infer.Request) { r.ToolChoice.Mode = infer.ToolsNone },
	} {
		job := chat("one", 5)
		job.Request.Tools = []infer.Tool{{Name: "f"}}
		change(job.Request)
		_, _, err := generate(t.Context(), e, job)
		if (err == nil) != (field == "") || (err != nil && infer.AsError(err).Field != field) {
			t.Errorf("%q: %v", field, err)
		}
	}
}

func TestVLLMKeepsKeysApartAndNamesTheStopSequence(t *testing.T) {
	e := scripted(t, vLLM, func(w http.ResponseWriter, body map[string]json.RawMessage) {
		if salt := string(body["cache_salt"]); salt != `"tenant"` {
			t.Errorf("cache_salt is %s", salt)
		}
		fmt.Fprint(w, `data: {"choices":[{"finish_reason":"stop","stop_reason":"END"}]}`+"\n\n")
	})
	job := chat("one", 5)
	job.Request.Tenant = "tenant"
	if _, outcome, err := generate(t.Context(), e, job); outcome.StopWord != "END" {
		t.Errorf("%+v, %v", outcome, err)
	}
}
