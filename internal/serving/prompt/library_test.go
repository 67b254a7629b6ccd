package prompt

import (
	"bytes"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/evenpace/evenpace/internal/engine"
	"github.com/evenpace/evenpace/internal/engine/llamacpp"
	"github.com/evenpace/evenpace/internal/infer"
	"github.com/evenpace/evenpace/internal/models/catalog"
	"github.com/evenpace/evenpace/internal/models/gguf"
	"github.com/evenpace/evenpace/internal/testkit/testengine"
	"github.com/evenpace/evenpace/internal/testkit/testmodel"
)

// librarySource returns a TypeScript file with the Jinja and Go templates of the
// models in Ollama's library. They have their own licences, so they are fetched.
func librarySource(t *testing.T) string {
	const version = "0.0.18"
	cache, err := os.UserCacheDir()
	if err != nil {
		t.Fatal(err)
	}
	dir := filepath.Join(cache, "evenpace-test")
	archive := filepath.Join(dir, "huggingface-ollama-utils-"+version+".tgz")
	if _, err := os.Stat(archive); err != nil {
		_ = os.MkdirAll(dir, 0o755) // npm will say if it is missing
		if out, err := exec.Command("npm", "pack", "--pack-destination", dir, "@huggingface/ollama-utils@"+version).CombinedOutput(); err != nil {
			t.Skipf("THE LIBRARY'S TEMPLATES ARE NOT TESTED, since npm could not fetch them: %v\n%s", err, out)
		}
	}
	source, err := exec.Command("tar", "-xzOf", archive, "package/src/chat-template-automap.ts").Output()
	if err != nil {
		t.Fatalf("%s: %v", archive, err)
	}
	return string(source)
}

var libraryField = regexp.MustCompile(`(?m)^\t+(model|gguf|template):\s+(["'].*["']),$`)

func unquoteJS(t *testing.T, literal string) string {
	var text strings.Builder
	for rest := literal[1 : len(literal)-1]; rest != ""; {
		r, _, tail, err := strconv.UnquoteChar(rest, literal[0])
		if err != nil {
			t.Fatalf("%.40s: %v", rest, err)
		}
		text.WriteRune(r)
		rest = tail
	}
	return text.String()
}

// libraryModels stores each pair of templates as a pull does, with stub weights.
func libraryModels(t *testing.T) map[string]catalog.Model {
	check := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	c, err := catalog.Open(t.TempDir(), "")
	check(err)
	layer := func(kind string, content []byte) catalog.Layer {
		digest := fmt.Sprintf("sha256:%x", sha256.Sum256(content))
		check(c.PutBlob(digest, bytes.NewReader(content)))
		return catalog.Layer{MediaType: "application/vnd.ollama.image." + kind, Digest: digest, Size: int64(len(content))}
	}
	tensor := gguf.Tensor{Name: "token_embd.weight", Shape: []int{4, 2}, Values: func(emit func([]float32) error) error { return emit(make([]float32, 8)) }}
	models := map[string]catalog.Model{}
	entry := map[string]string{}
	for _, field := range libraryField.FindAllStringSubmatch(librarySource(t), -1) {
		entry[field[1]] = unquoteJS(t, field[2])
		if field[1] != "template" {
			continue
		}
		var weights bytes.Buffer
		check(gguf.Write(&weights, gguf.Metadata{"general.architecture": "llama", "tokenizer.chat_template": entry["gguf"]}, []gguf.Tensor{tensor}))
		data, _ := json.Marshal(map[string]any{"schemaVersion": 2, "layers": []catalog.Layer{layer("model", weights.Bytes()), layer("template", []byte(entry["template"]))}})
		manifest, err := catalog.ParseManifest(data)
		check(err)
		name := strings.TrimPrefix(entry["model"], "library/")
		models[name], err = c.Import(name, manifest)
		check(err)
	}
	if len(models) < 90 {
		t.Fatalf("only %d models were read", len(models))
	}
	return models
}

func TestTheLibrarysTemplates(t *testing.T) {
	models := libraryModels(t)
	for name, tools := range map[string]bool{
		"gemma3:1b": false, "phi4-mini:3.8b": true, "mistral-small:24b": true, "devstral:latest": true, "hermes3:70b": true, "llama3.1:8b": true,
	} {
		if m := models[name]; !m.UseTemplate || m.Can(catalog.Tools) != tools {
			t.Errorf("%s: UseTemplate is %v, with %v", name, m.UseTemplate, m.Capabilities)
		}
	}
	// Many models share their templates.
	seen := map[string]bool{}
	weights := testmodel.Path(t, testmodel.Llama)
	for _, name := range slices.Sorted(maps.Keys(models)) {
		model := models[name]
		inUse := model.ChatTemplate()
		if model.UseTemplate {
			inUse = model.Template
		}
		if seen[inUse] {
			continue
		}
		seen[inUse] = true
		t.Run(name, func(t *testing.T) {
			if !model.UseTemplate {
				checkNothingIsLost(t, model, jinjaPrompter(t, model, weights))
				return
			}
			prompt := func(req *infer.Request) string { return libraryPrompt(t, model, req).Text }
			answered := prompt(&infer.Request{Messages: chat("user: Quest1", "assistant: Well,")})
			isGuard := strings.Contains(name, "guard") || strings.HasPrefix(name, "shield")
			if !strings.Contains(answered, "Well,") || strings.HasSuffix(answered, "Well,") == isGuard {
				t.Errorf("a last answer must be continued, or judged by a guard model: %q", answered)
			}
			if !isGuard {
				checkNothingIsLost(t, model, prompt)
			}
			if model.Can(catalog.Thinking) {
				checkThinking(t, model)
			}
			if model.Can(catalog.Tools) {
				checkCallsAreParsed(t, model)
			}
		})
	}
}

func libraryPrompt(t *testing.T, model catalog.Model, req *infer.Request) Rendered {
	t.Helper()
	return mustRender(t, model, Adapt(mustPrepare(t, model, req, false), TemplateTraits(model, req)))
}

// jinjaPrompter has the engine render the model's Jinja template.
func jinjaPrompter(t *testing.T, model catalog.Model, weights string) func(*infer.Request) string {
	served := catalog.Model{Weights: weights, Jinja: model.ChatTemplate()}
	engine, err := llamacpp.Start(t.Context(), llamacpp.Launch{
		Build: testengine.Build(t), Model: served, SaveDir: t.TempDir(),
		Spec: engine.Spec{Shape: engine.Shape{Window: 512, KVTokens: 512, Slots: 1}, Threads: 1, Output: io.Discard},
	})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(engine.Stop)
	traits, err := engine.Traits(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	return func(req *infer.Request) string {
		text, err := engine.Render(t.Context(), Adapt(mustPrepare(t, model, req, false), traits))
		if err != nil {
			t.Error(err)
		}
		return text
	}
}

var (
	libraryTools = []infer.Tool{weather, {Name: "never_called"}}
	twoCalls     = []infer.ToolCall{
		{ID: "call_1", Name: "weather", Arguments: `{"town":"Oslo"}`}, {ID: "call_2", Name: "weather", Arguments: `{"town":"Lima"}`},
	}
)

func checkNothingIsLost(t *testing.T, model catalog.Model, prompt func(*infer.Request) string) {
	want := func(req *infer.Request, texts ...string) {
		text := prompt(req)
		if lost := slices.DeleteFunc(slices.Clone(texts), func(want string) bool { return strings.Contains(text, want) }); len(lost) > 0 {
			t.Errorf("a chat of %d messages and %d tools loses %q", len(req.Messages), len(req.Tools), lost)
		}
	}
	want(&infer.Request{Messages: chat("system: Rule1", "user: Quest1", "assistant: Reply1", "user: Quest2")}, "Rule1", "Quest1", "Reply1", "Quest2")

	messages := chat("system: Rule1", "user: Quest1", "assistant: Aside1", "tool: Result1", "tool: Result2", "assistant: Reply1", "user: Quest2")
	messages[2].ToolCalls = twoCalls
	texts := []string{"Rule1", "Quest1", "Aside1", "Oslo", "Lima", "Result1", "Result2", "Reply1", "Quest2"}
	want(&infer.Request{Messages: messages}, texts...)
	if !model.Can(catalog.Tools) {
		return
	}
	for length, shown := range map[int]int{2: 2, 5: 7, 7: 9} {
		for _, from := range []int{0, 1} { // with a system prompt, and without
			want(&infer.Request{Tools: libraryTools, Messages: messages[from:length]}, slices.Concat(texts[from:shown], []string{"never_called"})...)
		}
	}
}

// checkCallsAreParsed has the model answer as its template writes a past answer.
func checkCallsAreParsed(t *testing.T, model catalog.Model) {
	want := answer{Calls: []string{`weather{"town":"Oslo"}`, `weather{"town":"Lima"}`}}
	ask := &infer.Request{Tools: libraryTools, Messages: chat("user: Quest1")}
	past := func(m infer.Message) string {
		m.Role = infer.Assistant
		return mustRender(t, model, &infer.Request{Tools: libraryTools, Messages: []infer.Message{ask.Messages[0], m, {Role: infer.User, Content: "Quest2"}}}).Text
	}
	before, _, _ := strings.Cut(past(infer.Message{Content: "Reply1"}), "Reply1")
	if written := past(infer.Message{ToolCalls: twoCalls}); strings.Contains(written, "Lima") {
		start := len(strings.TrimSpace(strings.TrimSuffix(before, "<|START_RESPONSE|>")))
		_, after, _ := strings.Cut(written, `"Lima"}`)
		closing := len(after) - len(strings.TrimLeft(after, "} \n]`"))
		written = written[start : len(written)-len(after)+closing]
		r := libraryPrompt(t, model, ask)
		if strings.HasSuffix(r.Text, "<think>\n") {
			written = "</think>" + written
		}
		if diff := cmp.Diff(want, parseInPieces(r.Parser, written, 3)); diff != "" {
			t.Errorf("%q: %s", written, diff)
		}
	}
	ask.ToolChoice.Mode = infer.ToolsRequired
	forced := parseInPieces(libraryPrompt(t, model, ask).Parser, `{"name":"weather","arguments":{"town":"Oslo"}}`, 3)
	if diff := cmp.Diff(answer{Calls: want.Calls[:1]}, forced); diff != "" {
		t.Errorf("a forced call: %s", diff)
	}
}

func checkThinking(t *testing.T, model catalog.Model) {
	r := libraryPrompt(t, model, &infer.Request{Messages: chat("user: Quest1")})
	written := "So.\n</think>\n\nYes."
	if !strings.HasSuffix(strings.TrimSpace(r.Text), "<think>") {
		written = "<think>\n" + written
	}
	if diff := cmp.Diff(answer{Reasoning: "So.", Text: "Yes."}, parseInPieces(r.Parser, written, 3)); diff != "" {
		t.Error(diff)
	}
	for _, req := range []*infer.Request{{Think: infer.Think{Enabled: new(false)}}, {Format: &infer.Format{}}} {
		req.Messages = chat("user: Quest1")
		if text := libraryPrompt(t, model, req).Text; !strings.HasSuffix(strings.TrimSpace(text), "</think>") {
			t.Errorf("the model may still think after %q", text)
		}
	}
}
