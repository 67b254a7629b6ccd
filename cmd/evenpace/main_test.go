package main

import (
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/rogpeppe/go-internal/testscript"

	"github.com/evenpace/evenpace/internal/testkit/testengine"
	"github.com/evenpace/evenpace/internal/testkit/testmodel"
)

func TestMain(m *testing.M) { testscript.Main(m, map[string]func(){"evenpace": main}) }

// environment gives the command a home and a free port of its own, and the real engine.
func environment(t *testing.T, dir string) []string {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer listener.Close()
	return []string{
		"PATH=" + os.Getenv("PATH"),
		"HOME=" + dir,
		"EVENPACE_HOME=" + filepath.Join(dir, "home"),
		"EVENPACE_HOST=" + listener.Addr().String(),
		"EVENPACE_ENGINE=" + testengine.Path(t),
		"EVENPACE_THREADS=1",
		"OLLAMA_MODELS=" + filepath.Join(dir, "ollama"),
		"HF_HUB_OFFLINE=1",
	}
}

func TestCommands(t *testing.T) {
	testengine.Path(t)
	ollama := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path != "/api/version" {
			http.NotFound(w, r)
			return
		}
		_, _ = w.Write([]byte(`{"version":"0.24.0"}`))
	}))
	t.Cleanup(ollama.Close)
	projector := testmodel.Projector(t, testmodel.Spec{})

	testscript.Run(t, testscript.Params{
		Dir: "testdata",
		Setup: func(env *testscript.Env) error {
			env.Vars = append(env.Vars, environment(t, env.WorkDir)...)
			env.Setenv("OLLAMA", ollama.Listener.Addr().String())
			env.Setenv("PROJECTOR", projector)
			return os.WriteFile(filepath.Join(env.WorkDir, "picture.png"), testmodel.Image(1), 0o600)
		},
		Cmds: map[string]func(*testscript.TestScript, bool, []string){
			// model NAME KIND [PIECE...] registers a test model that answers with the pieces.
			"model": func(ts *testscript.TestScript, _ bool, args []string) {
				spec := testmodel.Spec{Kind: testmodel.Kind(args[1])}
				if len(args) > 2 {
					spec.Answer = args[2:]
				}
				ts.Check(testmodel.Write(ts.MkAbs(args[0]+".gguf"), spec))
				ts.Check(ts.Exec("evenpace", "create", args[0], "--from", args[0]+".gguf"))
			},
			// await waits until the server listens.
			"await": func(ts *testscript.TestScript, _ bool, _ []string) {
				for deadline := time.Now().Add(time.Minute); time.Now().Before(deadline); time.Sleep(10 * time.Millisecond) {
					if connection, err := net.Dial("tcp", ts.Getenv("EVENPACE_HOST")); err == nil {
						connection.Close()
						return
					}
				}
				ts.Fatalf("the server did not start")
			},
		},
	})
}
