package external

import (
	"context"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/shirou/gopsutil/v4/process"

	"github.com/evenpace/evenpace/internal/config"
	"github.com/evenpace/evenpace/internal/engine"
	"github.com/evenpace/evenpace/internal/host"
	"github.com/evenpace/evenpace/internal/infer"
	"github.com/evenpace/evenpace/internal/testkit/testengine"
	"github.com/evenpace/evenpace/internal/testkit/testmodel"
)

func start(t *testing.T, name string, m config.ExternalModel) engine.Engine {
	t.Helper()
	e, err := Start(t.Context(), name, m, nil)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(e.Stop)
	return e
}

func llamaServer(t *testing.T, kind testmodel.Kind, flags ...string) config.ExternalModel {
	build := testengine.Build(t)
	m := config.ExternalModel{Env: map[string]string{}, Command: slices.Concat([]string{
		build.Path, "-m", testmodel.Path(t, kind), "--port", "${PORT}", "--offline", "-t", "1", "-c", "1024", "-np", "2",
	}, flags)}
	for _, pair := range build.Env {
		key, value, _ := strings.Cut(pair, "=")
		m.Env[key] = value
	}
	return m
}

func chat(text string, maxTokens int) engine.Job {
	return engine.Job{MaxTokens: maxTokens, Request: &infer.Request{
		Messages: []infer.Message{{Role: infer.User, Content: text}},
		Options:  infer.Options{Temperature: new(0.0)},
	}}
}

func completion(text string, maxTokens int) engine.Job {
	job := chat("", maxTokens)
	job.Request.Messages = nil
	job.Request.Completion = &infer.Completion{Text: text}
	return job
}

func generate(ctx context.Context, e engine.Engine, job engine.Job) (string, engine.Outcome, error) {
	var text strings.Builder
	outcome, err := e.Generate(ctx, job, func(p engine.Progress) { text.WriteString(p.Text) })
	return text.String(), outcome, err
}

// answers checks what every engine must do.
func answers(t *testing.T, e engine.Engine) {
	t.Helper()
	for _, job := range []engine.Job{chat(testmodel.Words(1, 40), 12), completion(testmodel.Words(2, 40), 12)} {
		text, outcome, err := generate(t.Context(), e, job)
		if err != nil || len(strings.Fields(text)) != 12 || outcome.AnswerTokens != 12 || outcome.PromptTokens < 40 || outcome.Finish != infer.FinishLength {
			t.Errorf("got %q, %+v, %v; want 12 words", text, outcome, err)
		}
	}
	ctx, leave := context.WithCancel(t.Context())
	if _, err := e.Generate(ctx, chat("one", 400), func(engine.Progress) { leave() }); !errors.Is(err, context.Canceled) {
		t.Errorf("after the client left: %v", err)
	}
	if _, err := e.Ping(t.Context()); err != nil {
		t.Errorf("ping: %v", err)
	}
}

func wantKind(t *testing.T, err error, kind infer.Kind) {
	t.Helper()
	if err == nil || infer.AsError(err).Kind != kind {
		t.Errorf("got %v, want an error of kind %d", err, kind)
	}
}

func wantGone(t *testing.T, pids []int) {
	t.Helper()
	alive := func(pid int) bool {
		status, err := (&process.Process{Pid: int32(pid)}).Status()
		return err == nil && !slices.Contains(status, process.Zombie)
	}
	for deadline := time.Now().Add(20 * time.Second); slices.ContainsFunc(pids, alive); time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("some of %v outlived the engine", pids)
		}
	}
}

func TestLlamaServerAsACommandAndAURL(t *testing.T) {
	m := llamaServer(t, testmodel.Llama, "--api-key", "key")
	m.APIKey = "key"
	e := start(t, "big", m)
	if info := e.Info(); info.PID == 0 || info.Slots != 2 || info.Window != 512 || info.Setup == "" {
		t.Errorf("info: %+v", info)
	}
	if _, sleeps := e.(engine.Sleeper); sleeps {
		t.Error("it claims to sleep")
	}
	answers(t, e)
	_, _, err := generate(t.Context(), e, chat(testmodel.Words(1, 600), 5))
	wantKind(t, err, infer.TooLong)
	for _, job := range []engine.Job{chat("one", 20), completion("one", 20)} {
		job.Request.Format = &infer.Format{Grammar: `root ::= "yes!"`}
		if said, _, err := generate(t.Context(), e, job); said != "yes!" {
			t.Errorf("under a grammar it said %q, %v", said, err)
		}
	}
	text := testmodel.Words(3, 5)
	tokens, _ := e.Tokenize(t.Context(), text, false)
	if back, err := e.Detokenize(t.Context(), tokens); len(tokens) != 5 || strings.TrimSpace(back) != text {
		t.Errorf("%q became %v and then %q, %v", text, tokens, back, err)
	}

	byURL := start(t, "big", config.ExternalModel{URL: URLOf(e) + "/v1", APIKey: "key"})
	answers(t, byURL)
	byURL.Stop()
	if byURL.Done() != nil || byURL.Info().PID != 0 {
		t.Error("a URL's engine has a process")
	}
	answers(t, e)

	keyless, err := Start(t.Context(), "big", config.ExternalModel{URL: URLOf(e)}, nil)
	if err == nil { // older builds list their models without a key
		defer keyless.Stop()
		_, _, err = generate(t.Context(), keyless, chat("one", 1))
	}
	if err == nil || !strings.Contains(err.Error(), "api_key") {
		t.Errorf("without the key: %v", err)
	}
}

func TestLlamaServerEmbedsAndReranks(t *testing.T) {
	vectors, tokens, err := start(t, "e", llamaServer(t, testmodel.Bert, "--embeddings")).
		Embed(t.Context(), []infer.Completion{{Text: testmodel.Words(1, 5)}, {Text: testmodel.Words(2, 5)}})
	if err != nil || len(vectors) != 2 || len(vectors[1]) != 128 || tokens < 10 {
		t.Errorf("%d vectors, %d tokens, %v", len(vectors), tokens, err)
	}
	scores, _, err := start(t, "r", llamaServer(t, testmodel.Reranker, "--reranking")).
		Rerank(t.Context(), testmodel.Words(1, 3), []string{testmodel.Words(2, 5), testmodel.Words(3, 5)})
	if err != nil || len(scores) != 2 || scores[0] == scores[1] {
		t.Errorf("scores %v, %v", scores, err)
	}
}

func TestAKilledEngineIsLost(t *testing.T) {
	e := start(t, "big", llamaServer(t, testmodel.Llama, "-c", "65536"))
	victim, err := os.FindProcess(e.Info().PID)
	if err != nil {
		t.Fatal(err)
	}
	_, err = e.Generate(t.Context(), chat("one", 30000), func(engine.Progress) { _ = victim.Kill() })
	<-e.Done()
	if !errors.Is(err, engine.ErrLost) || e.Err() == nil {
		t.Fatalf("the stream ended with %v, and the engine with %v", err, e.Err())
	}
	if runtime.GOOS != "windows" && !strings.HasSuffix(e.Err().Error(), "for lack of memory)") {
		t.Errorf("a kill is explained as %v", e.Err())
	}
}

func TestStopEndsTheWholeTree(t *testing.T) {
	if runtime.GOOS == "windows" {
		t.Skip("needs a shell")
	}
	m := llamaServer(t, testmodel.Llama)
	m.Command = append([]string{"sh", "-c", `"$@" & wait`, "sh"}, m.Command...)
	e := start(t, "big", m)
	tree := host.Descendants(e.Info().PID)
	shell, _ := host.ProcessUsage(e.Info().PID)
	if ram := e.Info().Measured.RAM; len(tree) != 1 || ram <= 2*shell.RSS {
		t.Errorf("children %v take %d bytes with the shell, which takes %d", tree, ram, shell.RSS)
	}
	e.Stop()
	wantGone(t, tree)
}

func TestOllamaAsACommand(t *testing.T) {
	m := ollamaServe(t, "tiny", "other")
	if _, err := Start(t.Context(), "big", m, nil); err == nil || !strings.Contains(err.Error(), "tiny:latest") {
		t.Errorf("with two models and no choice: %v", err)
	}
	m.Model = "tiny"
	e := start(t, "big", m)
	tree := host.Descendants(e.Info().PID)
	if len(tree) == 0 {
		t.Error("the model was not loaded at the start")
	}
	thoughtless := chat("one", 3)
	thoughtless.Request.Think.Enabled = new(false)
	if _, _, err := generate(t.Context(), e, thoughtless); err != nil {
		t.Errorf("with thinking off: %v", err)
	}
	_, err := e.Tokenize(t.Context(), "one", false)
	wantKind(t, err, infer.Unsupported)
	// Last, since it ends with a client that leaves, after which Ollama 0.24 may never answer again.
	answers(t, e)
	e.Stop()
	wantGone(t, tree)
}

// ollamaServe is the command of an Ollama that has a test model under each name.
func ollamaServe(t *testing.T, names ...string) config.ExternalModel {
	ollama, err := exec.LookPath("ollama")
	if err != nil {
		t.Skip("ollama is not on PATH")
	}
	home := t.TempDir()
	m := config.ExternalModel{Command: []string{ollama, "serve"}, Env: map[string]string{
		"OLLAMA_HOST": "127.0.0.1:${PORT}", "OLLAMA_NO_CLOUD": "1", "OLLAMA_MODELS": filepath.Join(home, "models"), "HOME": home,
	}}
	server := &Engine{}
	if err := server.launch(m, nil); err != nil {
		t.Fatal(err)
	}
	defer server.process.Stop(stopGrace)
	server.client.HTTP = newHTTPClient()
	if _, err := server.awaitModels(t.Context()); err != nil {
		t.Fatal(err)
	}
	modelfile := filepath.Join(t.TempDir(), "Modelfile")
	if err := os.WriteFile(modelfile, []byte("FROM "+testmodel.Path(t, testmodel.Llama)+"\nPARAMETER num_thread 1\n"), 0o600); err != nil {
		t.Fatal(err)
	}
	for _, name := range names {
		create := exec.Command(m.Command[0], "create", name, "-f", modelfile)
		create.Env = append(os.Environ(), "OLLAMA_HOST="+server.client.URL, "OLLAMA_NO_CLOUD=1", "HOME="+m.Env["HOME"])
		if out, err := create.CombinedOutput(); err != nil {
			t.Fatalf("%v: %s", err, out)
		}
	}
	return m
}
