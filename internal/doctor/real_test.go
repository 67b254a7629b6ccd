package doctor

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/evenpace/evenpace/internal/engine/process"
	"github.com/evenpace/evenpace/internal/observe/diagnose"
	"github.com/evenpace/evenpace/internal/testkit/testengine"
	"github.com/evenpace/evenpace/internal/testkit/testmodel"
)

// realServer is a real server on a port of its own, whose output is kept.
type realServer struct {
	t       *testing.T
	url     string
	process *process.Process
	output  bytes.Buffer
}

func freeAddress(t *testing.T) string {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer listener.Close()
	return listener.Addr().String()
}

func startServer(t *testing.T, address, readyPath string, spec process.Spec) *realServer {
	s := &realServer{t: t, url: "http://" + address}
	spec.Output = &s.output
	var err error
	s.process, err = process.Start(spec)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { s.process.Kill(); <-s.process.Done() })
	for tick := time.Tick(20 * time.Millisecond); ; {
		if response, err := http.Get(s.url + readyPath); err == nil {
			response.Body.Close()
			if response.StatusCode == http.StatusOK {
				return s
			}
		}
		select {
		case <-s.process.Done():
			t.Fatalf("the server ended:\n%s", &s.output)
		case <-tick:
		}
	}
}

type object = map[string]any

func (s *realServer) post(path string, request object) (content string) {
	s.t.Helper()
	body, _ := json.Marshal(request)
	response, err := http.Post(s.url+path, "application/json", bytes.NewReader(body))
	if err != nil {
		s.t.Fatal(err)
	}
	defer response.Body.Close()
	var answer struct{ Content string }
	body, _ = io.ReadAll(response.Body)
	if response.StatusCode != http.StatusOK || json.Unmarshal(body, &answer) != nil {
		s.t.Fatalf("%s: %s", response.Status, body)
	}
	return answer.Content
}

// expect stops the server and checks its log. How it was built and how fast it
// ran depend on the machine, so those findings are left out.
func (s *realServer) expect(requests int, codes ...diagnose.Code) Result {
	s.t.Helper()
	s.process.Stop(time.Minute)
	<-s.process.Done()
	result := diagnoseText(s.t, s.output.String())
	var got []diagnose.Code
	for _, f := range result.Findings {
		if !slices.Contains([]diagnose.Code{diagnose.SlowEngineBuild, diagnose.SlowLoad, diagnose.VRAMWait}, f.Code) {
			got = append(got, f.Code)
		}
	}
	slices.Sort(got)
	if result.Requests != requests || !slices.Equal(got, codes) {
		s.t.Errorf("got %d requests and %q, want %d and %q, from\n%s", result.Requests, got, requests, codes, &s.output)
	}
	return result
}

func TestRealLlamaServer(t *testing.T) {
	for _, c := range []struct {
		name  string
		flags []string
		cache bool
		want  []diagnose.Code
	}{
		{"a chat", nil, true, nil},
		{"a chat, as Ollama runs the engine", []string{"-lv", "4", "--no-log-prefix", "--no-log-timestamps"}, true, nil},
		{"a chat without the cache", nil, false, []diagnose.Code{diagnose.CacheMiss}},
	} {
		t.Run(c.name, func(t *testing.T) {
			build := testengine.Build(t)
			address := freeAddress(t)
			_, port, _ := net.SplitHostPort(address)
			s := startServer(t, address, "/health", process.Spec{Path: build.Path, Env: build.Env, Args: append([]string{
				"--offline", "--port", port, "-m", testmodel.Path(t, testmodel.Llama), "-c", "4096", "-t", "1"}, c.flags...)})
			const turns, opening = 5, 2000
			prompt := testmodel.Words(1, opening)
			for turn := range turns {
				prompt += s.post("/completion", object{"prompt": prompt, "n_predict": 10, "temperature": 0, "cache_prompt": c.cache})
				prompt += " " + testmodel.Words(turn, 10)
			}
			records := s.expect(turns, c.want...).histories[0].Records
			if last := records[len(records)-1]; last.PromptTokens < opening || last.AnswerTokens != 10 || (last.CachedTokens >= opening) != c.cache {
				t.Errorf("the last turn was read as %+v", last)
			}
		})
	}
}

func TestRealOllama(t *testing.T) {
	program, err := exec.LookPath("ollama")
	if err != nil {
		t.Skip("ollama is not on PATH")
	}
	home := t.TempDir()
	address := freeAddress(t)
	env := []string{"HOME=" + home, "OLLAMA_MODELS=" + home, "OLLAMA_HOST=" + address, "OLLAMA_NO_CLOUD=1", "OLLAMA_DEBUG=1"}
	s := startServer(t, address, "/", process.Spec{Path: program, Args: []string{"serve"}, Env: env})
	modelfile := filepath.Join(home, "Modelfile")
	if err := os.WriteFile(modelfile, fmt.Appendf(nil, "FROM %s\n", testmodel.Path(t, testmodel.Llama)), 0o600); err != nil {
		t.Fatal(err)
	}
	create := exec.Command(program, "create", "tiny", "-f", modelfile)
	create.Env = append(os.Environ(), env...)
	if out, err := create.CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, out)
	}

	for _, window := range []int{512, 1024, 512, 512} {
		s.post("/api/generate", object{"model": "tiny", "prompt": "my private question", "stream": false,
			"options": object{"num_ctx": window, "num_predict": 4, "num_thread": 1}})
	}
	text, page, data := outputs(t, s.expect(4, diagnose.ReloadThrash))
	if !strings.Contains(data, "num_ctx 512 → 1024") || strings.Contains(text+page+data, "private") || strings.Contains(text+page+data, home) {
		t.Errorf("the report is\n%s", text)
	}
}
