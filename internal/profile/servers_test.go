package profile_test

import (
	"bytes"
	"cmp"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/evenpace/evenpace/internal/engine/process"
	"github.com/evenpace/evenpace/internal/observe/timing"
	"github.com/evenpace/evenpace/internal/profile"
	"github.com/evenpace/evenpace/internal/profile/endpoint"
	"github.com/evenpace/evenpace/internal/profile/report"
	"github.com/evenpace/evenpace/internal/testkit/testengine"
	"github.com/evenpace/evenpace/internal/testkit/testmodel"
	"github.com/evenpace/evenpace/internal/testkit/testserver"
)

// start runs a real server on a free port, and waits until it lists its models.
func start(t *testing.T, key string, spec func(port string) process.Spec) endpoint.Config {
	t.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	_, port, _ := net.SplitHostPort(listener.Addr().String())
	listener.Close()
	var output bytes.Buffer
	launch := spec(port)
	launch.Output = &output
	server, err := process.Start(launch)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(server.Kill)
	config := endpoint.Config{URL: "127.0.0.1:" + port, APIKey: key, Timeout: 2 * time.Minute}
	for deadline := time.After(2 * time.Minute); ; {
		if _, err = endpoint.Connect(t.Context(), config); err == nil {
			return config
		}
		select {
		case <-time.After(20 * time.Millisecond):
			continue
		case <-server.Done():
		case <-deadline:
		}
		server.Kill()
		t.Fatalf("%v\n%s", err, &output)
	}
}

func startLlama(t *testing.T, key string, args ...string) endpoint.Config {
	build := testengine.Build(t)
	return start(t, key, func(port string) process.Spec {
		return process.Spec{Path: build.Path, Env: append([]string{"LLAMA_CACHE=" + t.TempDir()}, build.Env...), Args: append(args,
			"--offline", "--port", port, "-c", "4096", "-t", "1", "--metrics", "--api-key", key)}
	})
}

// twoModels writes a.gguf and b.gguf.
func twoModels(t *testing.T) (folder string) {
	folder = t.TempDir()
	for seed, name := range []string{"a.gguf", "b.gguf"} {
		if err := testmodel.Write(filepath.Join(folder, name), testmodel.Spec{Seed: seed}); err != nil {
			t.Fatal(err)
		}
	}
	return folder
}

// checkSuite holds for any real server. A model of random weights finds no number.
func checkSuite(t *testing.T, config endpoint.Config, server timing.Server, exact bool) (*run, report.Report) {
	t.Helper()
	r := open(t, config, profile.Options{Model: "a", Sizes: []int{600}, MaxTokens: 8})
	figures := r.report(t.Context(), t, 1, profile.Suite)
	if figures.Server != server || figures.Reason != "3 of 4 answers were wrong" || len(figures.Pairs) != 1 {
		t.Fatalf("%+v", figures)
	}
	for _, result := range r.finished() {
		off := result.Preflight - result.Usage.PromptTokens
		if result.Estimated == exact || exact && off != 0 || off*off > 60*60 {
			t.Errorf("%s: preflight %d, estimated %v, counted %d", result.Name, result.Preflight, result.Estimated, result.Usage.PromptTokens)
		}
		if result.Usage.CompletionTokens != 8 || result.FinishReason != "length" || result.FirstToken == nil || *result.FirstToken > result.Elapsed {
			t.Errorf("%s: %+v", result.Name, result.Result)
		}
	}
	return r, figures
}

func checkReuse(t *testing.T, figures report.Report) {
	t.Helper()
	if cold, reused := *figures.Cases[2].CachedShare, *figures.Cases[3].CachedShare; cold > 0.05 || reused < 0.8 {
		t.Errorf("cached %v cold and %v reused", cold, reused)
	}
}

func checkScenarios(t *testing.T, config endpoint.Config, scenarios []profile.Scenario, lines ...string) *run {
	t.Helper()
	r := open(t, config, profile.Options{Model: "a", Sizes: []int{700}, MaxTokens: 10, Concurrency: []int{2}, Count: 12})
	figures := r.report(t.Context(), t, 1, scenarios...)
	if figures.Outcome != report.Pass {
		t.Fatalf("%s: %q", figures.Reason, figures.Notes)
	}
	for _, line := range lines {
		figure(t, figures, line)
	}
	return r
}

// Whether a long prompt gets in the way depends on time, so those lines are left to the mock.
var untimedLines = []string{"side-request-after-title", "behind-long-stream", "abandon-after-answer", "conversations-second", "load-2"}

var returnLines = []string{"return-after-unload", "return-after-swap"}

func checkRefusal(t *testing.T, config endpoint.Config, options profile.Options, want string) {
	t.Helper()
	server, err := endpoint.Connect(t.Context(), config)
	if err == nil {
		_, err = profile.Open(t.Context(), server, options)
	}
	if err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "\n") {
		t.Errorf("got %v, want one line with %q", err, want)
	}
}

func TestLlamaServer(t *testing.T) {
	config := startLlama(t, "right", "-m", testmodel.Path(t, testmodel.Llama), "--alias", "a")
	r, figures := checkSuite(t, config, timing.LlamaServer, true)
	checkReuse(t, figures)
	if cold := r.finished()[2]; int(cold.MetricsDelta["llamacpp:tokens_predicted_total"]) != 8 {
		t.Errorf("metrics: %v", cold.MetricsDelta)
	}
	checkScenarios(t, config, profile.Scenarios, untimedLines...)

	checkRefusal(t, config, profile.Options{Sizes: []int{8192}}, "do not fit the window of 4096")
	config.APIKey = "wrong"
	checkRefusal(t, config, profile.Options{}, "refused the API key")
	config.APIKey = ""
	checkRefusal(t, config, profile.Options{}, "wants an API key")
}

func TestLlamaServerRouter(t *testing.T) {
	config := startLlama(t, "key", "--models-dir", twoModels(t), "--models-max", "1")
	for _, result := range checkScenarios(t, config, []profile.Scenario{profile.Return}, returnLines...).finished() {
		// Only a model that really was unloaded has forgotten the chat.
		if cached, _ := result.CachedTokens(); (cached > 100) != (result.Case() == "return-warm") {
			t.Errorf("%s had %d tokens cached", result.Name, cached)
		}
	}
	checkRefusal(t, config, profile.Options{Model: "c"}, `unknown model "c": the server has a, b`)
	checkRefusal(t, config, profile.Options{}, "name a model with --model")
}

func TestEvenpace(t *testing.T) {
	server := testserver.Start(t)
	folder := twoModels(t)
	for _, name := range []string{"a", "b"} {
		server.Add(t, name, filepath.Join(folder, name+".gguf"))
	}
	for _, api := range []string{"", "/v1"} {
		_, figures := checkSuite(t, endpoint.Config{URL: server.URL + api}, timing.Evenpace, true)
		checkReuse(t, figures)
	}
	config := endpoint.Config{URL: server.URL}
	r := checkScenarios(t, config, profile.Scenarios, append(returnLines, untimedLines...)...)
	for _, result := range r.finished() {
		if result.RequestID == "" && result.FirstToken != nil || result.Case() == "return-after-unload" && result.Load == 0 {
			t.Errorf("%s: id %q, load %v", result.Name, result.RequestID, result.Load)
		}
	}
	checkRefusal(t, config, profile.Options{Model: "c"}, `unknown model "c"`)
}

func TestOllama(t *testing.T) {
	program, err := exec.LookPath("ollama")
	if err != nil {
		t.Skip("Ollama is not on PATH")
	}
	var env []string
	home := t.TempDir()
	config := start(t, "", func(port string) process.Spec {
		env = []string{"HOME=" + home, "OLLAMA_MODELS=" + home, "OLLAMA_HOST=127.0.0.1:" + port, "OLLAMA_NO_CLOUD=1", "OLLAMA_CONTEXT_LENGTH=2048"}
		return process.Spec{Path: program, Args: []string{"serve"}, Env: env}
	})
	folder := twoModels(t)
	for _, name := range []string{"a", "b"} {
		modelfile := fmt.Sprintf("FROM ./%s.gguf\nPARAMETER num_thread 1\nTEMPLATE \"{{ range .Messages }}{{ .Role }}: {{ .Content }} {{ end }}\"", name)
		create := exec.Command(program, "create", name)
		create.Dir = folder
		create.Env = append(os.Environ(), env...)
		err := os.WriteFile(filepath.Join(folder, "Modelfile"), []byte(modelfile), 0o600)
		if output, failed := create.CombinedOutput(); cmp.Or(err, failed) != nil {
			t.Fatalf("%v: %s", cmp.Or(err, failed), output)
		}
	}

	checkSuite(t, config, timing.Ollama, false)
	// No answer is left half way: after that, Ollama 0.24 sometimes hangs.
	scenarios := []profile.Scenario{profile.SideRequest, profile.Return, profile.Conversations, profile.Load, profile.Soak, profile.BehindLong.Only("alone", "short")}
	checkScenarios(t, config, scenarios, append(returnLines, "side-request-after-title", "conversations-second", "load-2")...)
	checkRefusal(t, config, profile.Options{Model: "c"}, `unknown model "c"`)

	// Past its default window Ollama cuts a prompt, unless it is asked for a larger one.
	r := open(t, config, profile.Options{Model: "a", Sizes: []int{2600}, MaxTokens: 1})
	r.report(t.Context(), t, 1, profile.Suite)
	if counted := r.finished()[2].Usage.PromptTokens; counted < 2200 {
		t.Errorf("it read %d tokens of 2600", counted)
	}

	config.URL += "/v1"
	checkSuite(t, config, timing.Ollama, false)
}
