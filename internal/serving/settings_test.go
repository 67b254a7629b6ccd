package serving_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/evenpace/evenpace/internal/config"
	"github.com/evenpace/evenpace/internal/infer"
	"github.com/evenpace/evenpace/internal/models/catalog"
	"github.com/evenpace/evenpace/internal/testkit/testmodel"
)

func settingsOf(models map[string]config.ModelSettings) func(*config.Settings) {
	return func(s *config.Settings) { s.ModelSettings = models }
}

func TestAModelRunsWithItsOwnSettings(t *testing.T) {
	t.Parallel()
	r := newRig(t, testmodel.Llama, settingsOf(map[string]config.ModelSettings{
		"M":       {ContextLength: 3000, MaxContextLength: 5000, Parallel: 3, KVCacheType: "q8_0", ChatTemplate: plainTemplate},
		"brief":   {KeepAlive: new(time.Duration(0))},
		"drafted": {Draft: "plain"},
		"broken":  {Args: []string{"--no-such-option"}},
		"orphan":  {Draft: "gone"},
	}))
	for _, name := range []string{"plain", "brief", "drafted", "broken", "orphan"} {
		r.Add(t, name, testmodel.Path(t, testmodel.Llama))
	}
	plain := r.ask(on("plain", chat(40, "hi")))
	got := r.ask(chat(1, "hi"))
	if status := r.status("m"); status.Window != 3000 || status.Slots != 3 || r.Service.ContextLength(t.Context(), "m") != 5000 {
		t.Errorf("%+v", status)
	}
	if got.PromptTokens >= plain.PromptTokens || got.record.Setup == plain.record.Setup {
		t.Errorf("with its own template and KV type: %+v", got.record)
	}
	if _, err := r.Catalog.Create("pirate", catalog.Spec{From: "m", System: "arr"}); err != nil {
		t.Fatal(err)
	}
	if _, err := r.Catalog.Create("captain", catalog.Spec{From: "pirate", System: "aye"}); err != nil {
		t.Fatal(err)
	}
	// The second makes the window grow, and the third must still find that engine.
	for _, tokens := range []int{1, 3500, 1} {
		if derived := r.ask(on("captain", chat(1, words(1, tokens)))); derived.record.Model != "m:latest" {
			t.Errorf("a model made from it ran on %s", derived.record.Model)
		}
	}

	r.ask(on("brief", chat(1, "hi")))
	r.await("its own keep_alive", "brief", func(s infer.ModelStatus) bool { return s.State == infer.Standby })
	if drafted := r.ask(on("drafted", chat(40, "hi"))); !drafted.record.Speculative || drafted.AnswerTokens != 40 || drafted.text[:20] != plain.text[:20] {
		t.Errorf("with a draft, %q: %+v", drafted.text, drafted.record)
	}
	for name, want := range map[string]string{"broken": "--no-such-option", "orphan": "gone:latest is not installed"} {
		if err := r.try(t.Context(), on(name, chat(1, "hi")), nil).err; err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: %v", name, err)
		}
	}
}

func TestTheUsersOwnLlamaCppFileChangesNothing(t *testing.T) {
	folder := filepath.Join(t.TempDir(), "llama.cpp")
	if err := os.Mkdir(folder, 0o700); err != nil {
		t.Fatal(err)
	}
	if err := os.WriteFile(filepath.Join(folder, "config.ini"), []byte("[*]\nlora = /nowhere.gguf\n"), 0o600); err != nil {
		t.Fatal(err)
	}
	t.Setenv("XDG_CONFIG_HOME", filepath.Dir(folder))
	newRig(t, testmodel.Llama).ask(chat(1, "hi"))
}
