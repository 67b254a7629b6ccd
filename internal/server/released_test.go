package server_test

import (
	"crypto/sha256"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/evenpace/evenpace/internal/cli/client"
	"github.com/evenpace/evenpace/internal/config"
	"github.com/evenpace/evenpace/internal/observe/diagnose"
	"github.com/evenpace/evenpace/internal/observe/ledger"
	"github.com/evenpace/evenpace/internal/observe/watchdog"
	"github.com/evenpace/evenpace/internal/profile/report"
	"github.com/evenpace/evenpace/internal/profile/results"
	"github.com/evenpace/evenpace/internal/serving/promptcache"
	"github.com/evenpace/evenpace/internal/testkit/testengine"
	"github.com/evenpace/evenpace/internal/testkit/testmodel"
	"github.com/evenpace/evenpace/internal/testkit/testserver"
)

// Commit f00dc9f wrote every file in this folder but config.yaml. It created
// "tiny" and, from a Modelfile, "brief"; answered 20 short chats and one that
// grew the window; ran "evenpace profile"; cleared its cache; and after a
// restart answered releasedQuestion. Never edit or rewrite these files: users
// have ones like them. Only the weights are left out, and made again here.
const (
	releasedHome    = "testdata/home-f00dc9f"
	releasedWeights = "sha256-b839240723c4666163a97f371474f31fb3116682da4813814d8e7760de2cf2ee"
	releasedEngine  = "b11669-f17efdbb3c58" // Debian's
	releasedRequest = "0a7c8116b89508dc"    // the last one, whose conversation is saved
)

var releasedQuestion = strings.TrimSpace(strings.Repeat("bab dob kim nur ", 40))

func noError(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// openReleasedHome copies the home, and returns the settings in its config.yaml.
func openReleasedHome(t *testing.T) config.Settings {
	t.Helper()
	home := t.TempDir()
	noError(t, os.CopyFS(home, os.DirFS(releasedHome)))
	weights, err := os.ReadFile(testmodel.New(t, testmodel.Spec{Layers: 1}))
	noError(t, err)
	if digest := fmt.Sprintf("sha256-%x", sha256.Sum256(weights)); digest != releasedWeights {
		t.Fatalf("testmodel now writes %s, which is not the file that this home was made with", digest)
	}
	blobs := filepath.Join(home, "models", "blobs")
	noError(t, os.Mkdir(blobs, 0o755))
	noError(t, os.WriteFile(filepath.Join(blobs, releasedWeights), weights, 0o644))

	engine := testengine.Path(t)
	for _, key := range config.Keys {
		t.Setenv(key.Variable(), "")
	}
	t.Setenv("EVENPACE_HOME", home)
	settings, err := config.Load(map[string]string{"host": "127.0.0.1:0", "engine": engine, "ollama_models": t.TempDir()})
	noError(t, err)
	return settings
}

// askReleasedQuestion checks that the model's system prompt and options apply,
// and returns how many of the prompt's tokens were cached.
func askReleasedQuestion(t *testing.T, c *client.Client) (cached int) {
	t.Helper()
	chat := client.Chat{Call: client.Call{Model: "brief"}, Messages: []client.Message{{Role: "user", Content: releasedQuestion}}}
	answer, err := c.Chat(t.Context(), chat, func(client.Message) error { return nil })
	noError(t, err)
	// Later words may differ with another processor's rounding.
	if answer.PromptTokens != 196 || answer.AnswerTokens != 12 || !strings.HasPrefix(answer.Message.Content, "dep pir nev jow") {
		t.Errorf("the answer is not the one that the release gave: %+v", answer)
	}
	return answer.CachedTokens
}

func TestAReleasedHomeOpensWhole(t *testing.T) {
	testengine.Essential(t)
	settings := openReleasedHome(t)
	if settings.ContextLength != 2048 || settings.Parallel != 2 || settings.KeepAlive != 10*time.Minute || settings.Models["remote"].URL == "" {
		t.Errorf("config.yaml gave %+v", settings)
	}
	s := testserver.Start(t, func(s *config.Settings) { *s = settings })
	c := client.New(s.URL, nil)

	t.Run("models", func(t *testing.T) {
		var list struct {
			Models []struct{ Name, Digest string }
		}
		noError(t, c.Get(t.Context(), "/api/tags", &list))
		got := map[string]string{}
		for _, m := range list.Models {
			got[m.Name] = m.Digest
		}
		if _, listed := got["remote:latest"]; !listed {
			t.Errorf("the model in config.yaml is not among %v", got)
		}
		delete(got, "remote:latest")
		want := map[string]string{
			"tiny:latest":  "96a7318f64058aca77858e219e903631c9d55644b242e444c6d8bba385e8be39",
			"brief:latest": "ba7c759c7bbb640a2205e42ce083745456e6da8c663769529107db625b3254bc",
		}
		if diff := cmp.Diff(want, got); diff != "" {
			t.Error(diff)
		}
	})

	t.Run("ledger", func(t *testing.T) {
		history, err := ledger.Read(settings.Home, 100)
		if err != nil || len(history.Records) != 27 || len(history.Events) != 6 {
			t.Errorf("%d requests of 27, and %d events of 6: %v", len(history.Records), len(history.Events), err)
		}
		var why diagnose.Explanation
		noError(t, c.Get(t.Context(), "/evenpace/v1/requests/"+releasedRequest, &why))
		if why.Model != "brief:latest" || why.Tokens.Prompt != 196 || why.Tokens.Answer != 12 || why.Seconds != 0.211056817 {
			t.Errorf("the last request is %+v", why)
		}
	})

	t.Run("normal speed", func(t *testing.T) {
		record, _, err := ledger.Find(settings.Home, releasedRequest)
		noError(t, err)
		record.Setup += ", 1 threads" // as the watchdog names it once it has seen the engine load
		w := watchdog.Open(watchdog.Config{Home: settings.Home, Log: slog.New(slog.NewTextHandler(t.Output(), nil))})
		defer func() { noError(t, w.Close()) }()
		// The release recorded what it expected of this request, from the same file.
		if ratio := w.Expect(record).Answer.Seconds() / record.NormalAnswer.Seconds(); ratio < 0.5 || ratio > 2 {
			t.Errorf("the normal time is %.2f times the release's", ratio)
		}
	})

	t.Run("profile results", func(t *testing.T) {
		file, err := results.ReadFile(filepath.Join(settings.Home, "profile.jsonl"))
		noError(t, err)
		figures, err := report.New(file)
		noError(t, err)
		if len(file.Damaged) > 0 || figures.Label != "released" || len(figures.Cases) != 4 {
			t.Errorf("damaged lines %v, and the report %+v", file.Damaged, figures)
		}
	})

	t.Run("saved conversation", func(t *testing.T) {
		cache, err := promptcache.Open(promptcache.Dir(settings.Home), promptcache.Limits{})
		noError(t, err)
		saved := cache.List()
		if len(saved) != 1 || saved[0].Model != "brief:latest" || saved[0].Prompt != 196 {
			t.Fatalf("the saved conversations are %+v", saved)
		}
		_, err = cache.Verify(saved[0].ID)
		noError(t, err)
		want := 0 // it belongs to one build of the engine
		if testengine.Build(t).ID == releasedEngine {
			want = 195 // the last token is always read
		}
		if cached := askReleasedQuestion(t, c); cached != want {
			t.Errorf("%d tokens were restored, want %d", cached, want)
		}
	})

	t.Run("launch plan", func(t *testing.T) {
		noError(t, c.Load(t.Context(), client.Call{Model: "brief"}))
		status, err := c.Status(t.Context())
		noError(t, err)
		if len(status.Models) != 1 || status.Models[0].Window != 4096 || status.Models[0].Starts != 1 {
			t.Errorf("want one start, with the window that the model had grown to: %+v", status.Models)
		}
	})
}

func TestAReleasedConversationIsReadAgainUnderAnotherKVLayout(t *testing.T) {
	settings := openReleasedHome(t)
	settings.KVCacheType = "f32"
	s := testserver.Start(t, func(s *config.Settings) { *s = settings })
	if cached := askReleasedQuestion(t, client.New(s.URL, nil)); cached != 0 {
		t.Errorf("%d tokens were restored from another layout", cached)
	}
}
