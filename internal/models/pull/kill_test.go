package pull

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
)

// With PULL_TEST_HOME set, the test binary is a process that pulls one model.
// At its PULL_TEST_PAUSE-th event it says so, and waits to be killed.
func TestMain(m *testing.M) {
	home := os.Getenv("PULL_TEST_HOME")
	if home == "" {
		os.Exit(m.Run())
	}
	pause, _ := strconv.Atoi(os.Getenv("PULL_TEST_PAUSE"))
	p := newPuller(home)
	p.eventGap = 0
	must(p.Pull(context.Background(), repoName, func(e Event) {
		pause--
		if pause == 0 || e.Status == os.Getenv("PULL_TEST_PAUSE") {
			fmt.Print(e.Status)
			os.Stdout.Close()
			_, _ = io.ReadAll(os.Stdin)
			os.Exit(1)
		}
	}))
}

func pullProcess(t *testing.T, home string, pause any) *exec.Cmd {
	cmd := exec.CommandContext(t.Context(), must(os.Executable()))
	cmd.Env = append(os.Environ(), "PULL_TEST_HOME="+home, fmt.Sprint("PULL_TEST_PAUSE=", pause), "GORACE=atexit_sleep_ms=0")
	cmd.Stderr = os.Stderr
	return cmd
}

func TestKilledAtEveryStep(t *testing.T) {
	newHub(t, safetensorsFolder(), "")
	want := must(os.ReadFile(must(newPuller(t.TempDir()).Pull(t.Context(), repoName, nil)).Weights))
	var steps []string
	// The number of events varies with the network, so the last steps are also asked for by name.
	pauses := []string{"converting model", "writing manifest"}
	for i := 0; !slices.Contains(steps, Success); i++ {
		pauses = append(pauses, strconv.Itoa(i+1))
		pause := pauses[i]
		home := t.TempDir()
		cmd := pullProcess(t, home, pause)
		must(cmd.StdinPipe())
		output := must(cmd.StdoutPipe())
		check(cmd.Start())
		step := string(must(io.ReadAll(output)))
		_ = cmd.Process.Kill()
		if _ = cmd.Wait(); step == "" {
			break // The network gave this run fewer events than the last.
		}
		steps = append(steps, step)

		for _, path := range must(filepath.Glob(filepath.Join(home, "models", "blobs", "*"))) {
			if !strings.HasSuffix(path, sumOf(must(os.ReadFile(path)))) {
				t.Errorf("killed at %q: %s is not what its name says", step, path)
			}
		}
		p := newPuller(home)
		if names := p.catalog.Names(); (len(names) > 0) != (step == Success) {
			t.Errorf("killed at %q: the store has %v", step, names)
		}
		wantContent(t, must(p.Pull(t.Context(), repoName, nil)).Weights, want)
		if step != Success {
			wantStored(t, home, 1)
		}
	}
	for _, step := range []string{"pulling manifest", "converting model", "writing manifest"} {
		if !slices.Contains(steps, step) {
			t.Errorf("never killed at %q, only at %q", step, steps)
		}
	}
}

func TestCancelledPullResumes(t *testing.T) {
	storage := newHub(t, map[string][]byte{"m.gguf": weights}, "")
	storage.setFault(func(n int, w http.ResponseWriter, r *http.Request, content []byte) bool {
		if n == 0 {
			sendPart(w, r, content, 7000)
			<-r.Context().Done()
		}
		return n == 0
	})
	p := newPuller(t.TempDir())
	p.eventGap = 0
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	_, err := p.Pull(ctx, repoName, func(e Event) {
		if e.Completed == 7000 {
			cancel()
		}
	})
	if !errors.Is(err, context.Canceled) {
		t.Errorf("got %v", err)
	}
	wantContent(t, must(p.Pull(t.Context(), repoName, nil)).Weights, weights)
	if got := storage.headers("Range"); !slices.Equal(got, []string{"", "bytes=7000-"}) {
		t.Errorf("ranges %q", got)
	}
}

func TestProcessesShareOneDownload(t *testing.T) {
	files := safetensorsFolder()
	storage := newHub(t, files, "")
	home := t.TempDir()
	var processes []*exec.Cmd
	for range 4 {
		processes = append(processes, pullProcess(t, home, 0))
		check(processes[len(processes)-1].Start())
	}
	for _, cmd := range processes {
		if err := cmd.Wait(); err != nil {
			t.Error(err)
		}
	}
	if n := len(storage.headers("Range")); n != countSafetensors(files) {
		t.Errorf("%d downloads", n)
	}
	must(newPuller(home).catalog.Get(repoName))
	wantStored(t, home, 1)
}

// Two conversions need the same files, and the one that ends first must leave them.
func TestOnePullEndsInsideAnother(t *testing.T) {
	newHub(t, safetensorsFolder(), "")
	home := t.TempDir()
	must(newPuller(home).Pull(t.Context(), repoName, func(e Event) {
		if e.Status == "verifying sha256 digest" {
			must(newPuller(home).Pull(t.Context(), repoName+":F16", nil))
		}
	}))
	wantStored(t, home, 2)
}
